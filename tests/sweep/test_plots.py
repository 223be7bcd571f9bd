"""The pictures show what the tables hold."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import jaxstop as js
from jaxstop.sweep.plots import grids, searches
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.plots.views import Band, SweepView
from jaxstop.sweep.scores import ranked
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs


def view_of(spec, mean_of=lambda plan: np.arange(plan.count, dtype=float)):
    """By default, each configuration's mean is its number."""
    mean = mean_of(plan := Plan(read_specs(spec), 0))
    summary = dict.fromkeys(["objective", "reward", "time"], Band(mean, mean, mean))
    spent = dict.fromkeys(["steps", "episodes"], np.full(plan.count, 3))
    curves = dict.fromkeys(range(plan.count), Band(*np.ones((3, 3))))
    return SweepView(plan.columns, [], summary, ranked(mean, 0 * mean), spent, 1, curves)


def plot(optimizer, **more):
    return grids.figures(view_of({"optimizer": optimizer, **more}))


def stars(axes):
    return [
        x for line in axes.lines if line.get_marker() == "*" for x in line.get_xydata().tolist()
    ]


def test_two_grids_give_a_heat_map_whatever_their_text(tmp_path):
    spec = {"policy": {"feature": ["$x^{", 1]}, "optimizer": {"learning_rate": [0.1, 0.2, 0.3]}}
    view = view_of(spec, lambda _: np.array([1, 2, np.nan, 4, 5, 6]))
    with Drawer(Outputs("png", False), ahead=False).drawing(view, tmp_path):
        pass
    assert imread(tmp_path / "heatmap.png").std() > 0.05


def test_the_plots_show_what_mattered_most_and_the_winner():
    idle = {name: [0.1, 0.2, 0.3] for name in ("b1", "b2", "eps", "eps_root")}
    spec = {"optimizer": idle | {"batch": [1, 2, 3], "steps": [5, 6], "learning_rate": [1, 2]}}

    def mean_of(plan):
        steps, rate = (plan.columns[f"optimizer.{x}"].codes for x in ("steps", "learning_rate"))
        return 2.0 * rate - steps

    figures = grids.figures(view_of(spec, mean_of))
    first, second, *_ = figures["sensitivity"].axes
    assert (first.get_xlabel(), stars(first)) == ("optimizer.learning_rate", [[1, 2]])
    assert (second.get_xlabel(), stars(second)) == ("optimizer.steps", [[0, 2]])
    heat = figures["heatmap"].axes[0]
    assert (heat.images[0].get_array().tolist(), stars(heat)) == ([[0, 2], [-1, 1]], [[1, 0]])


@pytest.mark.parametrize(
    ("other", "cells"),
    [
        ({}, [[0, 1, 2], [3, 3, 3]]),
        ({"batch": [8, 16, 32]}, [[9, 0, 3, 6], [10, 1, 4, 7], [11, 2, 5, 8]]),
    ],
    ids=["on a line of its own", "among the others"],
)
def test_a_heat_map_shows_a_kind_that_lacks_a_setting(other, cells):
    optimizer = {"kind": ["dga", "cross_entropy"], "learning_rate": [0.1, 0.2, 0.3]} | other
    view, up = view_of({"optimizer": optimizer}), f"optimizer.{next(iter(other), 'kind')}"
    figure = grids._heat_maps(
        view, [({}, view.ranked)], view.ranked[:1], "optimizer.learning_rate", up
    )
    assert figure.axes[0].images[0].get_array().tolist() == cells


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("ends", [{"low": 0.1, "high": 1}, {"low": 1e-4, "high": 1}])
@pytest.mark.parametrize("drawn", [True, False])
def test_an_axis_has_its_settings_scale(log, ends, drawn):
    rates = ends | {"log": log} | ({} if drawn else {"points": 9})
    figures = plot({"learning_rate": rates}, **({"samples": 200} if drawn else {}))
    assert figures["sensitivity"].axes[0].get_xscale() == ("log" if log else "linear")


def test_a_search_draws_each_trial_as_its_table_has_it(monkeypatch, tmp_path):
    figures, draw = {}, searches.figures
    monkeypatch.setattr(searches, "figures", lambda view: figures.update(draw(view)) or figures)
    optimizer = {
        "kind": ["dga", "random_search"],
        "learning_rate": {"low": 1e-4, "high": 1e-3, "log": True},
        "population": 8,
        "steps": 16,
    }
    js.tune({"optimizer": optimizer, "score": {"hard": False}, "tune": {"trials": 32}}, tmp_path)
    (rates,) = (x for x in figures["sensitivity"].axes if "learning_rate" in x.get_xlabel())
    trials = pd.read_csv(tmp_path / "results.csv").dropna(subset="optimizer.learning_rate")
    assert trials.steps.nunique() > 1
    for steps, rows in trials.groupby("steps"):
        label = "trained to the end" if steps == 16 else f"pruned after {steps} steps"
        (line,) = (line for line in rates.lines if line.get_label() == label)
        expected = rows[["optimizer.learning_rate", "objective"]].to_numpy().tolist()
        np.testing.assert_allclose(sorted(line.get_xydata().tolist()), sorted(expected))
    assert rates.get_xscale() == "log"


def test_a_second_process_draws_the_same_files(tmp_path):
    spec = {"optimizer": {"steps": 2, "learning_rate": [0.1, 0.2]}}
    js.run_sweep(spec, tmp_path / "here")
    program = (
        f"import sys, jaxstop.sweep.run as run; run.run_sweep({spec}, sys.argv[1]);"
        "from jaxstop._util.cores import cores;"
        "assert ('matplotlib' in sys.modules) == (cores() == 1)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "there"], check=True)
    for name in ("curves.png", "sensitivity.png"):
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()
