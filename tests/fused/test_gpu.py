"""The GPU's back end with no card: teams of threads, memory, PTX, the driver and the verdict."""

import ctypes
import re
import subprocess
from ctypes import POINTER, c_char_p, c_int32, c_void_p, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstop as js
from jaxstop.engine.fused_runs import FusedRuns
from jaxstop.fused import DeviceFailure
from jaxstop.fused.gpu import emulator, ffi, kernel, memory, ptx, threads, verdict
from jaxstop.fused.gpu.card import Card
from tests.fused.agreement import assert_same, awkward
from tests.fused.test_primitives import ON_ARRAYS, distributions, layouts, on_floats, on_integers

pytestmark = pytest.mark.usefixtures("emulated_gpu")
KEYS = jax.random.split(jax.random.key(0), 11)


def laid_out(function, batch):
    return FusedRuns(lambda _, run: function(run), None, batch, everywhere=False)


def program(function, batch):
    return laid_out(function, batch).kernel.program


def training(key, steps=3, episodes=150):
    policy = js.MLP(1, width=9)
    value = js.value_function(js.MailSorter(stages=10), policy, episodes=episodes)
    return js.train(js.dga(value, optax.sgd(0.1)), js.random_params(policy, key), key, steps)[0]


@pytest.fixture
def libdevice():
    try:
        return ptx.libdevice()
    except DeviceFailure:
        pytest.skip("CUDA's toolkit is not installed")


@pytest.mark.parametrize("on_chip", [True, False], ids=["on the chip", "off it"])
@pytest.mark.parametrize("width", [1, 64])
def test_a_team_that_takes_run_after_run_gives_xlas_answers_wherever_its_arrays_lie(
    width, on_chip, monkeypatch
):
    monkeypatch.setattr(emulator.Emulator, "widths", lambda *_: [width])
    monkeypatch.setattr(kernel, "_WAVES", 2)
    monkeypatch.setattr(memory, "_MOST_STACK", 2**20 * on_chip)
    monkeypatch.setattr(memory, "_MOST_SHARED", 2**20 * on_chip)
    monkeypatch.setattr(memory, "_SHARED_A_WARP", 2**20)
    keys = jax.random.split(KEYS[0], 70 if width == 1 else 3)
    (fused := laid_out(training, keys)).kernel.compile()
    assert (fused.kernel.program.footprint.off_chip == 0) == on_chip
    found = fused(None, keys)
    assert_same(found, jax.jit(jax.vmap(training))(keys), slack=30)
    for alone, together in zip(*map(jax.tree.leaves, (fused(None, keys[2:3]), found)), strict=True):
        np.testing.assert_array_equal(alone[0], together[2])


def test_few_runs_get_teams_and_many_get_a_thread_each(monkeypatch):
    monkeypatch.setattr(emulator.Emulator, "warps", 1500)
    monkeypatch.setattr(emulator.Emulator, "widths", Card.widths)

    def mean(key):
        return jnp.tanh(jax.random.normal(key, (4096,))).mean()

    widths = [program(mean, jax.random.split(KEYS[0], runs)).width for runs in (10, 1000, 10**6)]
    assert widths[0] > widths[1] > widths[2] == 1


def test_memory_does_not_grow_with_the_steps():
    short, long = (program(lambda k, n=n: training(k, n, 10), KEYS) for n in (100, 100_000))
    assert short.footprint[:3] == long.footprint[:3]


