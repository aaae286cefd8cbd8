"""Runs a release's three processes on one store, with a fake clock that the generator controls."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

WAIT_TIMEOUT_SECONDS = 30
SERVICE_NAMES = ("copse-tree", "copse-workflow", "copse")
HTTP_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(description: str, predicate: Callable):
    """Returns the first truthy result of `predicate`."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {WAIT_TIMEOUT_SECONDS} seconds waiting for {description}")
        time.sleep(0.01)
    return result


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Clock:
    """A fake UTC clock, stored in a file that libfaketime and PostgreSQL read. It does not advance by itself."""

    def __init__(self, path: Path, now: datetime):
        self.path = path
        self.set_time(now)

    def set_time(self, now: datetime):
        self.now = now
        temporary_path = self.path.with_suffix(".new")
        temporary_path.write_text(now.isoformat(" ", "milliseconds"))
        temporary_path.replace(self.path)

    def advance(self, **duration: float):
        self.set_time(self.now + timedelta(**duration))

    def get_environment(self) -> dict[str, str]:
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        return {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "TZ": "UTC",
        }


class Deployment:
    """The three server processes. If `clock` is None, they use the system clock."""

    def __init__(self, bin_directory: Path, store_arguments: list[str], clock: Clock | None):
        self.bin_directory = bin_directory
        self.environment = {"COPSE_LOG": "error"} | (clock.get_environment() if clock else {})
        self.ports = {name: find_free_port() for name in SERVICE_NAMES}
        tree_url = ["--tree-url", self.get_url("copse-tree")]
        self.arguments = {
            "copse-tree": store_arguments,
            "copse-workflow": store_arguments + tree_url,
            "copse": ["serve", *tree_url, "--workflow-url", self.get_url("copse-workflow")],
        }
        self.processes = {}

    def __enter__(self):
        for name in SERVICE_NAMES:
            self.start_service(name)
        return self

    def __exit__(self, *exception):
        for name in reversed(list(self.processes)):
            self.stop_service(name)

    def get_url(self, name: str) -> str:
        return f"http://127.0.0.1:{self.ports[name]}"

    def start_service(self, name: str, *extra_arguments: str):
        port = self.ports[name]
        command = [self.bin_directory / name, *self.arguments[name], "--listen", f"127.0.0.1:{port}", *extra_arguments]
        self.processes[name] = subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL)

        def is_listening() -> bool:
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        wait_until(f"{name} to listen", is_listening)

    def stop_service(self, name: str):
        process = self.processes.pop(name)
        process.terminate()
        process.wait(WAIT_TIMEOUT_SECONDS)

    def call_rpc(self, rpc: str, request: dict, headers: dict[str, str]) -> dict:
        """Calls an RPC such as `TreeService/GetBot`, and retries while its service is unreachable."""
        http_request = urllib.request.Request(
            f"{self.get_url('copse')}/copse.v1.{rpc}", json.dumps(request).encode(), headers
        )

        def send_request() -> bytes | None:
            try:
                with HTTP_OPENER.open(http_request) as response:
                    return response.read()
            except urllib.error.HTTPError as error:
                body = error.read().decode()
                if "ERROR_REASON_SERVICE_UNAVAILABLE" in body:
                    return None
                raise RuntimeError(f"{rpc} {request!s:.500} failed: {body}") from None

        return json.loads(wait_until(rpc, send_request))


class Client:
    """An RPC client for one namespace. If `clock` is given, each call advances it by one millisecond."""

    def __init__(self, deployment: Deployment, namespace: str, clock: Clock | None = None):
        self.deployment = deployment
        self.namespace = namespace
        self.clock = clock

    def call_rpc(self, rpc: str, caller: str = "", idempotency_key: str = "", **request) -> dict:
        if self.clock:
            self.clock.advance(milliseconds=1)
        return self.deployment.call_rpc(rpc, request, self.get_headers(caller, idempotency_key))

    def get_headers(self, caller: str, idempotency_key: str) -> dict[str, str]:
        headers = {"copse-namespace": self.namespace, "copse-caller": caller, "idempotency-key": idempotency_key}
        return {name: value for name, value in headers.items() if value}

    def call_tree(self, method: str, **request) -> dict:
        return self.call_rpc(f"TreeService/{method}", **request)

    def call_channels(self, method: str, **request) -> dict:
        return self.call_rpc(f"ChannelService/{method}", **request)

    def call_workflows(self, method: str, **request) -> dict:
        return self.call_rpc(f"WorkflowService/{method}", **request)

    def call_hosts(self, method: str, **request) -> dict:
        return self.call_rpc(f"HostService/{method}", **request)
