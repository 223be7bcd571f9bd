"""An audited log's instances count by their weights, wherever a sweep takes a mean."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxstop as js


def served_log(count=20_000):
    """Going on gains 1 on a fifth of the instances and loses 1/2 on the rest, which look alike.

    So stopping earns 1/2 and going on 0.2. Of the rest, 90% were stopped, and not graded.
    """
    random = np.random.default_rng(0)
    gains = random.random(count) < 0.2
    chance = np.where(gains, 1, 0.1)
    stopped = random.random(count) >= chance
    reward = np.c_[np.where(gains, 0, 0.625), gains]
    traces = js.Traces.from_arrays(random.random((count, 2)), 1, reward, lengths=2 - stopped)
    ungraded = np.where(np.repeat(stopped, traces.lengths), np.nan, traces.reward)
    return replace(traces, reward=ungraded, stopped=stopped, audit_chance=chance)


@pytest.mark.parametrize("episodes", [None, 50_000])
def test_a_table_stands_for_every_instance(episodes):
    table, go_on = js.Table(served_log()), np.full((2, 5), 40.0)
    means = js.exact_sum(table, js.SigmoidGrid(2), go_on, jax.random.key(0), episodes)
    np.testing.assert_allclose(means, [0.2, 2], atol=0.01)


@pytest.mark.parametrize("graded", [True, False])
def test_a_sweep_trains_scores_and_tests_by_the_weights(tmp_path, graded):
    log = served_log()
    if graded:  # of the stopped rows, none was kept
        log = log.take(np.flatnonzero(~log.is_cut))
    js.write_traces(log, tmp_path / "log.csv")
    spec = {
        "problem": {"kind": "table", "path": tmp_path / "log.csv"},
        "objective": {"kind": "reward"},
        "optimizer": {"batch": [0, 64], "steps": 50},
    }
    (best,) = js.run_sweep(spec, tmp_path / "out")["best"]
    scores = np.genfromtxt(tmp_path / "out" / "results.csv", delimiter=",", names=True)
    np.testing.assert_allclose(scores["objective"], 0.5, atol=0.02)
    assert best["test"]["low"] < 0.5 < best["test"]["high"] < 0.53
    fitted = js.load_policy(tmp_path / "out" / best["file"])
    assert fitted.evidence["held_out"]["stages"] == pytest.approx(1, abs=0.01)


def test_a_log_that_was_cut_with_no_audit_is_refused(tmp_path):
    log = served_log(200)
    log = replace(log, reward=np.nan_to_num(log.reward), audit_chance=1.0 - log.stopped)
    js.write_traces(log, tmp_path / "log.csv")
    with pytest.raises(js.InputError, match=r"log\.csv: These logs are cut short"):
        js.run_sweep({"problem": {"kind": "table", "path": tmp_path / "log.csv"}}, dry_run=True)


def test_a_search_does_too(tmp_path):
    js.write_traces(served_log(), tmp_path / "log.csv")
    spec = {
        "problem": {"kind": "table", "path": tmp_path / "log.csv"},
        "objective": {"kind": "reward"},
        "optimizer": {"learning_rate": [0.1, 0.2], "steps": 50},
        "tune": {"trials": 2, "rungs": 1},
    }
    best = js.tune(spec, tmp_path / "out")["best"]
    np.testing.assert_allclose([best["objective"], best["test"]["objective"]], 0.5, atol=0.02)
