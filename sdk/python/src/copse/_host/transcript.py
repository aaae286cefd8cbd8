"""The interface with which a handler writes its attempt's transcript."""

import json
import secrets

from copse import v1
from copse._host.progress import ProgressBuffer
from copse._host.results import replace_surrogates

# Bounds the size of a report. The server keeps less.
MAX_ENTRY_CHARS = 64 << 10


def truncate_text(text: str) -> str:
    if len(text) > MAX_ENTRY_CHARS:
        half = MAX_ENTRY_CHARS // 2
        text = f"{text[:half]}\n[{len(text) - MAX_ENTRY_CHARS} characters omitted]\n{text[-half:]}"
    return replace_surrogates(text)


def format_value(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(value)


class Transcript:
    """Appends entries from any thread, without blocking. A value that is not a string becomes its JSON text."""

    def __init__(self, buffer: ProgressBuffer) -> None:
        self._buffer = buffer

    def add_log(self, text: str) -> None:
        self._add_entry(v1.TRANSCRIPT_ENTRY_KIND_LOG, text=text)

    def add_message(self, text: str) -> None:
        """Adds text from the model."""
        self._add_entry(v1.TRANSCRIPT_ENTRY_KIND_MESSAGE, text=text)

    def add_thought(self, text: str) -> None:
        """Adds the model's reasoning."""
        self._add_entry(v1.TRANSCRIPT_ENTRY_KIND_THOUGHT, text=text)

    def add_tool_call(self, tool: str, arguments: object = "", *, call_id: str | None = None) -> str:
        """Returns the call's id, for `add_tool_result`."""
        call_id = call_id or secrets.token_hex(8)
        self._add_entry(v1.TRANSCRIPT_ENTRY_KIND_TOOL_CALL, tool_call_id=call_id, tool=tool, text=arguments)
        return call_id

    def add_tool_result(self, call_id: str, result: object = "", *, failed: bool = False) -> None:
        self._add_entry(v1.TRANSCRIPT_ENTRY_KIND_TOOL_RESULT, failed, tool_call_id=call_id, text=result)

    def _add_entry(self, kind: v1.TranscriptEntryKind.ValueType, failed: bool = False, **values: object) -> None:
        entry = v1.TranscriptEntry(kind=kind, failed=failed)
        for name, value in values.items():
            setattr(entry, name, truncate_text(format_value(value)))
        self._buffer.add_entry(entry)
