"""`tune` beside Optuna on six searches: the quality of the answer so far, against seconds."""

import argparse
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optuna
import own_parts
from commands import HERE, write_votes
from helpers.faces.data import load_images
from matplotlib.figure import Figure
from publish import publish
from search_peers import PEERS, History, optuna_search
from timing import machine

import jaxstop
from jaxstop.sweep.runs.checks import first_state_shapes
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.search.journal import Journal
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.search.space import sharing_compilations
from jaxstop.sweep.search.tuning import check_searchable
from jaxstop.sweep.spec.records import MOST_TRIALS
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study

OURS = "`tune`"
FRESH_SEEDS = np.arange(32) + 10**6
_ROUNDING = 1e-6


def _range(low: float, high: float, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log}


def specs(data: Path | None, folder: Path) -> dict[str, dict[str, Any]]:
    """Without the real logs, the tables are simulated ones."""

    def table(name: str, price: float) -> dict[str, Any]:
        if not (path := Path(data or folder, "traces", name).resolve()).exists():
            write_votes(path := folder / name, votes=40)
        problem = {"kind": "table", "path": str(path)}
        return {"problem": problem, "objective": {"kind": "price", "price": price}}

    def own(target: Callable[..., Any], price: float, **settings: Any) -> dict[str, Any]:
        problem = {"kind": "import", "target": target, **settings}
        return {"problem": problem, "objective": {"kind": "price", "price": price}}

    faces = folder / "faces.npz"
    jaxstop.cascade_responses(jaxstop.load_cascade(), *load_images(data), shift=1, cache=faces)
    toy = tomllib.loads((HERE.parent / "sweeps" / "toy_tune.toml").read_text())
    rate = {"learning_rate": _range(1e-4, 10.0, log=True)}
    adam = rate | {"b1": _range(0.0, 0.99), "b2": _range(0.8, 0.9999)}
    search = {"kind": "ce_dga", "steps": 32, "batch": 64, "population": 32, "elites": 6}
    search |= {"std": _range(0.01, 10.0, True), "step_size": _range(0.001, 3.0, True)}
    return {
        "the mail sorter": toy,
        "votes on MATH-500": table("sc_math500.csv", 2e-6)
        | {"optimizer": adam | {"steps": 1600, "batch": [8, 16, 32, 64]}},
        "thinking on AIME": table("think_aime.csv", 3.7e-5)
        | {"optimizer": adam | {"estimator": "stage_baseline", "steps": _range(50, 1600, True)}},
        "a simulator and an MLP": own(own_parts.sequential_test, 0.01)
        | {"policy": {"kind": "mlp"}, "optimizer": adam | {"steps": 800}},
        "CE-DGA on the faces": {
            "problem": {"kind": "cascade", "path": str(faces)},
            "optimizer": search | {"smoothing": _range(0.1, 1.0)},
        },
        "eight shapes": own(own_parts.votes, 0.01, stages=11)
        | {
            "policy": {"kind": ["logistic", "mlp"], "width": [4, 8, 16]},
            "optimizer": rate | {"transform": ["adam", "rmsprop"], "steps": 800, "batch": 32},
        },
    }


def _study(spec: dict[str, Any], seed: int) -> Study:
    """Every seed has the same splits, so that one yardstick serves them all."""
    (checked,) = read_specs(spec | {"seeds": [1000 * seed]})
    return Study([sharing_compilations(checked)], 0, None)


def our_search(study: Study, seed: int, began: float, seconds: float) -> History:
    """What `tune` does with `time=seconds`, up to the end of its search."""
    check_searchable(study)
    search, history = Search(study, MOST_TRIALS, seed), History()
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        for round in search.rounds():
            journal.append(*round)
            if (now := time.perf_counter() - began) > seconds and history:
                break
            history += [
                (now, search.space.settings(search.trials.points[x]))
                for x in search.finalists()[:1]
            ]
    return history


