"""The step that a handler receives."""

import threading
from collections.abc import Callable
from functools import cached_property

from copse import v1
from copse._client import AsyncClient, Client
from copse._generated.step_fields import StepFields
from copse._host.progress import ProgressBuffer
from copse._host.transcript import Transcript
from copse._transport import Transport

MAX_TITLE_CHARS = 100


class BaseStep(StepFields):
    """One attempt at one node of a run. It has the fields of `copse.v1.Step`, which is `message`."""

    cancelled = False
    """Whether the step is no longer assigned to this host, so that its result would be discarded."""
    cancel_reason = ""

    def __init__(self, message: v1.Step, transport: Transport, get_progress: Callable[[], ProgressBuffer]) -> None:
        self.message = message
        self._host_transport = transport
        self._get_progress = get_progress

    def __repr__(self) -> str:
        return f"{type(self).__name__}(run_id={self.run_id!r}, node_id={self.node_id!r}, attempt={self.attempt})"

    def _cancel(self, reason: str) -> None:
        self.cancel_reason = reason
        self.cancelled = True

    def _create_transport(self) -> Transport:
        return self._host_transport.with_settings(token=self.credential, caller="", traceparent=self.traceparent)

    def report_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cached_input_tokens: int = 0, cost_micros: int = 0
    ) -> None:
        """Adds the usage of one model call to the attempt's total. It counts however the attempt ends."""
        increment = v1.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_input_tokens=cached_input_tokens,
            cost_micros=cost_micros,
        )
        self._get_progress().add_usage(increment)

    @cached_property
    def transcript(self) -> Transcript:
        return Transcript(self._get_progress())

    def log(self, text: str) -> None:
        """Appends a log line to the attempt's transcript."""
        self.transcript.add_log(text)


def to_task(task: str | v1.Task) -> v1.Task:
    """A text becomes the brief, and the start of its first line the title."""
    if isinstance(task, str):
        return v1.Task(title=" ".join(task.strip().partition("\n")[0][:MAX_TITLE_CHARS].split()), brief=task)
    return task


class Step(BaseStep):
    """The step of an `async def` handler. When it is cancelled, so is the handler's task."""

    @cached_property
    def client(self) -> AsyncClient:
        """A client that acts as the step's bot, with its credential and trace context, until the attempt ends."""
        return AsyncClient._from_transport(self._create_transport())

    async def delegate(self, bot: str, task: str | v1.Task, *, budget: v1.Budget | None = None) -> v1.Run:
        """Gives `task`, or a brief, to the child `bot`, and returns at once. The next turn has the result."""
        return (await self.client.workflow.delegate_task(bot=bot, task=to_task(task), budget=budget)).run


class BlockingStep(BaseStep):
    """The step of a `def` handler, which runs in a thread. It cannot be interrupted, so it should check `cancelled`."""

    def __init__(self, message: v1.Step, transport: Transport, get_progress: Callable[[], ProgressBuffer]) -> None:
        super().__init__(message, transport, get_progress)
        self._cancel_event = threading.Event()

    def _cancel(self, reason: str) -> None:
        super()._cancel(reason)
        self._cancel_event.set()

    def wait_for_cancellation(self, timeout: float | None = None) -> bool:
        """Blocks until the step is cancelled or `timeout` seconds have passed, and returns `cancelled`."""
        return self._cancel_event.wait(timeout)

    @cached_property
    def client(self) -> Client:
        """A client that acts as the step's bot, with its credential and trace context, until the attempt ends."""
        return Client._from_transport(self._create_transport())

    def delegate(self, bot: str, task: str | v1.Task, *, budget: v1.Budget | None = None) -> v1.Run:
        """Gives `task`, or a brief, to the child `bot`, and returns at once. The next turn has the result."""
        return self.client.workflow.delegate_task(bot=bot, task=to_task(task), budget=budget).run
