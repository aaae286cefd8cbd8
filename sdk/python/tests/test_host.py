"""What is specific to the Python host. `tests/e2e/sdk` has the scenarios that it shares with the TypeScript host."""

import asyncio
import contextvars
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from support import (
    WAIT_TIMEOUT,
    register_team,
    run_async,
    run_workflow,
    save_workflow,
    serve_in_thread,
    start_run,
    wait_for_run,
    wait_until,
)

import copse
from copse import Host, RetryLater, v1
from copse._host.results import build_reply


def get_output(run):
    assert run.status == v1.RUN_STATUS_DONE, run
    return run.nodes[0].outputs["out"]


def edit_poll_responses(proxy, edit_response):
    def edit_responses(method, responses):
        for encoded in responses:
            if method in ("Poll", "Report"):
                response = getattr(v1, f"{method}Response").FromString(encoded)
                edit_response(response if method == "Poll" else response.poll)
                encoded = response.SerializeToString()
            yield encoded

    proxy.edit_responses = edit_responses


def test_the_most_specific_handler_gets_each_step(client):
    save_workflow(client, "first", "review", name="First flow")
    save_workflow(client, "second", "review")
    save_workflow(client, "third", "review")
    save_workflow(client, "fourth")
    host = Host()
    host.step()(lambda step: "any")
    host.step(node="review")(lambda step: "node")
    host.step(workflow="second")(lambda step: "workflow")
    host.step(workflow="first")(lambda step: "workflow")
    host.step(workflow="First flow", node="review")(lambda step: "both")
    with serve_in_thread(host):
        outputs = [get_output(run_workflow(client, name)) for name in ("first", "second", "third", "fourth")]
    assert outputs == ["both", "workflow", "node", "any"]


@pytest.mark.parametrize("workflows", [["parent"], ["parent", "weekly"]])
def test_a_host_polls_only_its_workflows_and_their_child_runs(client, workflows):
    save_workflow(client, "child")
    save_workflow(client, "parent", outputs=(), workflow="child")
    other_run_id = start_run(client, "child")
    host = Host()
    calls = []
    for workflow in workflows:
        host.step(workflow)(lambda step, workflow=workflow: calls.append((workflow, step.workflow_id)) or "Done")
    with serve_in_thread(host):
        assert run_workflow(client, "parent").status == v1.RUN_STATUS_DONE
    assert calls == [("parent", "child")]
    assert not client.workflow.list_attempts(run=other_run_id).attempts


def test_a_step_without_a_handler_is_refused(client):
    save_workflow(client, "flow")
    host = Host()
    host.step(node="other")(lambda step: "Done")
    with serve_in_thread(host):
        run_id = start_run(client, "flow")
        attempt = wait_until(lambda: client.workflow.list_attempts(run=run_id).attempts)[0]
    assert attempt.end == v1.ATTEMPT_END_REFUSED and "no handler for node work of workflow flow" in attempt.reason


def test_results_become_replies(client):
    results = queue.SimpleQueue()
    host = Host()
    host.step()(lambda step: results.get()(step))

    def run_step(get_result):
        results.put(get_result)
        return run_workflow(client, "flow")

    def submit_outputs(step):
        step.client.workflow.submit_outputs(outputs={"out": "submitted"})

    async def cancel_itself(step):
        raise asyncio.CancelledError

    def raise_group(step):
        raise BaseExceptionGroup("group", [KeyError("first"), BaseException("second")])

    save_workflow(client, "flow")
    with serve_in_thread(host):
        assert get_output(run_step(lambda step: {"out": {"é": [1, True]}, "other": None})) == '{"é": [1, true]}'
        assert get_output(run_step(lambda step: "a\ud800b")) == "a\ufffdb"
        assert get_output(run_step(lambda step: v1.StepReply(outputs={"out": "exact"}))) == "exact"
        assert get_output(run_step(submit_outputs)) == "submitted"
        for get_result, expected in [
            (lambda step: 7, "the handler returned int"),
            (lambda step: {"out": object()}, "not JSON serializable"),
            (lambda step: dict.fromkeys(map(str, range(2000)), ""), "2000 outputs"),
            (lambda step: sys.exit("exited"), "SystemExit: exited"),
            (lambda step: next(iter(())), "StopIteration"),
            (cancel_itself, "CancelledError"),
            (raise_group, "KeyError: 'first'\nBaseException: second"),
        ]:
            assert expected in run_step(get_result).failure.text


