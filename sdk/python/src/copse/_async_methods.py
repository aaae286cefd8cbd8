"""The kinds of RPC, as `AsyncClient` calls them. `_methods` has their blocking forms."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from typing import Any, Generic, overload

from copse._error import CopseError
from copse._method_base import Fields, Item, Method, Request, WatchState
from copse._replicas import Response
from copse._transport import Transport


class AsyncUnaryMethod(Method[Fields, Request, Response]):
    """Takes a request or its fields. Retries transient errors, under one idempotency key, until the timeout."""

    @overload
    async def __call__(
        self, request: Request, /, *, timeout: float | None = None, idempotency_key: str | None = None
    ) -> Response: ...
    @overload
    async def __call__(self, *args: Fields.args, **fields: Fields.kwargs) -> Response: ...
    async def __call__(self, *args: Any, **fields: Any) -> Response:
        return await self._transport.call_async(*self._prepare_call(*args, **fields))


class AsyncPagedMethod(AsyncUnaryMethod[Fields, Request, Response], Generic[Fields, Request, Response, Item]):
    """A call returns one page, and `iterate` yields the items of all pages."""

    def __init__(
        self,
        transport: Transport,
        path: str,
        request_type: Callable[Fields, Request],
        response_type: type[Response],
        get_items: Callable[[Response], Iterable[Item]],
    ) -> None:
        super().__init__(transport, path, request_type, response_type)
        self._get_items = get_items

    @overload
    def iterate(self, request: Request, /) -> AsyncGenerator[Item, None]: ...
    @overload
    def iterate(self, *args: Fields.args, **fields: Fields.kwargs) -> AsyncGenerator[Item, None]: ...
    async def iterate(self, *args: Any, **fields: Any) -> AsyncGenerator[Item, None]:
        request = self._build_request(*args, **fields)
        while True:
            page: Any = await self(request)
            for item in self._get_items(page):
                yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


class AsyncServerStreamMethod(Method[Fields, Request, Response]):
    """Yields the responses of one call, which has no deadline and is not retried."""

    _kind = "unary_stream"

    @overload
    def __call__(self, request: Request, /) -> AsyncGenerator[Response, None]: ...
    @overload
    def __call__(self, *args: Fields.args, **fields: Fields.kwargs) -> AsyncGenerator[Response, None]: ...
    def __call__(self, *args: Any, **fields: Any) -> AsyncGenerator[Response, None]:
        return self._stream_responses(self._build_request(*args, **fields))

    def _stream_responses(self, request: Request) -> AsyncGenerator[Response, None]:
        return self._transport.stream_async(self._rpc, request)


class AsyncWatchMethod(AsyncServerStreamMethod[Fields, Request, Response]):
    """Yields one response for each snapshot or change, and resumes after an interruption."""

    async def _stream_responses(self, request: Request) -> AsyncGenerator[Response, None]:
        watch = WatchState(self._transport, request)
        while True:
            watch.start_call()
            try:
                async with aclosing(self._transport.stream_async(self._rpc, request)) as messages:
                    async for message in messages:
                        if (change := watch.add_message(message)) is not None:
                            yield change
                break
            except CopseError as error:
                await asyncio.sleep(watch.get_retry_delay(error))
        if watch.partial_change is not None:  # The final message of a stream has no cursor.
            yield watch.partial_change


class AsyncClientStreamMethod(Method[Fields, Request, Response]):
    """Sends `requests` in one call, which is not retried."""

    _kind = "stream_unary"

    async def __call__(self, requests: AsyncIterable[Request] | Iterable[Request], /) -> Response:
        return await self._transport.call_once_async(self._rpc, requests, None)


class AsyncBidirectionalMethod(Method[Fields, Request, Response]):
    """Sends `requests` and yields the responses, in one call that is not retried."""

    _kind = "stream_stream"

    def __call__(self, requests: AsyncIterable[Request] | Iterable[Request], /) -> AsyncGenerator[Response, None]:
        return self._transport.stream_async(self._rpc, requests)
