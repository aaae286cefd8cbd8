"""The host's main loop: polls, accepts offers, runs handlers, and reports in batches.

Every event updates the state and schedules `_send_requests`, which runs once for each iteration of the event loop. So
the reports of steps that finish together share a call, which also polls for the slots that they freed.
"""

import asyncio
import contextvars
import logging
import math
import threading
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from copse import v1
from copse._error import CopseError
from copse._host import results
from copse._host.attempt import Attempt
from copse._host.connection import HostConnection
from copse._host.handlers import Handler, HandlerTable
from copse._host.poll_filter import MAX_POLL_STEPS, PollFilter
from copse._host.releases import Releases
from copse._host.step import BlockingStep, Step
from copse._host.threads import ThreadPool
from copse._host.tracing import attach_trace_context
from copse._transport import Transport

# The steps are divided between this many concurrent calls, so that the host, the server and its disk work in parallel.
MAX_REPORT_CALLS = 2
MIN_BATCH_ATTEMPTS = 16
MAX_BATCH_ATTEMPTS = 512
MAX_BATCH_RELEASES = 1024
TARGET_BATCH_BYTES = 1 << 20
# The seconds from a change of a transcript or usage to its report, during which further changes join the report.
PROGRESS_DELAY = 0.2
MAX_PROGRESS_INTERVAL = 15.0
# The seconds for which a stopping host waits for cancelled handlers and their last reports.
CANCELLATION_TIMEOUT = 5.0
SUCCESS_STATUSES = (v1.REPORT_STATUS_RECORDED, v1.REPORT_STATUS_REPEATED)

logger = logging.getLogger("copse.host")


