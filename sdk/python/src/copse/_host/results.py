"""Converts what a handler returns or raises to a report."""

import json
import math
import traceback
from collections.abc import Mapping
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

from copse import v1

# These exceed what the server accepts in a reply. A larger reply could get a whole batch of reports rejected.
MAX_REPLY_BYTES = 12 << 20
MAX_REPLY_OUTPUTS = 1024
MAX_REASON_CHARS = 1000
MAX_FAILURE_CHARS = 10_000
DEFAULT_RETRY_DELAY = 60.0
MIN_RETRY_DELAY = 1.0
MAX_RETRY_DELAY = 24 * 3600.0

StepResult = str | Mapping[str, object] | v1.StepReply | None
"""A reply's text, its outputs by name, or the whole reply. An output that is not a string becomes its JSON text."""


class RetryLater(Exception):
    """Raised by a handler to defer its step, as after a rate limit. This uses neither an attempt nor the step's time.

    `delay` is in seconds, and is clamped to between 1 second and 24 hours. Until it has passed, the host takes no step
    for the same agent.
    """

    def __init__(self, delay: float | timedelta | None = None, reason: str = "") -> None:
        super().__init__(delay, reason)
        if isinstance(delay, timedelta):
            delay = delay.total_seconds()
        seconds = DEFAULT_RETRY_DELAY if delay is None else delay
        if isinstance(seconds, str):
            raise TypeError(f"delay is {seconds!r}, expected a number of seconds or a timedelta")
        if math.isnan(seconds):
            raise ValueError("delay is NaN, expected a number of seconds")
        self.delay = min(max(seconds, MIN_RETRY_DELAY), MAX_RETRY_DELAY)
        self.reason = str(reason)


def to_duration(seconds: float) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds))
    return duration


def replace_surrogates(text: str) -> str:
    """Replaces unpaired surrogates, which protobuf cannot encode, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def build_reply(result: object) -> v1.StepReport:
    """Raises an exception if `result` is not a valid `StepResult`."""
    report = v1.StepReport()
    if isinstance(result, str):
        report.reply.text = replace_surrogates(result)
    elif isinstance(result, v1.StepReply):
        report.reply.CopyFrom(result)
    elif isinstance(result, Mapping):
        if len(result) > MAX_REPLY_OUTPUTS:
            raise ValueError(f"the handler returned {len(result)} outputs; the limit is {MAX_REPLY_OUTPUTS}")
        for name, value in result.items():
            if not isinstance(name, str):
                raise TypeError(f"the handler returned the output name {name!r}, expected str")
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
                report.reply.outputs[name] = replace_surrogates(text)
    elif result is not None:
        raise TypeError(f"the handler returned {type(result).__name__}, expected str, a dict of outputs or StepReply")
    report.reply.SetInParent()
    if (size := report.ByteSize()) > MAX_REPLY_BYTES:
        raise ValueError(f"the handler's reply has {size} bytes; the limit is {MAX_REPLY_BYTES}")
    return report


def build_failure(text: str) -> v1.StepReport:
    return v1.StepReport(reply=v1.StepReply(text=replace_surrogates(text[:MAX_FAILURE_CHARS]), failed=True))


def build_deferral(deferral: RetryLater) -> v1.StepReport:
    reason = replace_surrogates(deferral.reason[:MAX_REASON_CHARS])
    return v1.StepReport(retry_later=v1.StepRetryLater(delay=to_duration(deferral.delay), reason=reason))


def build_refusal(reason: str) -> v1.StepReport:
    return v1.StepReport(refused=v1.StepRefused(reason=reason[:MAX_REASON_CHARS]))


def format_error(error: BaseException) -> str:
    """Returns the type and message of `error`, or of each error in a group, without a traceback."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(format_error, error.exceptions))
    return "".join(traceback.format_exception_only(error)).strip()


def find_deferral(error: BaseException) -> RetryLater | None:
    """Returns the `RetryLater` in `error`, which is a group if it was raised in a `TaskGroup`."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(find_deferral, error.exceptions)), None)
    return error if isinstance(error, RetryLater) else None
