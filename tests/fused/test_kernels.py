"""What holds for a kernel on every back end."""

import os
import signal
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

import jaxstop as js
from jaxstop.fused.primitives import RULES

pytestmark = pytest.mark.usefixtures("back_end")


def test_a_long_sum_does_not_drift(back_end):
    def totals(x):
        many = jnp.full(10**6, x)  # an emulated warp would wait minutes at a running sum's barriers
        return many.sum() if back_end == "a warp" else (many.sum(), many.cumsum()[-1])

    np.testing.assert_allclose(js.map_runs(totals, engine="fused")(np.full(8, 0.1)), 1e5, rtol=1e-6)


def test_tiny_numbers_are_zero_as_in_xla_and_only_inside_the_kernel():
    tiny = np.float32([1e-20, 1e-3])
    np.testing.assert_allclose(js.map_runs(jnp.square, engine="fused")(tiny), [0, 1e-6], rtol=1e-6)
    assert np.square(tiny)[0] > 0


def test_ctrl_c_ends_a_run_that_would_never_end():
    endless = js.map_runs(
        lambda x: jax.lax.while_loop(lambda x: x > 0, jnp.sqrt, x), engine="fused"
    )
    np.testing.assert_array_equal(endless(np.zeros(40)), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    (timer := threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        endless(np.ones(40))
    timer.join()
    np.testing.assert_array_equal(endless(-np.ones(40)), -1)  # on the threads that were stuck


def test_a_primitive_or_a_parameter_from_a_later_jax_goes_to_xla(monkeypatch):
    later = Primitive("later")
    later.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(later, mlir.lower_fun(lambda x, scale: x * scale, False))
    batching.defvectorized(later)

    def check(obstacle):
        run, x = lambda x: later.bind(x, scale=3.0), np.arange(4.0)
        np.testing.assert_array_equal(js.map_runs(run)(x), 3 * x)
        with pytest.raises(js.InputError, match=obstacle):
            js.map_runs(run, engine="fused")(x)

    check("the primitive `later`")
    monkeypatch.setitem(RULES, "later", lambda x: x)
    check("the parameter `scale`")


def test_a_value_that_is_computed_in_two_loops_has_the_same_bits_in_both():
    def run(a, b, c, count):
        total, sines = jnp.exp(a) * jnp.exp(b) + jnp.sin(c), jnp.sin(c)
        others = [jnp.maximum(sines, k / 10) for k in range(count)]
        return (total == total.max()).any(), total.argmax(), [x - x.mean() for x in others]

    def mixed(a, b, c, seed):
        random, values = np.random.default_rng(seed), [jnp.tanh(a), jnp.sin(b), c]
        for _ in range(15):
            x, y = (values[place] for place in random.integers(len(values), size=2))
            forms = [x * y, x * y, x + y, x - 0.7 * y, x - y.mean(), x / (1 + abs(y).max())]
            values.append(forms[random.integers(len(forms))])
        return [(x == x.max()).any() for x in values[::-4]]

    a, b, c = np.random.default_rng(0).standard_normal((3, 8, 50), np.float32)
    for count in (3, 6):
        found, best, _ = js.map_runs(partial(run, count=count), engine="fused")(a, b, c)
        assert found.all()
        np.testing.assert_array_equal(best, (np.exp(a + b) + np.sin(c)).argmax(axis=1))
    for seed in range(8):
        assert np.all(js.map_runs(partial(mixed, seed=seed), engine="fused")(a, b, c))


def test_another_number_of_runs_sees_every_closed_over_value_anew(back_end):
    table, scale = np.array([1.0, 2.0], "float32"), [1.0]
    total = js.map_runs(lambda x: (x * table).sum() * scale[0], engine="fused")
    assert total(np.ones((2, 2), "float32")).tolist() == [3, 3]
    table[:], scale[0] = (10, 20), 5.0
    assert total(np.ones((3, 2), "float32")).tolist() == [150] * 3
