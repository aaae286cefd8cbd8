"""Runs `examples/python` against the real frameworks, with a scripted model on loopback."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import WAIT_TIMEOUT, save_workflow, start_run, wait_until

from copse import v1

REPOSITORY_ROOT = Path(__file__).resolve().parents[3]


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        response = self.server.responses.pop(0)
        self.send_response(429 if "error" in response else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as model:
        model.requests, model.responses = [], []
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        yield model
        model.shutdown()


@pytest.fixture
def spawn_example(environment, server, model, tmp_path):
    processes = []
    variables = environment | {
        "COPSE_TOKEN": server.create_token("host"),
        "HOME": str(tmp_path),
        "OPENAI_API_KEY": "dummy",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
    }

    def spawn_process(name):
        command = [sys.executable, REPOSITORY_ROOT / "examples/python" / name]
        processes.append(subprocess.Popen(command, env=variables, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield spawn_process
    for process in processes:
        process.kill()
        process.wait()


def build_completion(text):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    return {"id": text, "object": "chat.completion", "model": "scripted", "choices": [choice], "usage": usage}


def build_response(**item):
    return {"id": "response", "object": "response", "model": "scripted", "status": "completed", "output": [item]}


def test_a_langgraph_graph_is_a_step(client, model, spawn_example):
    def wait_for_attempt(run_id):
        wait_until(lambda: host.poll() is not None or client.workflow.list_attempts(run=run_id).attempts)
        return client.workflow.list_attempts(run=run_id).attempts[0]

    model.responses = [build_completion("Draft"), build_completion("Final"), {"error": {"message": "Slow down"}}]
    save_workflow(client, "flow", prompt="Write briefly.", model="scripted")
    host = spawn_example("langgraph_step.py")

    run_id = start_run(client, "flow")
    attempt = wait_for_attempt(run_id)
    assert (attempt.reply.text, attempt.usage) == ("Final", v1.Usage(input_tokens=20, output_tokens=4))
    transcript = client.workflow.get_transcript(run=run_id, node="work").entries
    assert [entry.text for entry in transcript] == ["Draft", "Final"]
    prompt, task, draft, _ = (message["content"] for message in model.requests[1]["messages"])
    assert "Write briefly." in prompt and "A task" in task and draft == "Draft"

    deferral = wait_for_attempt(start_run(client, "flow"))
    assert deferral.end == v1.ATTEMPT_END_DEFERRED and "Slow down" in deferral.reason
    host.terminate()
    assert host.wait(WAIT_TIMEOUT) == 0


def test_the_send_check_guards_handoffs(client, model, spawn_example):
    for index, target in enumerate(["travel", "chief", "travel"]):
        call = {"call_id": f"call{index}", "name": f"transfer_to_{target}", "arguments": "{}"}
        model.responses.append(build_response(type="function_call", **call))
    content = [{"type": "output_text", "text": "Booked.", "annotations": []}]
    model.responses.append(
        build_response(type="message", id="last", role="assistant", status="completed", content=content)
    )

    output, _ = spawn_example("guarded_handoffs.py").communicate(timeout=WAIT_TIMEOUT)
    expected_lines = ["dev -> travel: DENY", "dev -> chief: ALLOW", "chief -> travel: ALLOW", "travel: Booked."]
    assert output.splitlines() == expected_lines
    # After the denial, the same agent continues, and reads the explanation.
    assert model.requests[1]["instructions"] == model.requests[0]["instructions"]
    assert model.requests[1]["input"][-1]["output"] == client.check_send("dev", "travel").explanation
