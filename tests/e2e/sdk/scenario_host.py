"""The host of the scenarios in host_scenarios.rs. fixture.rs describes its handlers."""

import asyncio
import os
import time

from copse import Host, RetryLater

GATE_POLL_SECONDS = 0.02

host = Host(
    concurrency=int(os.environ.get("CONCURRENCY", "1")),
    heartbeat_timeout=int(os.environ.get("HEARTBEAT_SECONDS", "60")),
    labels=os.environ.get("LABELS", "").split(),
)
deferred_run_ids = set()


def print_event(event, run_id):
    os.write(1, f"{event} {run_id}\n".encode())


def is_gate_open(name):
    return os.path.exists(name)


async def wait_at_gate(name):
    while not is_gate_open(name):  # noqa: ASYNC110
        await asyncio.sleep(GATE_POLL_SECONDS)


def block_at_gate(name):
    while not is_gate_open(name):
        time.sleep(GATE_POLL_SECONDS)


# A `def` handler, so that the scenarios also cover the SDK's threads.
@host.step(node="echo")
def echo_brief(step):
    print_event("started", step.run_id)
    return {"out": step.inputs["brief"]}


@host.step(node="gated")
async def wait_at_gates(step):
    print_event("started", step.run_id)
    try:
        await wait_at_gate("first")
        print_event("resumed", step.run_id)
        await wait_at_gate("second")
    except asyncio.CancelledError:
        print_event("cancelled", step.run_id)
        raise
    print_event("finished", step.run_id)
    return step.inputs["brief"]


@host.step(node="raising")
async def raise_error(step):
    raise RuntimeError(step.inputs["brief"])


@host.step(node="blocking")
async def block_event_loop(step):
    print_event("started", step.run_id)
    block_at_gate("first")
    return step.inputs["brief"]


@host.step(node="deferring")
async def defer_once(step):
    if step.run_id in deferred_run_ids:
        return step.inputs["brief"]
    deferred_run_ids.add(step.run_id)
    step.report_usage(input_tokens=5)
    raise RetryLater(1, "rate limit")


@host.step(node="reporting")
async def report_progress(step):
    step.transcript.add_message("before the gate")
    step.report_usage(input_tokens=100, cached_input_tokens=40, output_tokens=10, cost_micros=1000)
    await wait_at_gate("first")
    for index in range(200):
        step.log(str(index))
    step.report_usage(input_tokens=200, output_tokens=20, cost_micros=2000)
    return step.inputs["brief"]


@host.step(node="oversized")
async def return_characters(step):
    return "x" * int(step.inputs["brief"])


@host.step()
async def take_turn(step):
    if step.bot.name != "Chief":
        return f"{step.bot.name} finished."
    if step.turn > 1:
        return {"result": step.text}
    for child in ("Coder", "Tester"):
        await step.delegate(child, "Do your part")


@host.on_release
async def print_release(release):
    print_event("released", release.run_id)


host.run()
