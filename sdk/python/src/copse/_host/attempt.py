"""The host's state for one step, from its offer to the outcome of its last report."""

import asyncio
import threading
from collections.abc import Callable

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from copse import v1
from copse._host.handlers import Handler
from copse._host.progress import ProgressBuffer
from copse._host.step import BaseStep

PROGRESS_LOCK = threading.Lock()


class Attempt:
    """An attempt is offered, then running once it has a `step`, and then ended. An offer can also end directly."""

    handler: Handler | None = None
    step: BaseStep | None = None
    task: asyncio.Task[None] | None = None
    is_interruptible = False
    """Whether `task` is awaiting the handler on the event loop."""
    has_ended = False
    is_cancelled = False
    result: v1.StepReport | None = None
    """The last report. A cancelled attempt has none."""
    progress: ProgressBuffer | None = None
    # At most one request with this attempt's reports is in flight, so that they arrive in order.
    is_reporting = False
    needs_report = False
    is_last_report_sent = False
    is_reply_rejected = False

    def __init__(self, message: v1.Step, on_progress: Callable[["Attempt"], None]) -> None:
        self.message = message
        self.token = message.token
        self.run_id = message.run_id
        self.superseded_attempts: list[Attempt] = []
        """The attempts at the same node that the host held when this one was offered."""
        self._on_progress = on_progress

    def __str__(self) -> str:
        return f"step {self.message.node_id} of run {self.run_id}"

    def get_progress(self) -> ProgressBuffer:
        with PROGRESS_LOCK:
            if self.progress is None:
                self.progress = ProgressBuffer(lambda: self._on_progress(self))
            return self.progress

    def append_reports(self, reports: RepeatedCompositeFieldContainer[v1.StepReport]) -> int:
        """Appends the one or two reports that are due, and returns their approximate size in bytes."""
        if self.step is None and not self.has_ended:
            reports.add(token=self.token).accepted.SetInParent()
            return 0
        size_bytes, buffer, result = 0, self.progress, self.result
        if result is None or (buffer and buffer.has_entries()):
            progress = reports.add(token=self.token).progress
            progress.SetInParent()
            if buffer:
                buffer.take_entries(progress)
                # With a result, the usage is left for it. If it spent a budget here, the result would be discarded.
                if buffer.usage and result is None:
                    progress.usage.CopyFrom(buffer.usage)
                size_bytes = progress.ByteSize()
                if buffer.has_entries():
                    self.needs_report = True
                    return size_bytes
        self.is_last_report_sent = self.has_ended
        if result is None:
            return size_bytes
        result.token = self.token
        if buffer and buffer.usage:
            content = result.reply if result.HasField("reply") else result.retry_later
            if not content.HasField("usage"):
                content.usage.CopyFrom(buffer.usage)
        reports.append(result)
        return size_bytes + result.ByteSize()
