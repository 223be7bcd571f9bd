import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats

from jaxstop.core.bits import Address, random_index, seed_from, threefry, uniforms

SEED = seed_from(jax.random.key(0))


@given(st.lists(st.integers(0, 2**32 - 1), min_size=4, max_size=4))
def test_threefry_gives_the_bits_that_jax_gives(words):
    words = jnp.asarray(np.array(words, np.uint32))
    np.testing.assert_array_equal(threefry(*words), threefry_2x32(words[:2], words[2:]))


@pytest.mark.parametrize(
    "key", [jax.random.key(7), jax.random.PRNGKey(7), jax.random.key(7, impl="rbg")]
)
def test_a_seed_is_the_bits_that_jax_gives(key):
    np.testing.assert_array_equal(seed_from(key), jax.random.bits(key, (2,)))


@pytest.mark.parametrize("address", [lambda i: (i, 0), lambda i: (0, i)], ids=["member", "episode"])
def test_uniforms_are_uniform_and_independent(address):
    count = 100_000
    draws = jax.vmap(lambda i: uniforms(Address(SEED, *address(i)), 7))(jnp.arange(count))
    draws = np.asarray(draws, np.float64)
    assert 0 < draws.min() < draws.max() < 1
    assert min(stats.kstest(column, "uniform").pvalue for column in draws.T) > 1e-4
    with_neighbour = np.c_[draws[1:], draws[:-1]]
    assert np.abs(np.corrcoef(with_neighbour.T) - np.eye(14)).max() < 4.5 / np.sqrt(count)


def test_asking_for_more_uniforms_keeps_the_first_ones():
    address = Address(SEED, 3, 4)
    np.testing.assert_array_equal(uniforms(address, 40)[:5], uniforms(address, 5))


def test_indices_cover_the_range_evenly():
    indices = random_index(Address(SEED, 0, jnp.arange(70_000)), 7)
    counts = np.bincount(indices)
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 1e-4
