"""The logic that the blocking and the asyncio form of an RPC share."""

import copy
import logging
import secrets
from collections.abc import Callable
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from copse._error import CopseError
from copse._generated.errors import CursorExpiredError
from copse._replicas import Response, Rpc
from copse._retry import Backoff
from copse._settings import Metadata, check_metadata_value, check_seconds
from copse._transport import Transport

# The longest time for which an RPC waits if its `wait` is unset.
MAX_DEFAULT_WAIT = 60.0

Fields = ParamSpec("Fields")
Request = TypeVar("Request", bound=Message)
Item = TypeVar("Item")

logger = logging.getLogger("copse")


class Method(Generic[Fields, Request, Response]):
    """An RPC of a client. `Fields` are the keyword arguments of its request's constructor."""

    _kind: ClassVar[Any] = "unary_unary"

    def __init__(
        self, transport: Transport, path: str, request_type: Callable[Fields, Request], response_type: type[Response]
    ) -> None:
        self._transport = transport
        self._rpc = Rpc(path, response_type, self._kind)
        self._request_type: Any = request_type

    def _build_request(self, request: object = None, /, **fields: Any) -> Any:
        """Returns a new message, so that a later change to `request` does not alter a retry."""
        if request is None:
            return self._request_type(**fields)
        if fields or not isinstance(request, self._request_type):
            raise TypeError(f"{self._rpc.path} takes either a {self._request_type.__name__} or its fields by keyword")
        return copy.deepcopy(request)

    def _prepare_call(
        self, *args: object, timeout: float | None = None, idempotency_key: str | None = None, **fields: Any
    ) -> tuple[Rpc[Response], Message, float, Metadata]:
        """Returns the arguments for `Transport.call`."""
        message = self._build_request(*args, **fields)
        if timeout is None:
            timeout = self._transport.settings.timeout + get_server_wait(message)
        # Every retry has the same key, so a write is applied once. Reads ignore it.
        key = check_metadata_value("idempotency_key", idempotency_key or secrets.token_hex(16))
        return self._rpc, message, check_seconds("timeout", timeout), (("idempotency-key", key),)


def get_server_wait(request: Any) -> float:
    """Returns the seconds for which `request` asks the server to wait."""
    fields = request.DESCRIPTOR.fields_by_name
    if "poll" in fields and request.HasField("poll"):
        return get_server_wait(request.poll)
    if "wait" not in fields or getattr(fields["wait"].message_type, "name", "") != "Duration":
        return 0
    return max(0.0, float(request.wait.ToTimedelta().total_seconds())) if request.HasField("wait") else MAX_DEFAULT_WAIT


class WatchState:
    """Joins a watch's messages into whole changes, and keeps the cursor from which the watch resumes."""

    def __init__(self, transport: Transport, request: Any) -> None:
        self.request = request
        self.partial_change: Any = None
        self._transport = transport
        self._backoff: Backoff | None = None
        self._metadata: Metadata = ()

    def start_call(self) -> None:
        self.partial_change = None
        self._metadata = self._transport.settings.get_metadata()

    def add_message(self, message: Any) -> Any:
        """Returns the whole change if `message` completes it, and otherwise `None`."""
        self._backoff = None
        if self.partial_change is None:
            self.partial_change = message
        else:
            self.partial_change.MergeFrom(message)
        if not message.cursor:
            return None
        self.request.cursor = message.cursor
        change, self.partial_change = self.partial_change, None
        return change

    def get_retry_delay(self, error: CopseError) -> float:
        """Raises `error` if the watch cannot resume."""
        if isinstance(error, CursorExpiredError) and self.request.cursor:
            self.request.cursor = ""
            return 0
        if error.code == StatusCode.UNAUTHENTICATED and self._transport.settings.get_metadata() != self._metadata:
            return 0
        if not error.is_transient:
            raise error
        if self._backoff is None:
            logger.warning(
                "a watch of %s was interrupted, and will resume: %s", self._transport.replicas.address, error
            )
            self._backoff = Backoff()
        return self._backoff.get_next_delay()
