"""Creates data that covers every row kind of the workflow service. Each run's title describes its final state."""

from deployment import Client, wait_until
from roster import USAGE

DEFAULT_HOST = "host-1"
RESERVED_HOST = "host-2"
PASS_CONDITION = {"output": "verdict", "eq": "pass"}


def make_node(node_id: str, inputs: tuple = (), outputs: tuple = (), **fields) -> dict:
    return {
        "id": node_id,
        "prompt": f"You are the {node_id}.",
        "inputs": [{"name": name} for name in inputs],
        "outputs": [{"name": name} for name in outputs],
    } | fields


def make_edge(source: str, target: str, **fields) -> dict:
    return {"source": source, "target": target} | fields


WRITER = make_node("writer", outputs=("draft",), role="Writes", model="small", tools=["github"])
CRITIC = make_node("critic", ("draft",), ("verdict",))
PUBLISHER = make_node("publisher", ("draft",), ("address",), position={"x": 400, "y": 120})
TO_CRITIC = make_edge("writer", "critic")
TO_PUBLISHER = make_edge("critic", "publisher")

LINEAR_GRAPH = {"nodes": [WRITER, PUBLISHER], "edges": [make_edge("writer", "publisher")]}
BRANCH_GRAPH = {"nodes": [WRITER, CRITIC, PUBLISHER], "edges": [TO_CRITIC, TO_PUBLISHER | {"when": PASS_CONDITION}]}
LOOP_GRAPH = BRANCH_GRAPH | {
    "edges": [TO_CRITIC, TO_PUBLISHER, make_edge("critic", "writer", loop={"max": 2, "until": PASS_CONDITION})]
}
RECOVERY_GRAPH = {
    "nodes": [WRITER, CRITIC | {"fail_once": True}, PUBLISHER],
    "edges": [TO_CRITIC, TO_PUBLISHER, make_edge("critic", "writer", on_fail={"max": 2})],
}
APPROVAL_GRAPH = {
    "nodes": [CRITIC | {"inputs": [], "approval": {"timeout_days": 3}}, WRITER],
    "edges": [make_edge("critic", "writer", when=PASS_CONDITION)],
    "max_concurrent": 1,
}


