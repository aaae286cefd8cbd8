"""The public interface of a host."""

import asyncio
import logging
import secrets
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar, Unpack

from copse import v1
from copse._client import AsyncClient
from copse._host.connection import MAX_HEARTBEAT_TIMEOUT, HostConnection
from copse._host.handlers import Handler, HandlerTable, Selector
from copse._host.poll_filter import PollFilter
from copse._host.results import StepResult
from copse._host.signals import handle_signals
from copse._host.step import BlockingStep, Step
from copse._host.worker import Worker
from copse._settings import ConnectionOptions

MAX_CONCURRENCY = 10_000
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

StepFunction = TypeVar(
    "StepFunction", bound=Callable[[Step], Awaitable[StepResult]] | Callable[[BlockingStep], StepResult]
)
ReleaseFunction = TypeVar("ReleaseFunction", bound=Callable[[v1.Release], object])

logger = logging.getLogger("copse.host")


def to_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Host:
    """Takes the steps of workflow runs from Copse, passes each to a handler, and reports the result."""

    def __init__(
        self,
        address: str | None = None,
        *,
        concurrency: int = 4,
        labels: Iterable[str] = (),
        agents: Iterable[str] = (),
        heartbeat_timeout: float = 60,
        name: str = "python",
        **options: Unpack[ConnectionOptions],
    ) -> None:
        """`address` and `options` are as for `AsyncClient`.

        Args:
            concurrency: The maximum number of steps at once.
            labels: The host takes a node with `runs_on` only if it has all of those labels.
            agents: The host takes a node with an `agent` only if that is listed.
            heartbeat_timeout: The seconds of silence after which Copse fails this host's steps.
            name: The prefix of the host's id.
        """
        if not isinstance(concurrency, int) or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise ValueError(f"concurrency is {concurrency!r}, expected an integer from 1 to {MAX_CONCURRENCY}")
        if not 1 <= heartbeat_timeout <= MAX_HEARTBEAT_TIMEOUT:
            raise ValueError(f"heartbeat_timeout is {heartbeat_timeout}, expected 1 to {MAX_HEARTBEAT_TIMEOUT:.0f}")
        self.id = f"{name}-{secrets.token_hex(6)}"
        self.client = AsyncClient(address, **options)
        """A client with the host's own token. It is closed when the host stops."""
        self._concurrency = concurrency
        self._heartbeat_timeout = heartbeat_timeout
        self._poll_template = v1.PollRequest(confirm=True, labels=to_list(labels), agents=to_list(agents))
        self._handlers: dict[Selector, Handler] = {}
        self._release_hook: Handler | None = None
        self._worker: Worker | None = None
        self._is_stop_requested = False

    def step(self, workflow: str | None = None, node: str | None = None) -> Callable[[StepFunction], StepFunction]:
        """Returns a decorator that registers a handler for a workflow's id or name, a node's id, both, or every step.

        An `async def` handler gets a `Step`. A `def` handler gets a `BlockingStep`, and runs in a thread. It returns
        the reply's text or a dict of outputs. `RetryLater` defers the step, and any other exception fails it.
        """
        if callable(workflow):
            raise TypeError("write @host.step(), with parentheses")
        if "" in (workflow, node):
            raise ValueError("workflow and node must not be empty; None matches any")

        def register_handler(function: StepFunction) -> StepFunction:
            self._check_not_started()
            if (workflow, node) in self._handlers:
                raise ValueError(f"a handler for workflow={workflow!r}, node={node!r} is already registered")
            self._handlers[workflow, node] = Handler(function)
            return function

        return register_handler

    def on_release(self, function: ReleaseFunction) -> ReleaseFunction:
        """A decorator that registers the function to call when a run has ended, and its bots can be discarded."""
        self._check_not_started()
        if self._release_hook:
            raise ValueError("a release hook is already registered")
        self._release_hook = Handler(function)
        return function

    def run(self) -> None:
        """Runs `serve` on a new event loop. SIGTERM and Ctrl-C call `stop`."""
        with handle_signals(STOP_SIGNALS, self._handle_signal):
            asyncio.run(self._serve())

    async def serve(self) -> None:
        """Executes steps until `stop`. Raises `CopseError` if Copse rejects the host, as for an invalid token.

        SIGTERM calls `stop`, unless the program has its own handler. Cancellation acts as `stop(force=True)`.
        """
        signals = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
        with handle_signals(signals, self._handle_signal):
            await self._serve()

    def stop(self, *, force: bool = False) -> None:
        """Takes no more steps, and makes `serve` return once the current ones are reported. Thread-safe.

        With `force`, or on a second signal, the current steps are cancelled, and fail as `HOST_LOST`.
        """
        self._is_stop_requested = True
        if worker := self._worker:
            with suppress(RuntimeError):  # The event loop has closed.
                worker.loop.call_soon_threadsafe(worker.stop, force)

    def _check_not_started(self) -> None:
        if self._worker:
            raise RuntimeError("this Host has already been started")

    async def _serve(self) -> None:
        self._check_not_started()
        if not self._handlers:
            raise RuntimeError("the host has no handler; register one with @host.step()")
        transport = self.client._transport
        handlers = HandlerTable(self._handlers, self.client)
        self._poll_template.workflows.extend(handlers.polled_workflows)
        connection = HostConnection(transport, self.id, self._heartbeat_timeout)
        poll_filter = PollFilter(connection, self._poll_template)
        self._worker = Worker(transport, connection, poll_filter, handlers, self._release_hook, self._concurrency)
        if self._is_stop_requested:
            self._worker.stop()
        async with self.client:
            await self._worker.run()

    def _handle_signal(self) -> None:
        if not self._is_stop_requested and self._worker:
            # Writing to a stream from a signal handler is not reentrant.
            with suppress(RuntimeError):  # The event loop has closed.
                self._worker.loop.call_soon_threadsafe(
                    logger.warning, "draining; a second signal cancels the current steps"
                )
        self.stop(force=self._is_stop_requested)
