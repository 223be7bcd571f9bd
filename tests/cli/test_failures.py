"""A full disk, too little memory and a damaged cache, each in a process of its own."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import jaxstop as js
from tests.oracles import cascade_traces

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /dev/full")


@pytest.fixture(autouse=True)
def logs_and_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    js.write_traces(cascade_traces(300), "logs.csv")
    policy = js.FittedPolicy(js.Threshold(), {"thresholds": np.array([0.5])}, ("confidence",), 2)
    js.save_policy(policy, "policy.json")


def command(*arguments, before="", **options):
    script = f"import os, resource\n{before}\nfrom jaxstop.cli import main; main()"
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True, **options
    )


def room_for(size):
    return f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"


def only_error(result):
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def test_output_to_a_full_disk():
    with open("/dev/full", "w") as full:
        result = command("evaluate", "policy.json", "logs.csv", stdout=full)
    assert "No space left on device" in only_error(result)


def test_a_file_that_cannot_be_replaced_is_kept():
    Path("policy.py").write_text("before")
    result = command("export", "policy.json", "--out", "policy.py", before=room_for(100))
    assert "policy.py: File too large" in only_error(result)
    assert Path("policy.py").read_text() == "before"
    assert sorted(os.listdir()) == ["logs.csv", "policy.json", "policy.py"]


@pytest.mark.parametrize("room", [0, 350, 3000])
def test_labelling_goes_on_once_there_is_room(room):
    label = "label", "logs.csv", "--budget", "8", "--out", "out.csv"
    result = command(*label, before=room_for(room), input="a\nb\n" * 4)
    assert "File too large" in only_error(result)
    answered = max(result.stderr.count("Question ") - (room < 3000), 0)
    assert command(*label, input="a\n" * (8 - answered)).returncode == 0
    assert Path("out.csv").read_text().count('"asked"') == 8


def test_a_sound_file_that_does_not_fit_is_not_called_damaged():
    ones = np.ones(4_000_000)
    names = ("instance", "stage", "cost", "reward", "confidence")
    parquet.write_table(pa.table(dict.fromkeys(names, ones)), "large.parquet")
    cap = (
        "import jaxstop.cli.evaluate, jaxstop as js, pyarrow.parquet; js.read_traces('logs.csv')\n"
        "used = int(open('/proc/self/statm').read().split()[5]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (used + 80_000_000,) * 2)"
    )
    system_memory = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # others reserve ahead
    result = command("evaluate", "policy.json", "large.parquet", before=cap, env=system_memory)
    assert "too little memory" in only_error(result)


def test_a_damaged_cache_entry_is_made_again(tmp_path):
    cached = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def baseline():
        return command("baseline", "--policies", "100", "--engine", "xla", env=cached).stderr

    baseline()
    largest = max((tmp_path / "cache").glob("*-cache"), key=os.path.getsize)
    largest.write_bytes(largest.read_bytes()[:100])
    assert "is made again" in baseline()
    assert os.path.getsize(largest) > 100
    assert "cache" not in baseline()


def test_the_version_is_the_projects(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"jaxstop {project['version']}\n"
