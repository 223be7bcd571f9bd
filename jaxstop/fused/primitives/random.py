"""Rules for `jax.random`'s default generator, Threefry, which give JAX's own bits.

A key is one 64-bit entry, so the rules that move arrays need no special case for keys.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstop._util.threefry import threefry
from jaxstop.fused.graph import Node, Unsupported, as_node, constant, convert, current, where
from jaxstop.fused.primitives.elementwise import each
from jaxstop.fused.tensor import Index, Shape, Tensor, long_axes, offset, tabulate

KEY, _WORD = np.dtype(np.uint64), np.dtype(np.uint32)


def _wide(high: Node, low: Node) -> Node:
    """Join two 32-bit words into one of 64 bits."""
    return convert(high, KEY) << 32 | convert(low, KEY)


def _join(first: Node, second: Node) -> Node:
    """Pack a PRNG key's two 32-bit words into one uint64, and note them so that unpacking is free.

    The first word is the low half, so that the key lies in memory as JAX's two words do.
    """
    key = _wide(second, first)
    current().known["words", key] = first, second
    return key


def _words(key: Node) -> tuple[Node, Node]:
    """Unpack a key into its two 32-bit words."""
    joined = current().known.get(("words", key))
    return joined or (convert(key, _WORD), convert(key >> 32, _WORD))


def _encrypt(key: Node, counter: Any) -> tuple[Node, Node]:
    """Apply Threefry to a 32-bit counter under a key, giving two random words."""
    return threefry(*_words(key), constant(0, _WORD), convert(as_node(counter), _WORD))


def _blocks(keys: Tensor, shape: Shape, finish: Callable[..., Node]) -> Callable[[Index], Node]:
    """Return a function from an index to that entry of a random array of [*keys.shape, *shape].

    The entry's row-major offset within `shape` is encrypted by Threefry under its key, and `finish`
    makes the entry from the two resulting words.
    """
    if not jax.threefry_partitionable.value:
        raise Unsupported("random numbers with jax_threefry_partitionable turned off")
    rank = len(keys.shape)
    return lambda i: finish(*_encrypt(keys.at(i[:rank]), offset(i[rank:], shape)))


def _split(keys: Tensor, *, shape: Shape) -> Tensor:
    """Split each key into an array of new keys, as `jax.random.split` does.

    In a long array, each new key is computed only where it is used, so the array takes no memory.
    """
    split = Tensor((*keys.shape, *shape), KEY, _blocks(keys, shape, _join))
    return split if any(long_axes(shape)) else tabulate(split.shape, split.at)


def _bits(
    keys: Tensor, *, bit_width: int, shape: Shape, num_streams: int = 1
) -> Tensor | list[Tensor]:
    """Draw an array of random unsigned integers for each key, as `jax.random.bits` does."""

    def drawn(finish: Callable[..., Node]) -> Tensor:
        return tabulate((*keys.shape, *shape), _blocks(keys, shape, finish))

    if (num_streams, bit_width) == (2, 32):
        return [drawn(lambda first, _: first), drawn(lambda _, second: second)]
    if bit_width == 64:
        return drawn(_wide)
    return drawn(lambda first, second: convert(first ^ second, f"u{bit_width // 8}"))


def _seed(seeds: Tensor) -> Tensor:
    """Make a key from each integer seed, as `jax.random.key` does."""

    def key(seed: Node) -> Node:
        high = convert(seed >> 32, _WORD) if seed.dtype.itemsize == 8 else constant(0, _WORD)
        return _join(high, convert(convert(seed, f"u{seed.dtype.itemsize}"), _WORD))

    return each(key, seeds)


def _wrap(words: Tensor) -> Tensor:
    """Pack pairs of words on the last axis into keys, as `jax.random.wrap_key_data` does."""
    return tabulate(words.shape[:-1], lambda i: _join(words.at((*i, 0)), words.at((*i, 1))))


def _unwrap(keys: Tensor) -> Tensor:
    """Unpack keys into pairs of words on a new last axis, as `jax.random.key_data` does."""

    def word(index: Index) -> Node:
        return where(as_node(index[-1]) < 1, *_words(keys.at(index[:-1])))

    return Tensor((*keys.shape, 2), _WORD, word)


def _threefry(*words: Tensor) -> list[Tensor]:
    """Apply Threefry entry by entry to a key's two words and a counter's two."""
    return [each(lambda *x, side=side: threefry(*x)[side], *words) for side in range(2)]


RULES: dict[str, Callable[..., Any]] = {
    "random_seed": _seed,
    "random_wrap": _wrap,
    "random_unwrap": _unwrap,
    "random_clone": lambda keys: keys,
    "random_split": _split,
    "random_fold_in": lambda keys, data: each(lambda *x: _join(*_encrypt(*x)), keys, data),
    "random_bits": _bits,
    "threefry2x32": _threefry,
}
