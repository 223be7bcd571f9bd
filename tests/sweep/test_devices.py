import json
import os
import shutil
import socket
import subprocess
import sys

import jax
import pandas as pd
import pytest

import jaxstop as js

SPECS = {
    "seven runs": "seeds = 7\n[problem]\noverhead = 5\n[optimizer]\nsteps = 20",
    "one population": "[optimizer]\nkind = 'cross_entropy'\npopulation = 21\nsteps = 3",
}
BASELINE = ["baseline", "--policies", 1001, "--episodes", 7, "--json"]


def launch(*arguments, devices):
    command = [sys.executable, "-m", "jaxstop", *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def on_four_devices(*arguments):
    return [launch(*arguments, devices=4)]


def in_two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [launch(*arguments, "--hosts", f"127.0.0.1:{port},{n}/2", devices=2) for n in range(2)]


def finish(processes):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return json.loads("".join(outputs))


@pytest.mark.parametrize(
    ("name", "layouts"),
    [
        (
            "seven runs",
            [(on_four_devices, "xla"), (in_two_processes, "xla"), (in_two_processes, "fused")],
        ),
        ("one population", [(on_four_devices, "xla")]),
    ],
)
@pytest.mark.slow
def test_a_sweep_does_not_depend_on_the_devices_or_the_engine(tmp_path, name, layouts):
    (spec := tmp_path / "spec.toml").write_text(SPECS[name] + "\n[score]\nhard = false")
    js.run_sweep(spec, tmp_path / "one")
    expected = pd.read_csv(tmp_path / "one" / "results.csv")
    assert expected.objective.is_unique
    for start, engine in layouts:
        out = tmp_path / f"{start.__name__}-{engine}"
        result = finish(start("sweep", spec, "--out", out, "--engine", engine, "--json"))
        assert (result["runs"], result["engine"]) == (len(expected), engine)
        pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv"), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("start", [on_four_devices, in_two_processes])
def test_a_gpus_kernel_runs_on_every_device_of_every_host(tmp_path, emulated_gpu, start):
    (spec := tmp_path / "spec.toml").write_text(SPECS["seven runs"] + "\n[score]\nhard = false")
    js.run_sweep(spec, tmp_path / "one", engine="xla")
    result = finish(start("sweep", spec, "--out", tmp_path / "all", "--engine", "fused", "--json"))
    assert result["engine"] == "fused"
    found, expected = (pd.read_csv(tmp_path / name / "results.csv") for name in ("all", "one"))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_the_baseline_does_not_depend_on_the_devices_or_the_engine(cli, engine):
    expected, found = cli(*BASELINE).json, finish(in_two_processes(*BASELINE, "--engine", engine))
    assert found["engine"] == engine
    for key in ("max", "min", "mean", "best_exact"):
        assert found[key] == pytest.approx(expected[key], rel=1e-6)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX can use this machine's GPU")
def test_a_gpu_that_jax_cannot_use_is_pointed_out(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cli("devices", "--json").json["warning"] is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Some GPU'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "GPU here (Some GPU), but JAX cannot use it" in cli("devices").out


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_open_mpi_starts_a_sweep_and_its_processes_must_have_one_spec(tmp_path):
    def sweep(*specs):
        command = [sys.executable, "-m", "jaxstop", "sweep", "--out=out", "--hosts=auto", "--json"]
        first, second = (["-n", "1", *command, spec] for spec in specs)
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", *first, ":", *second]
        return subprocess.run(launcher, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    (tmp_path / "one.toml").write_text(SPECS["seven runs"])
    (tmp_path / "other.toml").write_text(SPECS["seven runs"].replace("5", "6"))
    assert "the processes have different specs" in sweep("one.toml", "other.toml").stderr
    assert json.loads(sweep("one.toml", "one.toml").stdout)["runs"] == 7


def test_bad_hosts_are_refused(cli):
    assert "as in node1:8476,0/4" in cli("devices", "--hosts", "127.0.0.1:1,2/2").err


def test_commands_keep_compiled_code_in_a_private_folder(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "jaxstop", *map(str, BASELINE)], env=environment, check=True
    )
    (for_xla,), (fused,) = tmp_path.rglob("*exact_means*-cache"), tmp_path.rglob("fused/*")
    assert [cached.parent.stat().st_mode & 0o077 for cached in (for_xla, fused)] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "engine"),
    [(on_four_devices, "xla"), (in_two_processes, "xla"), (in_two_processes, "fused")],
)
def test_a_search_runs_and_extends_on_every_device_of_every_host(tmp_path, start, engine):
    text = "[optimizer]\nsteps = 16\nlearning_rate = {low = 0.001, high = 0.1}\n"
    text += "[score]\nhard = false\n[tune]\nbatch = 8\ntrials = "
    for trials, resumed in ((8, 0), (16, 8)):
        (spec := tmp_path / "spec.toml").write_text(f"{text}{trials}")
        expected = js.tune(spec, tmp_path / "one")
        result = finish(
            start("tune", spec, "--out", tmp_path / "all", "--engine", engine, "--json")
        )
        assert (result["trials"], result["resumed"], result["engine"]) == (trials, resumed, engine)
    found, alone = (pd.read_csv(tmp_path / name / "results.csv") for name in ("all", "one"))
    pd.testing.assert_frame_equal(found, alone, rtol=1e-4)
    assert result["best"]["retrained"] == pytest.approx(expected["best"]["retrained"], rel=1e-4)
