"""`GradientFamily`: train any `Policy` by gradient ascent, as a family of `fit`.

Every training set at every price is one run of a batch, on the fused engine or on XLA. Each trained
policy then becomes a score, which `thresholds` tunes. The logistic and MLP families, and users'
own, are all made this way.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any, TypeAlias

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxstop._util.backend import backend, full_precision
from jaxstop.core.estimators import Estimator, ValueFunction, exact_sum, value_function
from jaxstop.core.objectives import price
from jaxstop.core.starts import default_start, stuck_at_the_mean
from jaxstop.engine.runs import Fuser
from jaxstop.errors import InputError, require_count
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront, merge
from jaxstop.fitting.candidates.policy_scores import score_of
from jaxstop.fitting.candidates.rules import Score
from jaxstop.fitting.candidates.scaled_sets import ScaledSet, as_tables, scaled_set
from jaxstop.fitting.candidates.thresholds import scan_thresholds
from jaxstop.fitting.families.base import Family
from jaxstop.optim.base import Optimizer, train
from jaxstop.optim.gradient_ascent import dga
from jaxstop.policies import Params, Policy
from jaxstop.policies.registry import name_of
from jaxstop.problems.table import PaddedTable

_STEPS = 200
_MOST_STAGES = 12
_PENALTY = 0.04  # for one group, and less by the square root of their number

MakeOptimizer: TypeAlias = Callable[[ValueFunction], Optimizer]


def adam_with_cosine_decay(learning_rate: float, steps: int = _STEPS) -> MakeOptimizer:
    """Make an optimiser factory for gradient ascent by Adam, whose rate decays over `steps`."""
    schedule = optax.cosine_decay_schedule(learning_rate, steps)
    return partial(dga, transform=optax.adam(schedule, b2=0.99))


def weight_decay(params: Params) -> Any:
    """Sum the squares of the parameters that have "weights" in their names.

    Small weights keep the policy soft, which smooths the noise out of its objective.
    """
    return sum((leaf**2).sum() for name, leaf in params.items() if "weights" in name)


@dataclass(frozen=True, eq=False)
class GradientFamily(Family):
    """A family for `fit` that trains a policy by gradient, at several prices of cost.

    It makes six runs on every training set.

    The policy reads the features, the stage and the cost so far, each scaled by rank to about a
    standard normal. If it has `with_logit_raised`, `fit` also tunes its threshold to the goal.

    Args:
        policy: A policy, a subclass of `Policy`, or any `function(problem)` that gives a policy.
        name: For the evidence. By default it is that of the class or the function.
        words: For a report. By default it is the name.
        estimator: Such as `exact_sum` or `score_function`.
        optimizer: `function(value)` that gives an `Optimizer`. The default is Adam from 0.1.
        steps: How many steps the optimiser takes.
        penalty: `function(params)` to keep small. Its weight falls as the table grows.
        reads_stage_index: False promises that the policy ignores its argument `stage`, and runs on
            NumPy. Long traces are then thinned for training, which is faster.

    Examples:
        >>> from jaxstop import MLP, score_function
        >>> deep = partial(MLP.for_problem, width=8, depth=2)
        >>> GradientFamily(deep, name="deep", estimator=score_function).name
        'deep'
    """

    policy: Any
    _: KW_ONLY
    name: str = ""
    words: str = ""
    estimator: Estimator = exact_sum
    optimizer: MakeOptimizer | None = None
    steps: int = _STEPS
    penalty: Callable[[Params], Array] | None = None
    reads_stage_index: bool = True

    def __post_init__(self) -> None:
        if not (callable(self.policy) or isinstance(self.policy, Policy)):
            raise InputError(
                "A family is a name, a policy or its class, a function from a problem to a policy, "
                f"or a GradientFamily, not {self.policy!r:.80}."
            )
        require_count("steps", self.steps)
        of_optax = getattr(self.optimizer, "__module__", "").startswith("optax.")
        if of_optax or not (self.optimizer is None or callable(self.optimizer)):
            raise InputError(
                "optimizer must be a function of the value, as in lambda value: "
                "jaxstop.dga(value, optax.adam(0.1))."
            )
        kind = self.policy if isinstance(self.policy, type) else type(self.policy)
        usual = (
            name_of(kind) if issubclass(kind, Policy) else getattr(self.policy, "__name__", "own")
        )
        vars(self).update(name=self.name or usual, words=self.words or self.name or usual)

    def prepare(self, decisions: DecisionRows, price: float) -> ScaledSet:
        """Scale and thin one training set for the optimiser."""
        most_stages = None if self.reads_stage_index else _MOST_STAGES
        return decisions.once(scaled_set, price, most_stages)

    def learn(self, prepared: Sequence[ScaledSet], seed: int) -> list[list[Score]]:
        """Train all the sets side by side, and return for each a score for each of its runs."""
        table_of, episodes = as_tables(prepared)
        policy = self._policy_for(table_of(prepared[0]))
        key = jax.random.key(seed)
        start = default_start(policy, stuck_at_the_mean(table_of(prepared[0]), policy), key)
        size, parts = backend().training_sets or len(prepared), []
        for first in range(0, len(prepared), size):
            some = [prepared[min(index, len(prepared) - 1)] for index in range(first, first + size)]
            sets = ((table_of(x), x.prices, x.logits, _PENALTY / x.groups**0.5) for x in some)
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *sets)
            parts.append(_train_all(self, episodes, policy, (start, key), stacked))
        trained = jax.tree.map(lambda *leaves: np.concatenate(leaves).astype(np.float64), *parts)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
            raise InputError(f"The family {self.name!r} diverged. Give it a gentler optimizer.")

        def score(index: int, run: int) -> Score:
            params = jax.tree.map(lambda leaf: leaf[index, run], trained)
            return score_of(policy, params, prepared[index].scaling, self.reads_stage_index)

        return [[score(i, run) for run in range(len(x.prices))] for i, x in enumerate(prepared)]

    def finish(self, decisions: Callable[[], DecisionRows], learned: list[Score]) -> ParetoFront:
        """Find the best thresholds on one set's learned scores, from every row and in float64."""
        limited = bool(decisions().limits)
        return merge(
            [scan_thresholds(decisions(), x, capped=limited or not x.graded) for x in learned]
        )

    def _policy_for(self, table: PaddedTable) -> Policy:
        """Make the policy for this table, and check that `fit` can use it."""
        policy = self.policy
        if not isinstance(policy, Policy):
            try:
                policy = getattr(policy, "for_problem", policy)(table)
            except TypeError as error:
                raise InputError(
                    f"The family {self.name!r} cannot be made from the table alone ({error}). Give "
                    "its settings defaults, or give the policy itself."
                ) from error
        if not isinstance(policy, Policy):
            raise InputError(f"The family {self.name!r} must give a Policy, not {policy!r:.80}.")
        if policy.picks_an_answer():
            raise InputError(f"The family {self.name!r} picks an answer, and `fit` only stops.")
        return policy


