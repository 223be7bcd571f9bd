import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from matplotlib.image import imread
from scipy import stats

import jaxstop as js
from jaxstop.fitting.selection.splits import shuffled
from jaxstop.sweep import forecast
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study
from tests.oracles import OPTIMUM, cascade_traces

SPEC = """
seeds = 17
[problem]
overhead = [0.1, 20]
[optimizer]
steps = 100
transform = "sgd"
learning_rate = [0, 3000, 1e30]
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "spec.toml").write_text(SPEC)
    return folder, js.run_sweep(folder / "spec.toml", folder / "out")


@pytest.fixture
def copied(swept, tmp_path):
    shutil.copytree(swept[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "spec.toml", tmp_path / "out"


def test_a_sweep_finds_each_tasks_optimum_and_saves_it(swept):
    folder, result = swept
    runs = pd.read_csv(folder / "out" / "results.csv")
    assert (result["runs"], result["resumed"], runs.run.tolist()) == (102, 0, list(range(102)))
    untrained = runs[runs["optimizer.learning_rate"] == 0].objective  # it never stops
    np.testing.assert_allclose(untrained, np.repeat([0.344991, 0.039906], 17), rtol=1e-4)
    for best, overhead in zip(result["best"], (0.1, 20.0), strict=True):
        assert best["objective"] == pytest.approx(OPTIMUM[overhead], rel=0.005)
        assert (
            best["test"]["low"]
            < OPTIMUM[overhead]
            < best["test"]["high"]
            < 1.02 * OPTIMUM[overhead]
        )
        fitted = js.load_policy(folder / "out" / best["file"])
        exact = js.MailSorter(overhead).exact_rate(js.Hard(fitted.policy), fitted.params)
        assert float(exact) == pytest.approx(best["objective"])
    for name in ("curves", "sensitivity"):
        assert imread(folder / "out" / f"{name}.png").std() > 0.05
    assert max(len(np.load(path)["runs"]) for path in folder.glob("out/batches/*")) == 10


def test_intervals_are_over_seeds(swept):
    runs, summary = (pd.read_csv(swept[0] / "out" / f"{n}.csv") for n in ("results", "summary"))
    scores = runs[runs.configuration == 4].objective
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert expected.low < expected.high
    np.testing.assert_allclose(summary.loc[4, ["low", "high"]], expected, rtol=1e-6)


def test_a_killed_sweep_ends_as_one_left_alone(swept, tmp_path, cli):
    spec, out = swept[0] / "spec.toml", tmp_path / "out"
    script = (
        "import os, sys, jaxstop; kill = lambda done: done > 0.25 and os.kill(os.getpid(), 9); "
        "jaxstop.run_sweep(*sys.argv[1:], progress=kill)"
    )
    assert subprocess.run([sys.executable, "-c", script, spec, out]).returncode == -signal.SIGKILL
    damaged = out / "batches" / "0000010.npz"
    damaged.write_bytes(damaged.read_bytes()[:300])
    assert cli("sweep", spec, "--out", out, "--json").json["resumed"] == 20
    for name in ("results.csv", "summary.csv", "curves.csv", "summary.json"):
        assert (out / name).read_bytes() == (swept[0] / "out" / name).read_bytes()


def test_a_full_disk_is_a_clear_error_and_loses_nothing(copied, cli, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    spec, out = copied
    before = (out / "results.csv").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        result = cli("sweep", spec, "--out", out, "--plots", "svg")
    assert (result.code, "No space left" in result.err) == (2, True)
    assert "102 were done already" in cli("sweep", spec, "--out", out).out
    assert (out / "results.csv").read_bytes() == before


def test_a_folder_that_is_someone_elses_is_refused(copied, cli):
    spec, out = copied
    with FileLock(out / ".lock"):
        assert "another process" in cli("sweep", spec, "--out", out).err
    assert "differs in --seed" in cli("sweep", spec, "--out", out, "--seed", 1).err
    spec.write_text(SPEC.replace("100", "101"))
    assert "differs in optimizer.steps" in cli("sweep", spec, "--out", out).err
    (out / "study.json").unlink()
    assert "already holds results.csv" in cli("sweep", spec, "--out", out).err


def test_a_version_1_folder_resumes(tmp_path):
    shutil.copytree(Path(__file__).with_name("study-v1"), tmp_path, dirs_exist_ok=True)
    result = js.run_sweep({"seeds": 2, "optimizer": {"steps": 100}}, tmp_path)
    assert (result["resumed"], result["best"][0]["objective"]) == (2, pytest.approx(OPTIMUM[0.1]))


def test_a_version_1_folder_keeps_its_split_of_a_table(tmp_path):
    shutil.copytree(Path(__file__).with_name("table-study-v1"), tmp_path, dirs_exist_ok=True)
    (then,) = json.loads((tmp_path / "out" / "summary.json").read_text())["best"]
    (now,) = js.run_sweep(tmp_path / "spec.toml", tmp_path / "out")["best"]
    assert now["test"]["objective"] == pytest.approx(then["test"]["objective"])


OWN = """
import jax.numpy as jnp
import jaxstop

