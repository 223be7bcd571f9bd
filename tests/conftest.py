import gc
import json
import os
import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import jax
import pytest
import typer
from hypothesis import settings

from jaxstop.cli import app, main

FLAGS = {
    name: {flag for option in command.params for flag in option.opts}
    for name, command in typer.main.get_group(app).commands.items()
}

os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # the commands must not write to the home folder
jax.config.update("jax_compilation_cache_dir", "")
# The workers already fill the cores, and threads that spin would take from them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if jax.__version_info__[:2] == (0, 10):  # its older code generator, since removed, is quicker
    os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {os.getenv('XLA_FLAGS', '')}"

gc.set_threshold(200_000)  # JAX keeps many objects, and searching them for garbage is slow

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def compile_quickly(request, monkeypatch):
    """Most tests spend their time compiling. Those marked `optimised` spend it running."""
    quickly = request.node.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", quickly)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(quickly)))


@pytest.fixture
def data():
    if not os.environ.get("JAXSTOP_DATA"):
        pytest.skip("JAXSTOP_DATA does not name the folder of real data")
    return Path(os.environ["JAXSTOP_DATA"])


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def as_on_a_gpu():
    """A context in which the library takes a GPU's branches, on the CPU."""
    apart = jax.make_user_context(False)  # keeps what is traced out of the other tests' caches

    @contextmanager
    def context():
        with apart(True), patch("jax.default_backend", lambda: "gpu"):
            yield

    return context


@pytest.fixture
def emulated_gpu(monkeypatch):
    """The fused engine prints a GPU's kernels, and CPU threads run them."""
    monkeypatch.setenv("JAXSTOP_EMULATE_GPU", "1")


@pytest.fixture(params=["lanes", "a thread", "a warp"])
def back_end(request, monkeypatch):
    """Each way in which the fused engine lays a run out: a CPU's, and a GPU's two."""
    if request.param != "lanes":
        request.getfixturevalue("emulated_gpu")
        width = 1 if request.param == "a thread" else 32
        monkeypatch.setattr("jaxstop.fused.gpu.emulator.Emulator.widths", lambda *_: [width])
    return request.param


@pytest.fixture
def cli(capsys):
    """Run the command in this process. It may advise no flag that only other commands have."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        said = " ".join(re.findall(r"^(?:Error|Note): (?!No such option).*", err, re.MULTILINE))
        advised = set(re.findall(r"--[a-z-]+", said)) & set().union(*FLAGS.values())
        assert advised <= FLAGS.get(arguments[0] if arguments else "", advised), said
        parsed = json.loads(out) if "--json" in arguments and stop.value.code == 0 else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=parsed)

    return run