_Origin = tuple[Params, PRNGKeyArray]
"""The first parameters, and the key for the steps."""


def _train_all(
    family: GradientFamily, episodes: int, policy: Policy, origin: _Origin, sets: Any
) -> Params:
    """Train a policy by gradient ascent on each training set, at each price of cost.

    It uses the fused engine if that accepts the job, and otherwise XLA. The result is the
    parameters, as NumPy arrays of [sets, prices, ...].
    """
    shape, shared = sets[1].shape, (policy, origin, sets)
    places = tuple(np.indices(shape, np.int32).reshape(2, -1))
    if (fused := _fuser(family, episodes)(shared, places)) is None:
        return jax.device_get(train_on_xla(family, episodes, policy, origin, *sets))
    trained = jax.device_get(fused(shared, places))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), trained)


@partial(jax.jit, static_argnums=(0, 1))
def train_on_xla(
    family: GradientFamily, episodes: int, policy: Policy, origin: _Origin, *sets: Any
) -> Params:
    """Train a policy on each training set at each price of cost, all in one XLA program.

    The prices are the inner `vmap`, so that the runs on one set share its lookups of rows.
    """
    run = partial(_train_one, family, episodes, policy, origin)
    return jax.vmap(jax.vmap(run, in_axes=(None, 0, 0, None)))(*sets)


@lru_cache(16)
def _fuser(family: GradientFamily, episodes: int) -> Fuser:
    """Make the fused engine's trainer for a family, with a run for each training set and price."""

    def run(shared: Any, places: tuple[Array, Array]) -> Params:
        (policy, origin, sets), (which, start) = shared, places
        table, prices, logits, weight = jax.tree.map(lambda leaf: leaf[which], sets)
        return _train_one(
            family, episodes, policy, origin, table, prices[start], logits[start], weight
        )

    return Fuser(run, "auto")


@full_precision()
def _train_one(
    family: GradientFamily,
    episodes: int,
    policy: Policy,
    origin: _Origin,
    table: PaddedTable,
    per_unit: Array,
    first_logit: Array,
    penalty_weight: Array,
) -> Params:
    """Train a policy on one table, for E[reward] − `per_unit` · E[cost] less its penalty.

    The run starts with its logit of stopping raised by `first_logit`, if the policy has such a
    logit.
    """
    utility = value_function(table, policy, price(per_unit), family.estimator, episodes)

    def value(params: Params, key: PRNGKeyArray) -> Array:
        penalty = 0 if family.penalty is None else family.penalty(params)
        return utility(params, key) - penalty_weight * penalty

    optimizer = family.optimizer or adam_with_cosine_decay(0.1, family.steps)
    start, key = origin
    raised = policy.with_logit_raised(start, first_logit)
    return train(optimizer(value), start if raised is None else raised, key, family.steps)[0]