def test_blocking_handlers_run_concurrently_up_to_the_limit(client):
    barrier, threads = threading.Barrier(3, timeout=WAIT_TIMEOUT), set()
    host = Host(concurrency=3)

    @host.step()
    def run_step(step):
        threads.add(threading.current_thread())
        barrier.wait()
        return "Done"

    for index in range(9):
        save_workflow(client, f"flow{index}")
    with serve_in_thread(host), ThreadPoolExecutor(9) as executor:
        runs = list(executor.map(lambda index: run_workflow(client, f"flow{index}"), range(9)))
    assert [get_output(run) for run in runs] == ["Done"] * 9 and len(threads) == 3


def test_a_lost_withdrawal_still_cancels_and_the_release_hook_follows_the_handler(client, proxy):
    events = queue.SimpleQueue()
    host = Host(proxy.address)

    @host.step()
    def run_step(step):
        events.put("started")
        step.wait_for_cancellation(WAIT_TIMEOUT)
        step.log("cleaned up")
        step.report_usage(output_tokens=3)
        events.put(("cancelled", step.cancelled))

    @host.on_release
    def release_run(release):
        events.put(("released", release.run_id))
        raise RuntimeError("a failing hook does not stop the host")

    edit_poll_responses(proxy, lambda response: response.ClearField("withdrawn"))
    with serve_in_thread(host):
        run_id = start_run(client, "weekly")
        assert events.get(timeout=WAIT_TIMEOUT) == "started"
        client.workflow.stop_run(run=run_id)
        assert [events.get(timeout=WAIT_TIMEOUT) for _ in range(2)] == [("cancelled", True), ("released", run_id)]
    assert events.empty()
    assert client.workflow.get_transcript(run=run_id, node="researcher").entries[0].text == "cleaned up"
    assert client.workflow.list_attempts(run=run_id).attempts[0].usage.output_tokens == 3


def test_a_step_has_its_own_context_trace_and_credential(client, proxy):
    trace_id, span_id = "ab" * 16, "cd" * 8
    variable, observations = contextvars.ContextVar("variable", default="unset"), []
    host = Host(proxy.address, concurrency=1)

    @host.step()
    async def run_step(step):
        observations.append((variable.get(), f"{trace.get_current_span().get_span_context().span_id:x}"))
        variable.set("set")
        with pytest.raises(copse.NotPermittedError):
            await step.client.workflow.delete_workflow(workflow="weekly")
        assert dict(proxy.calls)["DeleteWorkflow"]["authorization"] == f"Bearer {step.credential}"
        return "Done"

    def add_traceparent(response):
        for step in response.steps:
            step.traceparent = f"00-{trace_id}-{span_id}-01"

    edit_poll_responses(proxy, add_traceparent)
    with serve_in_thread(host):
        assert run_workflow(client, "weekly").status == v1.RUN_STATUS_DONE
    assert observations == [("unset", span_id)] * 3
    assert trace_id in dict(proxy.calls)["DeleteWorkflow"]["traceparent"]


def test_a_blocking_handler_delegates(client):
    register_team(client)
    host = Host(concurrency=1)

    @host.step()
    def run_step(step):
        if step.bot.id == "chief" and step.turn == 1:
            step.delegate("dev", "Write it\nin Python")
            return None
        return step.text if step.bot.id == "chief" else f"Written {'in Python' in step.text}"

    with serve_in_thread(host):
        run = wait_for_run(client, client.workflow.delegate_task(task=v1.Task(title="Build")).run.id)
    assert "Written True" in run.outputs["result"]


