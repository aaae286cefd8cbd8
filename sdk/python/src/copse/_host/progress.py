"""Buffers an attempt's usage and transcript until they are reported."""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from copse import v1
from copse._usage import add_usage

# These exceed what the server keeps of a transcript, and bound the host's memory during an outage.
MAX_HEAD_BYTES = 2 << 20
MAX_TAIL_BYTES = 2 << 20
ENTRY_OVERHEAD_BYTES = 64
MAX_REPORT_BYTES = 512 << 10


class BufferedEntry(NamedTuple):
    offset: int
    size_bytes: int
    entry: v1.TranscriptEntry


class ProgressBuffer:
    """Written by a handler on any thread, and read by the reporter. Calls `on_change` once until the next report."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.usage: v1.Usage | None = None
        self._on_change = on_change
        self._is_change_signalled = False
        self._lock = threading.Lock()
        self._head: deque[BufferedEntry] = deque()
        self._tail: deque[BufferedEntry] = deque()
        self._entry_count = 0
        self._total_bytes = 0
        self._tail_bytes = 0

    def add_usage(self, increment: v1.Usage) -> None:
        with self._lock:
            self.usage = add_usage(self.usage or v1.Usage(), increment)
            self._signal_change()

    def add_entry(self, entry: v1.TranscriptEntry) -> None:
        entry.at.GetCurrentTime()
        size_bytes = entry.ByteSize() + ENTRY_OVERHEAD_BYTES
        with self._lock:
            buffered_entry = BufferedEntry(self._entry_count, size_bytes, entry)
            if self._total_bytes < MAX_HEAD_BYTES:
                self._head.append(buffered_entry)
            else:
                self._tail.append(buffered_entry)
                self._tail_bytes += size_bytes
                while self._tail_bytes > MAX_TAIL_BYTES:
                    self._tail_bytes -= self._tail.popleft().size_bytes
            self._entry_count += 1
            self._total_bytes += size_bytes
            self._signal_change()

    def _signal_change(self) -> None:
        if not self._is_change_signalled:
            self._is_change_signalled = True
            self._on_change()

    def has_entries(self) -> bool:
        return bool(self._head or self._tail)

    def take_entries(self, progress: v1.StepProgress) -> None:
        """Moves the oldest consecutive entries, up to about `MAX_REPORT_BYTES`, into `progress`."""
        with self._lock:
            self._is_change_signalled = False
            entries, size_bytes = self._head or self._tail, 0
            progress.transcript_offset = entries[0].offset if entries else self._entry_count
            while entries and size_bytes < MAX_REPORT_BYTES:
                buffered_entry = entries.popleft()
                progress.transcript.append(buffered_entry.entry)
                size_bytes += buffered_entry.size_bytes
            if entries is self._tail:
                self._tail_bytes -= size_bytes
