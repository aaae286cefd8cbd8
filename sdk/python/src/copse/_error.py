"""The base class of the errors that calls raise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grpc import StatusCode


class Violation(NamedTuple):
    """An invalid field of a request."""

    field: str
    description: str


class CopseError(Exception):
    """A failed call. Each `ErrorReason` has a subclass, such as `BotNotFoundError`."""

    reason: str | None = None
    """The `ErrorReason` without its prefix, such as `BOT_NOT_FOUND`. `None` for an error of the gRPC library."""

    def __init__(
        self,
        message: str,
        code: StatusCode = StatusCode.UNKNOWN,
        violations: Sequence[Violation] = (),
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.violations = violations
        self.metadata = metadata or {}
        """The metadata of the error's `google.rpc.ErrorInfo`."""

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later."""
        if self.code in (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED, StatusCode.DEADLINE_EXCEEDED):
            return True
        # The code for a broken connection depends on when it broke.
        return self.reason is None and self.code in (StatusCode.CANCELLED, StatusCode.INTERNAL, StatusCode.UNKNOWN)
