"""Combines concurrent send checks into `BatchCheckSend` calls.

The first check of a batch yields once, so that every other runnable caller can join it. A batch never waits for a timer
or for another batch. Each check is sent after it was requested, so it sees every earlier write.
"""

import asyncio
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from grpc import StatusCode

from copse import v1
from copse._error import CopseError
from copse._replicas import Rpc
from copse._transport import Transport

MAX_BATCH_CHECKS = 1024
CHECK_SEND = Rpc("/copse.v1.PolicyService/CheckSend", v1.CheckSendResponse)
BATCH_CHECK_SEND = Rpc("/copse.v1.PolicyService/BatchCheckSend", v1.BatchCheckSendResponse)
CHECK_TOOL = Rpc("/copse.v1.PolicyService/CheckTool", v1.CheckToolResponse)
# One check can fail its whole batch with these codes. The batch is then bisected, so the others get verdicts.
SINGLE_CHECK_CODES = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.PERMISSION_DENIED,
    StatusCode.FAILED_PRECONDITION,
    StatusCode.OUT_OF_RANGE,
)

Requests = Sequence[v1.CheckSendRequest]
Outcome = v1.CheckSendResponse | Exception


def get_responses(requests: Requests, batch: v1.BatchCheckSendResponse) -> Sequence[Outcome]:
    if len(batch.responses) != len(requests):
        raise CopseError(f"BatchCheckSend returned {len(batch.responses)} responses, expected {len(requests)}")
    return batch.responses


def should_bisect(requests: Requests, error: Exception) -> bool:
    return len(requests) > 1 and isinstance(error, CopseError) and error.code in SINGLE_CHECK_CODES


class AsyncCheckBatcher:
    """Batches the checks that are requested in one iteration of an event loop."""

    def __init__(self, transport: Transport) -> None:
        self.loop = asyncio.get_running_loop()
        self._transport = transport
        self._requests: list[v1.CheckSendRequest] = []
        self._futures: list[asyncio.Future[v1.CheckSendResponse]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def submit_check(self, request: v1.CheckSendRequest) -> asyncio.Future[v1.CheckSendResponse]:
        if not 0 < len(self._requests) < MAX_BATCH_CHECKS:
            self._requests, self._futures = [], []
            # `create_task` would start the task before the batch is filled, if the loop's task factory is eager.
            self._tasks.add(asyncio.Task(self._run_batch(self._requests, self._futures), loop=self.loop))
        future = self.loop.create_future()
        self._requests.append(request)
        self._futures.append(future)
        return future

    async def _run_batch(self, requests: Requests, futures: list[asyncio.Future[v1.CheckSendResponse]]) -> None:
        if requests is self._requests:
            self._requests, self._futures = [], []
        try:
            outcomes = await self._send_batch(requests, time.monotonic() + self._transport.settings.timeout)
            for future, outcome in zip(futures, outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        except asyncio.CancelledError:
            for future in futures:
                future.cancel()
            raise
        finally:
            self._tasks.discard(asyncio.current_task())

    async def _send_batch(self, requests: Requests, deadline: float) -> Sequence[Outcome]:
        timeout = deadline - time.monotonic()
        try:
            if len(requests) == 1:
                return [await self._transport.call_async(CHECK_SEND, requests[0], timeout)]
            batch = v1.BatchCheckSendRequest(requests=requests)
            return get_responses(requests, await self._transport.call_async(BATCH_CHECK_SEND, batch, timeout))
        except Exception as error:
            if not should_bisect(requests, error):
                return [error] * len(requests)
        middle = len(requests) // 2
        left, right = await asyncio.gather(
            self._send_batch(requests[:middle], deadline), self._send_batch(requests[middle:], deadline)
        )
        return [*left, *right]


class CheckBatcher:
    """Batches the checks of concurrent threads. The thread that opens a batch sends it."""

    def __init__(self, transport: Transport) -> None:
        self.process_id = os.getpid()
        self._transport = transport
        self._lock = threading.Lock()
        self._requests: list[v1.CheckSendRequest] = []
        self._futures: list[Future[Outcome]] = []
        self._caller_count = 0

    def run_check(self, request: v1.CheckSendRequest) -> v1.CheckSendResponse:
        with self._lock:
            self._caller_count += 1
            future = None
            if 0 < len(self._requests) < MAX_BATCH_CHECKS:
                self._futures.append(future := Future[Outcome]())
            else:
                self._requests, self._futures = [], []
            requests, futures = self._requests, self._futures
            requests.append(request)
        try:
            outcome = future.result() if future else self._run_batch(requests, futures)
        finally:
            with self._lock:
                self._caller_count -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _run_batch(self, requests: Requests, futures: list[Future[Outcome]]) -> Outcome:
        """Returns the outcome of the first request, and passes the others to `futures`."""
        outcomes: Sequence[Outcome] | None = None
        try:
            try:
                if self._caller_count > 1:
                    time.sleep(0)  # Releases the GIL.
            finally:
                with self._lock:
                    if requests is self._requests:
                        self._requests, self._futures = [], []
            outcomes = self._send_batch(requests, time.monotonic() + self._transport.settings.timeout)
            return outcomes[0]
        finally:
            for index, future in enumerate(futures, 1):
                future.set_result(
                    outcomes[index] if outcomes else CopseError("the check was interrupted", StatusCode.CANCELLED)
                )

    def _send_batch(self, requests: Requests, deadline: float) -> Sequence[Outcome]:
        timeout = deadline - time.monotonic()
        try:
            if len(requests) == 1:
                return [self._transport.call(CHECK_SEND, requests[0], timeout)]
            batch = v1.BatchCheckSendRequest(requests=requests)
            return get_responses(requests, self._transport.call(BATCH_CHECK_SEND, batch, timeout))
        except Exception as error:
            if not should_bisect(requests, error):
                return [error] * len(requests)
        middle = len(requests) // 2
        return [*self._send_batch(requests[:middle], deadline), *self._send_batch(requests[middle:], deadline)]
