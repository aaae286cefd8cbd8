"""Sends calls with a client's metadata, deadline and retries."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncGenerator, Generator
from typing import Any

import grpc
from google.protobuf.message import Message

from copse._error import CopseError
from copse._replicas import Replicas, Response, Rpc
from copse._retry import Backoff
from copse._settings import CallSettings, Metadata
from copse._status import convert_error


class Transport:
    """Each method has a blocking and an asyncio form, and raises `CopseError`."""

    def __init__(self, replicas: Replicas, settings: CallSettings) -> None:
        self.replicas = replicas
        self.settings = settings

    def with_settings(self, **changes: Any) -> "Transport":
        """Returns a transport on the same channels. A change to `None` is ignored."""
        changes = {name: value for name, value in changes.items() if value is not None}
        return Transport(self.replicas, dataclasses.replace(self.settings, **changes))

    def _handle_error(self, index: int, rpc_error: grpc.RpcError) -> CopseError:
        error = convert_error(rpc_error)
        if error.is_transient:
            self.replicas.fail_over(index)
        return error

    def call_once(self, rpc: Rpc[Response], request: object, timeout: float | None, extra: Metadata = ()) -> Response:
        index = self.replicas.index
        try:
            callable_ = self.replicas.get_callable(index, rpc)
            response: Response = callable_(request, timeout=timeout, metadata=self.settings.get_metadata() + extra)
        except grpc.RpcError as error:
            raise self._handle_error(index, error) from None
        return response

    async def call_once_async(
        self, rpc: Rpc[Response], request: object, timeout: float | None, extra: Metadata = ()
    ) -> Response:
        index = self.replicas.index
        try:
            callable_ = self.replicas.get_async_callable(index, rpc)
            response: Response = await callable_(
                request, timeout=timeout, metadata=self.settings.get_metadata() + extra
            )
        except grpc.RpcError as error:
            raise self._handle_error(index, error) from None
        return response

    def call(self, rpc: Rpc[Response], request: Message, timeout: float, extra: Metadata = ()) -> Response:
        """Retries transient errors for up to `timeout` seconds."""
        deadline, backoff = time.monotonic() + timeout, None
        while True:
            try:
                return self.call_once(rpc, request, timeout, extra)
            except CopseError as error:
                backoff = backoff or Backoff()
                time.sleep(backoff.get_retry_delay(error, deadline))
            timeout = deadline - time.monotonic()

    async def call_async(self, rpc: Rpc[Response], request: Message, timeout: float, extra: Metadata = ()) -> Response:
        deadline, backoff = time.monotonic() + timeout, None
        while True:
            try:
                return await self.call_once_async(rpc, request, timeout, extra)
            except CopseError as error:
                backoff = backoff or Backoff()
                await asyncio.sleep(backoff.get_retry_delay(error, deadline))
            timeout = deadline - time.monotonic()

    def stream(self, rpc: Rpc[Response], request: object) -> Generator[Response, None, None]:
        """Yields the responses of one call, and cancels the call when the generator is closed."""
        index = self.replicas.index
        call = self.replicas.get_callable(index, rpc)(request, metadata=self.settings.get_metadata())
        try:
            yield from call
        except grpc.RpcError as error:
            raise self._handle_error(index, error) from None
        finally:
            call.cancel()

    async def stream_async(self, rpc: Rpc[Response], request: object) -> AsyncGenerator[Response, None]:
        index = self.replicas.index
        callable_ = self.replicas.get_async_callable(index, rpc)
        call = callable_(request, metadata=self.settings.get_metadata())
        try:
            async for response in call:
                yield response
        except grpc.RpcError as error:
            raise self._handle_error(index, error) from None
        finally:
            call.cancel()
