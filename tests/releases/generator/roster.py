"""Creates data that covers every row kind of the roster. Uses several namespaces, since a journal keeps 5 entries."""

import json
from http.server import BaseHTTPRequestHandler

from deployment import Client

# Domains whose leads are created explicitly. The first daily tidy creates the lead of the Life domain.
DOMAINS = ("Business", "Design", "Dev", "Finance", "Learning", "Research", "Writing")
# Classifier requests are sent in bot id order, and this id sorts first.
CLASSIFIED_BOT = "Blorzax"
USAGE = {"input_tokens": 5200, "output_tokens": 310, "cost_micros": 20250}


class ClassifierHandler(BaseHTTPRequestHandler):
    """A mock classifier. Classifies `CLASSIFIED_BOT` and returns 500 for other bots, whose requests stay claimed."""

    def do_POST(self):
        is_classified_bot = CLASSIFIED_BOT.encode() in self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200 if is_classified_bot else 500)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": "finance"}}]}).encode())
        self.server.request_count += 1

    def log_message(self, *arguments):
        pass


def register_bot(client: Client, name: str, **fields):
    client.call_tree("RegisterBot", id=name.lower().replace(" ", "-"), name=name, **fields)


def record_turn(client: Client, bot: str, turn_id: str):
    turn = {"turn_id": turn_id}
    events = [{"turn_start": turn}, {"tool": "git_commit"}, {"turn_end": turn | {"usage": USAGE}}]
    client.call_tree("RecordActivity", events=[event | {"bot_id": bot} for event in events])


def run_daily_tidy(client: Client):
    """Triggers the daily tidy: every write first processes the deadlines that have expired."""
    client.call_tree("EnsureRoot")


def write_first_day(client: Client):
    """Registers bots that the first daily tidy renames, merges, groups and marks idle."""
    client.call_tree("UpdateSettings", max_children=32, idle_days=1, archive_idle_days=1, bypass_social=True)
    register_bot(client, "Chief", main=True, role="Runs the team", granted=True)
    register_bot(client, "Builder", label="Builds", prompt="Be brief.", granted=True, connectors={"github": False})
    register_bot(client, "Tester", role="Runs the tests and reports bugs")
    register_bot(client, "Tester Bot", role="Runs the tests and reports bugs")
    for name in ("Archive-Editor", "Cooking", "Shopping", "Grocery", "Budget"):
        register_bot(client, name)
    client.call_tree("UpdateBot", bot="tester", memory=["Prefers small patches."])
    client.call_tree("UpdateBot", bot="tester-bot", memory=["The nightly build is slow."])
    record_turn(client, "tester-bot", "first")


def write_third_day(client: Client):
    """Keeps two bots active, so that the second daily tidy marks them idle and archives others."""
    run_daily_tidy(client)
    for bot in ("tester", "budget"):
        record_turn(client, bot, "second")


def write_last_day(client: Client):
    run_daily_tidy(client)
    client.call_tree("DismissReorg", id=client.call_tree("ListReorgs")["reorgs"][0]["id"])
    register_bot(client, "Loner", standalone=True)
    register_bot(client, "Hermit", standalone=True)
    register_bot(client, "Outpost", root=True)
    client.call_tree("MoveBot", bot="loner", parent="builder")

    for name in ("FlyBot Dev", "FlyBot Writer", "FlyBot Designer"):
        register_bot(client, name)
    client.call_tree("RecordActivity", events=[{"bot_id": "flybot-dev", "turn_start": {"turn_id": "open"}}])
    client.call_tree("Tidy")
    register_bot(client, "Director", main=True)

    for index, team in enumerate((*DOMAINS, "Personal", "Work", "Kitchen")):
        members = [f"Worker {number}: Handles queue {number}" for number in (2 * index, 2 * index + 1)]
        client.call_tree("CreateTeam", team=team, parent="outpost", members=members)
    register_bot(client, "Design Lead")
    client.call_tree("LinkRemote", handle="@partner", name="Partner", role="Translates", parent="builder")
    record_turn(client, "builder", "last")


def write_placements(client: Client):
    """Exceeds a low `max_children`, so that bots wait and are regrouped. Then creates a team and undoes that."""
    client.call_tree("UpdateSettings", max_children=2)
    for name in ("Budget", "Garden", "Wanderer"):
        register_bot(client, name)
    client.call_tree("MoveBot", bot="wanderer", parent="budget")
    client.call_tree("UpdateSettings", max_children=4)
    for name in ("Quuxer", "Frobber", "Glorper"):
        register_bot(client, name)
    for name, role in (("Tutor", "Teaches maths"), ("Coach", "Teaches chess")):
        client.call_tree("CreateChild", name=name, role=role, parent="budget")
    client.call_tree("RemoveBot", bot="budget")
    client.call_tree("CreateChild", name="Shop Lead", role="Manages the shop", parent="garden")
    client.call_tree(
        "CreateTeam", team="Shop", parent="garden", members=["Cashier: Takes payments", "Buyer: Buys stock"]
    )
    members = {"Painter": "Paints fences", "Joiner": "Mends gates"}
    for name, role in members.items():
        client.call_tree("CreateChild", name=name, role=role, parent="wanderer")
    client.call_tree(
        "CreateTeam", team="Fences", parent="wanderer", members=[": ".join(member) for member in members.items()]
    )
    client.call_tree("UndoReorg")


def write_waiting_bots(client: Client):
    """Registers two bots with no root, so that both wait for placement and are sent to the classifier."""
    client.call_tree("UpdateSettings", auto_root=False, model_classify=True)
    for name in (CLASSIFIED_BOT, "Xylquor"):
        register_bot(client, name)


def write_pending_classification(client: Client):
    """Registers a bot whose classification stays pending. The tree service must be running without a classifier."""
    register_bot(client, "Vrembix")
