"""Runs the release hook for finished runs."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Coroutine, Sequence
from typing import Any

from copse import v1
from copse._host.handlers import Handler
from copse._host.threads import ThreadPool

MAX_RECENT_RELEASES = 10_000

logger = logging.getLogger("copse.host")


class Releases:
    """Polls repeat a release until it is confirmed, so recent ones are remembered, and the hook is called once."""

    def __init__(self, hook: Handler | None, threads: ThreadPool, concurrency: int) -> None:
        self.completed_run_ids: set[str] = set()
        """The releases to confirm."""
        self._hook = hook
        self._threads = threads
        self._semaphore = asyncio.Semaphore(concurrency)
        self._pending_run_ids: set[str] = set()
        self._recent_run_ids: OrderedDict[str, None] = OrderedDict()

    def is_hook_running(self) -> bool:
        return bool(self._pending_run_ids)

    def take_completed_run_ids(self, max_count: int) -> list[str]:
        return [self.completed_run_ids.pop() for _ in range(min(max_count, len(self.completed_run_ids)))]

    def start_release(
        self, release: v1.Release, handler_tasks: Sequence[asyncio.Task[None] | None]
    ) -> Coroutine[Any, Any, None] | None:
        """Returns a coroutine that the caller must run, if the hook is due. It first awaits `handler_tasks`."""
        if self._hook is None or release.run_id in self._recent_run_ids:
            self.completed_run_ids.add(release.run_id)
        elif release.run_id not in self._pending_run_ids:
            self._pending_run_ids.add(release.run_id)
            return self._call_hook(self._hook, release, [task for task in handler_tasks if task])
        return None

    async def _call_hook(self, hook: Handler, release: v1.Release, handler_tasks: list[asyncio.Task[None]]) -> None:
        try:
            if handler_tasks:
                await asyncio.wait(handler_tasks)
            async with self._semaphore:
                await hook.call(release, self._threads)
        except Exception:
            logger.exception("the release hook of run %s failed", release.run_id)
        finally:
            self._pending_run_ids.remove(release.run_id)
        self.completed_run_ids.add(release.run_id)
        self._recent_run_ids[release.run_id] = None
        if len(self._recent_run_ids) > MAX_RECENT_RELEASES:
            self._recent_run_ids.popitem(last=False)
