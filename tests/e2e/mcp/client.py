"""Tests Copse with the official MCP client. Usage: `client.py TRANSPORT,MODE,ADDRESS...`.

Each argument names a server with an empty store. One process tests them all, because importing the client is slow.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

# Without `verify=False`, each plaintext client would load the system's certificates.
HTTP_OPTIONS = {"timeout": 60, "trust_env": False, "verify": False}
CREATE_TOOLS = {"create_child_bot", "create_child_bots", "create_team"}


@cache
def create_token(kind, *flags):
    return subprocess.check_output(["copse", "token", "--kind", kind, *flags], text=True).strip()


def build_headers(token, caller=None):
    return {"authorization": f"Bearer {token}"} | ({"copse-caller": caller} if caller else {})


def call_rpc(method, request):
    url = f"http://{ADDRESS}/copse.v1.{method}"
    return httpx2.post(url, json=request, headers=build_headers(create_token("owner")), **HTTP_OPTIONS)


def get_bot(name):
    return call_rpc("TreeService/GetBot", {"bot": name}).json()["bot"]


class Session:
    def __init__(self, client):
        self.client = client

    async def list_tool_names(self):
        return {tool.name for tool in (await self.client.list_tools()).tools}

    async def call_tool(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def assert_tool_error(self, expected_text, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error and expected_text in result.content[0].text, result


def read_documented_config(key, token):
    """Returns the client configuration under `key` in docs/mcp.md, with `token` and the server's address filled in."""
    settings = re.search(rf'^{{"{key}".*', Path("docs/mcp.md").read_text(), re.MULTILINE)[0]
    settings = settings.replace('TOKEN"}', token + '"}').replace("127.0.0.1:7070", ADDRESS)
    return json.loads(settings)[key]["copse"]


@asynccontextmanager
async def open_session(token, caller=None):
    http_config, stdio_config = read_documented_config("servers", token), read_documented_config("mcpServers", token)
    request_headers = http_config["headers"] | ({"copse-caller": caller} if caller else {})
    async with httpx2.AsyncClient(headers=request_headers, **HTTP_OPTIONS) as http:
        if TRANSPORT == "http":
            server = streamable_http_client(http_config["url"], http_client=http)
        else:
            stdio_config["args"] += ["--as", caller] if caller else []
            stdio_config["env"]["COPSE_ADDRESS"] = ADDRESS
            server = StdioServerParameters(**stdio_config)
        async with Client(server, mode=MODE) as client:
            yield Session(client)


def open_bot_session(name):
    return open_session(create_token("bot", "--bot", name))


async def test_team():
    call_rpc("TreeService/RegisterBot", {"id": "chief", "name": "Chief", "main": True}).raise_for_status()
    call_rpc("TreeService/UpdateSettings", {"maxDepth": 3}).raise_for_status()
    async with open_bot_session("Chief") as root:
        all_tools = await root.list_tool_names()
        assert all_tools > CREATE_TOOLS | {"move_bot", "define_workflow", "run_workflow", "open_channel"}
        created_team = await root.call_tool(
            "create_team", team="Release", members=["Coder: writes code", "Tester: runs tests"]
        )
        assert [member["bot"]["name"] for member in created_team["members"]] == ["Coder", "Tester"], created_team
        assert get_bot("Tester")["parentId"] == created_team["lead"]["id"]
        bot_requests = [{"name": "Chef", "role": "plans meals"}, {"name": "Banker", "role": "tracks the budget"}]
        batch = await root.call_tool("create_child_bots", requests=json.dumps(bot_requests))
        assert [response["bot"]["name"] for response in batch["responses"]] == ["Chef", "Banker"], batch
        assert (await root.call_tool("create_child_bot", **bot_requests[0]))["reused"]
        assert (await root.call_tool("find_bots", query="tests"))["bots"][0]["name"] == "Tester"
        await root.call_tool("move_bot", bot="chef", parent="Release Lead")
        children = (await root.call_tool("list_children", parent="Release Lead"))["children"]
        assert {child["name"] for child in children} == {"Coder", "Tester", "Chef"}
        await root.assert_tool_error("find_bots shows", "move_bot", bot="Nobody", parent="Chief")

    async with open_bot_session("Tester") as leaf:
        assert await leaf.list_tool_names() == all_tools - CREATE_TOOLS - {"move_bot"}
        await leaf.assert_tool_error("Only a root", "move_bot", bot="Tester", parent="Chief")
        await leaf.assert_tool_error("deepest level", "create_child_bot", name="Spare", role="waits", parent="Chief")
        await leaf.assert_tool_error('"caller": is unknown', "list_children", caller="chief")
        await leaf.assert_tool_error("descendants", "list_children", parent="Chief")
        assert (await leaf.call_tool("list_children"))["children"] == []

    async with open_bot_session("Release Lead") as lead:
        assert await lead.list_tool_names() == all_tools - {"move_bot"}
        spare_request = {"name": "Spare", "role": "waits", "parent": "Chief"}
        await lead.assert_tool_error("descendants", "create_child_bot", **spare_request)
        [rejected] = (await lead.call_tool("create_child_bots", requests=[spare_request]))["responses"]
        assert "descendants" in rejected["error_message"]
    assert call_rpc("TreeService/GetBot", {"bot": "Spare"}).status_code == 404


