"""Records a release's responses to every read of a store."""

from deployment import Client
from roster import USAGE
from workflows import LINEAR_GRAPH

PAGE_OPTIONS = {"page_size": 1000}


class Recorder:
    def __init__(self, client: Client, calls: list[dict]):
        self.client = client
        self.calls = calls

    def record_call(self, rpc: str, caller: str = "", idempotency_key: str = "", **request) -> dict:
        response = self.client.call_rpc(rpc, caller, idempotency_key, **request)
        headers = self.client.get_headers(caller, idempotency_key)
        self.calls.append({"rpc": rpc, "headers": headers, "request": request, "response": response})
        assert not response.get("nextPageToken"), f"{rpc} returned more than one page"
        return response

    def record_roster(self):
        self.record_call("TreeService/GetSettings")
        self.record_call("TreeService/ListReorgs")
        self.record_call("TreeService/ListBots", archived=True, **PAGE_OPTIONS)
        for bot in self.record_call("TreeService/ListBots", **PAGE_OPTIONS)["bots"]:
            self.record_call("TreeService/GetBot", bot=bot["id"])
            if bot["childCount"]:
                self.record_call("TreeService/ListChildren", parent=bot["id"], **PAGE_OPTIONS)
                self.record_call("TreeService/GetUsage", bot=bot["id"], **PAGE_OPTIONS)

    def record_channels(self):
        self.record_call("ChannelService/ListConcepts", **PAGE_OPTIONS)
        self.record_call("ChannelService/ListChannels", caller="scout", closed=True, **PAGE_OPTIONS)
        for closed in (False, True):
            roots = self.record_call("ChannelService/ListChannels", closed=closed, roots_only=True, **PAGE_OPTIONS)
            for root in roots["channels"]:
                for channel in self.record_call("ChannelService/GetLineage", channel=root["id"], **PAGE_OPTIONS)[
                    "channels"
                ]:
                    self.record_channel(channel["id"])

    def record_channel(self, channel: str):
        concepts = self.record_call("ChannelService/GetChannel", channel=channel)["channel"]["concepts"]
        omitted_concept_ids = [concept["id"] for concept in concepts if concept["textOmitted"]]
        for concept in omitted_concept_ids:
            self.record_call("ChannelService/GetConcept", channel=channel, concept=concept)
        # Skip the events of a channel with omitted text: they repeat the long texts and span several pages.
        if not omitted_concept_ids:
            self.record_call("ChannelService/ListEvents", channel=channel, **PAGE_OPTIONS)

    def record_workflows(self):
        self.record_call("WorkflowService/GetWorkflowSettings")
        self.record_call("WorkflowService/ListCards", **PAGE_OPTIONS)
        # A workflow that is recreated continues from the deleted workflow's version number.
        self.record_call("WorkflowService/SaveWorkflow", workflow={"id": "deleted"} | LINEAR_GRAPH, validate_only=True)
        for status in ("RUN_STATUS_DONE", "RUN_STATUS_FAILED"):
            self.record_call("WorkflowService/ListRuns", status=status, **PAGE_OPTIONS)
        template_ids = {template["id"] for template in self.client.call_workflows("ListTemplates")["templates"]}
        for workflow in self.client.call_workflows("ListWorkflows", **PAGE_OPTIONS)["workflows"]:
            # A factory workflow is not stored, so its graph and its runs' views may differ between releases.
            if workflow["id"] in template_ids:
                for run in self.client.call_workflows("ListRuns", workflow=workflow["id"], **PAGE_OPTIONS)["runs"]:
                    self.record_call("WorkflowService/ListAttempts", run=run["id"], **PAGE_OPTIONS)
            else:
                self.record_workflow(workflow["id"])

    def record_workflow(self, workflow: str):
        self.record_call("WorkflowService/GetWorkflow", workflow=workflow)
        self.record_call("WorkflowService/ListLanes", workflow=workflow)
        self.record_call("WorkflowService/ListLeases", workflow=workflow, **PAGE_OPTIONS)
        for run in self.record_call("WorkflowService/ListRuns", workflow=workflow, **PAGE_OPTIONS)["runs"]:
            self.record_call("WorkflowService/GetRun", run=run["id"], with_workflow=True)
            self.record_call("WorkflowService/ListAttempts", run=run["id"], **PAGE_OPTIONS)
            self.record_call("WorkflowService/ListRunEvents", run=run["id"], **PAGE_OPTIONS)

    def record_repeated_writes(self, finished_run: str):
        """Repeats a turn end and a released lease. The store detects both as duplicates, so the revision does not
        change.
        """
        turn_end = {"turn_id": "last", "usage": USAGE}
        self.record_call("TreeService/RecordActivity", events=[{"bot_id": "builder", "turn_end": turn_end}])
        lease = {"run_id": finished_run, "version": 9, "bots": [{"node_id": "writer"}]}
        self.record_call("LeaseService/LeaseBots", leases=[lease])

    def record_run_bots(self, leases: list[dict]):
        """Records `CheckTool` for each leased bot, which exposes the tree service's copy of the lease's connector
        limits.
        """
        for bot in (bot["id"] for lease in leases for bot in lease["bots"]):
            self.record_call("PolicyService/CheckTool", bot=bot, tool="mcp__github__create_issue")
