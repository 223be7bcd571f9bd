"""Random programs with loops, against XLA.

They work on whole numbers, so a node in the wrong loop cannot pass for rounding.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from jaxstop.engine.runs import Fuser
from tests.fused.agreement import assert_same

# Each takes two matrices of one shape, and gives a third.
OPERATIONS = {
    "add": lambda x, y: x + y,
    "mix": lambda x, y: x * 31 ^ y,
    "choose": lambda x, y: jnp.where(x % 3 == 0, x, y),
    "choose a test": lambda x, y: jnp.where(x % 2 == 0, x < 9, y < 9).astype(x.dtype) + y,
    "by row": lambda x, y: x + y.sum(1, keepdims=True),
    "by column": lambda x, y: x * y.max(0),
    "by all": lambda x, y: x - y.min(),
    "constant": lambda x, y: x + lax.broadcasted_iota(x.dtype, x.shape, 1),
    "reverse": lambda x, y: x[::-1] - y,
    "roll": lambda x, y: jnp.roll(x, 1, 1) + y,
    "reshape": lambda x, y: x.T.reshape(x.shape) + y,
    "product": lambda x, y: x @ (x.T @ y),
    "look up": lambda x, y: x[y[:, 0] % len(x)] + y[x[0, 0] % len(x)],
    "update": lambda x, y: x.at[y[0, 0] % len(x)].set(y[-1]),
    "scatter": lambda x, y: x.at[y[:, 0] % len(x)].add(y),
    "running": lambda x, y: jnp.cumsum(x, 1) + y,
}
LOOPS = ["scan", "stacked", "backwards", "while", "cond", "uniform cond"]

places = st.integers(0, 9)
programs = st.recursive(
    st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), places, places), min_size=1, max_size=4),
    lambda inner: st.builds(
        lambda before, loop, after: [*before, loop, *after],
        inner,
        st.tuples(st.sampled_from(LOOPS), places, places, inner),
        inner,
    ),
    max_leaves=7,
)


def execute(program, values, turn=0):
    """Each line adds a value, from two earlier ones counted from the end."""
    values = list(values)
    for name, first, second, *body in program:
        x, y = (values[-1 - place % len(values)] for place in (first, second))
        values.append(loop(name, *body, values, x, y, turn) if body else OPERATIONS[name](x, y))
    return values[-1] + values[len(values) // 2]


def loop(kind, body, values, x, y, turn):
    def step(carry, turn):
        return (carry[1], execute(body, [*values, *carry], turn) + turn), carry[0]

    if kind.endswith("cond"):
        taken = (jnp.asarray(turn) if kind == "uniform cond" else x[0, 0]) % 2 == 0
        return lax.cond(taken, lambda: step((x, y), turn)[0][1], lambda: y)
    if kind == "while":
        return lax.fori_loop(0, x[0, 0] % 3, lambda i, carry: step(carry, i)[0], (x, y))[1]
    (_, last), stacked = lax.scan(step, (x, y), jnp.arange(3), reverse=kind == "backwards")
    return last if kind == "scan" else stacked[x[0, 0] % 3] + stacked.sum(0)


@pytest.mark.usefixtures("back_end")
@pytest.mark.parametrize(
    ("shape", "runs"),
    [((2, 3), 19), ((3, 10), 5), ((9, 9), 33), ((11, 9), 2), ((261, 2), 1)],
    ids=str,
)
@settings(max_examples=6)
@given(programs, st.integers(0, 2**32 - 1))
def test_a_random_program_gives_what_xla_gives(shape, runs, program, seed):
    random = np.random.default_rng(seed)
    shared, batch = (random.integers(-99, 99, size, "int32") for size in (shape, (runs, *shape)))

    def run(shared, own):
        return execute(program, [shared, own, shared])

    found = Fuser(run, "fused")(shared, batch)(shared, batch)
    assert_same(found, jax.jit(jax.vmap(run, (None, 0)))(shared, batch))