async def test_definitions():
    nodes = [
        {"id": "draft", "prompt": "Write a haiku.", "outputs": ["poem"]},
        {"id": "edit", "prompt": "Improve it.", "inputs": [{"name": "poem", "required": "true"}], "outputs": ["poem"]},
    ]
    async with open_bot_session("Chief") as root:
        invalid_edges = [{"source": "draft", "target": "edti"}]
        await root.assert_tool_error(
            "edges[0].target: ", "define_workflow", id="haiku", nodes=nodes, edges=invalid_edges
        )
        edges = [{"source": "draft", "target": "edit"}]
        await root.call_tool("define_workflow", id="haiku", nodes=nodes, edges=edges, maxConcurrent="1")
        assert "haiku" in [workflow["id"] for workflow in (await root.call_tool("list_workflows"))["workflows"]]

        saved = (await root.call_tool("get_workflow", workflow="haiku"))["workflow"]
        version = saved.pop("version")
        resaved = await root.call_tool("define_workflow", **saved, expected_version=version)
        assert resaved["workflow"]["version"] == version == 1


async def test_runs():
    async with open_bot_session("Chief") as root, open_bot_session("Tester") as leaf:
        await root.assert_tool_error("list_workflows", "run_workflow", workflow="sonnet", brief="Autumn")
        run = (await root.call_tool("run_workflow", workflow="haiku", brief="Autumn"))["run"]["id"]
        finished_run = (await root.call_tool("wait_run", run=run))["run"]
        assert finished_run["status"] == "done" and finished_run["nodes"][1]["outputs"] == {"poem": "leaves fall"}, (
            finished_run
        )
        await leaf.assert_tool_error("only the runs that its bot started", "wait_run", run=run)

        # No host polls for this workflow, so the run's bots stay leased.
        run = (await root.call_tool("run_workflow", workflow="weekly", brief="Autumn"))["run"]["id"]
        while (node := (await root.call_tool("wait_run", run=run, wait=0.1))["run"]["nodes"][0])["status"] != "ready":
            pass

    run_bot = f"run:{run}:{node['id']}"
    async with open_session(create_token("host"), run_bot) as step_session:
        tools = await step_session.list_tool_names()
        assert "post_event" in tools and not tools & (
            CREATE_TOOLS | {"run_workflow", "define_workflow", "open_channel"}
        )
        await step_session.assert_tool_error("own step", "run_workflow", workflow="haiku", brief="Winter")


