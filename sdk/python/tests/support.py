"""Utilities that the tests share."""

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from copse import v1

WAIT_TIMEOUT = 120


def wait_until(get_result):
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (result := get_result()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def run_async(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, WAIT_TIMEOUT))


def register_team(client):
    client.tree.register_bot(id="chief", name="Chief", main=True)
    client.tree.register_bot(id="dev", name="Developer", role="Writes code")
    client.tree.register_bot(id="travel", name="Travel", role="Books trips")


def save_workflow(client, workflow_id, node_id="work", *, name="", outputs=("out",), **fields):
    node = v1.Node(id=node_id, outputs=[v1.NodeOutput(name=output) for output in outputs], **fields)
    client.workflow.save_workflow(workflow=v1.Workflow(id=workflow_id, name=name or workflow_id, nodes=[node]))


def start_run(client, workflow):
    return client.workflow.start_run(workflow=workflow, task=v1.Task(title="A task")).run.id


def wait_for_run(client, run_id):
    run = client.workflow.wait_run(run=run_id, wait={"seconds": WAIT_TIMEOUT}).run
    assert run.status in (v1.RUN_STATUS_DONE, v1.RUN_STATUS_FAILED), run
    return run


def run_workflow(client, workflow):
    return wait_for_run(client, start_run(client, workflow))


@contextmanager
def serve_in_thread(host):
    """Runs `host` for the block, then drains it and raises its error."""
    result = Future()

    def run_host():
        try:
            result.set_result(host.run())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run_host, daemon=True).start()
    try:
        yield
    except BaseException:
        host.stop(force=True)
        raise
    host.stop()
    result.result(WAIT_TIMEOUT)


class Proxy(grpc.GenericRpcHandler):
    """Forwards calls with one request to a server, and records them.

    `edit_responses(method, responses)` may replace a call's encoded responses, or raise `ConnectionError` to fail it.
    """

    def __init__(self, target):
        self.calls = []
        self.edit_responses = lambda method, responses: responses
        self._channel = grpc.insecure_channel(target)
        self._server = grpc.server(ThreadPoolExecutor(32), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def list_methods(self):
        return [method for method, _ in self.calls]

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def forward_call(request, context):
            self.calls.append((method, dict(details.invocation_metadata)))
            call = self._channel.unary_stream(details.method)(request, metadata=details.invocation_metadata)
            context.add_callback(call.cancel)
            try:
                yield from self.edit_responses(method, call)
            except ConnectionError:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the response was lost")
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(forward_call)

    def close(self):
        self._server.stop(None)
        self._channel.close()
