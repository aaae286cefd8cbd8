"""Runs blocking handlers."""

import asyncio
import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Outcome = tuple[object, BaseException | None]


class ThreadPool:
    """Starts a thread whenever none is idle.

    Unlike those of `ThreadPoolExecutor`, the threads are daemons, so a handler that never returns cannot prevent exit.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], asyncio.Future[Outcome]] | None] = queue.SimpleQueue()
        self._thread_count = 0
        self._job_count = 0

    async def call(self, function: Callable[[Any], object], argument: object) -> object:
        if self._job_count == self._thread_count:
            threading.Thread(target=self._run_jobs, name="copse-handler", daemon=True).start()
            self._thread_count += 1
        self._job_count += 1
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self._jobs.put((functools.partial(contextvars.copy_context().run, function, argument), future))
        result, error = await future
        if error:
            raise error
        return result

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            function, future = job
            try:
                outcome: Outcome = function(), None
            except BaseException as error:
                outcome = None, error
            with suppress(RuntimeError):  # The event loop has closed.
                self._loop.call_soon_threadsafe(self._finish_job, future, outcome)
            del job, function, future, outcome

    def _finish_job(self, future: asyncio.Future[Outcome], outcome: Outcome) -> None:
        self._job_count -= 1
        if not future.done():
            future.set_result(outcome)

    def close(self) -> None:
        for _ in range(self._thread_count):
            self._jobs.put(None)
