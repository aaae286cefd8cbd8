"""The gRPC channels to a server's replicas."""

import asyncio
import os
import random
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import Message

from copse._settings import ConnectionOptions, FilePath

DEFAULT_ADDRESS = "127.0.0.1:7070"
CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": -1,
    # The default backoff grows to 2 minutes, which exceeds a host's heartbeat timeout.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
    # Despite its name, this is the connection timeout. The default, 20 seconds, leaves a call no time to fail over.
    "grpc.min_reconnect_backoff_ms": 5_000,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.dns_min_time_between_resolutions_ms": 1_000,
    # Pings detect a connection that was dropped without a reset.
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.lb_policy_name": "round_robin",  # For a name with several addresses.
    "grpc.enable_retries": 0,  # `Transport` retries.
    "grpc.enable_http_proxy": 0,  # `http_proxy` would receive the token of a plaintext connection.
}

Response = TypeVar("Response", bound=Message)
Channel = TypeVar("Channel", grpc.Channel, grpc.aio.Channel)


class Rpc(NamedTuple, Generic[Response]):
    path: str
    response_type: type[Response]
    kind: Literal["unary_unary", "unary_stream", "stream_unary", "stream_stream"] = "unary_unary"


def parse_address(address: str) -> tuple[str, bool]:
    """Returns the gRPC target for `address`, and whether it uses TLS."""
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        port = url.port or {"http": 80, "https": 443}[url.scheme]
        if url.scheme in ("http", "https") and url.hostname and not url.path.strip("/") and "@" not in url.netloc:
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            return f"dns:///{host}:{port}", url.scheme == "https"
    except (KeyError, ValueError):
        pass
    raise ValueError(f"address is {address!r}, expected HOST:PORT, http://HOST:PORT or https://HOST:PORT")


def load_tls_credentials(tls_ca: FilePath | None) -> grpc.ChannelCredentials:
    context = ssl.create_default_context()
    roots = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()
    if tls_ca:
        certificates = Path(tls_ca).read_bytes()
        if b"-----BEGIN CERTIFICATE-----" not in certificates:
            raise ValueError(f"tls_ca {tls_ca} contains no PEM certificate")
        roots += certificates
    return grpc.ssl_channel_credentials(roots or None)


class ChannelCache(Generic[Channel]):
    """Opens each replica's channel, and each RPC's callable on it, on first use."""

    def __init__(self, open_channel: Callable[[int], Channel]) -> None:
        self._open_channel: Callable[[int], Channel] = open_channel
        self._channels: dict[int, Channel] = {}
        self._callables: dict[tuple[int, str], Any] = {}
        self._lock = threading.Lock()

    def get_callable(self, index: int, rpc: Rpc[Any]) -> Any:
        if callable_ := self._callables.get((index, rpc.path)):
            return callable_
        with self._lock:
            if index not in self._channels:
                self._channels[index] = self._open_channel(index)
            create_callable = getattr(self._channels[index], rpc.kind)
            callable_ = self._callables[index, rpc.path] = create_callable(
                rpc.path, serialize_message, rpc.response_type.FromString, _registered_method=True
            )
        return callable_

    def take_channels(self) -> list[Channel]:
        with self._lock:
            channels, self._channels, self._callables = self._channels, {}, {}
        return list(channels.values())


def serialize_message(message: Message) -> bytes:
    return message.SerializeToString()


class Replicas:
    """Calls go to one replica, chosen at random, until it fails. A client and those derived from it share this."""

    def __init__(self, address: str | None, options: ConnectionOptions) -> None:
        self.address = address or os.environ.get("COPSE_ADDRESS") or DEFAULT_ADDRESS
        self._targets = [parse_address(part.strip()) for part in self.address.split(",")]
        self._options = list({**CHANNEL_OPTIONS, **(options.get("channel_options") or {})}.items())
        if any(uses_tls for _, uses_tls in self._targets):
            self._credentials = load_tls_credentials(options.get("tls_ca") or os.environ.get("COPSE_TLS_CA"))
        self.index = random.randrange(len(self._targets))
        self._is_closed = False
        # By process id, because a forked child can inherit a channel whose lock another thread holds.
        self._blocking_channels: dict[int, ChannelCache[grpc.Channel]] = {}
        # An asyncio channel works only on the event loop that opened it.
        self._async_channels: dict[asyncio.AbstractEventLoop, ChannelCache[grpc.aio.Channel]] = {}

    def _open_channel(self, api: Any, index: int) -> Any:
        if self._is_closed:
            raise RuntimeError("the client is closed")
        target, uses_tls = self._targets[index]
        if uses_tls:
            return api.secure_channel(target, self._credentials, self._options)
        return api.insecure_channel(target, self._options)

    def get_callable(self, index: int, rpc: Rpc[Any]) -> Any:
        return self._get_blocking_channels().get_callable(index, rpc)

    def _get_blocking_channels(self) -> ChannelCache[grpc.Channel]:
        process_id = os.getpid()
        return self._blocking_channels.get(process_id) or self._blocking_channels.setdefault(
            process_id, ChannelCache[grpc.Channel](lambda index: self._open_channel(grpc, index))
        )

    def get_async_callable(self, index: int, rpc: Rpc[Any]) -> Any:
        loop = asyncio.get_running_loop()
        channels = self._async_channels.get(loop)
        if channels is None:
            for other_loop in list(self._async_channels):
                if other_loop.is_closed():
                    self._async_channels.pop(other_loop, None)
            channels = ChannelCache[grpc.aio.Channel](lambda index: self._open_channel(grpc.aio, index))
            self._async_channels[loop] = channels
        return channels.get_callable(index, rpc)

    def fail_over(self, failed_index: int) -> None:
        """Selects the next replica, unless a concurrent call has already left `failed_index`."""
        if self.index == failed_index:
            self.index = (failed_index + 1) % len(self._targets)

    def close(self) -> None:
        self._is_closed = True
        for channel in self._get_blocking_channels().take_channels():
            channel.close()

    async def close_async(self) -> None:
        self.close()
        channels = self._async_channels.get(asyncio.get_running_loop())
        self._async_channels.clear()
        for channel in channels.take_channels() if channels else ():
            await channel.close()
