"""Holding the fused engine to XLA."""

import jax
import numpy as np

import jaxstop as js

RUNS = 19  # no whole number of vectors
TOLERANCE = {4: 1e-5, 8: 1e-12}
"""By a float's bytes: relative, and absolute for results below 1."""


def as_numpy(leaf):
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def assert_same(ours, theirs, slack=1):
    """Integers and random bits exactly, and NaN and infinities in the same places."""
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for (path, x), y in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        where = jax.tree_util.keystr(path)
        assert (x.shape, x.dtype) == (y.shape, y.dtype), where
        x, y = as_numpy(x), as_numpy(y)
        if x.dtype.kind == "f":
            tolerance = slack * TOLERANCE[x.itemsize]
            np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance, err_msg=where)
        else:
            np.testing.assert_array_equal(x, y, err_msg=where)


def both_engines(function, slack=1):
    """A function that runs both, and checks that they agree."""
    fused, xla = js.map_runs(function, engine="fused"), jax.jit(jax.vmap(function))
    return lambda *arguments: assert_same(fused(*arguments), xla(*arguments), slack)


def awkward(random, dtype, *shape, runs=RUNS, special=0.3):
    """Ordinary values of every size, mixed with those at which arithmetic goes wrong."""
    dtype, shape = np.dtype(dtype), (runs, *shape)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "f":
        edges = [
            np.nan,
            np.inf,
            -np.inf,
            0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            3,
            2**31,
            -(2**31),
            1e30,
            -1e30,
        ]
        ordinary = random.standard_normal(shape) * 10 ** random.uniform(-3, 2, shape)
    else:
        info = np.iinfo(dtype)
        edges = [info.min, info.max, 0, 1, 2, info.bits - 1, info.bits, -1 if info.min else 3]
        ordinary = random.integers(info.min, info.max, shape, dtype)
        ordinary >>= random.integers(0, info.bits, shape, dtype)
    chosen = random.choice(np.array(edges, dtype), shape)
    return np.where(random.random(shape) < special, chosen, ordinary.astype(dtype))
