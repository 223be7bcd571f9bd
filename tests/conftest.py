import json
import os
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from hypothesis import settings

from jaxstop.cli import main

os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # the commands must not write to the home folder

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data():
    if not os.environ.get("JAXSTOP_DATA"):
        pytest.skip("JAXSTOP_DATA does not name the folder of real data")
    return Path(os.environ["JAXSTOP_DATA"])


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and stop.value.code == 0 else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=parsed)

    return run
