"""Read the tokens that a request was billed from any provider's `usage`, and price them.

Providers name their counts differently, and differ on whether cached and reasoning tokens are
included. `reply` gets them all in one form here.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxstop._util.floats import finite_number
from jaxstop.errors import InputError

CHARACTERS_A_TOKEN = 4
_PIECE = re.compile(r"[^\W\d]+|\d{1,3}")

# Each count as OpenAI's chat and Responses APIs name it, then Anthropic, Inspect and others.
_PROMPT = ("prompt_tokens", "input_tokens")
_COMPLETION = ("completion_tokens", "output_tokens")
_CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",
    "input_tokens_cache_read",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "num_cached_tokens",
)
_CACHE_WRITTEN = (
    "prompt_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
    "input_tokens_cache_write",
)
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "reasoning_tokens",
)


class Prices(NamedTuple):
    """What one token of each kind costs."""

    prompt: float
    reply: float
    cached: float
    """A prompt's token that is read from the server's cache."""
    cache_written: float
    """A prompt's token that is written to it."""

    @classmethod
    def of(cls, given: Any) -> "Prices":
        """Read two to four prices, in the order of the fields. Any left out is the prompt's."""
        try:
            prompt, reply, *cache = given
            prices = cls(prompt, reply, *cache, *[prompt] * (2 - len(cache)))
        except (TypeError, ValueError):
            raise InputError(
                "`prices` takes the cost of a prompt's token, of a reply's and perhaps of a cached "
                f"one, not {given!r}."
            ) from None
        return cls(*(finite_number("A price", price, 0) for price in prices))

    @property
    def has_cache(self) -> bool:
        """Whether a repeated prompt may cost less than it did the first time."""
        return not self.prompt == self.cached == self.cache_written


class Usage(NamedTuple):
    """The tokens that one request was billed.

    `prompt` includes `cached` and `cache_written`, and `completion` includes `reasoning`, whether
    or not the provider's counts did.
    """

    prompt: float
    completion: float
    cached: float = 0
    cache_written: float = 0
    reasoning: float = 0

    @classmethod
    def of(cls, usage: Any, *, answered: bool = True) -> "Usage":
        """Read a response's `usage`. `answered` says that it has text besides its reasoning."""
        if isinstance(usage, Mapping) and isinstance(steps := usage.get("iterations") or 0, list):
            # Anthropic's own totals leave out the steps that compacted the prompt.
            return cls(*map(sum, zip(*map(cls.of, steps), strict=True)))
        prompt, completion, total = (
            _count(usage, names) for names in (_PROMPT, _COMPLETION, ["total_tokens"])
        )
        if prompt is None or (completion is None and total is None):
            raise InputError(
                "the response has no prompt_tokens and completion_tokens, so its cost is unknown."
            )
        cached, written, reasoning = (
            _count(usage, names) or 0 for names in (_CACHED, _CACHE_WRITTEN, _REASONING)
        )
        completion = completion or 0
        unexplained = None if total is None else max(total - prompt - completion, 0)
        apart = _cache_apart(
            usage, cls(prompt, completion, cached, written, reasoning), unexplained
        )
        left_out = max((unexplained or 0) - apart, 0)
        if answered and reasoning > completion:  # so it cannot be a part of that
            left_out = max(left_out, reasoning)
        return cls(prompt + apart, completion + left_out, cached, written, reasoning or left_out)

    def prompt_cost(self, prices: Prices) -> float:
        fresh = self.prompt - self.cached - self.cache_written
        cache = self.cached * prices.cached + self.cache_written * prices.cache_written
        return fresh * prices.prompt + cache

    def cost(self, prices: Prices) -> float:
        return self.prompt_cost(prices) + self.completion * prices.reply


def likely_tokens(text: str) -> int:
    """Guess the number of tokens in a text from its length, at four characters to a token."""
    return max(math.ceil(len(text) / CHARACTERS_A_TOKEN), 1)


def fewest_tokens(text: str) -> int:
    """Compute a lower bound on the number of tokens in a text.

    A token does not span a space, join letters to digits, or hold more than three digits.
    """
    return max(len(text.split()), len(_PIECE.findall(text)), 1)


def _cache_apart(usage: Mapping[str, Any], given: Usage, unexplained: float | None) -> float:
    """Count the cached tokens that a provider left out of its count of prompt tokens.

    `usage` is the response's own JSON, and `given` the counts read from it. `unexplained` is its
    total less its prompt and completion tokens, or None if it has no total.
    """
    cache = given.cached + given.cache_written
    if not {*usage} & {"prompt_tokens", "input_tokens_details"}:  # as Anthropic and Inspect count
        return cache if unexplained is None or unexplained >= cache else 0
    # OpenAI counts them in. A proxy in front of another provider may not, which its numbers show.
    is_in_total = unexplained != given.reasoning and unexplained in (cache, cache + given.reasoning)
    if is_in_total or given.cached > given.prompt:
        return cache
    return given.cache_written if cache > given.prompt else 0


def _count(usage: Any, paths: Any) -> float | None:
    """Return the largest count under any of these dotted `paths` in a `usage`, or else None.

    It takes the largest because a proxy may fill in the other names with 0.
    """
    counts = []
    for path in paths:
        value = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            counts.append(finite_number(path, value, 0))
    return max(counts, default=None)
