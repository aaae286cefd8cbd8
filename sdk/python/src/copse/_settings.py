"""The options of a connection, and the metadata that they add to each call."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

DEFAULT_TIMEOUT = 15.0
MAX_TOKEN_FILE_BYTES = 64 << 10

Metadata = tuple[tuple[str, str], ...]
FilePath = str | os.PathLike[str]


class ConnectionOptions(TypedDict, total=False):
    """The keyword arguments of `Client`, `AsyncClient` and `Host`. `None` selects the environment variable."""

    token: str | None
    """Default: `COPSE_TOKEN`."""
    token_file: FilePath | None
    """A file that holds the token, and is reread for each call. Default: `COPSE_TOKEN_FILE`, unless `token` is set."""
    namespace: str | None
    """Default: `COPSE_NAMESPACE`, or else the token's."""
    caller: str | None
    """The id of the bot or channel agent that acts. Default: `COPSE_CALLER`."""
    timeout: float | None
    """The seconds that a call may take, including its retries. Default: `COPSE_TIMEOUT`, or else 15."""
    tls_ca: FilePath | None
    """A file of PEM certificates to trust, in addition to the platform's. Default: `COPSE_TLS_CA`."""
    channel_options: Mapping[str, int | str] | None
    """gRPC channel arguments, which take precedence over the SDK's."""


def check_seconds(name: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} is {seconds}, expected a positive number of seconds")
    return seconds


def check_metadata_value(name: str, value: str) -> str:
    # The message omits the value, which may be a secret.
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{name} must contain only printable ASCII characters")
    return value


class TokenFile:
    """A token that another process renews. While the file is missing or empty, the previous token stays in use."""

    def __init__(self, path: FilePath) -> None:
        self._path = os.path.abspath(path)
        self._token = self._read_file()
        if not self._token:
            raise ValueError(f"token_file {self._path} is empty")

    def _read_file(self) -> str:
        with open(self._path, "rb", buffering=0) as file:
            return check_metadata_value("token_file", file.read(MAX_TOKEN_FILE_BYTES).decode("utf-8-sig").strip())

    def read_token(self) -> str:
        try:
            self._token = self._read_file() or self._token
        except (OSError, ValueError):
            return self._token
        return self._token


@dataclass(frozen=True)
class CallSettings:
    token: str | TokenFile
    namespace: str
    caller: str
    timeout: float
    traceparent: str = ""

    def __post_init__(self) -> None:
        check_seconds("timeout", self.timeout)
        for name in ("token", "namespace", "caller", "traceparent"):
            if isinstance(value := getattr(self, name), str):
                check_metadata_value(name, value)

    @cached_property
    def _constant_metadata(self) -> Metadata:
        entries = (
            ("authorization", f"Bearer {self.token}" if self.token and isinstance(self.token, str) else ""),
            ("copse-namespace", self.namespace),
            ("copse-caller", self.caller),
            ("traceparent", self.traceparent),
            ("copse-whole-responses", "true"),  # The channels have no receive limit.
        )
        return tuple(entry for entry in entries if entry[1])

    def get_metadata(self) -> Metadata:
        if isinstance(self.token, str):
            return self._constant_metadata
        return (*self._constant_metadata, ("authorization", f"Bearer {self.token.read_token()}"))

    def __repr__(self) -> str:
        return f"CallSettings(namespace={self.namespace!r}, caller={self.caller!r})"


def get_option(value: str | None, variable: str) -> str:
    return os.environ.get(variable, "") if value is None else value


def resolve_settings(options: ConnectionOptions) -> CallSettings:
    if unknown_names := sorted(options.keys() - ConnectionOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown_names[0]!r}")
    token, token_file, timeout = options.get("token"), options.get("token_file"), options.get("timeout")
    if token is None and token_file is None:
        token_file = os.environ.get("COPSE_TOKEN_FILE")
    if timeout is None:
        text = os.environ.get("COPSE_TIMEOUT")
        try:
            timeout = float(text or DEFAULT_TIMEOUT)
        except ValueError:
            raise ValueError(f"COPSE_TIMEOUT is {text!r}, expected a number of seconds") from None
    return CallSettings(
        token=TokenFile(token_file) if token_file else get_option(token, "COPSE_TOKEN").strip(),
        namespace=get_option(options.get("namespace"), "COPSE_NAMESPACE"),
        caller=get_option(options.get("caller"), "COPSE_CALLER"),
        timeout=timeout,
    )
