"""The tests share one real server, from `COPSE_BIN` or the `PATH`, and each has its own namespace."""

import os
import secrets
from pathlib import Path

import pytest
from support import WAIT_TIMEOUT, Proxy

from copse import Client
from copse.testing import TemporaryServer


@pytest.fixture(scope="session")
def server():
    with TemporaryServer() as server:
        yield server


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """Points every client and host at the test's namespace, as the owner, and subprocesses at the SDK."""
    for name in os.environ:
        if name.startswith("COPSE_") and name != "COPSE_BIN":
            monkeypatch.delenv(name)
    variables = {
        "COPSE_ADDRESS": server.address,
        "COPSE_TOKEN": server.token,
        "COPSE_NAMESPACE": secrets.token_hex(8),
        "COPSE_TIMEOUT": str(WAIT_TIMEOUT),
        "PYTHONPATH": str(Path(__file__).resolve().parents[1] / "src"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.fixture
def client(environment):
    with Client() as client:
        yield client


@pytest.fixture
def proxy(server):
    proxy = Proxy(server.address)
    yield proxy
    proxy.close()
