"""The host's calls to `HostService`. All are idempotent, so they are retried for as long as an outage lasts."""

import asyncio
import base64
import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from grpc import StatusCode

from copse import v1
from copse._error import CopseError
from copse._host.results import to_duration
from copse._replicas import Response, Rpc
from copse._retry import MAX_BACKOFF, Backoff
from copse._settings import TokenFile
from copse._transport import Transport

POLL = Rpc("/copse.v1.HostService/Poll", v1.PollResponse)
REPORT = Rpc("/copse.v1.HostService/Report", v1.ReportResponse)
LEAVE = Rpc("/copse.v1.HostService/Leave", v1.LeaveResponse)
# The seconds beyond a call's wait after which it is retried.
RESPONSE_TIMEOUT = 10.0
MAX_HEARTBEAT_TIMEOUT = 3600.0
TOKEN_EXPIRY_MARGIN = 60.0

logger = logging.getLogger("copse.host")


def decode_expiry(token: str) -> float:
    """Returns the `exp` claim of a JWT, or infinity if there is none."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (LookupError, TypeError, ValueError):
        return float("inf")


class HostConnection:
    def __init__(self, transport: Transport, host_id: str, heartbeat_timeout: float) -> None:
        self.host_id = host_id
        # Two consecutive heartbeats can be lost.
        self.heartbeat_interval = heartbeat_timeout / 4
        self._transport = transport.with_settings(caller="")
        self._heartbeat_timeout = to_duration(heartbeat_timeout)
        self._has_succeeded = False
        self._is_in_outage = False

    def set_heartbeat_timeout(self, poll: v1.PollRequest) -> None:
        """An expired token cannot send heartbeats, so the timeout is raised while its file awaits renewal."""
        token = self._transport.settings.token
        if isinstance(token, TokenFile) and decode_expiry(token.read_token()) < time.time() + TOKEN_EXPIRY_MARGIN:
            poll.heartbeat_timeout.CopyFrom(to_duration(MAX_HEARTBEAT_TIMEOUT))
        else:
            poll.heartbeat_timeout.CopyFrom(self._heartbeat_timeout)

    async def send_poll(self, build_request: Callable[[], v1.PollRequest]) -> v1.PollResponse:
        backoff = self._create_backoff()
        while True:
            request = build_request()
            if (response := await self._try_call(POLL, request, request.wait.seconds)) is not None:
                return response
            await asyncio.sleep(backoff.get_next_delay())

    async def send_report(self, request: v1.ReportRequest) -> v1.ReportResponse:
        backoff = self._create_backoff()
        while (response := await self._try_call(REPORT, request, 0)) is None:
            request.ClearField("poll")  # The host may have stopped or paused by the time of a retry.
            await asyncio.sleep(backoff.get_next_delay())
        return response

    async def leave(self) -> None:
        """It is not retried, because the heartbeat timeout has the same effect."""
        try:
            await self._transport.call_once_async(LEAVE, v1.LeaveRequest(host_id=self.host_id), RESPONSE_TIMEOUT)
        except CopseError as error:
            if self._has_succeeded:
                logger.warning("the Leave call failed: %s", error)

    def send_heartbeats(self, is_needed: Callable[[], bool], exit_event: threading.Event) -> None:
        """Runs in a thread until `exit_event`, so that a handler that blocks the event loop does not lose the host."""
        request = v1.ReportRequest(host_id=self.host_id)
        while not exit_event.wait(self.heartbeat_interval):
            if is_needed():
                # The poll loop logs an outage. A closed channel raises the other two errors.
                with suppress(CopseError, RuntimeError, ValueError):
                    self._transport.call(REPORT, request, self.heartbeat_interval)

    def _create_backoff(self) -> Backoff:
        return Backoff(min(MAX_BACKOFF, self.heartbeat_interval))

    async def _try_call(self, rpc: Rpc[Response], request: object, wait: float) -> Response | None:
        """Returns `None` if the call should be retried."""
        try:
            response = await self._transport.call_once_async(rpc, request, wait + RESPONSE_TIMEOUT)
        except CopseError as error:
            has_token_file = isinstance(self._transport.settings.token, TokenFile)
            awaits_token = error.code == StatusCode.UNAUTHENTICATED and has_token_file and self._has_succeeded
            if not (awaits_token or error.is_transient or error.code in (StatusCode.INTERNAL, StatusCode.ABORTED)):
                raise
            if not self._is_in_outage:
                self._is_in_outage = True
                remedy = "waiting for a new token in token_file" if awaits_token else "retrying"
                logger.warning("a call to Copse at %s failed; %s: %s", self._transport.replicas.address, remedy, error)
            return None
        if self._is_in_outage:
            logger.info("Copse is reachable again")
        self._has_succeeded, self._is_in_outage = True, False
        return response
