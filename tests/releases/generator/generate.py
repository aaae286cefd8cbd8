"""Generates a release's test stores and records its response to every read request. See CONTRIBUTING.md."""

import argparse
import gzip
import json
import sys
import tempfile
import threading
from datetime import datetime
from http.server import HTTPServer
from pathlib import Path

import channels
import roster
from coverage import find_missing_coverage
from deployment import Client, Clock, Deployment, wait_until
from responses import Recorder
from stores import PostgresStore, SqliteStore
from workflows import WorkflowWriter

# Every active deadline and expiry in the stores is after FUTURE_TIME, so none is due when a test opens them.
FUTURE_TIME = datetime(2500, 1, 1)
PAST_TIME = datetime(2020, 1, 1)
# The same data is written to two sets of namespaces. One keeps it in the log; in the other, a checkpoint moves it to
# the state table.
NAMESPACE_PREFIXES = ("logged", "checkpointed")
NAMESPACE_SUFFIXES = ("", "-placement", "-questions")
CHECKPOINT_INTERVAL = 512
IDEMPOTENT_WRITES = {
    "TreeService/RegisterBot": {"name": "Keyed", "standalone": True},
    "ChannelService/OpenChannel": {"goal": "Open once"},
    "WorkflowService/StartRun": {"workflow": "queue", "task": {"title": "started with a key"}},
}


def force_checkpoint(write_padding):
    """Calls `write_padding` with 0 and 1 alternately until the last commit's revision triggers a checkpoint."""
    index = 0
    while int(write_padding(index % 2)["revision"]) % CHECKPOINT_INTERVAL:
        index += 1


def force_roster_checkpoint(client: Client):
    force_checkpoint(lambda parity: client.call_tree("UpdateSettings", pin_days=20 + parity))


