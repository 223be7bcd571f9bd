"""Make several calls at once, whether they block or are awaited.

`calls` gives each example to `run_jobs` as a *job*: a generator that yields the calls it needs.
Calls run in threads, and an async one is passed on to an event loop.
"""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event, Lock, Thread
from typing import Any

Job = Generator[Callable[[], Any], Any, None]
"""It yields each call that it needs, and is sent the result."""

_CALLER: ContextVar[tuple[asyncio.AbstractEventLoop, Event] | None] = ContextVar(
    "caller", default=None
)
"""Under `in_thread`: the loop that awaits it, and whether that has cancelled it."""
_STARTING = Lock()


def run_jobs(jobs: Iterable[Job], concurrency: int, may_call: Callable[[], bool]) -> None:
    """Run `jobs`, each a generator that yields functions to call and is sent their results.

    Up to `concurrency` calls run at once, and a new one starts only while `may_call()` is true. The
    generators themselves stay on this thread. After an error or Ctrl-C, calls under way still
    finish.
    """
    running: dict[Future[Any], Job] = {}
    caller = _CALLER.get()

    def advance(job: Job, result: Any) -> None:
        with suppress(StopIteration):
            while True:
                call = job.send(result)
                if not may_call() or (caller and caller[1].is_set()):
                    return
                if concurrency > 1:
                    running[pool.submit(copy_context().run, call)] = job
                    return
                result = call()

    def collect(until: int) -> None:
        while len(running) > until:
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                advance(running.pop(done), done.result())

    with ThreadPoolExecutor(concurrency) as pool:
        for job in jobs:
            advance(job, None)
            collect(concurrency - 1)
        collect(0)


def awaited(pending: Awaitable[Any]) -> Any:
    """Block this thread until an awaitable is done on an event loop, and return its result."""

    async def result() -> Any:
        return await pending

    with _STARTING:
        loop = caller[0] if (caller := _CALLER.get()) else _spare_loop()
    future = asyncio.run_coroutine_threadsafe(result(), loop)
    try:
        return future.result()
    finally:
        future.cancel()


async def in_thread(work: Callable[[], Any]) -> Any:
    """Await a blocking function, such as a recording, by running it in a thread.

    The async stages that it calls run on the caller's event loop. If this is cancelled, it starts
    no further stage.
    """
    context, cancelled = copy_context(), Event()
    context.run(_CALLER.set, (loop := asyncio.get_running_loop(), cancelled))
    future = loop.run_in_executor(None, context.run, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(Exception):
            await future
        raise


@cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    """Return the background event loop for async calls whose caller has none.

    There is one for the whole process, as an async client's connections stay with their first loop.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