class Worker:
    def __init__(
        self,
        transport: Transport,
        connection: HostConnection,
        poll_filter: PollFilter,
        handlers: HandlerTable,
        release_hook: Handler | None,
        concurrency: int,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._transport = transport
        self._connection = connection
        self._filter = poll_filter
        self._handlers = handlers
        self._threads = ThreadPool()
        self._releases = Releases(release_hook, self._threads, concurrency)
        # Each task starts from this context, so that no step inherits the context variables of another.
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        # The slots that neither an unended attempt nor a poll in flight holds.
        self._free_slots = concurrency
        self._attempts: dict[str, Attempt] = {}
        self._attempts_by_run: dict[str, list[Attempt]] = {}
        self._report_queue: deque[Attempt] = deque()
        self._report_call_count = 0
        self._batch_limit = min(max(math.ceil(concurrency / MAX_REPORT_CALLS), MIN_BATCH_ATTEMPTS), MAX_BATCH_ATTEMPTS)
        self._step_poll: asyncio.Task[None] | None = None
        self._notice_poll: asyncio.Task[None] | None = None
        self._unknown_workflows: set[str] = set()
        self._is_send_scheduled = False
        self._is_draining = False
        self._is_closed = False
        self._is_polling_disabled = False
        self._error: BaseException | None = None
        self._drained_event = asyncio.Event()
        self._idle_event = asyncio.Event()

    async def run(self) -> None:
        exit_event = threading.Event()
        arguments = (lambda: bool(self._attempts), exit_event)
        threading.Thread(target=self._connection.send_heartbeats, args=arguments, daemon=True).start()
        self._spawn_task(self._verify_assignments())
        self._schedule_send()
        try:
            await self._drained_event.wait()
        finally:
            exit_event.set()
            await self._shut_down()
        if self._error:
            raise self._error

    def stop(self, force: bool = False) -> None:
        """Takes no more steps. With `force`, also cancels the current ones."""
        self._is_draining = True
        if self._step_poll:
            self._step_poll.cancel()
        if force:
            self._drained_event.set()
        self._schedule_send()

    async def _shut_down(self) -> None:
        self._is_polling_disabled = True
        self.stop()
        if self._notice_poll:
            self._notice_poll.cancel()
        for attempt in list(self._attempts.values()):
            self._cancel_attempt(attempt, "the host is stopping")
        try:
            await self._connection.leave()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle_event.wait(), CANCELLATION_TIMEOUT)
        finally:
            self._is_closed = True
            self._threads.close()
            for task in self._tasks:
                task.cancel()

    def _create_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Bypasses the loop's task factory, which may start a task eagerly."""
        return asyncio.Task(coroutine, loop=self.loop, context=self._context.copy())

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._finish_task)
        return task

    def _finish_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task is self._step_poll:
            self._step_poll = None
        elif task is self._notice_poll:
            self._notice_poll = None
        if not task.cancelled() and (error := task.exception()):
            self._error = self._error or error
            self.stop(force=True)
        self._schedule_send()

    def _schedule_send(self) -> None:
        if not self._is_send_scheduled:
            self._is_send_scheduled = True
            self.loop.call_soon(self._send_requests, context=self._context)

    def _send_requests(self) -> None:
        self._is_send_scheduled = False
        if self._is_closed:
            return
        while (self._report_queue or self._releases.completed_run_ids) and self._report_call_count < MAX_REPORT_CALLS:
            self._start_report()
        if not self._is_polling_disabled and self._step_poll is None:
            # Queued reports will poll for the free slots themselves.
            if not self._report_queue and (slot_count := self._claim_slots(MAX_POLL_STEPS)):
                self._step_poll = self._spawn_task(self._poll(slot_count))
            elif self._notice_poll is None:
                self._notice_poll = self._spawn_task(self._poll(0))
        if self._is_draining and not self._releases.is_hook_running():
            if all(attempt.is_cancelled for attempt in self._attempts.values()):
                self._drained_event.set()
            if self._drained_event.is_set() and not self._attempts:
                self._idle_event.set()

    def _claim_slots(self, max_count: int) -> int:
        slot_count = 0 if self._is_draining else min(self._free_slots, max_count, MAX_POLL_STEPS)
        self._free_slots -= slot_count
        return slot_count

    async def _poll(self, slot_count: int) -> None:
        try:
            response = await self._connection.send_poll(lambda: self._filter.build_poll(slot_count))
        except CopseError as error:
            # After the first rejection the host drains, and polls only for notices.
            logger.error("stopping, because Copse rejected a poll: %s", error)
            self._is_polling_disabled |= self._error is not None
            self._error = self._error or error
            self._is_draining = True
        else:
            self._handle_poll_response(response)
        finally:
            self._free_slots += slot_count

    def _handle_poll_response(self, response: v1.PollResponse) -> None:
        for name in set(response.unknown_workflows) - self._unknown_workflows:
            logger.warning("no workflow has the id or name %r", name)
        self._unknown_workflows = set(response.unknown_workflows)
        for withdrawal in response.withdrawn:
            if attempt := self._attempts.get(withdrawal.token):
                self._cancel_attempt(attempt, withdrawal.reason)
        for release in response.releases:
            attempts = list(self._attempts_by_run.get(release.run_id, ()))
            for attempt in attempts:
                self._cancel_attempt(attempt, "the run has ended")
            if hook_call := self._releases.start_release(release, [attempt.task for attempt in attempts]):
                self._spawn_task(hook_call)
        for message in response.steps:
            self._add_offer(message)

    def _add_offer(self, message: v1.Step) -> None:
        attempt = Attempt(message, self._signal_progress)
        self._free_slots -= 1
        self._attempts[attempt.token] = attempt
        run_attempts = self._attempts_by_run.setdefault(attempt.run_id, [])
        attempt.superseded_attempts = [other for other in run_attempts if other.message.node_id == message.node_id]
        run_attempts.append(attempt)
        attempt.handler = self._handlers.get_cached_handler(message)
        if deferral := self._filter.get_deferral(message):
            self._end_attempt(attempt, results.build_deferral(deferral))
        elif attempt.handler:
            self._queue_report(attempt)
        else:
            self._spawn_task(self._resolve_handler(attempt))

    async def _resolve_handler(self, attempt: Attempt) -> None:
        reason = f"the host has no handler for node {attempt.message.node_id} of workflow {attempt.message.workflow_id}"
        try:
            attempt.handler = await self._handlers.resolve_handler(attempt.message)
        except CopseError as error:
            reason = f"the host cannot select a handler: {error}"
        if attempt.has_ended:
            return
        if attempt.handler:
            self._queue_report(attempt)
        else:
            logger.warning("refused %s: %s", attempt, reason)
            self._end_attempt(attempt, results.build_refusal(reason))

    def _start_handler(self, attempt: Attempt, handler: Handler) -> None:
        # The withdrawal of an earlier attempt is lost if its poll's response is.
        while attempt.superseded_attempts:
            self._cancel_attempt(attempt.superseded_attempts.pop(), "the node has a later attempt")
        step_type = Step if handler.is_async else BlockingStep
        attempt.step = step_type(attempt.message, self._transport, attempt.get_progress)
        attempt.task = self._create_task(self._run_handler(attempt, handler))

    async def _run_handler(self, attempt: Attempt, handler: Handler) -> None:
        result = None
        try:
            if not attempt.is_cancelled:
                if traceparent := attempt.message.traceparent:
                    attach_trace_context(traceparent)
                attempt.is_interruptible = handler.is_async
                result = results.build_reply(await handler.call(attempt.step, self._threads))
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if deferral := results.find_deferral(error):
                logger.info("deferred %s for %s seconds: %s", attempt, deferral.delay, deferral.reason)
                self._filter.pause_agent(attempt.message.bot.agent, deferral)
                result = results.build_deferral(deferral)
            elif not attempt.is_cancelled:
                logger.error("the handler of %s failed", attempt, exc_info=error)
                result = results.build_failure(results.format_error(error))
        self._end_attempt(attempt, None if attempt.is_cancelled else result)

    def _cancel_attempt(self, attempt: Attempt, reason: str) -> None:
        if attempt.is_cancelled or attempt.has_ended:
            return
        attempt.is_cancelled = True
        logger.info("cancelled %s: %s", attempt, reason)
        if attempt.step is None:
            self._end_attempt(attempt, None)
            return
        attempt.step._cancel(reason)
        if attempt.task and attempt.is_interruptible:
            attempt.task.cancel(reason)
        self._schedule_send()

    def _end_attempt(self, attempt: Attempt, result: v1.StepReport | None) -> None:
        attempt.has_ended, attempt.result = True, result
        self._free_slots += 1
        if result is not None or attempt.progress:
            self._queue_report(attempt)
        else:
            self._remove_attempt(attempt)
            self._schedule_send()

    def _remove_attempt(self, attempt: Attempt) -> None:
        if self._attempts.pop(attempt.token, None):
            run_attempts = self._attempts_by_run[attempt.run_id]
            run_attempts.remove(attempt)
            if not run_attempts:
                del self._attempts_by_run[attempt.run_id]
            attempt.step = attempt.task = None  # Breaks a reference cycle.

    def _signal_progress(self, attempt: Attempt) -> None:
        """May be called from any thread."""
        with suppress(RuntimeError):  # The event loop has closed.
            self.loop.call_soon_threadsafe(self.loop.call_later, PROGRESS_DELAY, self._queue_progress, attempt)

    def _queue_progress(self, attempt: Attempt) -> None:
        if attempt.step and not attempt.has_ended:
            self._queue_report(attempt)

    async def _verify_assignments(self) -> None:
        """Reports progress periodically, because its outcome reveals a withdrawal whose notice was lost."""
        while True:
            await asyncio.sleep(min(self._connection.heartbeat_interval, MAX_PROGRESS_INTERVAL))
            for attempt in self._attempts.values():
                if not attempt.is_cancelled:
                    self._queue_progress(attempt)

    def _queue_report(self, attempt: Attempt) -> None:
        if not attempt.needs_report:
            attempt.needs_report = True
            if not attempt.is_reporting:
                self._report_queue.append(attempt)
                self._schedule_send()

    def _start_report(self) -> None:
        request = v1.ReportRequest(host_id=self._connection.host_id)
        request.released_run_ids.extend(self._releases.take_completed_run_ids(MAX_BATCH_RELEASES))
        reports, size_bytes = request.reports, 0
        # Each attempt, with the index of its last report.
        batch: list[tuple[Attempt, int]] = []
        while self._report_queue and len(batch) < self._batch_limit and size_bytes < TARGET_BATCH_BYTES:
            attempt = self._report_queue.popleft()
            if attempt.token in self._attempts:
                attempt.needs_report, attempt.is_reporting = False, True
                size_bytes += attempt.append_reports(reports)
                batch.append((attempt, len(reports) - 1))
        # Each batch polls for the slots that it frees, because its replies make the next steps ready.
        freed_slot_count = sum(attempt.has_ended for attempt, _ in batch)
        slot_count = self._claim_slots(freed_slot_count if self._report_queue or not batch else MAX_POLL_STEPS)
        if slot_count:
            request.poll.CopyFrom(self._filter.build_poll(slot_count, wait=0))
        self._report_call_count += 1
        self._spawn_task(self._report(request, batch, slot_count))

    async def _report(self, request: v1.ReportRequest, batch: list[tuple[Attempt, int]], slot_count: int) -> None:
        try:
            response = await self._connection.send_report(request)
        except CopseError as error:
            logger.error("stopping, because Copse rejected the reports of %d steps: %s", len(batch), error)
            for attempt, _ in batch:
                self._cancel_attempt(attempt, str(error))
                self._remove_attempt(attempt)
            raise
        finally:
            self._report_call_count -= 1
            self._free_slots += slot_count
        outcomes = response.outcomes
        for attempt, index in batch:
            self._handle_outcome(attempt, outcomes[index])
        if response.HasField("poll") and not self._drained_event.is_set():
            self._handle_poll_response(response.poll)

    def _handle_outcome(self, attempt: Attempt, outcome: v1.ReportOutcome) -> None:
        attempt.is_reporting = False
        if attempt.needs_report:
            self._report_queue.append(attempt)
        is_success = outcome.status in SUCCESS_STATUSES
        if attempt.is_last_report_sent:
            result = attempt.result
            if outcome.status == v1.REPORT_STATUS_INVALID and result is not None and not attempt.is_reply_rejected:
                # Without a valid reply, the step would block its run until it timed out.
                logger.error("the reply of %s is invalid: %s", attempt, outcome.message)
                attempt.result = results.build_failure(f"The handler's reply was rejected: {outcome.message}")
                attempt.is_reply_rejected = True
                self._queue_report(attempt)
                return
            if result is not None and not is_success:
                logger.warning("the result of %s was discarded: %s", attempt, outcome.message)
            self._remove_attempt(attempt)
        elif attempt.step and outcome.status == v1.REPORT_STATUS_INVALID:
            logger.warning("the progress of %s was rejected: %s", attempt, outcome.message)
        elif not is_success:
            self._cancel_attempt(attempt, outcome.message)
        elif attempt.handler and attempt.step is None and not attempt.has_ended:
            self._start_handler(attempt, attempt.handler)
