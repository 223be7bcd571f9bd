"""The pictures show what the tables hold."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep.plots import grids, searches
from jaxstop.sweep.results import view_of
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_spec


def plot(optimizer, **more):
    """Each configuration's mean is its number."""
    plan = Plan(read_spec({"optimizer": optimizer, **more}), 0)
    mean = np.arange(plan.configurations, dtype=float)
    summary = {"mean": mean, "low": mean, "high": mean}
    return grids.figures(view_of(plan, summary, lambda _: np.ones((3, 3))))


@pytest.mark.parametrize(
    ("other", "cells"),
    [
        ({}, [[0, 1, 2], [3, 3, 3]]),
        ({"batch": [8, 16, 32]}, [[9, 0, 3, 6], [10, 1, 4, 7], [11, 2, 5, 8]]),
    ],
    ids=["on a line of its own", "among the others"],
)
def test_a_heat_map_shows_a_kind_that_lacks_a_setting(other, cells):
    figures = plot({"kind": ["dga", "cross_entropy"], "learning_rate": [0.1, 0.2, 0.3]} | other)
    assert figures["heatmap"].axes[0].images[0].get_array().tolist() == cells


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
