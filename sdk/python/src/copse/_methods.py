"""The kinds of RPC, as `Client` calls them. `_async_methods` has their asyncio forms."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any, Generic, overload

from copse._error import CopseError
from copse._method_base import Fields, Item, Method, Request, WatchState
from copse._replicas import Response
from copse._transport import Transport


class UnaryMethod(Method[Fields, Request, Response]):
    """Takes a request or its fields. Retries transient errors, under one idempotency key, until the timeout."""

    @overload
    def __call__(
        self, request: Request, /, *, timeout: float | None = None, idempotency_key: str | None = None
    ) -> Response: ...
    @overload
    def __call__(self, *args: Fields.args, **fields: Fields.kwargs) -> Response: ...
    def __call__(self, *args: Any, **fields: Any) -> Response:
        return self._transport.call(*self._prepare_call(*args, **fields))


class PagedMethod(UnaryMethod[Fields, Request, Response], Generic[Fields, Request, Response, Item]):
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
    def iterate(self, request: Request, /) -> Generator[Item, None, None]: ...
    @overload
    def iterate(self, *args: Fields.args, **fields: Fields.kwargs) -> Generator[Item, None, None]: ...
    def iterate(self, *args: Any, **fields: Any) -> Generator[Item, None, None]:
        request = self._build_request(*args, **fields)
        while True:
            page: Any = self(request)
            yield from self._get_items(page)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


class ServerStreamMethod(Method[Fields, Request, Response]):
    """Yields the responses of one call, which has no deadline and is not retried."""

    _kind = "unary_stream"

    @overload
    def __call__(self, request: Request, /) -> Generator[Response, None, None]: ...
    @overload
    def __call__(self, *args: Fields.args, **fields: Fields.kwargs) -> Generator[Response, None, None]: ...
    def __call__(self, *args: Any, **fields: Any) -> Generator[Response, None, None]:
        return self._stream_responses(self._build_request(*args, **fields))

    def _stream_responses(self, request: Request) -> Generator[Response, None, None]:
        return self._transport.stream(self._rpc, request)


class WatchMethod(ServerStreamMethod[Fields, Request, Response]):
    """Yields one response for each snapshot or change, and resumes after an interruption."""

    def _stream_responses(self, request: Request) -> Generator[Response, None, None]:
        watch = WatchState(self._transport, request)
        while True:
            watch.start_call()
            try:
                with closing(self._transport.stream(self._rpc, request)) as messages:
                    for message in messages:
                        if (change := watch.add_message(message)) is not None:
                            yield change
                break
            except CopseError as error:
                time.sleep(watch.get_retry_delay(error))
        if watch.partial_change is not None:  # The final message of a stream has no cursor.
            yield watch.partial_change


class ClientStreamMethod(Method[Fields, Request, Response]):
    """Sends `requests` in one call, which is not retried."""

    _kind = "stream_unary"

    def __call__(self, requests: Iterable[Request], /) -> Response:
        return self._transport.call_once(self._rpc, iter(requests), None)


class BidirectionalMethod(Method[Fields, Request, Response]):
    """Sends `requests` and yields the responses, in one call that is not retried."""

    _kind = "stream_stream"

    def __call__(self, requests: Iterable[Request], /) -> Generator[Response, None, None]:
        return self._transport.stream(self._rpc, iter(requests))
