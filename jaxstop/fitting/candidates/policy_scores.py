"""Use a policy that was trained by gradient as the score of a stopping rule.

`GradientFamily` wraps each trained policy here, so that `thresholds` can tune where it stops.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.rules import Score, Scorer, stopping_after
from jaxstop.policies import MLP, Logistic, Params, Policy
from jaxstop.runtime import Curve, FittedPolicy

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class _PolicyScore(Score):
    """A trained policy's logit of stopping, used as the score that a stopping rule thresholds.

    `graded` is false for a policy whose logit cannot be shifted to move its threshold. The score is
    then its hard decision, as 0 or 1.
    """

    policy: Any
    params: Params
    scaling: tuple[Curve, ...]
    graded: bool = field()
    reads_stage_index: bool

    def __call__(self, scorer: Scorer) -> NDArray[np.float64]:
        return scorer.once(self._compute)

    @property
    def can_be_negated(self) -> bool:  # type: ignore[override]
        return type(self.policy) in (Logistic, MLP)

    def negated(self) -> Score:
        output = {name: -self.params[name] for name in ("weights", "bias")}
        return replace(self, params={**self.params, **output})

    def _compute(self, scorer: Scorer) -> NDArray[np.float64]:
        raw, scaled = scorer.inputs, scorer.scaled(self.scaling)
        method = "stop_logit" if self.graded else "should_stop"
        if not self.reads_stage_index:
            return np.asarray(getattr(self.policy, method)(self.params, 0, scaled), np.float64)
        stage, scores = raw[:, -2].astype(int) - 1, np.empty(len(raw))
        with jax.enable_x64():
            for first in range(0, len(raw), _ROWS_AT_ONCE):
                rows = np.arange(first, first + _ROWS_AT_ONCE).clip(max=len(raw) - 1)
                scores[rows] = _by_row(method, self.policy, self.params, stage[rows], scaled[rows])
        return np.where(np.isnan(scaled).any(axis=1), np.nan, scores)

    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        (threshold,), params = thresholds, self.params
        if self.graded:
            params = self.policy.with_logit_raised(params, -threshold)
        elif threshold < 0:
            return stopping_after(1)
        return FittedPolicy(
            self.policy, params, features, cap, scaling=self.scaling, stage_and_cost=True
        )


def score_of(
    policy: Policy, params: Params, scaling: tuple[Curve, ...], reads_stage_index: bool
) -> Score:
    """Wrap a trained policy as a `Score`, the number that a stopping rule compares to a threshold.

    That is its logit of stopping if the policy can shift it, and otherwise its 0/1 decision.
    """
    graded = policy.with_logit_raised(params, 0.0) is not None
    return _PolicyScore(policy, params, scaling, graded, reads_stage_index)


@partial(jax.jit, static_argnums=0)
def _by_row(method: str, policy: Policy, params: Params, stages: Any, inputs: Any) -> jax.Array:
    """Apply a policy's named `method` to each row of `inputs`, at that row's own stage."""
    return jax.vmap(getattr(policy, method), (None, 0, 0))(params, stages, inputs)
