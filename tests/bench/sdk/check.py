"""Measures one round of send checks from the SDK and from a bare stub, and verifies each verdict.

Usage: check.py CHECKS_FILE CONCURRENCY SECONDS. Prints each client's rate and latencies in seconds, as JSON.
"""

import asyncio
import itertools
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc

from copse import AsyncClient, v1
from copse.v1.policy_pb2_grpc import PolicyServiceStub

CheckFunction = Callable[[str, str], Awaitable[bool]]

# The clients alternate this many times in a measurement, so that a change in the machine's speed affects both.
SLICE_COUNT = 4

checks = itertools.cycle(json.loads(Path(sys.argv[1]).read_text()))
concurrency, seconds = int(sys.argv[2]), float(sys.argv[3])


async def repeat_checks(check_send: CheckFunction, deadline: float, latencies: list[float]) -> None:
    start_time = time.perf_counter()
    for sender, target, expected in checks:
        if await check_send(sender, target) != expected:
            raise ValueError(f"{sender} to {target}: expected allowed to be {expected}")
        end_time = time.perf_counter()
        latencies.append(end_time - start_time)
        if end_time >= deadline:
            return
        start_time = end_time


async def measure_clients(
    clients: dict[str, CheckFunction], caller_count: int, duration: float
) -> dict[str, dict[str, float]]:
    latencies: dict[str, list[float]] = {name: [] for name in clients}
    elapsed = dict.fromkeys(clients, 0.0)
    for _, (name, check_send) in itertools.product(range(SLICE_COUNT), clients.items()):
        start_time = time.perf_counter()
        deadline = start_time + duration / SLICE_COUNT
        await asyncio.gather(*(repeat_checks(check_send, deadline, latencies[name]) for _ in range(caller_count)))
        elapsed[name] += time.perf_counter() - start_time
    for values in latencies.values():
        values.sort()
    return {
        name: {
            "rate": len(values) / elapsed[name],
            "p50": values[len(values) // 2],
            "p99": values[len(values) * 99 // 100],
        }
        for name, values in latencies.items()
    }


async def main() -> None:
    options = [("grpc.enable_http_proxy", 0)]
    async with AsyncClient() as client, grpc.aio.insecure_channel(os.environ["COPSE_ADDRESS"], options) as channel:
        stub = PolicyServiceStub(channel)
        metadata = (("authorization", f"Bearer {os.environ['COPSE_TOKEN']}"),)

        async def check_with_sdk(sender: str, target: str) -> bool:
            return (await client.check_send(sender, target)).allowed

        async def check_with_stub(sender: str, target: str) -> bool:
            response = await stub.CheckSend(v1.CheckSendRequest(sender=sender, target=target), metadata=metadata)
            return bool(response.verdict == v1.VERDICT_ALLOW)

        clients: dict[str, CheckFunction] = {"sdk": check_with_sdk, "stub": check_with_stub}
        await measure_clients(clients, concurrency, seconds / 8)
        concurrent = await measure_clients(clients, concurrency, seconds)
        await measure_clients(clients, 1, seconds / 8)
        sequential = await measure_clients(clients, 1, seconds)
    print(json.dumps({name: {**sequential[name], "rate": concurrent[name]["rate"]} for name in clients}))


asyncio.run(main())
