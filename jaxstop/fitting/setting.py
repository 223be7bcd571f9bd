"""What differs between fitting a policy that stops, one that routes, and a vote in waves."""

from typing import NamedTuple

from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.request import MOST_STAGES
from jaxstop.fitting.rules import Plan, fixed_stage


class Setting(NamedTuple):
    rivals: tuple[Family, ...]
    """From the plainest. Every fit is compared with these, whether or not it may choose them."""
    guide: Family
    """A quick one, whose frontier tells the price that the others should train near."""
    fallback: Plan
    """What savings and losses are measured from, and what is saved if nothing is certified."""
    against: int | None = None
    """The one stage that the `fallback` runs, or None if it runs them all."""
    standards: tuple[int | None, ...] = (None,)
    """The same, for each policy that a certificate must hold against."""
    tuned: Family = THRESHOLD
    """The rival that people would tune by hand."""


STOPPING = Setting((FIXED, THRESHOLD), THRESHOLD, fixed_stage(MOST_STAGES))
