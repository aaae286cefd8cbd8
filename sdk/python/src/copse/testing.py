"""A throw-away Copse server for tests."""

import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from copse._client import AsyncClient, Client

__all__ = ["TemporaryServer"]

START_TIMEOUT = 60.0
START_POLL_INTERVAL = 0.005


class TemporaryServer:
    """Runs `copse serve` on a free loopback port, with its own key and data directory, for a `with` block.

    `executable` defaults to `COPSE_BIN`, or else to `copse` on the `PATH`. `args` are further flags. The server
    inherits no `COPSE_*` or `OTEL_*` variable, so it cannot open a real database.
    """

    address: str
    token: str
    """An owner token for all namespaces."""

    def __init__(self, executable: str | os.PathLike[str] | None = None, args: Sequence[str] = ()) -> None:
        name = os.fspath(executable or os.environ.get("COPSE_BIN") or "copse")
        if not (path := shutil.which(name)):
            raise FileNotFoundError(f"cannot find the executable {name!r}; install Copse, or set COPSE_BIN")
        self._executable = os.path.abspath(path)
        self._args = args
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith(("COPSE_", "OTEL_"))}
        self._environment["COPSE_KEY"] = secrets.token_hex(32)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="copse-"))
        self.address = "127.0.0.1:0"
        try:
            self.restart()
            self.token = self.create_token("owner")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        shutil.rmtree(self._directory)

    def create_token(self, kind: Literal["owner", "host"]) -> str:
        """Returns a token for all namespaces. `client.tree.issue_token` issues the other kinds."""
        command = [self._executable, "token", "--kind", kind, "--all-namespaces"]
        return subprocess.check_output(command, env=self._environment, text=True).strip()

    def create_client(self, namespace: str = "default") -> Client:
        """Returns a client that acts as the owner."""
        return Client(self.address, token=self.token, namespace=namespace, caller="")

    def create_async_client(self, namespace: str = "default") -> AsyncClient:
        """Returns a client that acts as the owner."""
        return AsyncClient(self.address, token=self.token, namespace=namespace, caller="")

    def read_log(self) -> str:
        """Returns the server's output since its last start."""
        return (self._directory / "server.log").read_text(errors="replace")

    def kill(self) -> None:
        """Ends the server as a crash would, and keeps its data."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        """Kills the server, and starts it on the same address and data."""
        self.kill()
        command = [self._executable, "serve", "--listen", self.address, "--data", str(self._directory / "data")]
        with (self._directory / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*command, *self._args], env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + START_TIMEOUT
        while not (match := re.search(r"^copse listening on (\S+)\n", self.read_log(), re.MULTILINE)):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"copse serve did not start:\n{self.read_log()}")
            time.sleep(START_POLL_INTERVAL)
        self.address = match[1]
