"""The pictures show what the tables hold."""

import numpy as np
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep.plots import panels
from jaxstop.sweep.plots.grids import save_plots
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_spec


@pytest.fixture
def figures(monkeypatch):
    saved = {}
    monkeypatch.setattr(panels, "save", lambda figure, _, __, name: saved.update({name: figure}))
    return saved


def plot(optimizer, tmp_path, **more):
    """Each configuration's mean is its number."""
    plan = Plan(read_spec({"optimizer": optimizer, **more}), 0)
    mean = np.arange(plan.configurations, dtype=float)
    summary = {"mean": mean, "low": mean, "high": mean}
    save_plots(tmp_path, Outputs("png", False), plan, summary, lambda _: np.ones((3, 3)))


@pytest.mark.parametrize(
    ("other", "cells"),
    [
        ({}, [[0, 1, 2], [3, 3, 3]]),
        ({"batch": [8, 16, 32]}, [[9, 0, 3, 6], [10, 1, 4, 7], [11, 2, 5, 8]]),
    ],
    ids=["on a line of its own", "among the others"],
)
def test_a_heat_map_shows_a_kind_that_lacks_a_setting(figures, tmp_path, other, cells):
    plot({"kind": ["dga", "cross_entropy"], "learning_rate": [0.1, 0.2, 0.3]} | other, tmp_path)
    assert figures["heatmap"].axes[0].images[0].get_array().tolist() == cells


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("ends", [{"low": 0.1, "high": 1}, {"low": 1e-4, "high": 1}])
@pytest.mark.parametrize("drawn", [True, False])
def test_an_axis_has_its_settings_scale(figures, tmp_path, log, ends, drawn):
    rates = ends | {"log": log} | ({} if drawn else {"points": 9})
    plot({"learning_rate": rates}, tmp_path, **({"samples": 200} if drawn else {}))
    assert figures["sensitivity"].axes[0].get_xscale() == ("log" if log else "linear")


def test_a_search_draws_each_trial_as_its_table_has_it(figures, tmp_path):
    optimizer = {
        "kind": ["dga", "random_search"],
        "learning_rate": {"low": 1e-4, "high": 1e-3, "log": True},
        "population": 8,
        "steps": 16,
    }
    spec = {"optimizer": optimizer, "score": {"hard": False}, "tune": {"trials": 16, "batch": 16}}
    js.tune(spec, tmp_path)
    trials, (kinds, rates) = pd.read_csv(tmp_path / "results.csv"), figures["sensitivity"].axes
    legend = {line.get_color(): line.get_label() for line in kinds.lines}
    drawn = {legend[line.get_color()]: len(line.get_xdata()) for line in rates.lines}
    counts = trials[trials["optimizer.kind"] == "dga"].steps.value_counts()
    assert 16 not in counts
    assert {k: n for k, n in drawn.items() if n} == {
        f"after {k} steps": n for k, n in counts.items()
    }
    assert rates.get_xscale() == "log"
