"""Where JAX gives a number, by a rewrite of XLA's or by the sign of a zero, so does this engine."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.numpy import exp, log, sqrt

import jaxstop as js
from tests.fused.agreement import awkward, both_engines

pytestmark = pytest.mark.usefixtures("back_end")


def pairs(*values):
    return np.array(list(product(values, values)), "float32").T


def test_a_masked_logarithm_is_a_number():
    def entropy(p):
        return -(p * log(p) * (p > 0)).sum()

    found = js.map_runs(entropy, engine="fused")(np.array([[0.5, 0.5, 0]], "float32"))
    assert found == pytest.approx(np.log(2))


def masks(x, y):
    mask = x > 0
    return {
        "either side": (mask * sqrt(x), log(x) * mask, log(x) * mask.astype(float)),
        "two": (log(x) * (mask & (y > 0)), log(x * y) * mask * (y > 0)),
        "totals": (log(x[0]) @ mask[0], jnp.average(log(x), weights=mask)),
        "constant": sqrt(x) * (np.arange(x.size).reshape(x.shape) % 2 == 0),
        "picked": (x[0] * jax.nn.one_hot((y[0, 0] > 0).astype(int), x.shape[1])).sum(),
        "moved": (log(x).T * mask.astype(float).T, log(x).ravel() * mask.astype(float).ravel()),
        "gradients": (
            jax.grad(lambda x: ((x > 0) * sqrt(x)).sum())(x),
            jax.grad(lambda x: sqrt(x * (x > 0)).sum())(x),
            jax.grad(lambda y: (y * log(x) * mask).sum())(y),
        ),
    }


def same_numbers(path, ours, theirs):
    number, where = ~np.isnan(theirs), jax.tree_util.keystr(path)
    np.testing.assert_allclose(ours[number], theirs[number], 1e-4, 1e-4, err_msg=where)


@pytest.mark.parametrize("shape", [(2, 3), (10, 10)], ids=str)
def test_a_mask_hides_whatever_jax_hides(shape):
    fused, xla = js.map_runs(masks, engine="fused"), jax.jit(jax.vmap(masks))

    @settings(max_examples=4)
    @given(st.integers(0, 2**32 - 1))
    def holds(seed):
        x, y = awkward(np.random.default_rng(seed), "float32", 2, *shape, runs=5).swapaxes(0, 1)
        eager = jax.tree.map(lambda *runs: np.stack(runs), *map(masks, *map(jnp.asarray, (x, y))))
        for reference in (xla(x, y), eager):
            jax.tree.map_with_path(same_numbers, *jax.device_get((fused(x, y), reference)))

    holds()


def test_other_zeros_hide_nothing():
    def products(x, y):
        return log(x) * jnp.where(y > 0, 1.0, 0.0), log(x) * (1.0 - (y > 0)), log(x) * 0

    both_engines(products)(*pairs(-1, 0, 2))


def test_what_xla_cancels_does_not_overflow():
    def cancelled(x, y):
        return {
            "logarithms": (log(exp(x)), jnp.log2(jnp.exp2(x)), log(abs(x) ** y), log(x**4.0)),
            "whole powers": (log(x**1.0), log(x**3.0)),
            "exponentials": (exp(x) * exp(-y), exp(x) / exp(y), exp(x) ** (y / 200)),
            "roots": (sqrt((x * 1e20) ** 2), ((x * 1e20) ** 2.0) ** 0.5),
            "factors": (x * 1e37 * 1e-37, y * 1e37 / 1e37),
            "gradient": jax.grad(lambda x: log(exp(x)))(x),
        }

    both_engines(cancelled, slack=3)(*pairs(-200, -100, -1, 0, 0.5, 100, 101, 200))


def test_a_small_term_that_xla_loses_is_kept_as_eager_jax_keeps_it():
    found = js.map_runs(lambda p: log(1 - p + 1e-12), engine="fused")(np.ones(1, "float32"))
    assert found == pytest.approx(np.log(1e-12))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_zero_has_xlas_sign(dtype):
    def inverses(x, y):
        unary = "neg abs sign sqrt cbrt floor ceil round expm1 log1p tanh sin tan erf erf_inv"
        row = jnp.stack([x] * 11 + [y])
        zeros = {
            **{name: getattr(lax, name)(x) for name in unary.split()},
            **{name: getattr(lax, name)(x, y) for name in ("add", "sub", "mul", "min", "max")},
            "rectified": (jax.nn.relu(x), jax.nn.relu(-x), jnp.minimum(x, 0), x * (y > 0)),
            "clipped": (x.clip(0, 1), x.clip(-1, 0), lax.clamp(0 * y, x, abs(y))),
            "totals": (row.max(), row.min(), row[-2:].max(), lax.cummax(row), lax.cummin(row)),
            "sums of products": (x * y + y, x * y - x, y - x * y),
        }
        return jax.tree.map(lambda zero: 1 / zero, zeros), jax.grad(sqrt)(jax.nn.relu(x))

    with jax.enable_x64(dtype == "float64"):
        both_engines(inverses)(*pairs(0, -0.0, 0.25, -0.25).astype(dtype))