def guess(scale, label):
    def step(luck, stage):
        reward = jnp.where(stage == 0, luck[0], 0.5) * jnp.sqrt(scale)
        return luck, jaxstop.Stage([luck[0]], 1.0, reward)
    return jaxstop.Simulator(lambda uniforms: uniforms, step, stages=2, uniforms=1)
"""


def test_a_users_problem_runs_and_its_divergence_harms_no_other_run(tmp_path, cli):
    (tmp_path / "own_problem.py").write_text(OWN)
    spec = tmp_path / "spec.toml"
    spec.write_text(
        '[problem]\nkind = "import"\ntarget = "own_problem:guess"\nscale = [4.0, -1.0]\n'
        'label = ["=1+1"]\n[objective]\nkind = "price"\nprice = 0'
    )
    result = cli("sweep", spec, "--out", tmp_path / "out", "--json").json
    runs = pd.read_csv(tmp_path / "out" / "results.csv")
    assert (runs.status.tolist(), result["diverged"]) == (["ok", "diverged"], 1)
    np.testing.assert_allclose(runs.objective, [1.25, np.nan], atol=0.02)
    assert set(runs["problem.label"]) == {"'=1+1"}
    policy = js.load_policy(tmp_path / "out" / result["best"][0]["file"])
    assert [policy.start().should_stop({"feature_0": x}, 1) for x in (0.4, 0.6)] == [False, True]
    (tmp_path / "own_problem.py").write_text(OWN.replace("1.0", "-1.0"))
    assert "cost" in cli("sweep", spec, "--dry-run").err
    spec.write_text(spec.read_text().replace("scale", "scael"))
    assert "Did you mean 'scale'" in cli("sweep", spec, "--dry-run").err


def test_a_table_is_scored_and_tested_on_groups_apart(tmp_path):
    traces = replace(cascade_traces(1000), groups=np.arange(1000) // 2)
    js.write_traces(traces, tmp_path / "log.csv")
    spec = {
        "problem": {"kind": "table", "path": tmp_path / "log.csv"},
        "objective": {"kind": "price", "price": 0.1},
        "optimizer": {"batch": 0},
    }
    (best,) = js.run_sweep(spec, tmp_path / "out")["best"]
    fitted, ordered = js.load_policy(tmp_path / "out" / best["file"]), shuffled(traces, 0)
    for first, score in [(600, best["objective"]), (800, best["test"]["objective"])]:
        result = js.evaluate(fitted, ordered.take(np.arange(first, first + 200)))
        assert score == pytest.approx(result.reward - 0.1 * result.cost, rel=1e-5)
        assert score == pytest.approx(0.58, abs=0.04)
    js.write_traces(cascade_traces(1000, seed=1), tmp_path / "log.csv")
    with pytest.raises(js.InputError, match="differs in the problem's file"):
        js.run_sweep(spec, tmp_path / "out")


def test_a_cascade_gives_a_detector_that_scores_as_reported(tmp_path):
    from skimage.data import lfw_subset

    images = (255 * lfw_subset()).astype(np.uint8)
    responses = js.cascade_responses(
        js.load_cascade(), images[:100], images[100:], cache=tmp_path / "r.npz"
    )
    spec = {
        "problem": {"kind": "cascade", "path": tmp_path / "r.npz"},
        "optimizer": {"kind": "cross_entropy", "steps": 10, "batch": 0},
    }
    (best,) = js.run_sweep(spec, tmp_path / "out")["best"]
    tested = js.load_detector(tmp_path / "out" / best["file"]).judge(
        responses[np.r_[80:100, 180:200]]
    )
    assert best["test"]["reward"] == pytest.approx(tested.reward, abs=2.6)  # thresholds move midway
    assert tested.reward > 80


def test_a_batch_keeps_within_the_memory_limit():
    spec = read_specs(
        {"optimizer": {"kind": "random_search", "batch": 200}, "problem": {"stages": 2}}
    )
    runner = Study(spec, 0, None, "xla").runner(Plan(spec, 0).settings(0))
    runner.compile(1000, memory=50e6)
    assert 1 < runner.width < 1000
    assert runner.compiled.stretch.memory_analysis().temp_size_in_bytes < 50e6
    with pytest.raises(js.InputError, match="Raise `memory`"):
        runner.compile(1, memory=100)
    with pytest.raises(js.InputError, match=r"fused engine needs .* Raise `memory`"):
        Study(spec, 0, None, "fused").runner(Plan(spec, 0).settings(0)).compile(1, memory=100)


def test_a_run_is_the_same_in_a_sweep_of_any_size(tmp_path):
    def objectives(seeds):
        spec = {"seeds": seeds, "optimizer": {"steps": 30}, "score": {"hard": False}}
        assert js.run_sweep(spec, tmp_path / str(seeds))["engine"] == "fused"
        return pd.read_csv(tmp_path / str(seeds) / "results.csv").objective.tolist()

    assert objectives(150)[:3] == objectives(3)


def test_a_problem_that_the_fused_engine_cannot_run_goes_to_xla(tmp_path, cli):
    (tmp_path / "own.py").write_text(OWN.replace("jnp.sqrt(scale)", "jnp.i0(luck[0])"))
    (spec := tmp_path / "spec.toml").write_text(
        '[problem]\nkind = "import"\ntarget = "own:guess"\nscale = 1.0\nlabel = "x"\n'
        "[optimizer]\nsteps = 2"
    )
    refused = cli("sweep", spec, "--out", tmp_path / "out", "--engine", "fused")
    assert (refused.code, "bessel_i0e" in refused.err) == (2, True)
    assert cli("sweep", spec, "--out", tmp_path / "out", "--json").json["engine"] == "xla"
    assert cli("sweep", spec, "--out", tmp_path / "out", "--json").json["engine"] is None


def test_copied_and_damaged_batches_change_no_result(copied, caplog):
    spec, out = copied
    tables = {name: (out / name).read_text() for name in ("results.csv", "curves.csv")}
    first, second, *_ = sorted(out.glob("batches/*.npz"))
    for name in (f"{first.stem} (copy).npz", "9999999.npz"):
        shutil.copy(first, first.with_name(name))
    content = bytearray(second.read_bytes())
    content[content.index(b"PK\x01\x02") + 10] ^= 8  # the method of compression
    second.write_bytes(content)
    assert js.run_sweep(spec, out)["resumed"] == 92
    assert "is damaged, so its runs are done again" in caplog.text
    assert {name: (out / name).read_text() for name in tables} == tables


def test_a_problem_may_cost_nothing_at_no_price(tmp_path):
    js.write_traces(replace(cascade_traces(200), cost=np.zeros(400)), tmp_path / "free.csv")
    problem = {"kind": "table", "path": str(tmp_path / "free.csv")}
    spec = {"problem": problem, "objective": {"kind": "price", "price": 0}}
    assert js.run_sweep(spec, tmp_path / "out")["best"][0]["objective"] > 0.98


def test_the_forecast_follows_each_methods_measured_pace(monkeypatch):
    """On a made-up clock, a step of DGA takes 1 ms for 64 episodes, and one of CE takes 7."""
    now = [0.0]

    def train(runner, numbers, seeds, steps):
        settings = runner.recipe.settings
        a_step = 7e-3 if "optimizer.elites" in settings else 1e-3 * settings["optimizer.batch"] / 64
        now[0] += 0.01 + a_step * steps[-1]

    def compile(runner, *_, **__):
        now[0] += 2
        runner.compiled, runner.runs_at_once = object(), 10

    monkeypatch.setattr(forecast, "perf_counter", lambda: now[0])
    monkeypatch.setattr(forecast.Runner, "__call__", train)
    monkeypatch.setattr(forecast.Runner, "compile", compile)
    variants = [{"steps": 1000, "batch": [64, 128]}, {"kind": "cross_entropy", "steps": 500}]
    seconds = js.run_sweep({"seeds": 30, "optimizer": variants}, dry_run=True)["seconds"]
    assert seconds == pytest.approx(3 * 2 + 3 * (1.01 + 2.01 + 3.51))
