"""Made-up logs and specs of the sizes that users have. They need no download."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxstop

SPECS = Path(__file__).parents[1] / "sweeps"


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
