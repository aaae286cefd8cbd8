"""Creates channel data that covers every row kind of the channel store."""

from deployment import Client, wait_until
from roster import USAGE

DONE = "CONCEPT_STATUS_DONE"
ABANDONED = "CONCEPT_STATUS_ABANDONED"


def open_channel(client: Client, goal: str, cadence: str = "86400s") -> str:
    spec = {
        "mission": "Ship the release",
        "rules": ["Cite sources"],
        "links": ["https://example.com/plan"],
        "max_depth": 2,
        "max_tokens": 1000000,
        "max_cost_micros": 5000000,
        "status_cadence": cadence,
    }
    request = {"goal": goal, "spec": spec, "session_id": "session-1", "intended_role": "editor"}
    return client.call_channels("OpenChannel", caller="editor", **request)["channel"]["id"]


def add_concept(client: Client, channel: str, concept: str, owner: str):
    client.call_channels("AddConcept", caller="editor", channel=channel, id=concept, goal=f"Do {concept}", owner=owner)


def finish_concept(client: Client, channel: str, concept: str, status: str = DONE, result: str = "Three fixes"):
    client.call_channels("FinishConcept", channel=channel, concept=concept, status=status, result=result)


def write_dead_agents(client: Client):
    """Creates one reclaimed concept, whose former owner is fenced, and one concept that is still reclaimable."""
    channel = open_channel(client, "Outlive two agents", cadence="1s")
    for agent in ("fenced", "silent"):
        add_concept(client, channel, f"task-of-{agent}", agent)

    def are_both_concepts_reclaimable() -> bool:
        client.clock.advance(milliseconds=500)
        client.call_channels("Heartbeat", caller="editor", channel=channel)
        return len(client.call_channels("ListConcepts", reclaimable=True)["concepts"]) == 2

    wait_until("two reclaimable concepts", are_both_concepts_reclaimable)
    client.call_channels("Reclaim", caller="editor", channel=channel, concept="task-of-fenced", new_owner="editor")


def write_open_and_closed_trees(client: Client):
    channel = open_channel(client, "Write the release notes")
    for agent, role in (("peer", "CHANNEL_ROLE_PEER"), ("observer", "CHANNEL_ROLE_OBSERVER")):
        client.call_channels("JoinChannel", caller="editor", channel=channel, agent=agent, role=role)
    for concept in ("proposed", "started", "done", "abandoned", "expanded", "rolled-up"):
        add_concept(client, channel, concept, "scout")
    client.call_channels("StartConcept", caller="scout", channel=channel, concept="started")
    finish_concept(client, channel, "done")
    finish_concept(client, channel, "abandoned", ABANDONED)
    for concept in ("expanded", "rolled-up"):
        child_channel = client.call_channels("SpawnChannel", caller="scout", channel=channel, concept=concept)[
            "channel"
        ]["id"]
        client.call_channels("Heartbeat", caller="scout", channel=child_channel, usage=USAGE)
    finish_concept(client, child_channel, "root")
    for kind in ("STATUS", "COMMS", "LOG"):
        client.call_channels("PostEvent", caller="scout", channel=channel, kind=f"CHANNEL_EVENT_KIND_{kind}", text=kind)
    client.call_channels("Handoff", caller="editor", channel=channel, to="peer", note="Your turn")
    client.call_channels("FinishConcept", channel=channel, concept="root", when_settled=True, result="Sealed")

    for status in (DONE, ABANDONED):
        channel = open_channel(client, "Close at once")
        add_concept(client, channel, "only", "scout")
        finish_concept(client, channel, "only", status)
        finish_concept(client, channel, "root", status)


def write_omitted_text(client: Client):
    """Closes a channel with over 1 MiB of results, so that one concept is stored in a separate archive row."""
    channel = open_channel(client, "Give long results")
    for concept in ("first", "second", "third"):
        add_concept(client, channel, concept, "scout")
        finish_concept(client, channel, concept, result="\N{DECIDUOUS TREE}" * 90000)
    finish_concept(client, channel, "root")
