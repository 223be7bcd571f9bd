"""What holds for a kernel on every back end."""

import os
import signal
import threading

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
