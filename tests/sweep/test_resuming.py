"""A study resumes while its traced program is the same, and only then."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.engine.fused_runs import FusedRuns
from jaxstop.fused import cache
from jaxstop.storage.files import write_atomically
from jaxstop.storage.scratch import remove_leftovers, scratch_file
from jaxstop.sweep.runs import checks
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study
from tests.oracles import cascade_traces

ELSEWHERE = SimpleNamespace()
LOGS = cascade_traces(50)
QUICK = {"objective": {"kind": "reward"}, "optimizer": {"steps": 2}}


@pytest.fixture
def own_study(tmp_path):
    """A folder of version 2, whose problem reads a constant from another module."""
    shutil.copytree(Path(__file__).with_name("own-study-v2"), tmp_path, dirs_exist_ok=True)
    return tmp_path / "spec.toml", tmp_path / "out"


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_change_in_an_imported_module_is_refused_and_an_idle_edit_is_not(own_study):
    spec, out = own_study[0], own_study[1].with_name("new")
    (first,) = js.run_sweep(spec, out)["best"]
    append(spec.with_name("offers.py"), "\n# A comment.\nUNUSED = 3\n")
    append(spec.with_name("offer_settings.py"), "OTHER = 2.0\n")
    assert js.run_sweep(spec, out)["resumed"] == 2
    append(spec.with_name("offer_settings.py"), "SCALE = 100.0\n")
    with pytest.raises(js.InputError, match="differs in the problem's file or the code that it"):
        js.run_sweep(spec, out)
    (second,) = js.run_sweep(spec, out.with_name("newer"))["best"]
    assert second["objective"] == pytest.approx(100 * first["objective"], rel=0.01)


def test_a_version_2_folder_resumes_with_its_start_and_is_guarded_from_then_on(own_study):
    spec, out = own_study
    (then,) = json.loads((out / "summary.json").read_text())["best"]
    assert js.run_sweep(spec, out)["resumed"] == 2
    shutil.rmtree(out / "batches")
    assert js.run_sweep(spec, out)["best"][0]["objective"] == pytest.approx(then["objective"])
    append(spec.with_name("offer_settings.py"), "SCALE = 100.0\n")
    with pytest.raises(js.InputError, match="different study"):
        js.run_sweep(spec, out)


def test_a_version_2_folder_is_refused_if_its_file_has_changed(own_study):
    spec, out = own_study
    spec.with_name("offers.py").write_text(
        spec.with_name("offers.py").read_text().replace("- 0.5", "- 0.25")
    )
    with pytest.raises(js.InputError, match="differs in the problem's file, the policy's code"):
        js.run_sweep(spec, out)


def from_logs():
    def step(row, stage):
        reward = jnp.asarray(LOGS.reward)[jnp.asarray(LOGS.starts)[row] + stage]
        return row, js.Stage(reward, 1.0, reward)

    return js.Simulator(lambda u: (50 * u[0]).astype(int), step, stages=2, uniforms=1)


def test_what_an_object_has_cached_is_no_change(tmp_path):
    spec = QUICK | {"problem": from_logs}
    assert [js.run_sweep(spec, tmp_path)["resumed"] for _ in range(2)] == [0, 1]


def _step(offers, stage):
    return offers, js.Stage(offers[stage], 0.0, _scaled(offers[stage]))


def _scaled(x):
    return ELSEWHERE.number * x


SCALED = js.Simulator(lambda u: u, _step, stages=2, uniforms=2)


def test_a_new_study_in_the_same_process_sees_a_changed_global(tmp_path):
    def tested(number):
        ELSEWHERE.number = number
        (best,) = js.run_sweep(QUICK | {"problem": SCALED}, tmp_path / str(number))["best"]
        return np.array([best["objective"], best["test"]["objective"]])

    np.testing.assert_allclose(10 * tested(1.0), tested(10.0), rtol=1e-3)


@jax.custom_jvp
def _steep(x):
    return x


_steep.defjvps(lambda tangent, *_: ELSEWHERE.number * tangent)


@dataclass(frozen=True)
class Steep(js.Policy, name="steep"):
    def prior(self):
        return js.Prior(0.5, 1.0)

    def continue_probability(self, params, stage, features):
        return jax.nn.sigmoid(_steep(params) - features[0])


def _in_python(offers, stage):
    reward = jax.pure_callback(_scaled, offers[0], offers[stage], vmap_method="expand_dims")
    return offers, js.Stage(offers[stage], 1.0, reward)


def _estimator(*given):
    return js.Means(*map(_scaled, js.exact_sum(*given)))


def _table(means):
    return means.reward * jnp.asarray(np.r_[np.ones(5000), ELSEWHERE.number]).sum()


@pytest.mark.parametrize(
    "spec",
    [
        {"problem": lambda: js.MailSorter(overhead=ELSEWHERE.number)},
        {"policy": {"kind": "steep"}},
        {"objective": _table},
        {"problem": js.Simulator(lambda u: u, _in_python, stages=2, uniforms=2)},
        {"optimizer": {"transform": lambda rate: optax.adam(rate, b1=ELSEWHERE.number)}},
        {"optimizer": lambda value: js.cross_entropy(value, std=ELSEWHERE.number)},
        {"optimizer": {"estimator": _estimator}},
    ],
    ids=["problem", "derivative", "array", "callback", "transform", "optimizer", "estimator"],
)
def test_every_part_counts(spec):
    def identity(number):
        ELSEWHERE.number = number
        study = Study(read_specs(spec), 0, None)
        study.runner(Plan(study.specs, 0).settings(0))
        return study.identity("sweep", lambda _: False).programs

    assert identity(0.25) == identity(0.25) != identity(0.5)


def test_a_search_is_guarded_too(own_study):
    spec, out = own_study[0], own_study[1].with_name("search")
    append(spec, "learning_rate = [0.1, 0.2]\n[tune]\ntrials = 2\nrungs = 1\n")
    js.tune(spec, out)
    append(spec.with_name("offer_settings.py"), "SCALE = 100.0\n")
    with pytest.raises(js.InputError, match="different study"):
        js.tune(spec, out)


def test_a_folder_whose_scores_ignored_an_average_is_refused(tmp_path):
    shutil.copytree(Path(__file__).with_name("study-v1"), tmp_path, dirs_exist_ok=True)
    described = tmp_path / "study.json"
    described.write_text(described.read_text().replace('"adam"', '"schedule_free_adamw"'))
    spec = {"seeds": 2, "optimizer": {"steps": 100, "transform": "schedule_free_adamw"}}
    with pytest.raises(js.InputError, match="differs in the optimizer's averaged parameters"):
        js.run_sweep(spec, tmp_path)


KILLED_WHILE_WRITING = """
import os, sys
from jaxstop.storage.files import write_atomically
os.fsync = lambda _: os.kill(os.getpid(), 9)
write_atomically(sys.argv[1], b"half")
"""


def test_the_next_run_removes_what_a_killed_one_was_writing(tmp_path):
    shutil.copytree(Path(__file__).with_name("study-v1"), tmp_path, dirs_exist_ok=True)
    for name in ("results.csv", "batches/0000002.npz"):
        subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / name])
    assert len(list(tmp_path.rglob("*.tmp"))) == 2
    (tmp_path / ".0123456789abcdef.tmp").touch()  # as format 2 named them
    (own := tmp_path / ".notes.tmp").touch()
    js.run_sweep({"seeds": 2, "optimizer": {"steps": 100}}, tmp_path)
    assert list(tmp_path.rglob("*.tmp")) == [own]
    assert len(pd.read_csv(tmp_path / "results.csv")) == 2


def test_any_write_removes_leftovers_but_no_live_writers_file_and_no_strangers(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / "policy.json"])
    (strangers := tmp_path / ".0123456789abcdef.tmp").touch()
    write_atomically(tmp_path / "policy.json", b"whole")
    assert list(tmp_path.glob("*.tmp")) == [strangers]
    with scratch_file(tmp_path) as live:
        remove_leftovers(tmp_path)
        assert live.exists()


@pytest.mark.parametrize("run", [js.run_sweep, js.tune])
def test_a_finished_study_writes_its_results_again_only_if_they_differ(run, tmp_path):
    spec = {"optimizer": {"steps": 4, "learning_rate": [0.1, 0.2]}}
    first, table = run(spec, tmp_path), tmp_path / "results.csv"
    content, written = table.read_bytes(), table.stat().st_ino
    assert run(spec, tmp_path) == first | {"resumed": 2, "engine": None} | (
        {"trained": 0} if "trained" in first else {}
    )
    assert table.stat().st_ino == written
    table.write_text("edited")
    assert run(spec, tmp_path)["best"] == first["best"]
    assert table.read_bytes() == content
    run(spec, tmp_path, plots="svg")
    assert (tmp_path / "curves.svg").exists()


def test_a_problem_is_checked_once_whatever_the_shapes_of_its_runs(monkeypatch):
    checked, check = [], checks.checked_stages
    monkeypatch.setattr(checks, "checked_stages", lambda *x, **y: checked.append(check(*x, **y)))
    spec = {"problem": lambda: js.MailSorter(), "policy": {"kind": "mlp", "width": [2, 3]}}
    counts = js.run_sweep(spec | {"optimizer": {"batch": [4, 8]}}, dry_run=True)
    assert (counts["compilations"], len(checked)) == (4, 1)


def test_a_built_in_run_comes_from_the_cache_with_no_tracing_unless_it_differs(
    tmp_path, monkeypatch
):
    def scores(**changes):
        study = Study(read_specs({"optimizer": {"steps": 5} | changes}), 0, None, "fused")
        (runner := study.runner(study.spec.fixed)).compile(8, study.memory)
        return runner({}, np.arange(8), curve_steps(0, 5)).params

    expected = scores(), scores(learning_rate=0.3)
    monkeypatch.setattr(cache, "_folder", lambda always: tmp_path)
    np.testing.assert_array_equal((scores(), scores(learning_rate=0.3)), expected)
    monkeypatch.setattr(FusedRuns, "_trace", None)
    np.testing.assert_array_equal((scores(), scores(learning_rate=0.3)), expected)