def write_classification_requests(deployment: Deployment, clients: list[Client]):
    with HTTPServer(("127.0.0.1", 0), roster.ClassifierHandler) as classifier:
        classifier.request_count = 0
        threading.Thread(target=classifier.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{classifier.server_port}/v1"
        deployment.stop_service("copse-tree")
        deployment.start_service("copse-tree", "--classifier-url", url, "--classifier-model", "mock")
        for client in clients:
            roster.write_waiting_bots(client)
        # A namespace sends its second classifier request only after the result of its first is committed.
        wait_until("two classifier requests per namespace", lambda: classifier.request_count == 2 * len(clients))
        deployment.stop_service("copse-tree")
        classifier.shutdown()
    deployment.start_service("copse-tree")
    for client in clients:
        roster.write_pending_classification(client)


def write_store(deployment: Deployment, clock: Clock) -> list[dict]:
    """Writes all the data, and returns the steps that are still assigned or offered to hosts."""
    main_clients, placement_clients, classification_clients = (
        [Client(deployment, prefix + suffix, clock) for prefix in NAMESPACE_PREFIXES] for suffix in NAMESPACE_SUFFIXES
    )
    writers = [WorkflowWriter(client) for client in main_clients]
    for writer in writers:
        writer.write_backoff()

    clock.set_time(FUTURE_TIME)
    for write_day, day_count in ((roster.write_first_day, 2), (roster.write_third_day, 8), (roster.write_last_day, 0)):
        for client in main_clients:
            write_day(client)
        clock.advance(days=day_count)
    for client in placement_clients:
        roster.write_placements(client)
    write_classification_requests(deployment, classification_clients)

    for client in main_clients:
        channels.write_dead_agents(client)
    for client, writer in zip(main_clients, writers, strict=True):
        channels.write_open_and_closed_trees(client)
        writer.write_finished_runs()
        writer.write_live_runs()
        writer.write_approvals()
        writer.write_notices()
        writer.prepare_release()
        writer.write_cards()
        for rpc, request in IDEMPOTENT_WRITES.items():
            client.call_rpc(rpc, idempotency_key="once", **request)

    client = Client(deployment, NAMESPACE_PREFIXES[1])
    channels.write_omitted_text(client)
    channel = channels.open_channel(client, "Force a checkpoint")
    usage = {"input_tokens": 1}
    force_checkpoint(lambda _: client.call_channels("Heartbeat", caller="editor", channel=channel, usage=usage))
    for suffix in NAMESPACE_SUFFIXES:
        force_roster_checkpoint(Client(deployment, NAMESPACE_PREFIXES[1] + suffix))

    deployment.stop_service("copse-tree")
    for writer in writers:
        writer.write_unconfirmed_leases()
    force_checkpoint(lambda parity: client.call_workflows("UpdateWorkflowSettings", max_concurrent_ceiling=20 + parity))
    return [step for writer in writers for step in writer.outstanding_steps]


def record_responses(deployment: Deployment) -> dict:
    """Records each service's responses while the other is stopped, so that no pending lease gets confirmed."""
    tree_calls, workflow_calls = [], []
    deployment.stop_service("copse-tree")
    leases, finished_runs = {}, {}
    for prefix in NAMESPACE_PREFIXES:
        recorder = Recorder(Client(deployment, prefix), workflow_calls)
        recorder.record_workflows()
        leases[prefix] = recorder.client.call_workflows("ListLeases", page_size=1000)["leases"]
        finished_runs[prefix] = recorder.client.call_workflows("ListRuns", status="RUN_STATUS_DONE")["runs"][0]["id"]
        rpc = "WorkflowService/StartRun"
        recorder.record_call(rpc, idempotency_key="once", **IDEMPOTENT_WRITES[rpc])
    deployment.stop_service("copse-workflow")
    deployment.start_service("copse-tree")
    for prefix in NAMESPACE_PREFIXES:
        for suffix in NAMESPACE_SUFFIXES:
            Recorder(Client(deployment, prefix + suffix), tree_calls).record_roster()
        recorder = Recorder(Client(deployment, prefix), tree_calls)
        recorder.record_channels()
        recorder.record_run_bots(leases[prefix])
        recorder.record_repeated_writes(finished_runs[prefix])
        # flybot-dev was moved during a turn that is still open, so it may still message its former parent.
        recorder.record_call("PolicyService/CheckSend", sender="flybot-dev", target="chief")
        for rpc in ("TreeService/RegisterBot", "ChannelService/OpenChannel"):
            recorder.record_call(rpc, idempotency_key="once", **IDEMPOTENT_WRITES[rpc])
    return {"treeCalls": tree_calls, "workflowCalls": workflow_calls}


def generate_files(store, arguments: argparse.Namespace, clock: Clock):
    store.set_clock(clock)
    with Deployment(arguments.bin_directory, store.arguments, clock) as deployment:
        outstanding_steps = write_store(deployment, clock)
    store.set_clock(None)
    if missing_items := find_missing_coverage(store, arguments.source_directory):
        sys.exit("\n".join(missing_items))

    files = store.dump_sql()
    with Deployment(arguments.bin_directory, store.arguments, None) as deployment:
        responses = record_responses(deployment) | {"heldSteps": outstanding_steps}
    assert store.dump_sql() == files, "the store changed while it was read with the system clock"
    files["responses.json"] = json.dumps(responses, ensure_ascii=False, separators=(",", ":"))

    directory = arguments.output_directory / store.name
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-directory", type=Path, required=True, help="the release's three executables")
    parser.add_argument("--source-directory", type=Path, required=True, help="a checkout of the release")
    parser.add_argument("--database-url", required=True, help="a superuser of a PostgreSQL server on this machine")
    parser.add_argument("--output-directory", type=Path, required=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # The PostgreSQL server runs as another user and must be able to read the clock file.
        directory.chmod(0o755)
        for store in (SqliteStore(directory / "data"), PostgresStore(arguments.database_url)):
            with store:
                generate_files(store, arguments, Clock(directory / "clock", PAST_TIME))


if __name__ == "__main__":
    main()
