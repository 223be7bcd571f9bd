"""Microseconds for one decision, by family: in the runtime, in an exported file, and in a batch."""

import runpy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxstop

STAGES, RUNS = 40, 2000
NAMES = ("vote_share", "lead", "beta_conf", "n_distinct", "run_length", "log_mean_tokens")
INPUTS = len(NAMES) + 2
FAMILIES = {
    "threshold": jaxstop.Threshold(),
    "thresholds per stage": jaxstop.Threshold(STAGES),
    "logistic": jaxstop.Logistic(INPUTS),
    "MLP, as `fit` makes it": jaxstop.MLP(INPUTS, width=8),
    "MLP, 16 units": jaxstop.MLP(INPUTS),
    "grid": jaxstop.SigmoidGrid(STAGES),
    "band": jaxstop.Band(STAGES),
    "reject only": jaxstop.RejectOnly(STAGES),
}


def deployed(policy: jaxstop.Policy) -> jaxstop.FittedPolicy:
    """As `fit` leaves them: the learned families scale six features, and the others read one."""
    params = jaxstop.random_params(policy, jax.random.key(0))
    if not isinstance(policy, jaxstop.Logistic | jaxstop.MLP):
        return jaxstop.FittedPolicy(policy, params, NAMES[:1], STAGES)
    curve = jaxstop.Curve(np.linspace(-1, 2, 19).tolist(), np.linspace(-3, 3, 19).tolist())
    return jaxstop.FittedPolicy(policy, params, NAMES, STAGES, scaling=[curve] * INPUTS)


def by_regression(**options: Any) -> Any:
    """What `fit` makes of four models that are right as often as the first feature says."""
    rng = np.random.default_rng(0)
    features = rng.uniform(size=(2000, 4, len(NAMES)))
    right = rng.random((2000, 4)) < features[..., 0]
    names = [f"shown {index}" for index in range(len(NAMES))] if options else NAMES
    traces = jaxstop.Traces.from_arrays(features, [1, 2, 3, 4], right, feature_names=names)
    return jaxstop.fit(traces, price=0.02, families=["value"], folds=2, **options)


def seconds(decide: Callable[[Any], Any], inputs: list[Any]) -> float:
    start = time.perf_counter()
    for each in inputs:
        decide(each)
    return time.perf_counter() - start


def measure(fitted: jaxstop.FittedPolicy, module: Path) -> list[float]:
    """Each decision is on a new run, whose making is counted too."""
    jaxstop.export_policy(fitted, module)
    start = runpy.run_path(str(module))["start"]
    values = np.random.default_rng(0).uniform(size=(RUNS, len(NAMES)))
    rows = [dict(zip(NAMES, row, strict=True)) for row in values.tolist()]
    columns = dict(zip(NAMES, values.T, strict=True))
    return [
        seconds(lambda row: fitted.start().should_stop(row, 1.0), rows),
        seconds(lambda row: start().should_stop(row, 1.0), rows),
        seconds(lambda text: fitted.start().should_stop_on_answer(text, 1.0), ["42"] * RUNS),
        seconds(lambda each: fitted.start_batch(RUNS).should_stop(each, 1.0), [columns]),
    ]


def measure_routing(router: jaxstop.Router, module: Path) -> list[float]:
    """The choices of the first stage and of what follows it, counted as one decision."""
    jaxstop.export_policy(router, module)
    start = runpy.run_path(str(module))["start"]
    values = np.random.default_rng(0).uniform(size=(RUNS, len(router.features)))
    rows = [dict(zip(router.features, row, strict=True)) for row in values.tolist()]
    columns = dict(zip(router.features, values.T, strict=True))
    return [
        seconds(lambda row: router.start().observe(row, 1.0), rows),
        seconds(lambda row: start().observe(row, 1.0), rows),
        np.nan,
        seconds(lambda each: router.start_batch(RUNS).observe(each, 1.0), [columns]),
    ]


def main() -> None:
    cases = {name: partial(measure, deployed(policy)) for name, policy in FAMILIES.items()}
    cases["value regression"] = partial(measure, by_regression())
    cases["a router, by value regression"] = partial(measure_routing, by_regression(route=True))
    with tempfile.TemporaryDirectory() as folder:
        # The families take turns, so that a busy spell on the machine falls on them all.
        passes = [[each(Path(folder, "policy.py")) for each in cases.values()] for _ in range(15)]
    print("| µs a decision | runtime | exported | runtime, from a raw answer | in a batch |")
    print("|---|--:|--:|--:|--:|")
    for name, figures in zip(cases, 1e6 * np.min(passes, axis=0) / RUNS, strict=True):
        print(
            "| {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} |".format(name, *figures).replace("nan", "")
        )


if __name__ == "__main__":
    main()
