import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import optuna
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.search import journal, rounds, tuning
from jaxstop.sweep.search.rounds import Search
from tests.oracles import OPTIMUM

RATE = "optimizer.learning_rate"


def spec(**options):
    rates = {"low": 1e-5, "high": 10, "log": True}
    return {
        "seeds": 2,
        "problem": {"overhead": 5.0},
        "optimizer": {"steps": 320, "learning_rate": rates},
        "tune": {"batch": 16, **options},
    }


def table(folder):
    return pd.read_csv(folder / "results.csv")


def in_optuna(folder):
    return optuna.load_study(study_name="jaxstop", storage=f"sqlite:///{folder}/study.db")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    return folder, js.tune(spec(trials=32), folder)


def test_a_search_finds_the_optimum_and_its_new_seeds_cover_it(searched):
    folder, result = searched
    best = result["best"]
    assert best["objective"] == pytest.approx(OPTIMUM[5.0], rel=0.002)
    assert best["retrained"]["low"] < OPTIMUM[5.0] < best["retrained"]["high"] + 2e-4
    assert js.load_policy(folder / best["file"]).features == ("legibility",)
    assert best["objective"] == pytest.approx(
        table(folder).query("status == 'ok'").objective.max(), 1e-12
    )
    assert {20, 320} <= set(table(folder).steps) <= {20, 80, 320}


def test_optuna_opens_a_search_and_what_it_adds_is_kept(searched, tmp_path):
    shutil.copytree(searched[0], tmp_path, dirs_exist_ok=True)
    study, rows = in_optuna(tmp_path), table(tmp_path)
    assert study.best_params == searched[1]["best"]["settings"]
    found = [(each.params[RATE], each.last_step, each.value) for each in study.trials]
    np.testing.assert_allclose(found, rows[[RATE, "steps", "objective"]], 1e-9)
    assert len(study.best_trial.user_attrs["params"]) == 25

    study.set_user_attr("note", "mine")
    study.optimize(lambda trial: -trial.suggest_float(RATE, 1e-5, 10, log=True), 1)
    assert js.tune(spec(trials=48), tmp_path)["trials"] == 48
    study = in_optuna(tmp_path)
    assert (study.user_attrs, study.trials[32].value < 0) == ({"note": "mine"}, True)
    assert [x.params[RATE] for x in study.trials[33:]] == pytest.approx(
        list(table(tmp_path)[RATE][32:])
    )


def test_the_file_has_optunas_own_columns(searched, tmp_path):
    def columns(folder):
        tables = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        return set(sqlite3.connect(folder / "study.db").execute(tables))

    optuna.create_study(storage=f"sqlite:///{tmp_path}/study.db")
    assert columns(searched[0]) == columns(tmp_path)


