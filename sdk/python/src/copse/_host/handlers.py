"""Selects the handler for a step."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from copse import v1
from copse._client import AsyncClient
from copse._generated.errors import WorkflowNotFoundError
from copse._host.threads import ThreadPool

Selector = tuple[str | None, str | None]
"""A workflow and a node id. `None` matches any."""


class Handler:
    """A user's function, which runs on the event loop if it is `async def`, and otherwise in a thread."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = target = function
        while isinstance(target, functools.partial):
            target = target.func
        self.is_async = any(map(inspect.iscoroutinefunction, (target, inspect.unwrap(target), type(target).__call__)))

    async def call(self, argument: object, threads: ThreadPool) -> object:
        result = self.function(argument) if self.is_async else await threads.call(self.function, argument)
        return await result if inspect.isawaitable(result) else result


class HandlerTable:
    """The handlers of one host. A handler may name its workflow, but a step has only the id, so names are resolved."""

    def __init__(self, handlers: dict[Selector, Handler], client: AsyncClient) -> None:
        self._handlers = handlers
        self._client = client
        self._workflows = sorted({workflow for workflow, _ in handlers if workflow})
        self.polled_workflows = self._workflows if all(workflow for workflow, _ in handlers) else []
        self._handlers_by_id = handlers
        # The ids of the workflows that had a step when the names were last resolved.
        self._seen_ids: set[str] = set()
        self._lock = asyncio.Lock()

    def get_cached_handler(self, step: v1.Step) -> Handler | None:
        """Returns the most specific handler, or `None` if `resolve_handler` must be called."""
        if self._workflows and step.workflow_id not in self._seen_ids:
            return None
        workflow, node, get = step.workflow_id, step.node_id, self._handlers_by_id.get
        return get((workflow, node)) or get((workflow, None)) or get((None, node)) or get((None, None))

    async def resolve_handler(self, step: v1.Step) -> Handler | None:
        async with self._lock:
            if step.workflow_id not in self._seen_ids:
                await self._resolve_names()
                self._seen_ids.add(step.workflow_id)
        handler = self.get_cached_handler(step) or await self._find_ancestor_handler(step)
        if handler is None:
            self._seen_ids.discard(step.workflow_id)  # The workflow may yet be renamed.
        return handler

    async def _resolve_names(self) -> None:
        ids: dict[str | None, str] = {}

        async def resolve_name(workflow: str) -> None:
            with suppress(WorkflowNotFoundError):
                ids[workflow] = (await self._client.workflow.get_workflow(workflow=workflow)).workflow.id

        await asyncio.gather(*map(resolve_name, self._workflows))
        self._handlers_by_id = {
            (ids.get(workflow, workflow), node): handler for (workflow, node), handler in self._handlers.items()
        }

    async def _find_ancestor_handler(self, step: v1.Step) -> Handler | None:
        """A host that polls a workflow is also offered its child runs and delegations."""
        if len(self.polled_workflows) == 1:
            return self._handlers.get((self.polled_workflows[0], None))
        run_id = step.run_id if self._workflows else ""
        while run_id:
            run = (await self._client.workflow.get_run(run=run_id)).run
            if handler := self._handlers_by_id.get((run.workflow_id, None)):
                return handler
            run_id = run.parent_run_id
        return None