class Yardstick:
    """The mean score of some settings over new seeds. A simulator's instances are new too."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self._study, self._runners, self._known = (
            _study(spec, 0),
            dict[str, Runner](),
            dict[str, float](),
        )

    def __call__(self, settings: dict[str, Any]) -> float:
        if (name := repr(settings)) not in self._known:
            self._known[name] = self._score(settings)
        return self._known[name]

    def _score(self, settings: dict[str, Any]) -> float:
        spec, count = self._study.spec, len(FRESH_SEEDS)
        recipe = self._study.recipe(spec.first_configuration | settings)
        if (shape := recipe.shape("")) not in self._runners:
            self._runners[shape] = Runner(recipe, first_state_shapes(recipe), 1, "auto")
            self._runners[shape].compile(count, self._study.memory)
        numbers = {key: x.repeat(count) for key, x in recipe.numbers.items()}
        steps = curve_steps(0, recipe.settings["optimizer.steps"])
        scores = self._runners[shape](numbers, FRESH_SEEDS, steps).scores[:, 0]
        return float(np.nan_to_num(scores.mean(dtype=np.float64), nan=-np.inf))


class Curve(NamedTuple):
    """A searcher's median score over the seeds, from each time at which it changes."""

    seconds: np.ndarray
    scores: np.ndarray
    duration: float

    @classmethod
    def of(cls, histories: list[History], score: Yardstick) -> "Curve":
        seconds = np.sort([at for history in histories for at, _ in history])
        by_seed = [
            np.array([-np.inf, *(score(x) for _, x in history)])[
                np.searchsorted([at for at, _ in history], seconds, side="right")
            ]
            for history in histories
        ]
        duration = float(np.median([history[-1][0] for history in histories]))
        return cls(seconds, np.median(by_seed, axis=0), duration)

    def seconds_to(self, target: float) -> float:
        return float(
            self.seconds[self.scores >= target - _ROUNDING * abs(target)].min(initial=np.inf)
        )

    def at(self, seconds: float) -> float:
        return float(self.scores[np.searchsorted(self.seconds, seconds, side="right") - 1])


def race(spec: dict[str, Any], seeds: int) -> dict[str, Curve]:
    """The searchers take turns, each from cold. Ours gets the time that the slower peer took."""
    histories: dict[str, list[History]] = {name: [] for name in (OURS, *PEERS)}
    for seed in range(seeds):
        for name in (*PEERS, OURS):
            jax.clear_caches()
            began, study = time.perf_counter(), _study(spec, seed)
            if name == OURS:
                longest = max(histories[peer][-1][-1][0] for peer in PEERS)
                histories[name].append(our_search(study, seed, began, longest))
            else:
                histories[name].append(optuna_search(name, study, seed, began))
    score = Yardstick(spec)
    return {name: Curve.of(each, score) for name, each in histories.items()}


def _best_peer(curves: dict[str, Curve]) -> Curve:
    return max((curves[peer] for peer in PEERS), key=lambda curve: curve.scores[-1])


def table(races: dict[str, dict[str, Curve]]) -> str:
    lines = [
        f"| search | target | {' | '.join([OURS, *PEERS])} | ratio | equal time | {OURS} then |",
        "|---|" + "--:|" * 7,
    ]
    ratios = []
    for name, curves in races.items():
        best = _best_peer(curves)
        seconds = [curve.seconds_to(best.scores[-1]) for curve in curves.values()]
        ratios.append(min(seconds[1:]) / seconds[0])
        cells = [f"{x:.1f} s" if x < np.inf else "never" for x in seconds]
        cells += [f"{ratios[-1]:.2f}×", f"{best.duration:.1f} s"]
        cells.append(f"{curves[OURS].at(best.duration):.6g}")
        lines.append(f"| {name} | {best.scores[-1]:.6g} | {' | '.join(cells)} |")
    reached = [ratio for ratio in ratios if ratio > 0]
    mean = np.exp(np.log(reached).mean())
    last = f"Over the {len(reached)} targets that it reaches, the geometric mean is {mean:.2f}×."
    return "\n".join([f"{machine()}.\n", *lines, f"\n{last} The goal is 5×."])


def plot(races: dict[str, dict[str, Curve]]) -> Figure:
    figure = Figure(figsize=(11, 6), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(2, 3).flat, races.items(), strict=False):
        for label, curve in curves.items():
            axes.step(curve.seconds, curve.scores, where="post", label=label.strip("`"))
        axes.axhline(_best_peer(curves).scores[-1], color="0.5", linestyle=":", label="target")
        scores = np.concatenate([curve.scores for curve in curves.values()])
        low, high = np.quantile(scores[np.isfinite(scores)], [0.03, 1])
        margin = 0.15 * (high - low) + _ROUNDING
        axes.set(title=name, xlabel="seconds", xlim=(0, None), ylim=(low - margin, high + margin))
        axes.ticklabel_format(axis="y", useOffset=False)
    figure.supylabel("the answer so far, on new seeds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds faces/ and traces/")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    jax.config.update("jax_compilation_cache_dir", "")
    races = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, spec in specs(args.data, Path(folder)).items():
            print(f"Searching {name}…", file=sys.stderr)
            races[name] = race(spec, args.seeds)
    publish("searches", table(races), plot(races))


if __name__ == "__main__":
    main()
