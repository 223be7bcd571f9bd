"""The best run, scored again on instances that had no part in choosing it, and saved."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxstop.core.objectives import Means, Objective
from jaxstop.core.rollouts import expectation
from jaxstop.core.runs import map_sharing
from jaxstop.fitting.tally import mean_interval
from jaxstop.policies import Hard, Params
from jaxstop.sweep.folder import subfolder
from jaxstop.sweep.recipe import section
from jaxstop.sweep.runner import keys
from jaxstop.sweep.study import Study

_FEWEST_EPISODES = 100_000


def crown(
    study: Study, settings: Mapping[str, Any], flat: np.ndarray, folder: Path, name: str
) -> dict[str, Any]:
    """Gives its figures on the `test` instances, with a 95% interval, and its `file`."""
    recipe = study.recipe(settings)
    source = recipe.source
    training = recipe.problem(source.parts[0])
    policy, objective = recipe.policy(training), recipe.objective()
    params = _unflatten(flat, policy.prior().mean)

    episodes = None if source.finite else max(settings["score.episodes"], _FEWEST_EPISODES)
    judged = Hard(policy) if settings["score.hard"] else policy
    tested = recipe.problem(source.parts[2]), judged, params
    outcome = _tester(episodes, study.wanted_engine)(tested, np.array([study.seed], np.uint32))
    reward, time = (np.asarray(x, np.float64)[0] for x in outcome)
    means = Means(float(reward.mean()), float(time.mean()))
    value, slopes = jax.device_get(_value_and_slopes(objective, means))
    groups = np.arange(len(reward)) if source.test_groups is None else source.test_groups
    linear = value + slopes.reward * (reward - means.reward) + slopes.time * (time - means.time)
    figures = [float(value), *means, *mean_interval(linear, groups)]
    names = ["objective", "reward", "time", "low", "high"]
    test = {key: x if np.isfinite(x) else None for key, x in zip(names, figures, strict=True)}

    goal = section(settings, "objective")
    goal = {"objective": goal.pop("kind"), "overhead": float(np.asarray(training.overhead)), **goal}
    path = subfolder(folder, "best") / f"{name}.json"
    source.save(
        training,
        policy,
        params,
        {"goal": goal, "evidence": {"test": test, "tested_hard": settings["score.hard"]}},
        path,
    )
    return {"test": test, "file": f"best/{path.name}"}


def _unflatten(flat: np.ndarray, like: Params) -> Params:
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(np.float32(flat), np.cumsum(list(map(np.size, leaves)))[:-1])
    shaped = (part.reshape(np.shape(leaf)) for part, leaf in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, shaped)


@lru_cache(8)
def _tester(episodes: int | None, engine: str) -> Callable[[Any, Any], Any]:
    def test(tested: Any, seed: jax.Array) -> Any:
        return expectation(*tested, keys(seed)[2], episodes)[:2]

    return map_sharing(test, engine)


@partial(jax.jit, static_argnums=0)
def _value_and_slopes(objective: Objective, means: Means) -> Any:
    return jax.value_and_grad(objective)(means)
