"""Running NumPy work on several cores, in threads.

`fit` uses this to train on several training sets at once, and `prune` in its calibration.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from jaxstop._util.cores import cores

_MOST_THREADS = 4  # each holds a copy of a training set

Result = TypeVar("Result")


def in_parallel(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Map a function over the arguments on up to four threads, and return its results in order.

    BLAS is held to one thread meanwhile.
    """
    pool = ThreadPoolExecutor(min(cores(), _MOST_THREADS))
    try:
        with threadpool_limits(1, "blas"):  # its own threads would fight these
            return list(pool.map(function, *arguments))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the queue