class WorkflowWriter:
    def __init__(self, client: Client):
        self.client = client
        # The steps that are assigned or offered to a host. No later poll returns them, so tests need their tokens.
        self.outstanding_steps = []

    def save_workflow(self, workflow_id: str, graph: dict, caller: str = "", **fields):
        self.client.call_workflows("SaveWorkflow", caller=caller, workflow={"id": workflow_id} | graph | fields)

    def start_run(self, workflow_id: str, title: str, brief: str = "A brief.", **fields) -> str:
        task = {"id": title.replace(" ", "-"), "title": title, "brief": brief}
        return self.client.call_workflows("StartRun", workflow=workflow_id, task=task, **fields)["run"]["id"]

    def wait_for_run(self, run: str, predicate):
        wait_until(f"run {run}", lambda: predicate(self.client.call_workflows("GetRun", run=run)["run"]))

    def wait_for_run_end(self, run: str):
        self.wait_for_run(run, lambda view: view["status"] in ("RUN_STATUS_DONE", "RUN_STATUS_FAILED"))

    def wait_for_node(self, run: str, status: str):
        self.wait_for_run(run, lambda view: any(node["status"] == f"NODE_STATUS_{status}" for node in view["nodes"]))

    def poll_step(self, run: str, host: str = DEFAULT_HOST, **fields) -> dict:
        """Polls for the next step of `run`. No other run of the same workflow may have a ready step."""
        workflow_id = self.client.call_workflows("GetRun", run=run)["run"]["workflowId"]
        request = {"host_id": host, "workflows": [workflow_id], "wait": "1s", "max_steps": 1} | fields
        [step] = wait_until(f"a step of {workflow_id}", lambda: self.client.call_hosts("Poll", **request)["steps"])
        assert step["runId"] == run, f"expected a step of run {run}, got {step}"
        return step

    def leave_step_outstanding(self, run: str, host: str = DEFAULT_HOST, **fields):
        step = self.poll_step(run, host, **fields)
        self.outstanding_steps.append({"namespace": self.client.namespace, "hostId": host, "step": step})

    def report_step(self, step: dict, host: str = DEFAULT_HOST, **report):
        self.client.call_hosts("Report", host_id=host, reports=[{"token": step["token"]} | report])

    def reply_to_steps(self, run: str, *texts: str):
        """Replies to the run's next steps in order. The text `failed` fails its step."""
        for text in texts:
            self.report_step(self.poll_step(run), reply={"text": text, "failed": text == "failed", "usage": USAGE})

    def write_backoff(self):
        """Pauses a run during a dispatch backoff. The clock must be in the past, so that the backoff has expired when a
        test resumes the run.
        """
        self.save_workflow("backoff", LINEAR_GRAPH)
        run = self.start_run("backoff", "paused after a refused offer")
        self.report_step(self.poll_step(run, confirm=True), refused={"reason": "busy"})
        self.client.call_workflows("PauseRun", run=run)

    def write_finished_runs(self):
        self.client.call_workflows("UpdateWorkflowSettings", max_concurrent_ceiling=16)
        self.save_workflow("branch", BRANCH_GRAPH)
        self.save_workflow("loop", LOOP_GRAPH, max_concurrent=12)
        for workflow_id, title, replies in (
            ("branch", "completed", ("A draft.", "pass", "An address.")),
            ("branch", "skipped a branch", ("A draft.", "OUTPUT verdict: reject")),
            ("branch", "needs a human", ("EARLY-END needs-human",)),
            ("branch", "already claimed", ("EARLY-END already-claimed",)),
            ("branch", "missing a verdict", ("A draft.", "No opinion.")),
            ("loop", "unmet loop", ("A draft.", "OUTPUT verdict: revise") * 2 + ("An address.",)),
        ):
            run = self.start_run(workflow_id, title)
            self.reply_to_steps(run, *replies)
            self.wait_for_run_end(run)

        retry_run = self.retry_failed_run("retried with success")
        self.reply_to_steps(retry_run, "pass", "An address.")
        self.wait_for_run_end(retry_run)
        self.save_workflow("branch", BRANCH_GRAPH, name="Branch", description="Replaces version 1.", triggers=["haiku"])
        self.wait_for_node(self.retry_failed_run("being retried"), "READY")

        self.save_workflow("deleted", LINEAR_GRAPH)
        self.client.call_workflows("DeleteWorkflow", workflow="deleted")
        self.client.call_workflows("DeleteWorkflow", workflow="weekly")

    def retry_failed_run(self, title: str) -> str:
        run = self.start_run("branch", title)
        self.reply_to_steps(run, "A draft.", "failed")
        self.wait_for_run_end(run)
        return self.client.call_workflows("RetryRun", run=run)["run"]["id"]

    def write_live_runs(self):
        self.save_workflow("chain", LINEAR_GRAPH, max_concurrent=8)
        run = self.start_run("chain", "paused")
        self.reply_to_steps(run, "A draft.")
        for method in ("PauseRun", "ResumeRun", "PauseRun"):
            self.client.call_workflows(method, run=run)
        self.leave_step_outstanding(self.start_run("chain", "reserved", host_id=RESERVED_HOST), RESERVED_HOST)
        self.leave_step_outstanding(
            self.start_run("chain", "started by a bot", caller="builder"), heartbeat_timeout="3600s"
        )
        self.leave_step_outstanding(self.start_run("chain", "offered"), confirm=True)

        self.save_workflow("queue", LINEAR_GRAPH, max_concurrent=1, same_host=True, step_timeout_minutes=120)
        self.reply_to_steps(self.start_run("queue", "bound to a host"), "A draft.")
        self.start_run("queue", "queued")
        self.start_run("queue", "queued with a long brief", brief="A long brief. " * 20)

        self.save_workflow("by-bot", LINEAR_GRAPH, caller="builder")
        self.wait_for_node(self.start_run("by-bot", "in a workflow by a bot"), "READY")
        invalid_input_graph = LINEAR_GRAPH | {
            "nodes": [WRITER, make_node("publisher", ("darft",), ("address",), bot_id="unknown")]
        }
        self.save_workflow("unprovidable", invalid_input_graph)
        self.wait_for_node(self.start_run("unprovidable", "with an unprovidable input"), "READY")

        self.reply_to_steps(self.start_run("loop", "in its second pass"), "A draft.", "OUTPUT verdict: revise")
        self.save_workflow("unmet-loop", LOOP_GRAPH)
        run = self.start_run("unmet-loop", "past an unmet loop")
        self.reply_to_steps(run, *("A draft.", "OUTPUT verdict: revise") * 2)

        self.save_workflow("recovery", RECOVERY_GRAPH)
        self.reply_to_steps(self.start_run("recovery", "recovering"), "A draft.", "failed", "failed")

        otherwise_edge = make_edge("critic", "editor", when={"otherwise": True})
        editor = make_node("editor", outputs=("draft",))
        self.save_workflow(
            "fork", {"nodes": [*BRANCH_GRAPH["nodes"], editor], "edges": [*BRANCH_GRAPH["edges"], otherwise_edge]}
        )
        self.reply_to_steps(self.start_run("fork", "past a skipped branch"), "A draft.", "pass")

        run = self.start_run("delivery", "reviewed and being tested")
        self.reply_to_steps(run, "A plan.", "Some copy.", "A patch.", "APPROVED")
        self.leave_step_outstanding(run)

    def write_approvals(self):
        self.save_workflow("approval", APPROVAL_GRAPH)
        runs = []
        for title in ("parked", "answered", "waiting for a slot"):
            runs.append(self.start_run("approval", title))
            self.wait_for_node(runs[-1], "AWAITING_ANSWER")
        for run in runs[1:]:
            self.client.call_workflows("AnswerStep", run=run, node="critic", attempt=1, outputs={"verdict": "pass"})

    def write_notices(self):
        """Creates undelivered withdrawal and release notices for a host that stopped polling, and a late reply in an
        active run.
        """
        run = self.start_run("chain", "stopped")
        self.poll_step(run, "host-3")
        self.client.call_workflows("StopRun", run=run)
        self.wait_for_run_end(run)

        self.save_workflow("late-reply", RECOVERY_GRAPH)
        run = self.start_run("late-reply", "with a late reply")
        self.reply_to_steps(run, "A draft.")
        step = self.poll_step(run, "host-4")
        self.client.call_hosts("Leave", host_id="host-4")
        self.report_step(step, "host-4", reply={"text": "pass"})

    def prepare_release(self):
        self.ending_step = self.poll_step(self.start_run("chain", "releasing"))

    def write_cards(self):
        card = {"title": "Write workflow:chain", "note": "A note.", "criteria": ["Short"], "tags": ["docs"]}
        run = self.client.call_workflows("IngestCard", card=card | {"id": "routed"})["runId"]
        self.wait_for_node(run, "READY")
        self.client.call_workflows("IngestCard", card={"id": "unrouted", "title": "Water the plants"})
        self.client.call_workflows("AssignCard", card={"id": "assigned", "title": "Build it"}, bot="builder")
        for status in ("open", "done"):
            self.client.call_workflows("IngestCard", card={"id": "closed", "title": "bot:builder", "status": status})

    def write_unconfirmed_leases(self):
        """Creates a pending lease and a pending release. Call it after `prepare_release`, with the tree service
        stopped.
        """
        self.report_step(self.ending_step, reply={"text": "EARLY-END open-pr"})
        self.start_run("chain", "leasing")
