"""The best run, scored again on instances that had no part in choosing it, and saved."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxstop.core.objectives import Means
from jaxstop.core.rollouts import expectation
from jaxstop.fitting.tally import mean_interval
from jaxstop.policies import Hard
from jaxstop.sweep.folder import subfolder
from jaxstop.sweep.recipe import Recipe, section
from jaxstop.sweep.runner import keys

_FEWEST_EPISODES = 100_000


def crown(recipe: Recipe, flat: np.ndarray, seed: int, folder: Path, name: str) -> dict[str, Any]:
    """Gives its figures on the `test` instances, with a 95% interval, and its `file`."""
    source, settings = recipe
    training = recipe.problem(source.parts[0])
    policy, objective = recipe.policy(training), recipe.objective()
    _, unravel = ravel_pytree(jax.tree.map(np.float32, policy.prior().mean))
    params = jax.device_get(unravel(jnp.asarray(flat, jnp.float32)))

    episodes = None if source.finite else max(settings["score.episodes"], _FEWEST_EPISODES)
    judged = Hard(policy) if settings["score.hard"] else policy
    outcome = expectation(recipe.problem(source.parts[2]), judged, params, keys(seed)[2], episodes)
    reward, time = (np.asarray(x, np.float64) for x in outcome[:2])
    means = Means(float(reward.mean()), float(time.mean()))
    value, slopes = jax.device_get(jax.value_and_grad(objective)(means))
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
