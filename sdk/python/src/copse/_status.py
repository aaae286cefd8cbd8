"""Converts a gRPC status to a `CopseError`."""

from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from copse._error import CopseError, Violation
from copse._generated import errors

ERROR_CLASSES: dict[str, type[CopseError]] = {
    getattr(errors, name).reason: getattr(errors, name) for name in errors.__all__
}
# The gRPC library reports these itself, with no reason.
LIBRARY_REASONS = {grpc.StatusCode.DEADLINE_EXCEEDED: "TIMED_OUT", grpc.StatusCode.UNAVAILABLE: "SERVICE_UNAVAILABLE"}


def convert_error(rpc_error: Any) -> CopseError:
    """Converts a `grpc.RpcError` of either the blocking or the asyncio API."""
    info, bad_request = ErrorInfo(), BadRequest()
    for key, value in rpc_error.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            with suppress(DecodeError):
                for detail in Status.FromString(value).details:
                    _ = detail.Unpack(info) or detail.Unpack(bad_request)
    code = rpc_error.code()
    reason = info.reason.removeprefix("ERROR_REASON_") if info.domain == "copse" else LIBRARY_REASONS.get(code)
    violations = [Violation(violation.field, violation.description) for violation in bad_request.field_violations]
    error = ERROR_CLASSES.get(reason or "", CopseError)(
        rpc_error.details() or "", code, violations, dict(info.metadata)
    )
    error.reason = reason
    return error
