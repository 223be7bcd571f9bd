"""The family that regresses the value of going on, after Longstaff and Schwartz.

It works from the last stage back, with `candidates.regression`, and deploys as a `Value` policy. A
*band* is a run of neighbouring stages that share one regression.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.features.inputs import STAGE_COLUMN, InputLayout
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront, merge
from jaxstop.fitting.candidates.regression import (
    FOURIER_FEATURES,
    MOST_LEVELS,
    Layout,
    Scale,
    quick_cos,
    regress,
    sample_of,
    scale_of,
)
from jaxstop.fitting.candidates.rules import Score, Scorer
from jaxstop.fitting.candidates.thresholds import fixed_stages, scan_thresholds
from jaxstop.fitting.families.base import Family
from jaxstop.policies import Value
from jaxstop.policies.basis import Basis
from jaxstop.runtime import Curve, FittedPolicy
from jaxstop.runtime.scaling import rescale

_FEW_STAGES = 8
_MOST_BANDS = 8
_SHORT_HISTORY = 2  # earlier stages, where there are many
_MOST_LEVELS_OF_A_COUNT = 12  # over many stages, whole numbers are mostly counts
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class _Model:
    """Fitted regressions that predict how much better it is to stop than to go on.

    That is measured in reward − price · cost. There is a regression for each price and each *band*,
    a run of neighbouring stages.
    """

    scaling: tuple[Curve, ...]
    layout: InputLayout
    bands: tuple[int, ...]
    bases: list[Basis]
    weights: NDArray[np.float64]
    """[bands, prices, terms], of the loss from going on."""
    bias: NDArray[np.float64]

    def __call__(self, scorer: Scorer) -> NDArray[np.float64]:
        """Predict the loss from going on, as an array of [prices, rows]."""
        inputs = self.layout.with_history(scorer.inputs)
        band = np.searchsorted(self.bands, scorer.inputs[:, STAGE_COLUMN] - 1, side="right") - 1
        scaled, scores = rescale(self.scaling, inputs), np.empty((len(inputs), self.bias.shape[1]))
        for index, basis in enumerate(self.bases):
            rows = np.flatnonzero(band == index)
            for some in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
                scores[some] = (
                    basis.terms(scaled[some], quick_cos) @ self.weights[index].T + self.bias[index]
                )
        return scores.T


@dataclass(frozen=True)
class _ValueScore(Score):
    """A stopping rule's score: how much better a regression predicts stopping is than going on.

    `price` is the index of one of the prices of cost that the `model` was fitted at.
    """

    model: _Model
    price: int

    def __call__(self, scorer: Scorer) -> NDArray[np.float64]:
        return scorer.once(self.model)[self.price]

    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        model, first = self.model, self.model.bases[0]
        level_columns, bend_columns = (
            tuple(x.tolist()) for x in (first.level_columns, first.bend_columns)
        )
        params: dict[str, Any] = {
            name: np.array([getattr(basis, name) for basis in model.bases])
            for name in ("bends", "frequencies", "phases")
        }
        params["levels"], params["weights"] = first.levels, model.weights[:, self.price]
        params["bias"] = model.bias[:, self.price] - thresholds[0]
        policy = Value(
            len(model.scaling), model.bands, level_columns, bend_columns, len(first.phases)
        )
        return FittedPolicy(
            policy,
            params,
            features,
            cap,
            scaling=model.scaling,
            stage_and_cost=True,
            history=model.layout.history,
        )


@dataclass(frozen=True)
class _Value(Family):
    """The family of rules that stop when a regression predicts that going on would not pay.

    If `remembers` is true, the regression also reads the features of earlier stages.
    """

    name: str
    words: str
    remembers: bool

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        if decisions.longest == 1:
            return fixed_stages(decisions)
        history = decisions.longest - 2 if decisions.longest <= _FEW_STAGES else _SHORT_HISTORY
        sample = sample_of(decisions.traces)
        own = decisions if sample is decisions.traces else DecisionRows(sample)
        prices = decisions.few_prices(price)
        model = _regress_backwards(own, prices, history * self.remembers)
        scores = (_ValueScore(model, index) for index in range(len(prices)))
        return merge([scan_thresholds(decisions, x, capped=bool(decisions.limits)) for x in scores])


def _regress_backwards(
    decisions: DecisionRows, prices: NDArray[np.float64], history: int
) -> _Model:
    """Regress the advantage of stopping over going on, by backward induction, at each price.

    Neighbouring stages of a long trace share one regression. It is trained on the first of them, as
    if a policy could not stop at the rest. `history` is the number of earlier stages whose features
    are read.
    """
    traces, bands = decisions.traces, _bands(decisions.longest)
    trained = np.isin(decisions.stage, bands)
    scales = _scales(decisions, trained)
    scales += scales[:-2] * history
    scaling = tuple(each.curve for each in scales)
    input_layout = InputLayout(traces.feature_names, history)
    inputs = rescale(scaling, input_layout.with_history(decisions.inputs)[trained])
    rows, instances = decisions.rows[trained], decisions.instance[trained]
    layout = Layout.of(scales, inputs, np.c_[decisions.gain[trained], decisions.regret[trained]])

    def utility(rows: NDArray[np.intp]) -> NDArray[np.float64]:
        return traces.reward[rows] - prices[:, None] * traces.spent[rows]

    to_come, bases, found = utility(traces.ends), [], []
    for stage in reversed(bands):
        here = traces.stage[rows] == stage
        now, who = utility(rows[here]), instances[here]
        basis, sizes = layout.basis(
            inputs[here],
            FOURIER_FEATURES if decisions.longest <= _FEW_STAGES else FOURIER_FEATURES // 3,
        )
        terms, loss = basis.terms(inputs[here], quick_cos), now - to_come[:, who]
        found.append(regress(terms, sizes, loss, traces.weights[who], traces.groups[who]))
        # Decided without the instance itself, or the earlier stages would count on its luck.
        to_come[:, who] = np.where(found[-1].left_out > 0, now, to_come[:, who])
        bases.append(basis)
    weights, bias = np.array([x.weights for x in found]), np.array([x.bias for x in found])
    # In no unit, so that a tie between scores is judged alike in all.
    unit = np.ptp(traces.reward) or 1
    return _Model(
        scaling, input_layout, bands, bases[::-1], weights[::-1] / unit, bias[::-1] / unit
    )


def _bands(longest: int) -> tuple[int, ...]:
    """Divide all stages but the last into *bands*, runs of stages that share one regression.

    It returns each band's first stage, counted from 0. Up to eight stages get a band each. If there
    are more, the early bands are the shortest.
    """
    if longest - 1 <= _MOST_BANDS:
        return tuple(range(longest - 1))
    firsts = np.geomspace(1, longest - 1, _MOST_BANDS + 1)[:-1].round().astype(int)
    return tuple((np.maximum(firsts - 1, np.arange(_MOST_BANDS))).tolist())


def _scales(decisions: DecisionRows, trained: NDArray[np.bool_]) -> list[Scale]:
    """Choose how a regression scales and encodes each feature, the stage and the cost so far.

    It looks only at the rows in the mask `trained`.
    """
    traces, regret = decisions.traces, decisions.regret[trained]
    most = MOST_LEVELS if decisions.longest <= _FEW_STAGES else _MOST_LEVELS_OF_A_COUNT
    *features, stage, cost = decisions.inputs[trained].T
    return [
        *(
            scale_of(values, regret, is_category=name in traces.categories, most_levels=most)
            for name, values in zip(traces.feature_names, features, strict=True)
        ),
        *(scale_of(values, regret, most_levels=0) for values in (stage, cost)),
    ]


VALUE = _Value("value", "value regression", remembers=False)
VALUE_WITH_HISTORY = _Value(
    "value-history", "value regression on the stages so far", remembers=True
)
