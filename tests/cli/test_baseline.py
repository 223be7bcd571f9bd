import json
import os
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import jaxstop as js
from tests.oracles import cascade_traces


@pytest.mark.optimised
def test_a_million_policies_give_the_papers_mean(cli):
    result = cli("baseline", "--json").json
    assert (result["policies"], result["episodes"]) == (1_000_000, 100)
    assert result["mean"] == pytest.approx(1.614, abs=0.01)
    assert 0.34 < result["min"] < result["best_exact"] < min(result["max"], 6.6667)
    assert {"compile_s", "run_s"} < set(result)


def test_the_seed_decides_the_result(cli):
    first, again, other = (
        cli("baseline", "--policies", 500, "--seed", seed, "--json").json for seed in (1, 1, 2)
    )
    assert first["mean"] == again["mean"] != other["mean"]


def test_it_prints_the_papers_figures_and_draws_a_histogram(cli, tmp_path):
    result = cli("baseline", "--policies", 500, "--histogram", tmp_path / "rates.png")
    assert "6.85" in result.out
    assert imread(tmp_path / "rates.png").std() > 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
@pytest.mark.optimised
@pytest.mark.slow
def test_ten_million_policies_run_in_under_a_gigabyte(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # compiled as it is for users
    # A small parent in between, because a child's peak starts from its parent's size.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "jaxstop", "baseline", "--policies", "10000000", "--json"]
    result, kilobytes = subprocess.check_output(
        [sys.executable, "-c", measure, *command], env=os.environ | {"JAX_PLATFORMS": "cpu"}
    ).splitlines()
    assert json.loads(result)["mean"] == pytest.approx(1.614, abs=0.01)
    assert int(kilobytes) * 1024 < 10**9


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--policies", 0, "--policies"),
        ("--episodes", 10**12, "--episodes"),
        ("--episodes", "many", "--episodes"),
        ("--seed", -1, "--seed"),
        ("--histogram", "rates.txt", ".png"),
        ("--histogram", "no/such/rates.png", "does not exist"),
    ],
)
def test_a_bad_flag_exits_with_2(cli, flag, value, message):
    result = cli("baseline", flag, value, "--json")
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_help_needs_no_jax():
    script = "import sys; sys.modules['jax'] = None; from jaxstop.cli import main; main(['--help'])"
    assert "baseline" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_spec_gives_the_problem_and_the_objective(cli, tmp_path):
    js.write_traces(cascade_traces(1000), tmp_path / "log.csv")
    (spec := tmp_path / "spec.toml").write_text(
        '[problem]\nkind = "table"\npath = "log.csv"\n[objective]\nkind = "price"\nprice = 0.1\n'
        "[optimizer]\nlearning_rate = [0.1, 0.2]"
    )
    outputs = "--scores", tmp_path / "scores.csv", "--histogram", tmp_path / "scores.svg"
    result = cli("baseline", "--spec", spec, "--policies", 2000, *outputs, "--json").json
    scores, reward, time = np.loadtxt(tmp_path / "scores.csv", skiprows=1, delimiter=",").T
    np.testing.assert_allclose(scores, reward - 0.1 * time, atol=1e-5)
    assert (len(scores), scores.max(), scores.mean()) == pytest.approx(
        (2000, result["max"], result["mean"])
    )
    assert result["mean"] < result["test"]["high"]
    assert result["test"]["low"] < 0.58  # the best
    assert "the objective 'price'" in (tmp_path / "scores.svg").read_text()
    spec.write_text(spec.read_text().replace("price = 0.1", "price = [0.1, 0.2]"))
    assert "objective.price varies" in cli("baseline", "--spec", spec).err
