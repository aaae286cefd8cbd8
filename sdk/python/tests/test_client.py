import asyncio
import pickle
import re
import socket
import subprocess
import threading

import grpc
import pytest
from support import WAIT_TIMEOUT, register_team, run_async, start_run, wait_until

import copse
from copse import AsyncClient, Client, v1
from copse.testing import TemporaryServer


class SynchronousAdapter:
    """Calls an `AsyncClient`, or a value from one, as if it were blocking, so that one test covers both clients."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        return SynchronousAdapter(getattr(self._target, name), self._runner)

    def __call__(self, *args, **kwargs):
        result = self._target(*args, **kwargs)
        return self._wait(result) if asyncio.iscoroutine(result) else self._iterate(result)

    def _wait(self, awaitable):
        return self._runner.run(asyncio.wait_for(awaitable, WAIT_TIMEOUT))

    def _iterate(self, iterator):
        while (item := self._wait(anext(iterator, None))) is not None:
            yield item


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    clients = []

    def create_client(*args, **options):
        is_async = request.param == "async"
        client = SynchronousAdapter(AsyncClient(*args, **options), runner) if is_async else Client(*args, **options)
        clients.append(client)
        return client

    with asyncio.Runner() as runner:
        yield create_client
        for client in clients:
            client.close()


@pytest.fixture
def closed_address():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def test_every_rpc_and_error_reason_is_generated():
    def to_snake_case(name):
        return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()

    files = {value.DESCRIPTOR.file for value in vars(v1).values() if isinstance(value, type)}
    services = [service for file in files for service in file.services_by_name.values()]
    assert len(services) >= 7
    for client in (Client(), AsyncClient()):
        for service in services:
            methods = getattr(client, to_snake_case(service.name.removesuffix("Service")))
            assert list(vars(methods)) == [to_snake_case(method.name) for method in service.methods]
    reasons = {f"ERROR_REASON_{error.reason}" for error in copse.CopseError.__subclasses__()}
    assert reasons == set(v1.ErrorReason.keys()[1:])


def test_an_error_has_its_class_reason_and_violations(connect):
    with pytest.raises(copse.BotNotFoundError, match=r"NOT_FOUND: .*nobody") as caught:
        connect().tree.get_bot(bot="nobody")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.code, error.is_transient) == ("BOT_NOT_FOUND", grpc.StatusCode.NOT_FOUND, False)
    with pytest.raises(copse.InvalidRequestError) as caught:
        connect().tree.list_bots(page_size=-1)
    assert [violation.field for violation in caught.value.violations] == ["page_size"]
    with pytest.raises(copse.TokenInvalidError):
        connect(token="").tree.list_bots()


def test_a_write_whose_response_is_lost_is_applied_once(connect, client, proxy):
    def lose_two_responses(method, responses):
        responses = list(responses)
        if len(proxy.calls) <= 2:
            raise ConnectionError
        return responses

    proxy.edit_responses = lose_two_responses
    run_ids = [start_run(connect(proxy.address), "weekly") for _ in range(2)]
    assert proxy.list_methods() == ["StartRun"] * 4
    assert sorted(run.id for run in client.workflow.list_runs.iterate()) == sorted(run_ids)


def test_a_chosen_idempotency_key_spans_clients(connect):
    request = v1.StartRunRequest(workflow="weekly", task=v1.Task(title="Once"))
    assert len({connect().workflow.start_run(request, idempotency_key="once").run.id for _ in range(2)}) == 1


def test_a_call_ends_at_its_deadline(connect, proxy, closed_address):
    with pytest.raises((copse.ServiceUnavailableError, copse.TimedOutError)):
        connect(closed_address, timeout=0.3).tree.list_bots()
    finished = threading.Event()
    proxy.edit_responses = lambda method, responses: finished.wait(WAIT_TIMEOUT) and responses
    with pytest.raises(copse.TimedOutError):
        connect(proxy.address).tree.list_bots(v1.ListBotsRequest(), timeout=0.2)
    finished.set()


def test_the_default_deadline_includes_the_requested_wait(client):
    prepare_call = client.with_options(timeout=5).workflow.wait_run._prepare_call
    assert [prepare_call(**fields)[2] for fields in ({"wait": {"seconds": 300}}, {"wait": {}}, {})] == [305, 5, 65]


def test_a_call_fails_over_to_a_live_replica(connect, server, closed_address):
    for _ in range(4):
        client = connect(f"{closed_address}, http://{server.address}/,{closed_address}")
        assert client.tree.register_bot(id="chief", name="Chief").bot.id == "chief"


def test_iterate_follows_every_page(connect, client, proxy):
    register_team(client)
    request = v1.ListBotsRequest(page_size=1)
    assert [bot.id for bot in connect(proxy.address).tree.list_bots.iterate(request)] == ["chief", "dev", "travel"]
    assert len(proxy.calls) >= 3 and not request.page_token


def test_a_large_response_is_whole(connect):
    client, brief = connect(), "🌳" * 1_040_000
    run_id = client.workflow.start_run(workflow="weekly", task=v1.Task(title="Large", brief=brief)).run.id
    client.workflow.save_workflow(
        workflow=v1.Workflow(id="weekly", name="Weekly", nodes=[v1.Node(id="write", prompt="🌳" * 60_000)])
    )
    response = client.workflow.get_run(run=run_id, with_workflow=True)
    assert response.ByteSize() > 4 << 20 and response.run.task.brief == brief and not response.omitted


def test_streams_are_iterators(connect, client):
    register_team(client)
    requests = [v1.CheckSendRequest(sender="dev", target=target) for target in ("chief", "travel")]
    verdicts = [response.verdict for response in connect().policy.stream_check_send(requests)]
    assert verdicts == [v1.VERDICT_ALLOW, v1.VERDICT_DENY]
    chunks = connect().workflow.get_whole_response(get_workflow=v1.GetWorkflowRequest(workflow="weekly"))
    assert v1.GetWorkflowResponse.FromString(b"".join(part.chunk for part in chunks)).workflow.id == "weekly"


def test_a_watch_yields_whole_changes_once_across_interruptions(connect, client, proxy):
    def split_and_interrupt(method, responses):
        """Sends each event in its own message. The first call ends in the snapshot, and the second after it."""
        call_count = len(proxy.calls)
        for response in map(v1.WatchTreeResponse.FromString, responses):
            for event in response.events:
                yield v1.WatchTreeResponse(events=[event], snapshot=response.snapshot).SerializeToString()
                if call_count == 1:
                    raise ConnectionError
            response.ClearField("events")
            yield response.SerializeToString()
            if call_count == 2:
                raise ConnectionError

    def summarize(change):
        return change.snapshot, [event.bot.id for event in change.events if event.HasField("bot")]

    register_team(client)
    proxy.edit_responses = split_and_interrupt
    changes = connect(proxy.address).tree.watch_tree()
    assert summarize(next(changes)) == (True, ["chief", "dev", "travel"])
    client.tree.update_bot(bot="dev", name="Coder")
    assert summarize(next(changes)) == (False, ["dev"])
    assert len(proxy.calls) == 3


def test_a_watch_restarts_from_a_snapshot_after_an_expired_cursor(connect, client):
    other_namespace = client.with_options(namespace="ahead")
    register_team(other_namespace)
    cursor = next(other_namespace.tree.watch_tree()).cursor
    assert next(connect().tree.watch_tree(cursor=cursor)).snapshot
    with pytest.raises(copse.WorkflowNotFoundError):
        next(connect().workflow.watch_runs(workflow="missing"))


def test_a_channel_watch_ends_when_the_channel_closes(connect):
    client = connect(caller="scout")
    channel_id = client.channel.open_channel(goal="Look").channel.id
    changes = client.channel.watch_channel(channel=channel_id)
    assert next(changes).snapshot
    client.channel.finish_concept(channel=channel_id, concept="root", status=v1.CONCEPT_STATUS_DONE, result="Seen")
    assert v1.CONCEPT_STATUS_DONE in [event.concept.status for change in changes for event in change.events]


def test_the_token_file_is_reread_and_outranks_the_token_variable(connect, server, tmp_path, monkeypatch):
    token_file = tmp_path / "token"
    token_file.write_text("invalid\n")
    monkeypatch.setenv("COPSE_TOKEN_FILE", str(token_file))
    client = connect()
    with pytest.raises(copse.TokenInvalidError):
        client.tree.list_bots()
    assert connect(token=server.token).workflow.list_workflows().workflows
    for change_file in (lambda: token_file.write_text(f"{server.token}\r\n"), token_file.unlink, token_file.touch):
        change_file()
        assert client.workflow.list_workflows().workflows


def test_tls_verifies_the_server(connect, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=copse"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with TemporaryServer(args=["--tls-cert", str(certificate), "--tls-key", str(key)]) as server:
        address = f"https://{server.address}"
        assert connect(address, token=server.token, tls_ca=certificate).workflow.list_workflows().workflows
        with pytest.raises((copse.ServiceUnavailableError, copse.TimedOutError)):
            connect(address, token=server.token, timeout=0.3).tree.list_bots()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "ftp://copse:1"}, "address is 'ftp://copse:1'"),
        ({"address": "copse:port"}, "address is"),
        ({"address": "copse:1,"}, "address is ''"),
        ({"timeout": 0}, "timeout is 0"),
        ({"token": "sec\nret"}, "^token must contain only printable ASCII characters$"),
        ({"tokn": "secret"}, "unexpected keyword argument 'tokn'"),
        ({"token_file": "/dev/null"}, "is empty"),
        ({"address": "https://copse", "tls_ca": "/dev/null"}, "no PEM certificate"),
    ],
)
def test_an_invalid_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Client(**options)


def test_only_the_original_client_closes_the_connections(client):
    client.with_options(timeout=WAIT_TIMEOUT).close()
    assert client.workflow.list_workflows().workflows
    with pytest.raises(TypeError, match="GetBotRequest"):
        client.tree.get_bot("chief")
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.tree.list_bots()


def test_a_channel_heartbeat_repeats_and_counts_usage_once(client, proxy):
    def lose_every_second_heartbeat(method, responses):
        responses = list(responses)
        if method == "Heartbeat" and len(proxy.calls) % 2:
            raise ConnectionError
        return responses

    def get_input_tokens():
        return client.channel.get_channel(channel=channel.id).channel.usage.input_tokens

    async def keep_heartbeat():
        async with AsyncClient(proxy.address, caller="scout") as scout, scout.keep_heartbeat(channel.id) as heartbeat:
            assert heartbeat.open_concepts == 1
            heartbeat.report_usage(input_tokens=5)
            wait_until(get_input_tokens)  # Blocks the event loop.
            heartbeat.report_usage(input_tokens=2)

    spec = v1.ChannelSpec(status_cadence={"seconds": 1})
    channel = client.with_options(caller="scout").channel.open_channel(goal="Look", spec=spec).channel
    proxy.edit_responses = lose_every_second_heartbeat
    run_async(keep_heartbeat())
    assert get_input_tokens() == 7


def test_a_channel_heartbeat_ends_when_the_channel_closes(client):
    scout = client.with_options(caller="scout")
    channel = scout.channel.open_channel(goal="Look", spec=v1.ChannelSpec(status_cadence={"seconds": 1})).channel
    with scout.keep_heartbeat(channel.id) as heartbeat:
        scout.channel.finish_concept(channel=channel.id, concept="root", status=v1.CONCEPT_STATUS_DONE, result="Seen")
        assert isinstance(wait_until(lambda: heartbeat.error), copse.ChannelClosedError)


def test_the_temporary_server_ignores_the_environment_and_reports_a_failed_start(monkeypatch, tmp_path):
    monkeypatch.setenv("COPSE_DATABASE_URL", "invalid")
    with TemporaryServer() as server, server.create_client() as client:
        client.tree.register_bot(id="chief", name="Chief")
        server.restart()
        assert client.with_options(token=server.create_token("host")).tree.get_bot(bot="chief").bot.name == "Chief"
    assert not server._directory.exists()
    with pytest.raises(RuntimeError, match="--no-such-flag"), TemporaryServer(args=["--no-such-flag"]):
        pass
    with pytest.raises(FileNotFoundError, match="COPSE_BIN"):
        TemporaryServer(tmp_path / "copse")