@pytest.mark.slow
@pytest.mark.parametrize("bits", [32, 64])
def test_nvidias_assembler_takes_every_primitive(bits, libdevice, tmp_path, monkeypatch):
    def everything(run):
        x, n = run
        on_arrays = [each(x, x if each is layouts else n) for each in ON_ARRAYS]
        return on_floats(*x[0, :2]), on_integers(*n[0, :2]), distributions(n[0, 0]), on_arrays

    monkeypatch.setattr(emulator.Emulator, "widths", lambda *_: [32])
    random = np.random.default_rng(0)
    with jax.enable_x64(bits == 64):
        batch = [awkward(random, f"{kind}{bits}", 3, 9) for kind in ("float", "int")]
        (tmp_path / "kernel.ptx").write_bytes(ptx.to_ptx(program(everything, batch).source, 90))
    command = [libdevice.parents[2] / "bin/ptxas", "-O0", "-arch=sm_90", "kernel.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True)


class Driver:
    """Stands in for NVIDIA's, and keeps what it is given. Each function returns an error code."""

    def __init__(self, failing=None):
        self.failing, self.launched, self.flag = failing, [], c_int32()

    def __getattr__(self, name):
        return lambda *arguments: 2 if name == self.failing else self.answer(name, *arguments)

    def answer(self, name, result=None, *given):
        if name == "cuDeviceGetAttribute":
            result._obj.value = {16: 132, 17: 0, 75: 9, 76: 0}[given[0]]
        elif name == "cuDeviceGetCount":
            result._obj.value = 2
        elif name == "cuMemHostAlloc":
            result._obj.value = ctypes.addressof(self.flag)
        elif name == "cuGetErrorName":
            cast(given[0], POINTER(c_char_p))[0] = b"CUDA_ERROR_OUT_OF_MEMORY"
        elif name == "cuLibraryLoadData":
            self.kinds = re.findall(r"\.param \.(u32|u64|b32|b64)", given[0].decode())
        elif name == "cuLaunchKernel":
            *sizes, stream, pointers, _ = given
            kinds = (c_int32 if kind.endswith("32") else c_void_p for kind in self.kinds)
            pairs = zip(kinds, pointers, strict=True)
            self.launched.append((sizes, stream.value, [x.from_address(y).value for x, y in pairs]))
        return 0


def test_the_driver_is_given_the_parameters_that_the_ptx_declares(monkeypatch):
    source, driver = program(jnp.negative, np.ones(3)).source, Driver()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    Card(0).load(source)(5, 300, [2**40, 2**41, 2**42], lambda: 2**43)
    arguments = [300, ctypes.addressof(driver.flag), 2**40, 2**41, 2**42]
    assert driver.launched[-1] == ([5, 1, 1, source.threads, 1, 1, 0], 2**43, arguments)


@pytest.fixture
def untried(monkeypatch):
    """No device has been met, and no kernel loaded."""
    monkeypatch.setattr(ffi, "launches", {})
    monkeypatch.setattr("jaxstop.engine.runs._say_once", js.engine.runs._say_once.__wrapped__)
    verdict._device_or_failure.cache_clear()
    yield
    verdict._device_or_failure.cache_clear()


def falls_back_because(reason, caplog, cli):
    x = np.arange(4.0)
    np.testing.assert_array_equal(js.map_runs(lambda x: x / 2)(x), x / 2)
    assert re.search(f"XLA runs this .* because of .*{reason}", caplog.text)
    with pytest.raises(js.InputError, match=reason):
        js.map_runs(lambda x: x / 2, engine="fused")(x)
    shown = cli("devices", "--json").json
    assert shown["fused"] is None
    assert reason in shown["fused_reason"]


@pytest.mark.parametrize("failing", ["cuInit", "cuLibraryLoadData", "cuLaunchKernel"])
def test_a_card_that_fails_is_left_to_xla(
    failing, untried, libdevice, as_on_a_gpu, monkeypatch, caplog, cli
):
    monkeypatch.setattr("jaxstop.fused.gpu.card.ctypes.CDLL", lambda _: Driver(failing))
    with as_on_a_gpu():
        falls_back_because(f"OUT_OF_MEMORY from the driver's {failing}", caplog, cli)


@pytest.mark.parametrize("fault", ["wrong arithmetic", "no barriers"])
def test_a_device_with_wrong_answers_is_left_to_xla(fault, untried, monkeypatch, caplog, cli):
    if fault == "no barriers":
        monkeypatch.setattr(threads.ThreadEmitter, "barrier", lambda _: None)
    else:
        monkeypatch.setattr(emulator, "_ON_A_CPU", emulator._ON_A_CPU.replace("fdiv", "fmul"))
    falls_back_because("answers unlike XLA's", caplog, cli)


def test_the_verdict_is_kept_for_that_device_alone(untried, tmp_path, monkeypatch, cli):
    trials = []
    monkeypatch.setattr(verdict, "_agrees", lambda *trial: trials.append(trial) or True)
    monkeypatch.setattr("jaxstop.fused.cache._folder", lambda always: tmp_path)

    def trials_after_a_new_process():
        verdict._device_or_failure.cache_clear()
        assert cli("devices", "--json").json["fused"] == "emulated gpu"
        return len(trials)

    assert [trials_after_a_new_process() for _ in range(2)] == [3, 3]
    monkeypatch.setattr(jax, "__version__", "9.9")
    assert trials_after_a_new_process() == 6


def test_a_launch_that_fails_is_an_error_and_no_result(monkeypatch):
    def refuse(*_):
        raise DeviceFailure("a lost card")

    mapped = js.map_runs(jnp.cos, engine="fused")
    mapped(np.ones(3))
    monkeypatch.setattr(ffi, "launches", dict.fromkeys(ffi.launches, refuse))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="a lost card"):
        mapped(np.ones(3))
