"""The hot programs, on made-up logs of the sizes that users have. They need no download."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import engines
import gradient_ascent
import jax
import numpy as np

import jaxstop
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study

_MEMORY = 30  # GB, a little under what a sweep allows itself on an H100


def trainings(shrink: int = 1) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    """Functions for `map_runs`, each with its arguments."""
    keys = jax.random.split(jax.random.key(0), 100_000 // shrink)
    starts = jaxstop.random_params(gradient_ascent.policy, jax.random.key(1), np.arange(len(keys)))
    fewer = (keys[: 65_536 // shrink],)
    return {
        "Figure 2": (gradient_ascent.figure_2, (starts, keys)),
        "a user's simulator under Adam": (engines.users_own, fewer),
        "an MLP on the mail sorter": (engines.mlp, fewer),
    }


def sweeps(folder: Path, shrink: int = 1) -> dict[str, Any]:
    """Specs, which have 1,000 runs but for `toy_dga.toml`."""
    table, faces = table_spec(folder), faces_spec(folder, max(2000 // shrink, 20))
    specs = {
        "the default sweep": {},
        "a grid of 64 bins": {"policy": {"bins": 64}},
        "a table of 40 stages": table,
        "the table, score function": table
        | {"optimizer": {"estimator": "score_function", "batch": 32}},
        "the table, an MLP by stage": table | {"policy": {"kind": "mlp", "per_stage": True}},
        "a simulator with a matrix": {"problem": {"kind": "import", "target": drifting_walk}},
        "DGA on the faces": faces,
        "CE-DGA on the faces": faces | {"optimizer": {"kind": "ce_dga", "steps": 25, "batch": 0}},
    }
    toy = tomllib.loads((Path(__file__).parents[1] / "sweeps/toy_dga.toml").read_text())
    sized = {name: spec | {"seeds": max(1000 // shrink, 2)} for name, spec in specs.items()}
    return {"`toy_dga.toml`": toy | {"seeds": max(toy["seeds"] // shrink, 1)}, **sized}


class Group:
    """Those of a sweep's runs that share a compilation."""

    def __init__(self, study: Study, plan: Plan, members: np.ndarray) -> None:
        self.runs, self._memory = plan.runs_of(members), study.memory
        self.runner: Runner = study.runner(plan.settings(members[0]))
        self._inputs = plan.inputs(self.runs)

    def compile(self) -> None:
        self.runner.compile(len(self.runs), self._memory)

    def objectives(self) -> np.ndarray:
        """Train and score them."""
        if self.runner.compiled is None:
            self.compile()
        steps = curve_steps(0, self.runner.recipe.settings["optimizer.steps"])
        return self.runner(*self._inputs, steps).scores[:, 0]


def groups(spec: dict[str, Any], engine: str) -> list[Group]:
    study = Study(read_specs(spec), 0, _MEMORY, engine)
    plan = Plan(study.specs, 0)
    return [Group(study, plan, members) for members in plan.groups]


def learn(family: jaxstop.GradientFamily) -> Any:
    """`fit`'s training, on all sixteen sets of five nested folds."""
    return family.learn([family.prepare(DecisionRows(votes(400)), 2e-6)] * 16, seed=0)


def votes(questions: int, stages: int = 40) -> jaxstop.Traces:
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([2, 1, 0.5], questions)
    answers = [rng.choice(3, stages, p=each).tolist() for each in chances]
    tokens = rng.integers(500, 4000, (questions, stages)).tolist()
    return jaxstop.traces_from_votes(answers, tokens, [0] * questions)


def table_spec(folder: Path, questions: int = 500, **sections: Any) -> dict[str, Any]:
    jaxstop.write_traces(votes(questions), path := folder / "votes.parquet")
    problem = {"kind": "table", "path": str(path)}
    return {"problem": problem, "objective": {"kind": "price", "price": 2e-6}, **sections}


def faces_spec(folder: Path, images: int = 2000, **sections: Any) -> dict[str, Any]:
    """OpenCV's face cascade on that many images of each class: noise, fine and coarse."""
    fine = np.random.default_rng(0).integers(0, 256, (images, 20, 20), np.uint8)
    coarse = fine[:, :5, :5].repeat(4, 1).repeat(4, 2)
    path = folder / f"faces-{images}.npz"
    jaxstop.cascade_responses(jaxstop.load_cascade(), coarse, fine, cache=path)
    return {"problem": {"kind": "cascade", "path": str(path)}, **sections}


def drifting_walk() -> jaxstop.Simulator:
    """A user's own problem, whose stages change its state and take a matrix product."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]

    def step(place: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        place = place @ turn
        return place, jaxstop.Stage(place[:2], cost=0.1, reward=place[0] ** 2)

    return jaxstop.Simulator(lambda u: u - 0.5, step, stages=6, uniforms=32, overhead=1.0)
