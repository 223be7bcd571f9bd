import json
import runpy
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from matplotlib.image import imread

import jaxstop
from experiments import gradient_quality
from experiments.gpu.hlo import Program

EXPERIMENTS = Path(__file__).parent.parent / "experiments"


def run(script, *arguments):
    command = [sys.executable, EXPERIMENTS / script, *map(str, arguments)]
    output = subprocess.check_output(command, text=True)
    return json.loads(output) if "--json" in arguments else output


def test_the_demo_learns_and_names_a_command_that_works(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run("demo.py")
    assert "1.4396 → 6.66" in output
    _, *arguments = shlex.split(output.splitlines()[-1])
    result = cli(*arguments, "--family", "threshold", "--json").json
    assert result["held_out"]["reward"] > result["first_stage"]["reward"]
    assert result["held_out"]["cost"] < result["all_stages"]["cost"] / 2


@pytest.mark.optimised
@pytest.mark.slow
def test_figure_2_is_reproduced_and_improved(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # compiled as it is for users
    result = run("toy.py", "--plot", tmp_path / "toy.png", "--json")
    assert 1.4 < result["before"]["median"] < 1.6
    assert 5.3 <= result["after"]["median"] < 6.6 <= result["improved"]["median"] < 6.667
    assert imread(tmp_path / "toy.png").std() > 0.05


@pytest.mark.optimised
@pytest.mark.slow
def test_gradient_quality_counts_its_trials(tmp_path, monkeypatch, capsys):
    plot = str(tmp_path / "quality.png")
    monkeypatch.setattr(gradient_quality, "ESTIMATORS", ["score_function"])
    monkeypatch.setattr(gradient_quality, "REPEATS_BY_SIZE", {100: 500, 10_000: 50})
    monkeypatch.setattr(sys, "argv", ["", "--trials=2", "--cap=200000", "--plot", plot, "--json"])
    gradient_quality.main()
    result = json.loads(capsys.readouterr().out)
    counts = {
        name: [result[name][key] for key in ("trials", "capped", "wrong_direction")]
        for name in ("hoeffding", "bernstein")
    }
    assert counts == {"hoeffding": [2, 2, 0], "bernstein": [2, 0, 0]}
    errors = [row["error"] for row in result["estimators"]["score_function"]]
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.2)  # a hundred times the episodes
    assert imread(plot).std() > 0.05


@pytest.mark.parametrize("example", ["trees", "votes"])
@pytest.mark.slow
def test_a_worked_example_keeps_its_accuracy_on_under_half_the_work(example, monkeypatch, capsys):
    monkeypatch.setattr(jaxstop, "fit", partial(jaxstop.fit, families=["threshold", "per-stage"]))
    runpy.run_path(str(EXPERIMENTS / "examples" / f"{example}.py"), run_name="__main__")
    rows = [line.split("|")[2:4] for line in capsys.readouterr().out.splitlines()[2:]]
    (accuracy, work), (kept, spent) = ([float(cell) for cell in row] for row in rows)
    assert kept > accuracy - 1.5 > 90
    assert spent < work / 2


@pytest.mark.optimised
@pytest.mark.slow
def test_the_gpu_check_is_rehearsed_on_cpu_threads(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    output = run("gpu/check.py")
    assert (output.count("| passed |"), output.count("× |")) == (14, 12)
    assert "a rehearsal" in output


COMPILED = """
%body (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  %sum = f32[4]{0} scatter(%p, %i, %p), to_apply=%add
  %safe = f32[4]{0} scatter(%p, %i, %p), unique_indices=true, to_apply=%add
  %exact = f32[4]{0} dot(%p, %p), operand_precision={highest,highest}
  ROOT %rough = (f32[4]{0}, s8[9]{0}) custom-call(%p, %p), custom_call_target="__cublas$gemm"
}

ENTRY %main (p: f32[4]) -> f32[4] {
  %one = f32[4]{0} while(%p), body=%body, backend_config={"known_trip_count":{"n":"50"}}
  ROOT %other = (f32[4]{0}, /*index=1*/s32[]) while(%one), condition=%test, body=%body
}
"""


def test_faults_are_found_in_a_compiled_program():
    program = Program(COMPILED)
    assert (program.kernels_a_step(50), program.kernels(), program.faults()) == (4, 204, (1, 1, 1))
