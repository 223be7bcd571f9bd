"""Saving a study's best run as a deployable policy, with the evidence that `fit` would give it.

Sweeps and searches both end here. The figures come from `fresh_test`, so choosing the winner does
not flatter them.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.core.params import unflatten
from jaxstop.errors import InputError
from jaxstop.fitting.evidence import measure as evidence
from jaxstop.fitting.evidence import warnings
from jaxstop.fitting.frontier import reference_curves
from jaxstop.opencv.cascade.detector_file import save_detector
from jaxstop.problems.as_log import log_every_stage
from jaxstop.report.page import save_report
from jaxstop.runtime import FittedPolicy, save_policy
from jaxstop.sweep.fresh_test import Tested, on_fresh_instances
from jaxstop.sweep.runs.folder import subfolder
from jaxstop.sweep.runs.one_run import keys
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.study import Study
from jaxstop.traces.outcomes import Outcomes

_INSTANCES_LOGGED = 500, 10_000  # at least and at most
_NUMBERS_LOGGED = 1_000_000

logger = logging.getLogger(__name__)


def save_winner(
    study: Study, settings: Mapping[str, Any], flat: np.ndarray, folder: Path, name: str
) -> dict[str, Any]:
    """Test and save a study's winning run, in the folder's `best/` under this name.

    Returns:
        What `save_tested` gives, with the `file`, and any `report` that the study wants.
    """
    path = subfolder(folder, "best") / f"{name}.json"
    result, fitted = save_tested(study, study.recipe(settings), flat, path)
    result["file"] = f"best/{path.name}"
    if study.outputs.report and fitted is not None and "frontier" in fitted.evidence:
        save_report(fitted, path.with_suffix(".html"))
        result["report"] = f"best/{name}.html"
    return result


def save_tested(
    study: Study, recipe: Recipe, flat: np.ndarray, path: Path
) -> tuple[dict[str, Any], FittedPolicy | None]:
    """Test flattened parameters on fresh instances, and save their policy or detector.

    Returns:
        Their figures on the `test` instances, with a detector's beside the stock cascade's; and the
        policy, unless it was a detector.
    """
    part, policy = recipe.part("problem"), recipe.policy(recipe.problem(recipe.data.splits[0]))
    flat = np.asarray(flat, np.float32)
    params, hard = unflatten(flat, policy.prior().mean), recipe.part("score").hard
    tested = on_fresh_instances(study, recipe, flat[None], hard=hard)
    result = {"test": tested.figures()}
    if (detector := part.detector(recipe.data, policy, params)) is not None:
        save_detector(detector, path)
        responses = recipe.data.test_responses
        assert responses is not None
        return result | detector.beside_stock(responses, part.rewards), None

    found: Any = {"test": result["test"], "tested_hard": hard, "seed": study.seed}
    fitted = recipe.fitted(params)
    try:
        deployed = tested if hard else on_fresh_instances(study, recipe, flat[None], hard=True)
        found |= _evidence(study, recipe, fitted, deployed)
    except InputError as error:
        logger.warning("%s is saved with no evidence for a report or for drift. %s", path, error)
    save_policy(fitted := replace(fitted, evidence=found), path)
    return result, fitted


def _evidence(study: Study, recipe: Recipe, fitted: FittedPolicy, tested: Tested) -> dict[str, Any]:
    """Measure a winning policy on its test instances, for the evidence that is saved in its file.

    Reports and drift checks read that evidence. For a simulator, the figures that need whole traces
    come from only the first of those instances. It raises `InputError` if an outcome is not finite,
    or if the problem is an image cascade.
    """
    if not np.isfinite(tested.totals).all():
        raise InputError("A reward or a cost of a test instance is not finite.")
    if (traces := recipe.data.test_traces) is not None:
        rows, notes = fitted.stopping_rows(traces), list(warnings.about_table(traces, fitted.goal))
    elif recipe.data.finite:
        raise InputError("Its feature is the score, standardised over the training images.")
    else:
        count = int(
            np.clip(
                _NUMBERS_LOGGED // (fitted.stages * len(fitted.features) or 1), *_INSTANCES_LOGGED
            )
        )
        problem, key, notes = recipe.problem(None), keys(study.seed)[2], []
        traces = log_every_stage(problem, key, np.arange(count), study.wanted_engine)
        rows = fitted.stopping_rows(traces := fitted.with_its_answers(traces))
    overhead = tested.goal.overhead
    return {
        **evidence.held_out_figures(tested.sums, tested.totals, traces, overhead),
        **evidence.table_figures(fitted, traces, Outcomes.stopping(traces, rows), overhead),
        **evidence.vote_figures(traces),
        "tested": len(traces.lengths) if recipe.data.finite else int(tested.sums.sizes.sum()),
        "frontier": reference_curves(traces),
        "warnings": notes,
    }
