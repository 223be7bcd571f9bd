"""Vector widths, other processors, and the cache of compiled code."""

import os
import struct

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstop as js
from jaxstop.engine.runs import Fuser
from jaxstop.fused import cache, llvm
from jaxstop.fused.cpu import lanes
from tests.fused.agreement import assert_same, awkward
from tests.fused.test_primitives import control_flow, lookups, on_floats

ARM = llvm.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
X86 = {
    4: ("x86-64-v2", "+sse4.2"),
    8: ("x86-64-v3", "+avx2,+fma"),
    16: ("x86-64-v4", "+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl"),
}


def training(_, key):
    problem, policy = js.MailSorter(5.0, stages=3), js.MLP(1, width=2)
    value = js.value_function(problem, policy, episodes=12)
    return js.train(js.dga(value, optax.adam(0.1)), js.random_params(policy, key), key, 20)


def assorted(_, run):
    x, n = run
    return on_floats(x[0, 0], x[0, 1]), lookups(x, n), control_flow(x, n)


@pytest.fixture(scope="module")
def assortment():
    random = np.random.default_rng(0)
    batch = awkward(random, "float32", 3, 9, runs=37), awkward(random, "int32", 3, 9, runs=37)
    return batch, jax.jit(jax.vmap(assorted, (None, 0)))(None, batch)


def fused(function, batch):
    return Fuser(function, "fused")(None, batch)


def test_every_width_gives_the_same_bits(monkeypatch):
    keys, results = jax.random.split(jax.random.key(0), 37), []
    monkeypatch.setattr(lanes, "cores", lambda: 1)
    for width in (1, 2, 4, 8, 16):
        monkeypatch.setattr(llvm.Processor, "lanes", width)
        runs = fused(training, keys)
        assert runs.kernel.lanes.width == width
        results.append(runs(None, keys))
        jax.tree.map(np.testing.assert_array_equal, results[0], results[-1])
    assert_same(results[0], jax.vmap(training, (None, 0))(None, keys), slack=100)


@pytest.mark.parametrize("width", X86)
def test_every_x86_instruction_set_gives_what_xla_gives(width, assortment, monkeypatch):
    host, (name, features), (batch, expected) = llvm.host(), X86[width], assortment
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor cannot run {name}")
    monkeypatch.setattr(llvm, "host", lambda: host._replace(name=name, features=features))
    monkeypatch.setattr(lanes, "cores", lambda: 1)
    runs = fused(assorted, batch)
    assert runs.kernel.lanes.width == width
    assert_same(runs(None, batch), expected, slack=3)


def test_it_compiles_for_aarch64(assortment, monkeypatch):
    compiled = []
    monkeypatch.setattr(llvm, "host", lambda: ARM)
    monkeypatch.setattr(
        llvm, "load", lambda text, arm, _: compiled.append(llvm.object_code(text, arm, False))
    )
    assert fused(assorted, assortment[0]).kernel.lanes.width <= 4
    assert struct.unpack_from("<4s14xH", compiled[0]) == (b"\x7fELF", 183)  # EM_AARCH64


def test_few_runs_put_their_long_arrays_in_the_lanes_and_give_the_same_results(monkeypatch):
    table = np.random.default_rng(0).standard_normal((1001, 3), np.float32)

    def descend(_, weights):
        loss = lambda w: jnp.mean(jnp.tanh(table @ w - 1) ** 2)  # noqa: E731
        final = jax.lax.fori_loop(0, 5, lambda _, w: w - jax.grad(loss)(w), weights)
        return final, (table @ final).argmax(), table @ final > 0

    monkeypatch.setattr(lanes, "cores", lambda: 1)
    few, many = fused(descend, table[:1]), fused(descend, table[:32])
    assert (bool(few.kernel.lanes.axes), bool(many.kernel.lanes.axes)) == (True, False)
    jax.tree.map(np.testing.assert_array_equal, few(None, table[:32]), many(None, table[:32]))
    assert_same(few(None, table[:3]), jax.vmap(descend, (None, 0))(None, table[:3]))


@pytest.mark.parametrize(("runs", "spread"), [(1, True), (8, False)])
def test_only_a_handful_of_runs_spread_a_short_batch(runs, spread):
    def mean_and_best(_, key):
        draws = jax.random.normal(key, (50,)).clip(-3, 3)
        return draws.mean(), draws.argmax(), draws - draws.mean()

    keys = jax.random.split(jax.random.key(0), runs)
    mapped = fused(mean_and_best, keys)
    assert bool(mapped.kernel.lanes.axes) == spread
    assert_same(mapped(None, keys), jax.vmap(mean_and_best, (None, 0))(None, keys))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
@pytest.mark.parametrize("runs", [3, 37])
def test_rows_that_are_loaded_whole_give_each_lane_its_own_entries(dtype, runs):
    with jax.enable_x64():
        table = np.random.default_rng(0).integers(-99, 99, (50, 7, 5)).astype(dtype)
        places = np.arange(runs) * 7 % 50
        mapped = fused(lambda _, place: jnp.take(table, place, axis=0)[:, 1:], places)
        np.testing.assert_array_equal(mapped(None, places), table[places, :, 1:])


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Counts them, with a cache in `tmp_path`."""
    made, object_code = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *x: made.append(x) or object_code(*x))
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield made
    jax.config.update("jax_compilation_cache_dir", before)


def scaled(factor, table=None):
    runs = np.arange(3, dtype="int32")
    look_up = (lambda x: x) if table is None else lambda x: jnp.asarray(table)[x]
    return fused(lambda _, x: factor * look_up(x), runs)(None, runs).tolist()


def test_compiled_code_is_kept_but_never_stands_in_for_other_code_or_data(compilations):
    assert (scaled(2), scaled(2), len(compilations)) == ([0, 2, 4], [0, 2, 4], 1)
    assert scaled(3) == [0, 3, 6]
    assert (scaled(2, np.arange(20)), scaled(2, -np.arange(20))) == ([0, 2, 4], [0, -2, -4])
    assert len(compilations) == 3


@pytest.mark.parametrize(
    "damage", [lambda x: x[:100], lambda x: b"", lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:]]
)
def test_a_damaged_entry_is_made_again(damage, compilations, tmp_path):
    scaled(2)
    (entry,) = (tmp_path / "fused").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (scaled(2), scaled(2), len(compilations)) == ([0, 2, 4], [0, 2, 4], 2)


def test_a_folder_that_others_can_write_is_not_trusted(compilations, tmp_path):
    scaled(2)
    tmp_path.chmod(0o777)
    assert (scaled(2), len(compilations)) == ([0, 2, 4], 2)


def test_the_cache_drops_its_oldest_entries(compilations, tmp_path, monkeypatch):
    scaled(2)
    (first,) = (tmp_path / "fused").iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache, "_MOST_BYTES", 1.5 * first.stat().st_size)
    scaled(3)
    (second,) = (tmp_path / "fused").iterdir()
    assert second != first