async def test_channels():
    async with (
        open_bot_session("Chief") as root,
        open_bot_session("Tester") as leaf,
        open_session(create_token("bot", "--agent", "scout")) as scout,
    ):
        assert "add_concept" in (tools := await scout.list_tool_names()) and not tools & {"find_bots", "run_workflow"}
        channel = (await root.call_tool("open_channel", goal="Ship it", max_depth="1"))["channel"]["id"]
        await root.assert_tool_error("direct child", "add_concept", channel=channel, goal="Test it", owner="tester")
        await root.call_tool("move_bot", bot="Tester", parent="Chief")
        added = await root.call_tool("add_concept", channel=channel, id="test", goal="Test it", owner="tester")
        assert added["concept"]["owner"] == get_bot("Tester")["id"] and "note" not in added, added
        added = await root.call_tool("add_concept", channel=channel, id="look", goal="Look around", owner="scout")
        assert "taken as an agent's id" in added["note"]

        # A bot whose name equals an existing member's id must not take over that member's concepts.
        await root.call_tool("create_child_bot", name="Scout", role="explores")
        joined = await root.call_tool("join_channel", channel=channel, agent="scout", role="Peer")
        assert joined == {"member": {"agent": "scout", "role": "peer"}}, joined

        assert [concept["id"] for concept in (await leaf.call_tool("list_concepts", owner="Tester"))["concepts"]] == [
            "test"
        ]
        await leaf.call_tool("start_concept", channel_id=channel, concept_id="test")
        assert await leaf.call_tool("heartbeat") == {"open_concepts": 1}
        await leaf.call_tool("post_event", channel=channel, kind="COMMS", text="Half way", to="chief")
        await leaf.assert_tool_error(
            "only its owner", "finish_concept", channel=channel, concept="root", status="abandoned"
        )
        await leaf.assert_tool_error("is alive", "reclaim_concept", channel=channel, concept="look")
        await leaf.call_tool("finish_concept", channel=channel, concept="test", status="Done", result="All pass")
        await root.assert_tool_error("use its id", "handoff", channel=channel, to="Nobody")
        await root.call_tool("handoff", channel=channel, to="Tester")
        await root.call_tool("move_bot", bot="Tester", parent="Release Lead")

        child = (await scout.call_tool("spawn_channel", channel=channel, concept="look"))["channel"]["id"]
        await scout.call_tool("finish_concept", channel=child, concept="root", status="done", result="Clear")
        assert (await root.call_tool("get_concept", channel=channel, concept="look"))["concept"]["result"] == "Clear"
        assert "Half way" in [
            event.get("text") for event in (await root.call_tool("list_events", channel=channel))["events"]
        ]
        await root.call_tool("finish_concept", channel=channel, concept="root", status="done", result="Shipped")
        assert (await root.call_tool("get_channel", channel=channel))["channel"]["closed_at"]


def is_connection_rejected(token, caller):
    if TRANSPORT == "stdio":
        command = ["copse", "mcp", "--token", token, "--as", caller]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 4
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    response = httpx2.post(f"http://{ADDRESS}/mcp", json=ping, headers=build_headers(token, caller), **HTTP_OPTIONS)
    return response.status_code == (401 if token == "nonsense" else 403)


async def test_callers():
    assert is_connection_rejected(create_token("bot", "--bot", "Tester"), "chief")
    assert is_connection_rejected("nonsense", "chief")
    async with (
        open_session(create_token("host"), get_bot("Tester")["id"]) as leaf,
        open_session(create_token("owner")) as owner,
    ):
        await leaf.assert_tool_error("Only a root", "move_bot", bot="Tester", parent="Chief")
        assert not await leaf.list_tool_names() & CREATE_TOOLS
        await owner.call_tool("move_bot", bot="Tester", parent="Chief")
        assert await leaf.list_tool_names() > CREATE_TOOLS
        await owner.call_tool("open_channel", goal="Celebrate")


@contextmanager
def run_haiku_host():
    flags = ["--token", create_token("host"), "--workflow", "haiku", "--workspace", "shared"]
    with subprocess.Popen(["copse", "host", *flags, "--exec", "echo OUTPUT poem: leaves fall"]) as host:
        try:
            yield
        finally:
            host.kill()


async def run_tests():
    """Runs the tests, which share server state and must run in this order."""
    await test_team()
    await test_definitions()
    with run_haiku_host():
        await test_runs()
    await test_channels()
    await test_callers()


for connection in sys.argv[1:]:
    TRANSPORT, MODE, ADDRESS = connection.split(",")
    os.environ["COPSE_ADDRESS"] = ADDRESS
    # A bot's token is valid only on the server that has the bot.
    create_token.cache_clear()
    asyncio.run(run_tests())
    print("passed", connection, flush=True)
