"""The asyncio client and the blocking client."""

import asyncio
import os
from typing import Self, Unpack

from copse import v1
from copse._channel_heartbeat import ChannelHeartbeat
from copse._checks import CHECK_TOOL, AsyncCheckBatcher, CheckBatcher
from copse._decision import SendDecision, ToolDecision
from copse._generated.services import AsyncServices, Services
from copse._replicas import Replicas
from copse._settings import ConnectionOptions, resolve_settings
from copse._transport import Transport


class BaseClient:
    def __init__(self, address: str | None = None, **options: Unpack[ConnectionOptions]) -> None:
        """Connects on first use.

        `address` is `HOST:PORT`, `https://HOST:PORT`, or several replicas separated by commas. Default:
        `COPSE_ADDRESS`, or else `127.0.0.1:7070`.
        """
        self._set_transport(Transport(Replicas(address, options), resolve_settings(options)))
        self._owns_channels = True

    def _set_transport(self, transport: Transport) -> None:
        self._transport = transport

    @classmethod
    def _from_transport(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client._set_transport(transport)
        client._owns_channels = False
        return client

    def with_options(
        self,
        *,
        caller: str | None = None,
        namespace: str | None = None,
        token: str | None = None,
        timeout: float | None = None,
        traceparent: str | None = None,
    ) -> Self:
        """Returns a client with other options. It shares this client's connections, and need not be closed."""
        return self._from_transport(
            self._transport.with_settings(
                caller=caller, namespace=namespace, token=token, timeout=timeout, traceparent=traceparent
            )
        )

    def keep_heartbeat(self, channel: str) -> ChannelHeartbeat:
        """Returns a context manager, for `with` or `async with`, that sends the caller's heartbeats to `channel`."""
        return ChannelHeartbeat(self._transport, channel)


class AsyncClient(BaseClient, AsyncServices):
    """An asyncio client. Each service is an attribute, as in `await client.tree.get_bot(bot="chief")`."""

    _batcher: AsyncCheckBatcher | None = None

    async def check_send(
        self,
        sender: str,
        target: str,
        *,
        kind: v1.SendKind.ValueType = v1.SEND_KIND_UNSPECIFIED,
        at_least_revision: int | None = None,
    ) -> SendDecision:
        """Checks whether `sender` may message `target`. Concurrent checks share a call. An error is raised."""
        batcher = self._batcher
        if batcher is None or batcher.loop is not asyncio.get_running_loop():
            batcher = self._batcher = AsyncCheckBatcher(self._transport)
        request = v1.CheckSendRequest(sender=sender, target=target, kind=kind, at_least_revision=at_least_revision)
        return SendDecision(await batcher.submit_check(request))

    async def check_tool(self, bot: str, tool: str) -> ToolDecision:
        """Checks whether `bot` may call `tool`. An error is raised."""
        request = v1.CheckToolRequest(bot=bot, tool=tool)
        return ToolDecision(await self._transport.call_async(CHECK_TOOL, request, self._transport.settings.timeout))

    async def close(self) -> None:
        if self._owns_channels:
            await self._transport.replicas.close_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Client(BaseClient, Services):
    """A blocking, thread-safe client. Each service is an attribute, as in `client.tree.get_bot(bot="chief")`."""

    def _set_transport(self, transport: Transport) -> None:
        super()._set_transport(transport)
        self._batcher = CheckBatcher(transport)

    def check_send(
        self,
        sender: str,
        target: str,
        *,
        kind: v1.SendKind.ValueType = v1.SEND_KIND_UNSPECIFIED,
        at_least_revision: int | None = None,
    ) -> SendDecision:
        """Checks whether `sender` may message `target`. Concurrent checks share a call. An error is raised."""
        request = v1.CheckSendRequest(sender=sender, target=target, kind=kind, at_least_revision=at_least_revision)
        if self._batcher.process_id != os.getpid():  # A fork does not copy the thread that would send an open batch.
            self._batcher = CheckBatcher(self._transport)
        return SendDecision(self._batcher.run_check(request))

    def check_tool(self, bot: str, tool: str) -> ToolDecision:
        """Checks whether `bot` may call `tool`. An error is raised."""
        request = v1.CheckToolRequest(bot=bot, tool=tool)
        return ToolDecision(self._transport.call(CHECK_TOOL, request, self._transport.settings.timeout))

    def close(self) -> None:
        if self._owns_channels:
            self._transport.replicas.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