def test_a_long_transcript_keeps_its_start_and_end(client):
    host = Host()

    @host.step()
    async def run_step(step):
        step.transcript.add_tool_result(step.transcript.add_tool_call("search", {"query": "é"}), "none", failed=True)
        for index in range(800):
            step.log(f"{index:<10000}")
        step.transcript.add_thought("x" * 20_000_000)
        step.transcript.add_message("last")
        return "Done"

    save_workflow(client, "flow")
    with serve_in_thread(host):
        run = run_workflow(client, "flow")
    entries, page = [], v1.GetTranscriptResponse()
    while not page.complete:
        page = client.workflow.get_transcript(run=run.id, node="work", offset=page.next_offset)
        entries += page.entries
    call, result, *_, thought, message = entries
    assert (call.tool, call.text, result.tool_call_id, result.failed) == (
        "search",
        '{"query": "é"}',
        call.tool_call_id,
        True,
    )
    assert (thought.kind, message.text) == (v1.TRANSCRIPT_ENTRY_KIND_THOUGHT, "last")
    assert {"0", "90", "720", "799"} <= {entry.text.strip() for entry in entries}


def test_retry_later_pauses_only_its_agent(client):
    save_workflow(client, "limited", agent="limited")
    save_workflow(client, "default")
    host, agents = Host(agents=["limited"], concurrency=1), []

    async def call_model():
        raise RetryLater(3600, "rate limit")

    @host.step()
    async def run_step(step):
        agents.append(step.bot.agent)
        if step.bot.agent:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(call_model())
        return "Done"

    with serve_in_thread(host):
        run_id = start_run(client, "limited")
        attempt = wait_until(lambda: client.workflow.list_attempts(run=run_id).attempts)[0]
        run_id = start_run(client, "limited")
        wait_until(lambda: client.workflow.get_run(run=run_id).run.nodes[0].status == v1.NODE_STATUS_READY)
        assert get_output(run_workflow(client, "default")) == "Done"
    assert (attempt.end, agents) == (v1.ATTEMPT_END_DEFERRED, ["limited", ""])


def test_a_host_with_a_token_file_waits_for_a_new_token(client, server, tmp_path, caplog):
    token_file = tmp_path / "token"
    token_file.write_text(server.token)
    host = Host(token_file=token_file)
    host.step()(lambda step: token_file.write_text("invalid") and "Done")
    save_workflow(client, "flow")
    with serve_in_thread(host):
        run_id = start_run(client, "flow")
        wait_until(lambda: "waiting for a new token" in caplog.text)
        token_file.write_text(server.token)
        assert get_output(wait_for_run(client, run_id)) == "Done"


def test_cancelling_serve_cancels_the_steps_and_leaves(client):
    async def serve_until_started():
        host, started, cancelled = Host(heartbeat_timeout=3600), asyncio.Event(), asyncio.Event()

        @host.step()
        async def run_step(step):
            started.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

        task = asyncio.create_task(host.serve())
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), cancelled.is_set()

    run_id = start_run(client, "weekly")
    assert run_async(serve_until_started()) == (True, True)
    assert wait_for_run(client, run_id).failure.code == v1.FAILURE_CODE_HOST_LOST


def test_misuse_is_reported():
    with pytest.raises(TypeError, match="delay is '3'"):
        copse.RetryLater("3")
    with pytest.raises(TypeError, match="output name 1,"):
        build_reply({1: "text"})
    for options in ({"concurrency": 0}, {"concurrency": 1.5}, {"heartbeat_timeout": 0.5}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Host(**options)
    host = Host()
    with pytest.raises(RuntimeError, match="no handler"):
        host.run()
    with pytest.raises(TypeError, match="parentheses"):
        host.step(print)
    host.step("missing")(print)
    with pytest.raises(ValueError, match="already registered"):
        host.step("missing")(print)
    with pytest.raises(copse.WorkflowNotFoundError):
        run_async(host.serve())
    with pytest.raises(RuntimeError, match="already been started"):
        host.run()
