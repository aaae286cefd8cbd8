import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import WAIT_TIMEOUT, register_team, run_async

import copse
from copse import AsyncClient, Client, Verdict, v1

CASES = [("chief", "dev", Verdict.ALLOW), ("dev", "travel", Verdict.DENY), ("dev", "owner", Verdict.ABSTAIN)]


@pytest.fixture(autouse=True)
def team(client):
    register_team(client)


def test_only_an_allow_verdict_is_true(client):
    for sender, target, verdict in CASES:
        decision = client.check_send(sender, target)
        assert (decision.verdict, decision.allowed, bool(decision)) == (verdict, *[verdict == Verdict.ALLOW] * 2)
    denial = client.check_send("dev", "travel")
    assert denial.reason == v1.SEND_REASON_NOT_ADJACENT and denial.explanation
    assert client.check_send("dev", "travel", kind=v1.SEND_KIND_REPORT).verdict == Verdict.ABSTAIN
    assert client.check_tool("chief", "move_bot") and not client.check_tool("dev", "move_bot")


def test_concurrent_checks_share_calls_and_keep_their_order(proxy):
    async def run_checks():
        async with AsyncClient(proxy.address) as client:
            await client.check_send("chief", "dev")
            return await asyncio.gather(*(client.check_send(sender, target) for sender, target, _ in CASES * 500))

    assert [decision.verdict for decision in run_async(run_checks())] == [verdict for *_, verdict in CASES * 500]
    assert proxy.list_methods() == ["CheckSend", "BatchCheckSend", "BatchCheckSend"]


def test_a_check_neither_waits_for_an_earlier_call_nor_reuses_its_result(client, proxy):
    first_evaluated, second_returned = threading.Event(), threading.Event()

    def delay_first_response(method, responses):
        responses = list(responses)
        if not first_evaluated.is_set():
            first_evaluated.set()
            second_returned.wait(WAIT_TIMEOUT)
        return responses

    async def run_checks():
        async with AsyncClient(proxy.address) as async_client:
            first = asyncio.create_task(async_client.check_send("chief", "dev"))
            await asyncio.to_thread(first_evaluated.wait, WAIT_TIMEOUT)
            client.tree.remove_bot(bot="dev")
            second = await async_client.check_send("chief", "dev")
            assert not first.done()
            second_returned.set()
            return (await first).allowed, second.allowed

    proxy.edit_responses = delay_first_response
    assert run_async(run_checks()) == (True, False)


def test_an_invalid_or_cancelled_check_does_not_affect_its_batch():
    async def run_checks():
        async with AsyncClient() as client:
            checks = [client.check_send("chief", "dev") for _ in range(8)]
            checks[3:3] = [client.check_send("", "dev"), client.check_send("chief", "dev", at_least_revision=1 << 40)]
            tasks = [asyncio.create_task(check) for check in checks]
            await asyncio.sleep(0)
            tasks[0].cancel()
            return await asyncio.gather(*tasks, return_exceptions=True)

    outcomes = run_async(run_checks())
    errors = {index: type(outcome) for index, outcome in enumerate(outcomes) if isinstance(outcome, BaseException)}
    assert errors == {0: asyncio.CancelledError, 3: copse.InvalidRequestError, 4: copse.RevisionNotReachedError}
    assert all(outcome.allowed for index, outcome in enumerate(outcomes) if index not in errors)


def test_threads_share_calls_and_get_their_own_results(proxy):
    cases = [*CASES * 10, ("", "dev", None)] * 10

    def get_verdict(case):
        try:
            return client.check_send(*case[:2]).verdict
        except copse.InvalidRequestError:
            return None

    with Client(proxy.address) as client, ThreadPoolExecutor(32) as threads:
        assert list(threads.map(get_verdict, cases)) == [verdict for *_, verdict in cases]
    assert "BatchCheckSend" in proxy.list_methods()


@pytest.mark.parametrize("response", [None, b""], ids=["lost", "empty"])
def test_a_failed_batch_raises_in_every_caller(proxy, response):
    def break_response(method, responses):
        if response is None:
            raise ConnectionError
        return [response]

    async def run_checks():
        async with AsyncClient(proxy.address, timeout=0.3) as client:
            return await asyncio.gather(*(client.check_send("chief", "dev") for _ in range(3)), return_exceptions=True)

    proxy.edit_responses = break_response
    assert [isinstance(outcome, copse.CopseError) for outcome in run_async(run_checks())] == [True] * 3


def test_one_client_works_on_successive_event_loops():
    client = AsyncClient()
    assert run_async(client.check_send("chief", "dev")) and run_async(client.check_tool("chief", "move_bot"))
    assert run_async(client.check_send("dev", "chief"))


def test_a_forked_child_uses_neither_a_batch_nor_a_channel_of_its_parent():
    source = """
import os, signal
from copse import Client

client = Client()
client.check_send("chief", "dev")
# The state while other threads, which the child lacks, collect a batch and open a channel.
client._transport.replicas._get_blocking_channels()._lock.acquire()
client._batcher._requests.append(None)
if os.fork() == 0:
    signal.alarm(30)
    print(client.check_send("chief", "dev").verdict.name, client.tree.get_bot(bot="dev").bot.id, flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "ALLOW dev\n"
