"""Optuna driving jaxstop's own training, a trial at a time on each core.

A trial reports at the same rungs as in `tune`, and goes on from its state. Its kernel is laid out
for a single run, and settings share a compilation wherever they do in `tune`.
"""

import math
import time
from functools import partial
from threading import Lock
from typing import Any

import jax
import numpy as np
import optuna

from jaxstop._util.cores import cores
from jaxstop.engine.runs import Fuser
from jaxstop.sweep.runs.checks import first_state_shapes
from jaxstop.sweep.runs.one_run import CURVE_POINTS, RunArguments, Shared, curve_steps, whole_run
from jaxstop.sweep.search.halving import rung_ends
from jaxstop.sweep.study import Study

TRIALS = 256
PEERS = "TPE with Hyperband", "random with halving"

History = list[tuple[float, dict[str, Any]]]
"""The seconds so far, and the searched settings that would be the answer then."""


def optuna_search(peer: str, study: Study, seed: int, began: float) -> History:
    spec, options = study.spec, study.spec.part("tune", study.spec.fixed)
    ends = rung_ends(spec.ends("optimizer.steps")[1], options)
    keys = sorted([*spec.grids, *spec.ranges], key=lambda x: not x.endswith(("kind", "transform")))
    kernels, compiling = dict[str, Any](), Lock()
    history: History = []

    def suggest(trial: optuna.Trial) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for key in keys:
            if not spec.applies(key, spec.first_configuration | chosen):
                continue
            if key in spec.grids:
                chosen[key] = trial.suggest_categorical(key, spec.grids[key])
            else:
                low, high, log = spec.ranges[key]
                draw = trial.suggest_int if isinstance(low, int) else trial.suggest_float
                chosen[key] = draw(key, low, high, log=log)
        return chosen

    def objective(trial: optuna.Trial) -> float:
        recipe = study.recipe(spec.first_configuration | suggest(trial))
        shared = partial(Shared, recipe.data.splits[:2], np.uint32(study.seed))
        numbers, seeds = {key: x[None] for key, x in recipe.numbers.items()}, np.array(spec.seeds)
        run = partial(RunArguments, numbers, seeds, totals=np.zeros((1, CURVE_POINTS), np.float32))
        with compiling:
            if (shape := recipe.shape("")) not in kernels:
                shapes = first_state_shapes(recipe)
                blank = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), shapes)
                fuser = Fuser(partial(whole_run, recipe), "fused")
                kernels[shape] = fuser(shared(curve_steps(0, 0)), run(blank)), blank
        (kernel, state), steps = kernels[shape], recipe.settings["optimizer.steps"]
        for start, end in zip([0, *ends], ends, strict=False):
            trained = kernel(shared(curve_steps(start, min(end, steps))), run(state))
            score, state = float(trained.scores[0, 0]), trained.state
            if end >= steps and not math.isnan(score):
                return score
            trial.report(score, end)
            if math.isnan(score) or trial.should_prune():
                break
        raise optuna.TrialPruned

    def note(searched: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        if trial.state == optuna.trial.TrialState.COMPLETE:
            history.append((time.perf_counter() - began, searched.best_params))

    sampler: Any = optuna.samplers.RandomSampler(seed)
    pruner: Any = optuna.pruners.SuccessiveHalvingPruner(ends[0], options.factor)
    if peer == PEERS[0]:
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        pruner = optuna.pruners.HyperbandPruner(ends[0], ends[-1], options.factor)
    searched = optuna.create_study(
        study_name=str(seed), direction="maximize", sampler=sampler, pruner=pruner
    )
    searched.optimize(objective, TRIALS, n_jobs=cores(), callbacks=[note])
    return [*history, (time.perf_counter() - began, searched.best_params)]
