"""The problems that a spec can name, each with instances to train, score and test on."""

import copy
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop._files import read_bytes
from jaxstop.cascade.detector_file import save_detector
from jaxstop.cascade.problem import CascadeProblem
from jaxstop.cascade.responses import load_responses
from jaxstop.core.bits import Address
from jaxstop.core.episode import draw
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.fitting.decisions import Decisions
from jaxstop.fitting.normal_scores import normal_scores
from jaxstop.fitting.splits import shuffled
from jaxstop.io.trace_table import read_traces
from jaxstop.policies import MLP, Logistic, Params, Policy
from jaxstop.problems.mail_sorter import MailSorter
from jaxstop.problems.table import Table
from jaxstop.runtime import Curve, FittedPolicy, save_policy
from jaxstop.runtime.scaling import rescale
from jaxstop.sweep.importing import import_problem

_SHARES = (0.6, 0.8)  # where the training instances end, and the scoring ones

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    parts: tuple[Any, Any, Any]
    """For training, scoring and testing: a finite problem each, or None for a simulator."""
    build: Callable[[Any, Settings], Problem]
    """From a part and the problem's settings, which may be traced."""
    digest: str = ""
    """Of the file that it came from."""
    features: tuple[str, ...] | None = None
    scaling: tuple[Curve, ...] = ()
    test_groups: np.ndarray | None = None

    @property
    def finite(self) -> bool:
        return self.parts[0] is not None

    def input_names(self, problem: Problem) -> tuple[str, ...]:
        if self.features is not None:
            return (*self.features, "stage", "cost") if self.scaling else self.features

        def first_features() -> Any:
            instance, _ = draw(problem, Address(jnp.zeros(2, jnp.uint32), 0, 0))
            _, stage = problem.step(problem.start(instance), np.int32(0))
            return jnp.atleast_1d(jnp.asarray(stage.features, float))

        return tuple(f"feature_{index}" for index in range(len(jax.eval_shape(first_features))))

    def save(self, problem: Any, policy: Any, params: Params, about: Settings, path: Path) -> None:
        """As a policy file or, for a cascade, a detector file."""
        if isinstance(problem, CascadeProblem):
            return save_detector(problem.detector(policy, params), path)
        names = self.input_names(problem)
        if not self.scaling:
            policy, params = _ignoring_stage_and_cost(policy, params)
        features = names[:-2] if self.scaling else names
        fitted = FittedPolicy(
            policy, params, features, problem.stages, scaling=self.scaling, **about
        )
        return save_policy(fitted, path)


def load_source(settings: Settings, folder: Path, seed: int) -> Source:
    """`settings` are those of the section [problem]."""
    if settings["kind"] == "mail_sorter":
        return Source(
            (None,) * 3, lambda _, s: MailSorter(**_arguments(s)), features=("legibility",)
        )
    if settings["kind"] == "import":
        make, digest = import_problem(settings["target"], _arguments(settings), folder)
        return Source((None,) * 3, lambda _, s: make(**_arguments(s)), digest)
    path = folder / os.path.expanduser(settings["path"])
    return _table(settings, path, seed) if settings["kind"] == "table" else _cascade(settings, path)


def _table(settings: Settings, path: Path, seed: int) -> Source:
    options = {key: settings[key] for key in ("columns", "ignore", "cumulative_cost")}
    traces = shuffled(read_traces(path, settings["features"], **options), seed)
    part = np.searchsorted(np.multiply(_SHARES, traces.groups.max() + 1), traces.groups, "right")
    if len(np.unique(part)) < 3:
        raise InputError(f"{path} needs at least 5 groups, to train, score and test on.")
    splits = [traces.take(np.flatnonzero(part == index)) for index in range(3)]
    # A gap that training never saw reads as a typical value, here and in the saved policy.
    scaling = tuple(
        replace(c, missing=c.missing or 0.0) for c in normal_scores(Decisions(splits[0]))
    )
    tables = [each.with_stage_and_cost() for each in splits]
    train, score, test = (Table(replace(t, features=rescale(scaling, t.features))) for t in tables)
    return Source(
        (train, score, test),
        _with_overhead,
        _digest(path),
        traces.feature_names,
        scaling,
        splits[2].groups,
    )


def _cascade(settings: Settings, path: Path) -> Source:
    """Each part has as many positives as negatives, in blocks: neighbours may be near copies."""
    responses = load_responses(path)
    classes = [np.flatnonzero(responses.label == label) for label in (1, 0)]
    count = min(map(len, classes))
    if count < 5:
        raise InputError(
            f"{path} needs at least 5 images of each class, to train, score and test on."
        )
    first = min(int(_SHARES[0] * count), settings["images"])
    blocks = np.split(
        np.array([each[:count] for each in classes]), [first, (first + count) // 2], axis=1
    )
    problem = CascadeProblem(responses[blocks[0].ravel()], score=settings["score"])
    score, test = (problem.on(responses[block.ravel()]) for block in blocks[1:])
    return Source((problem, score, test), _with_overhead, _digest(path), ("score",))


def _arguments(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in ("kind", "target")}


def _with_overhead(part: Problem, settings: Settings) -> Problem:
    problem = copy.copy(part)
    vars(problem)["overhead"] = settings["overhead"]
    return problem


def _digest(path: Path) -> str:
    return hashlib.sha256(read_bytes(path, 2**32)).hexdigest()


def _ignoring_stage_and_cost(policy: Policy, params: Params) -> tuple[Policy, Params]:
    """A saved policy has those two inputs after its features."""
    if not isinstance(policy, Logistic | MLP):
        return policy, params
    name, axis = ("weights", 1) if isinstance(policy, Logistic) else ("hidden_weights", 0)
    weights = np.insert(params[name], [policy.features] * 2, 0, axis)
    return replace(policy, features=policy.features + 2), {**params, name: weights}
