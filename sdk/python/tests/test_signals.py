"""Signals that are sent to a host's process, or to its child."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from support import WAIT_TIMEOUT, register_team, save_workflow, start_run, wait_for_run

HOST_SOURCE = """
import multiprocessing, time
from copse import Host

host = Host()

@host.step(node="fork")
def terminate_child(step):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
    child.start()
    child.terminate()
    child.join()
    return str(child.exitcode)

@host.step(node="block")
async def block_event_loop(step):
    print("started", flush=True)
    time.sleep(600)

host.run()
"""


@contextmanager
def start_host_process():
    with subprocess.Popen([sys.executable, "-c", HOST_SOURCE], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_terminating_a_forked_child_does_not_stop_the_host(client):
    register_team(client)
    save_workflow(client, "job", "fork")
    with start_host_process() as process:
        assert wait_for_run(client, start_run(client, "job")).outputs == {"out": str(-signal.SIGTERM)}
        assert process.poll() is None
        process.terminate()
        assert process.wait(WAIT_TIMEOUT) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_repeated_signals_end_a_host_whose_event_loop_is_blocked(client, number):
    register_team(client)
    save_workflow(client, "job", "block")
    start_run(client, "job")
    with start_host_process() as process:
        assert process.stdout.readline() == b"started\n"
        deadline = time.monotonic() + WAIT_TIMEOUT
        while process.poll() is None:
            assert time.monotonic() < deadline, "timed out"
            process.send_signal(number)
            time.sleep(0.2)
