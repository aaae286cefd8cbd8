"""Keeps a channel agent alive."""

import asyncio
import logging
import secrets
import threading
from typing import Self

from copse import v1
from copse._error import CopseError
from copse._generated.errors import ChannelClosedError
from copse._generated.services import ChannelService
from copse._transport import Transport
from copse._usage import add_usage

logger = logging.getLogger("copse")


class ChannelHeartbeat:
    """Sends a heartbeat on entry, and then once every `status_cadence` of the channel until exit.

    It uses a thread, so code that blocks the event loop does not stall it. An error that ended the heartbeats is raised
    on exit, except `ChannelClosedError`, which is the normal result of finishing the root concept.
    """

    def __init__(self, transport: Transport, channel: str) -> None:
        self.open_concepts = 0
        """The number of open concepts that the agent owned at the last heartbeat."""
        self.error: CopseError | None = None
        """The error that ended the heartbeats, such as `FencedError`. The agent should then stop."""
        self._service = ChannelService(transport)
        self._channel = channel
        self._usage_lock = threading.Lock()
        self._usage = v1.Usage()
        # A heartbeat whose outcome is unknown, with its idempotency key. It is repeated, so its usage counts once.
        self._pending: tuple[v1.HeartbeatRequest, str] | None = None
        self._exit_event = threading.Event()

    def report_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cached_input_tokens: int = 0, cost_micros: int = 0
    ) -> None:
        """Adds to the usage that is sent with the next heartbeat, or on exit."""
        increment = v1.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_input_tokens=cached_input_tokens,
            cost_micros=cost_micros,
        )
        with self._usage_lock:
            self._usage = add_usage(self._usage, increment)

    def _send_heartbeat(self) -> None:
        if self._pending is None:
            with self._usage_lock:
                usage, self._usage = self._usage, v1.Usage()
            self._pending = v1.HeartbeatRequest(channel=self._channel, usage=usage), secrets.token_hex(16)
        request, key = self._pending
        self.open_concepts = self._service.heartbeat(request, idempotency_key=key).open_concepts
        self._pending = None

    def _send_heartbeats(self, cadence: float) -> None:
        while not self._exit_event.wait(cadence):
            try:
                self._send_heartbeat()
            except CopseError as error:
                if not error.is_transient:
                    self.error = error
                    return
                logger.warning("a heartbeat to channel %s failed, and will be retried: %s", self._channel, error)

    def _start_thread(self, cadence: float) -> Self:
        self._thread = threading.Thread(target=self._send_heartbeats, args=(cadence,), daemon=True)
        self._thread.start()
        return self

    def _send_first_heartbeat(self) -> float:
        """Returns the channel's cadence in seconds."""
        channel = self._service.get_channel(channel=self._channel).channel
        self._send_heartbeat()
        return channel.spec.status_cadence.ToTimedelta().total_seconds()

    def __enter__(self) -> Self:
        return self._start_thread(self._send_first_heartbeat())

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        self._exit_event.set()
        self._thread.join()
        try:
            while not self.error and (self._usage.ByteSize() or (self._pending and self._pending[0].usage.ByteSize())):
                self._send_heartbeat()
        except CopseError as error:
            self.error = error
        if self.error and not exception_type and not isinstance(self.error, ChannelClosedError):
            raise self.error

    async def __aenter__(self) -> Self:
        return self._start_thread(await asyncio.to_thread(self._send_first_heartbeat))

    async def __aexit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        self._exit_event.set()
        await asyncio.to_thread(self.__exit__, exception_type)
