"""Each primitive against XLA, on short dimensions, which are written out, and on long ones."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_batching import sequential_vmap
from jax.extend.core import jaxprs_in_params
from jax.extend.random import threefry2x32_p
from scipy import special

import jaxstop as js
from jaxstop.fused.primitives import RULES
from tests.fused.agreement import RUNS, awkward, both_engines

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
SHAPES_AND_BITS = [((3, 5), 32), ((4, 11), 64), ((12, 12), 32)]


def on_floats(x, y):
    unary = (
        "neg abs sign sqrt rsqrt cbrt floor ceil round square is_finite exp exp2 expm1 log log1p "
        "logistic tanh sin cos tan asin acos atan asinh acosh atanh erf erfc erf_inv"
    )
    binary = "add sub mul div rem min max pow atan2 lt le gt ge eq ne nextafter"
    return {
        **{name: getattr(lax, name)(x) for name in unary.split()},
        **{name: getattr(lax, name)(x, y) for name in binary.split()},
        "hyperbolic": (lax.sinh(x), lax.cosh(x)),
        "lgamma": lax.lgamma(abs(x)),
        "rint and log2": (jnp.rint(x), jnp.log2(x)),
        "powers": [x**power for power in (-3, -1, 0, 1, 2, 5, 1.5)] + [0.9**x],
        "polynomials": (
            jnp.polyval(jnp.array([0.5, -2, 1]), x),
            jax.scipy.special.ndtr(x),
            jax.scipy.special.ndtri(jax.nn.sigmoid(x.clip(-3, 3))),
            jnp.sinc(x.clip(-3, 3)),
        ),
        "clamp": lax.clamp(y, x, y + 1),
        "converted": [x.astype(dtype) for dtype in [*INTEGERS, int, bool, "float32"]],
        "bits": lax.bitcast_convert_type(x, f"int{8 * x.itemsize}"),
        "no shortcuts": (x * 0, x - x, x / x, 0 / x, jnp.minimum(x, 2), jnp.maximum(np.nan, x)),
        "searched": [
            jnp.searchsorted(jnp.array([-1, 0, 0.5]), x, side) for side in ("left", "right")
        ],
        "gradient": jax.grad(lambda x: x * jnp.tanh(x / 100))(jnp.clip(x, -5, 5)),
    }


def on_integers(x, y):
    binary = (
        "add sub mul div rem min max lt le gt ge eq ne bitwise_and bitwise_or bitwise_xor "
        "shift_left shift_right_logical shift_right_arithmetic"
    )
    unary = "neg sign bitwise_not population_count clz"
    return {
        **{name: getattr(lax, name)(x, y) for name in binary.split()},
        **{name: getattr(lax, name)(x) for name in unary.split()},
        "abs and cube": (abs(x), x**3),
        "by constants": (x // 7, x % 7, x // 0, x << 3, x >> 3, x >> 100),
        "converted": [x.astype(dtype) for dtype in [*INTEGERS, int, bool, float]],
        "chosen": lax.select_n((x & 1).astype("int32") + (y & 1).astype("int32"), x, y, x + y),
    }


def on_booleans(x, y):
    compared = x < y, x <= y, x == y, x != y
    return x & y, x | y, x ^ y, ~x, jnp.maximum(x, y), jnp.where(x, y, ~y), x * 1.0, compared


def layouts(x, y):
    rows, columns = x.shape
    return {
        "views": (x.T, x[::-1, 1::2], x[0], x[:, -1], x[None, :, None].squeeze(), x[:0]),
        "reshaped": (x.ravel(), x.reshape(columns, rows), lax.reshape(x, (x.size,), (1, 0))),
        "views of sums": ((x + y).T[1:], (x + y).ravel()[2:-1], (x + y)[1] - (x + y)[:, 2, None]),
        "joined": (
            jnp.concatenate([x, y[:1], x[:0]]),
            jnp.hstack([x, y]) + 1,
            jnp.stack([x, y], 1),
        ),
        "parted": (jnp.split(x, [1, 3], 1), jnp.unstack(x + y)),
        "padded": [
            lax.pad(x, y[0, 0], each) for each in ([(1, 2, 0), (0, 0, 1)], [(-1, 0, 2), (3, -2, 0)])
        ],
        "repeated": (jnp.tile(x, (2, 3)), jnp.roll(x, 2, 1), x[0, :, None] - x[0]),
        "counted": jnp.indices(x.shape),
        "untouched": (lax.stop_gradient(x), x.copy(), lax.optimization_barrier(x)),
        "as it was": lax.reduce_precision(x, *(jnp.finfo(x).nexp, jnp.finfo(x).nmant)),
        "unset": lax.empty(x.shape, x.dtype).at[:].set(x),
        "named": (checkpoint_name(x, "x"), jax.device_put(x)),
    }


def totals(x, n):
    flags, axes = n > 0, (0, 1, None)
    x = jnp.where(jnp.isfinite(x), x.clip(-2, 2), x)  # where large terms cancel, their order shows
    square = jnp.nan_to_num(x[:3, :3]).clip(-2, 2)
    return {
        **{
            f.__name__: [f(each, axis) for each, axis in product((x, n), axes)]
            for f in (jnp.sum, jnp.min, jnp.max, jnp.argmin, jnp.argmax)
        },
        "prod": (x.prod(1), n.prod(0)),
        "bits": [(flags.all(a), flags.any(a), jnp.bitwise_xor.reduce(n, a)) for a in axes],
        "running": [
            (f(n, 0), f(x, 1, reverse=True))
            for f in (lax.cumsum, lax.cumprod, lax.cummin, lax.cummax)
        ],
        "products": (n @ n.T, n.T @ n, n[0] @ n.T, jnp.einsum("ij,ij->i", x, x)),
        "factored": [jnp.linalg.cholesky(square @ square.T + k * jnp.eye(3)) for k in (5, -99)],
        "twice over": (n * n.sum(0)).sum(1) * (n - n.max(1, keepdims=True)).min(),
        "nothing": (x[:0].sum(0), flags[:, :0].all(1)),
    }


def sorts(x, n):
    whole = jnp.where(x == 0, 0, jnp.nan_to_num(x))  # XLA's top_k is not of one mind on the rest
    return {
        "sorted": (jnp.sort(x, 0), jnp.argsort(x, 1), jnp.argsort(n % 3, 1, descending=True)),
        "by two keys": lax.sort([n % 2 == 0, n % 3, x], 1, num_keys=2),
        "best": (lax.top_k(whole, 3), lax.top_k(n % 3, 2), lax.top_k(whole[:, :1], 1)),
    }


def lookups(x, n):
    """Many of the indices are out of range, and some by a long way."""
    near = jnp.where(n % 8 == 0, n, n % 16 - 3)
    one, row, whole = near[0, 0], near[1], jnp.nan_to_num(x).clip(-100, 100).round()
    table = jnp.arange(40.0).reshape(20, 2) ** 2
    return {
        "read": (x[one], (x + 1)[:, one], x[near[:, 0], near[:, 1]], x[:, row], (x + 1)[row]),
        "shared": (table[row], table[:3][one], x[0][row.astype("uint8")]),
        "modes": [x.at[row].get(mode=mode) for mode in ("fill", "clip")],
        "by row": (jnp.take_along_axis(x, near, 1), jax.vmap(lambda a, i: a[i])(x, near[:, 0])),
        "window": lax.dynamic_slice(x, (one, row[0]), (2, 3)),
        "replaced": (lax.dynamic_update_slice(x, -x[:2, :3], (one, row[0])), x.at[one].set(7)),
        "updated": [
            getattr(whole.at[:, row], op)(whole[::-1], mode=mode)
            for op, mode in product(("add", "subtract", "min", "max"), ("drop", "clip"))
        ],
        "others": (n[0].at[row].multiply(n[1]), (n > 0).at[:, row].max(True), x.at[:, row].set(1)),
        "counted": jnp.zeros(6, int).at[near].add(1),
        "updated by row": jax.vmap(lambda a, i: a.at[i].add(1))(whole, near),
        "gradient": jax.grad(lambda a: (a[:, row] * whole).sum() + a[one, 0])(whole),
    }


def control_flow(x, n):
    count, safe = n[0, 0] % 7, jnp.tanh(jnp.nan_to_num(x))

    def swap(carry, row):
        return (carry[1], carry[0] / 2 + row), (carry[0].sum(), carry[1] > 0)

    def collatz(m):
        step = lambda c: (jnp.where(c[0] % 2, 3 * c[0] + 1, c[0] // 2), c[1] + 1)  # noqa: E731
        return lax.while_loop(lambda c: c[0] > 1, step, (m % 50, 0))[1]

    def endless(y):
        return lax.while_loop(lambda y: y == y, lambda y: y, y)

    def nested(i, y):
        return y + lax.fori_loop(0, i, lambda j, z: z.at[j].add(i), y).mean(0)

    branches = [lambda y: y.T.T * 2, lambda y: lax.fori_loop(0, 3, nested, y), jnp.zeros_like]
    return {
        "scans": [lax.scan(swap, (safe[0], safe[1]), safe, reverse=way) for way in (False, True)],
        "no turns": lax.scan(swap, (safe[0], safe[1]), safe[:0]),
        "by run": (collatz(n[0, 0]), lax.fori_loop(0, count, nested, safe)),
        "by entry": jax.vmap(collatz)(n[1]),
        "branches": (
            lax.switch(n[0, 1] % 5 - 1, branches, safe),
            lax.cond(count > 2, abs, jnp.sin, x),
        ),
        "never taken": lax.scan(
            lambda y, i: (lax.cond(i < 0, endless, abs, y), y), 1.0, jnp.arange(3)
        ),
        "platform": lax.platform_dependent(x, cpu=abs, cuda=abs, default=jnp.sin),
        "gradient": jax.grad(lambda y: lax.scan(jax.checkpoint(swap), (y[0], y[1]), y)[1][0].sum())(
            safe
        ),
        "gradients of branches": (
            jax.grad(lambda y: lax.cond(count > 2, jnp.sin, jnp.square, y).sum())(safe),
            jax.grad(lambda y: lax.switch(count - 2, [jnp.exp, jnp.cos, abs], y).sum())(safe),
        ),
        "custom rules": (jax.grad(lambda y: jax.nn.relu(y).sum())(safe), sequential_vmap(abs)(x)),
    }


def random_numbers(x, n):
    seed, shape = n[0, 0], x.shape
    key = jax.random.key(seed)
    keys = jax.random.split(key, shape)
    words = n.astype("uint32")
    return {
        "keys": (key, keys, keys[seed % 3], jax.random.fold_in(key, seed), jax.random.clone(key)),
        "raw": (jax.random.split(jax.random.PRNGKey(seed)), jax.random.wrap_key_data(words[:, :2])),
        "bits": [
            jax.random.bits(key, shape, dtype) for dtype in ("uint8", "uint16", "uint32", None)
        ],
        "by key": jax.vmap(jax.random.uniform)(keys[0]),
        "block": threefry2x32_p.bind(words, words + 1, words + 2, words + 3),
        "draws": (
            jax.random.randint(key, shape, -3, 100),
            jax.random.permutation(key, shape[1]),
            jax.random.categorical(key, jnp.zeros(shape)),
            jax.random.exponential(key, shape),
            jax.random.normal(key, shape).clip(-3, 3),  # XLA's tails lose digits
        ),
    }


def distributions(seed):
    key = jax.random.key(seed)
    return {
        "gamma": (jax.random.gamma(key, 0.5, (9,)), jax.random.beta(key, 2.0, 0.7)),
        "made from gamma": (jax.random.dirichlet(key, jnp.ones(3)), jax.random.t(key, 5.0)),
        # Apart, since a small rate's stand-in is so large that an emulated card's `log` decides.
        "poisson": [jax.random.poisson(key, rate, (2,)) for rate in (3.5, 40.0)],
    }


ON_ARRAYS = [layouts, totals, sorts, lookups, control_flow, random_numbers]


def holds_for_any_seed(function, *kinds, slack=1):
    check = both_engines(function, slack)

    @settings(max_examples=8, phases=[Phase.generate])
    @given(st.integers(0, 2**32 - 1), st.sampled_from([0.3, 0.02]))
    def holds(seed, share):
        random = np.random.default_rng(seed)
        check(*(kind(random, special=share) for kind in kinds))

    holds()


def arrays(dtype, *shape, runs=RUNS):
    return lambda random, special: awkward(random, dtype, *shape, runs=runs, special=special)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64", *INTEGERS, "bool"])
def test_arithmetic(dtype, back_end):
    function = {"f": on_floats, "b": on_booleans}.get(np.dtype(dtype).kind, on_integers)
    with jax.enable_x64(dtype.endswith("64")):
        holds_for_any_seed(function, *[arrays(dtype, runs=999)] * 2)


@pytest.mark.parametrize("function", ON_ARRAYS)
@pytest.mark.parametrize(("shape", "bits"), SHAPES_AND_BITS, ids=str)
def test_arrays(function, shape, bits, back_end):
    second = f"{'float' if function is layouts else 'int'}{bits}"
    with jax.enable_x64(bits == 64):
        kinds = arrays(f"float{bits}", *shape), arrays(second, *shape)
        holds_for_any_seed(function, *kinds, slack=30 if function is totals else 3)


def test_distributions_that_loop(back_end):
    holds_for_any_seed(distributions, arrays("int32"), slack=30)


@pytest.mark.optimised
def test_samplers_with_large_parameters_give_xlas_draws():
    def draws(key, size):
        return {
            "poisson": [jax.random.poisson(key, x) for x in (1e5, 1e6, 2e7, size)],
            "beside a small rate": jax.random.poisson(key, jnp.array([3, 1e3, 1e6])),
            "geometric": jax.random.geometric(key, 1e-6),
            "binomial": jax.random.binomial(key, size.round(), 0.3),
            "gamma": jax.random.gamma(key, size),
        }

    keys = jax.random.split(jax.random.key(0), 2000)
    both_engines(draws)(keys, np.geomspace(1e3, 1e7, 2000, dtype="float32"))


def test_every_rule_is_tested_above():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from primitives(inner)

    x, n = np.ones((3, 5), "float32"), np.ones((3, 5), "int32")
    calls = [(f, x, x if f is layouts else n) for f in ON_ARRAYS]
    calls += [(on_floats, x[0, 0], x[0, 0]), (on_integers, n, n)]
    met = {name for f, *given in calls for name in primitives(jax.make_jaxpr(f)(*given).jaxpr)}
    only_in_some_versions_of_jax = {
        *("le_to", "log2", "lt_to", "one_minus_square", "polynomial", "stage", "fmuladd")
    }
    assert set(RULES) - met <= only_in_some_versions_of_jax


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_are_exact_to_a_few_bits(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    widest = np.log(float(info.max))
    small = 10 ** random.uniform(-12, 1, 5000) * random.choice([-1, 1], 5000)
    cases = {
        lax.exp: (np.exp, np.r_[small, random.uniform(3 - widest, widest - 1e-4, 5000)]),
        lax.expm1: (np.expm1, np.r_[small, random.uniform(-50, 80, 5000)]),
        lax.tanh: (np.tanh, 3 * small),
        lax.sin: (np.sin, np.r_[small, 1e5 * small, np.pi * np.arange(5000)]),
        lax.cos: (np.cos, np.r_[small, 1e5 * small, np.pi * np.arange(0.5, 5000)]),
        lax.erf: (special.erf, small),
        lax.erfc: (special.erfc, np.r_[small / 4, np.arange(-9, 9, 1 / 64)]),
        lax.log: (np.log, np.r_[1 + small / 11, np.exp(random.uniform(3 - widest, widest, 5000))]),
        lax.log1p: (np.log1p, np.r_[small / 11, abs(small) * 1e9]),
        lax.erf_inv: (special.erfinv, np.r_[small / 11, 1 - info.eps ** random.random(5000)]),
        partial(jnp.power, 3.0): (partial(np.power, 3.0), 7 * small),
    }
    with jax.enable_x64(dtype == "float64"):
        for function, (truth, x) in cases.items():
            x = x.astype(dtype)
            found = js.map_runs(function, engine="fused")(x)
            bits = 8 if dtype == "float32" else 64
            np.testing.assert_allclose(found, truth(np.float64(x)), bits * info.eps, err_msg=truth)