def test_a_search_stopped_after_every_round_ends_the_same(searched, tmp_path, monkeypatch):
    """Each call is killed as it saves its second round, and so keeps only its first."""
    saves, save = [], journal.save_arrays

    def save_one(*arguments, **arrays):
        saves.append(None)
        if len(saves) > 1:
            raise SystemExit
        save(*arguments, **arrays)

    monkeypatch.setattr(journal, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(journal, "save_arrays", save_one)
    study = tuning.Study(tuning.read_specs(spec(trials=32)), 0, None)
    monkeypatch.setattr(tuning, "Study", lambda *_: study)  # so that it compiles once
    for calls in range(1, 30):  # noqa: B007
        saves.clear()
        try:
            result = js.tune(spec(trials=32), tmp_path)
            break
        except SystemExit:
            pass
    assert calls > 6
    assert result | {"resumed": 0} == searched[1]
    pd.testing.assert_frame_equal(table(tmp_path), table(searched[0]), check_exact=True)

    monkeypatch.setattr(journal, "save_arrays", save)
    (tmp_path / "batches" / "rounds-0000002.npz").write_bytes(b"damaged")
    assert js.tune(spec(trials=32), tmp_path) | {"resumed": 0} == searched[1]


def test_ctrl_c_leaves_the_best_so_far(searched, tmp_path):
    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        js.tune(spec(trials=32), tmp_path, progress=interrupt)
    best = stop.value.result["best"]
    assert (best["steps"], best["objective"]) == (
        20,
        pytest.approx(table(tmp_path).objective.max()),
    )
    assert js.load_policy(tmp_path / best["file"]).evidence["test"] == best["test"]
    assert js.tune(spec(trials=32), tmp_path) == searched[1] | {"resumed": 16}


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_changes_no_result(tmp_path, how):
    path = tmp_path / "spec.toml"
    rates = "learning_rate = {low = 0.001, high = 1, log = true}"
    path.write_text(f"[optimizer]\nsteps = 8000\n{rates}\n[tune]\ntrials = 600")
    command = [sys.executable, "-m", "jaxstop", "tune", path, "--out", tmp_path / "cut"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob("cut/batches/rounds*")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(how)
        assert ("Best: trial" in process.communicate()[0]) == (how == signal.SIGINT)
    resumed, whole = js.tune(path, tmp_path / "cut"), js.tune(path, tmp_path / "whole")
    assert 0 < resumed["resumed"] < 600
    assert resumed["best"] == whole["best"]
    pd.testing.assert_frame_equal(table(tmp_path / "cut"), table(tmp_path / "whole"))


def test_time_ends_a_search_that_has_no_count_of_trials(tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(tuning, "monotonic", lambda: next(ticks) / 100)
    short = {"optimizer": {"steps": 4, "learning_rate": {"low": 0.01, "high": 1.0}}}
    result = js.tune(short, tmp_path, time=3)
    assert 256 < result["trials"] < 100_000
    assert result["best"]["retrained"]["seeds"] == 8


def test_time_cuts_a_training_short(cli, tmp_path):
    (path := tmp_path / "spec.toml").write_text(
        "[optimizer]\nsteps = 1_000_000_000\nlearning_rate = [0.1, 0.2]"
    )
    result = cli("tune", path, "--out", tmp_path / "out", "--time", 1)
    assert (result.code, "before any trial had a score" in result.out) == (0, True)
    assert cli("tune", path, "--out", tmp_path / "out", "--time", 0).code == 2


def test_a_target_ends_a_search_at_any_rung(tmp_path):
    result = js.tune(spec(target=0.1), tmp_path)
    assert (result["trials"], result["best"]["steps"]) == (16, 20)
    assert result["best"]["objective"] == in_optuna(tmp_path).best_value
    assert result["best"]["objective"] == pytest.approx(table(tmp_path).objective.max(), 1e-12)


def test_a_finite_space_is_trained_once_on_each_seed(tmp_path, monkeypatch):
    runs, train = Counter(), Search.train

    def counting(self, points, seeds, first, last, states=None):
        runs.update(
            (point.tobytes(), seed) for point, seed in zip(points, seeds, strict=True) if not first
        )
        return train(self, points, seeds, first, last, states)

    monkeypatch.setattr(Search, "train", counting)
    optimizer = {"kind": ["dga", "random_search"], "population": 4, "steps": 16}
    optimizer |= {"learning_rate": [0.01, 0.1, 1.0], "batch": [4, 8, 16]}
    result = js.tune({"optimizer": optimizer, "score": {"hard": False}}, tmp_path)
    rows = table(tmp_path)
    assert result["trials"] == len(rows.drop_duplicates(rows.columns[1:4])) == len(rows) == 9 + 3
    assert rows[rows["optimizer.kind"] != "dga"][RATE].isna().all()
    assert max(runs.values()) == 1
    assert rows.seeds[result["best"]["trial"]] > 1


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_steps_and_batches_share_a_compilation_and_score_as_in_a_sweep(
    tmp_path, monkeypatch, engine
):
    optimizer = {"steps": [3, 10, 40], "batch": [3, 8], "schedule": "cosine"}
    given = {"optimizer": optimizer | {"estimator": "stage_baseline"}, "score": {"hard": False}}
    compiled, compile = [], Runner.compile
    with monkeypatch.context() as patch:
        patch.setattr(
            "jaxstop.sweep.runs.runner.Runner.compile",
            lambda *x, **y: compiled.append(compile(*x, **y)),
        )
        js.tune(given, tmp_path / "search", engine=engine)
    js.run_sweep(given, tmp_path / "sweep")
    swept = table(tmp_path / "sweep").set_index(["optimizer.steps", "optimizer.batch"]).objective
    found = {
        (each.params["optimizer.steps"], each.params["optimizer.batch"]): each.intermediate_values
        for each in in_optuna(tmp_path / "search").trials
    }
    assert (len(compiled), len(found)) == (1, 6)
    assert {key: scores[key[0]] for key, scores in found.items()} == pytest.approx(
        dict(swept), 1e-4
    )


def test_a_range_of_widths_compiles_only_a_few(tmp_path):
    given = spec(trials=16) | {
        "policy": {"kind": "mlp", "width": {"low": 2, "high": 511, "log": True}}
    }
    given["optimizer"] |= {"steps": 4, "batch": 4}
    assert js.tune(given, tmp_path)["trials"] == 16
    assert table(tmp_path)["policy.width"].nunique() == 4


def test_it_says_what_mattered_what_is_tied_and_what_lies_at_an_edge(cli, tmp_path):
    (path := tmp_path / "spec.toml").write_text(
        "[optimizer]\nsteps = 32\nlearning_rate = {low = 0.001, high = 0.05}\n"
        "eps = {low = 1e-12, high = 1e-11}\n[score]\nhard = false\n[tune]\ntrials = 128"
    )
    printed = cli("tune", path, "--out", tmp_path / "out").out
    result = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert result["importance"][RATE] > 0.6 > 0.2 > result["importance"]["optimizer.eps"]
    assert result["best"]["edges"][RATE] == "high"
    assert f"{RATE} is at the high end" in printed


def test_only_a_runner_up_that_is_as_good_is_tied(tmp_path):
    optimizer = {"steps": 32, "learning_rate": [0.001, 0.1], "eps": [1e-12, 1e-11]}
    result = js.tune({"optimizer": optimizer, "score": {"hard": False}}, tmp_path)
    tied = [(each["settings"][RATE], each["tied"]) for each in result["runners_up"]]
    assert tied == [(0.1, True), (0.001, False), (0.001, False)]


def test_a_released_search_opens_whole_and_extends(tmp_path):
    shutil.copytree(Path(__file__).with_name("study-v2"), tmp_path, dirs_exist_ok=True)
    path, out = tmp_path / "spec.toml", tmp_path / "out"
    before, stored = table(out), json.loads((out / "summary.json").read_text())["best"]
    saved = js.load_study(out).policy(stored["trial"]).params
    result = js.tune(path, out)
    assert result["resumed"] == 8
    np.testing.assert_array_equal(js.load_policy(out / stored["file"]).params, saved)
    np.testing.assert_array_equal(js.load_study(out).policy(result["best"]["run"]).params, saved)
    assert result["best"]["test"] == pytest.approx(stored.pop("test"))
    assert stored.items() <= result["best"].items()
    pd.testing.assert_frame_equal(table(out)[before.columns], before)

    path.write_text(path.read_text().replace("trials = 8", "trials = 12").replace("batch = 4", ""))
    assert js.tune(path, out)["trials"] == len(in_optuna(out).trials) == 12
    assert list(table(out)[RATE][:8]) == list(before[RATE])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to tune"),
        ("[problem]\noverhead = [1, 2]", "changes the objective"),
        ("[optimizer]\nkind = 'cross_entropy'\npopulation = [50, 5]", "more than optimizer.pop"),
        ("[policy]\nfeature = [0, 7]", "feature"),
    ],
)
def test_what_cannot_be_tuned_is_refused(cli, tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text)
    result = cli("tune", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert (result.code, message in result.err, (tmp_path / "out").exists()) == (2, True, False)


def test_a_search_learns_to_avoid_settings_that_diverge(tmp_path):
    def unstable(learning_rate):
        return optax.adam(jnp.where(learning_rate > 1, jnp.nan, learning_rate))

    rates = {"low": 1e-3, "high": 1e3, "log": True}
    search = {"optimizer": {"steps": 16, "transform": unstable, "learning_rate": rates}}
    js.tune(search | {"tune": {"batch": 64}}, tmp_path)
    first, *later = (table(tmp_path).status == "diverged").to_numpy().reshape(4, 64).sum(axis=1)
    assert first == 32
    assert np.mean(later) < 26


def test_a_search_has_the_runs_and_the_curves_of_a_sweep(tmp_path):
    optimizer = {"steps": 320, "learning_rate": [0.001, 0.003, 0.01, 0.03]}
    given = {"seeds": 2, "optimizer": optimizer, "score": {"hard": False}}
    best = js.tune(given, tmp_path / "search")["best"]
    js.run_sweep(given, tmp_path / "sweep")
    search, sweep = js.load_study(tmp_path / "search"), js.load_study(tmp_path / "sweep")
    runs, trials, swept = map(pd.DataFrame, (search.runs, search.results, sweep.results))
    both = runs.merge(swept, on=[RATE, "seed", "steps", "episodes"])
    assert len(both) >= 2
    for name in ("objective", "reward", "time"):
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], rtol=1e-4)
        np.testing.assert_allclose(runs.groupby("trial")[name].mean(), trials[name], rtol=1e-6)
    np.testing.assert_allclose(search.params(both.run_x[0]), sweep.params(both.run_y[0]), atol=1e-3)
    np.testing.assert_array_equal(
        search.params(trials.run[best["trial"]]),
        js.load_policy(tmp_path / "search" / best["file"]).params,
    )
    assert (trials.low < trials.objective).all()
    assert runs.groupby("trial").size().tolist() == trials.seeds.tolist()
    curve = pd.DataFrame(sweep.curves).iloc[
        optimizer["learning_rate"].index(best["settings"][RATE])
    ]
    np.testing.assert_allclose(pd.DataFrame(search.curves).iloc[best["trial"], 1:], curve[1:], 0.05)


