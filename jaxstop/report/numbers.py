"""Format the numbers of a summary or a report."""

from collections.abc import Callable, Sequence


def figure(value: float | None) -> str:
    """Format a number to four significant digits, or as a whole number from 1,000. None is "-"."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:#.4g}"


def with_range(value: float, ends: Sequence[float] | None, show: Callable[[float], str]) -> str:
    """Format a value by `show`, with its interval in brackets unless both ends look the same."""
    if not ends or show(ends[0]) == show(ends[1]):
        return show(value)
    return f"{show(value)} ({show(ends[0])} to {show(ends[1])})"


def percent(share: float) -> str:
    """Format a share as a whole percentage or, above 99%, to one decimal and never as 100%."""
    return f"{min(share, 0.999):.1%}" if share > 0.99 else f"{round(share, 2) + 0:.0%}"


def small(value: float) -> str:
    """Format a number under 10 to two significant digits, and any other as `figure` does."""
    return f"{value + 0:.2g}" if abs(value) < 10 else figure(value)