def test_curves_are_joined_across_rungs():
    """Each step's value is its own number, and the spans divide evenly."""
    before, since = (
        np.arange(40.0).reshape(20, -1).mean(1),
        np.arange(40.0, 80).reshape(20, -1).mean(1),
    )
    joined = rounds._whole_curves(
        np.tile(before, (2, 1)), 40, np.tile(since, (2, 1)), np.array([80, 40])
    )
    np.testing.assert_allclose(joined, [np.arange(80).reshape(20, -1).mean(1), before])


def test_each_variant_is_searched_in_its_own_range_and_compared(tmp_path):
    variants = [
        {"transform": "adam", "learning_rate": {"low": 0.05, "high": 0.5}, "episodes": 6400},
        {"transform": "sgd", "learning_rate": {"low": 1e-6, "high": 1e-5}, "episodes": 6400},
        {"kind": "cross_entropy", "population": 10, "elites": 2, "batch": 32, "episodes": 6400},
    ]
    given = {"optimizer": variants, "score": {"hard": False}, "tune": {"trials": 40}}
    best, rows = js.tune(given, tmp_path)["best"], table(tmp_path)
    rates = rows.groupby("optimizer.variant")[RATE].agg(["min", "max", "size"])
    assert rates["min"]["adam"] >= 0.05 > 1e-5 >= rates["max"]["sgd"]
    assert rates["size"]["cross_entropy"] == 1
    assert set(rows.groupby("optimizer.variant").episodes.max()) == {6400}
    verdicts = {each["variant"]: each["tied"] for each in best["variants"]}
    assert (verdicts["adam"], verdicts["sgd"], len(verdicts)) == (True, False, 3)
    assert len(in_optuna(tmp_path).trials) == 40
