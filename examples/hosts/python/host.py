"""An example Copse host: registers its bots, watches the tree, checks each message's permission, and runs steps."""

import asyncio
import os
import re
import sys
import threading

from copse import Client, CopseError, Host, Step, Verdict, v1

host = Host(concurrency=8, heartbeat_timeout=float(os.environ.get("COPSE_HEARTBEAT_TIMEOUT", "60")))
client = Client()
conversations: dict[str, list[str]] = {}


async def ask_model(bot: v1.StepBot, conversation: list[str], credential: str) -> str:
    """Call your model here, with `bot.model` and `bot.prompt`. `conversation` alternates user and model turns.

    Give the model's tools `credential` as their `COPSE_TOKEN`, never this host's token.
    """
    await asyncio.sleep(float(os.environ.get("THINK_SECONDS", "0")))
    if "Pretend to fail" in conversation[-1]:
        raise RuntimeError("the model is out of order")
    if approval_match := re.search(
        r'(?s)Pretend to approve.*compared with: "([^"]+)".*OUTPUT (\w+):', conversation[-1]
    ):
        return f"OUTPUT verdict: {approval_match[1]}\nOUTPUT {approval_match[2]}: No findings."
    return f"{bot.name} read {len(conversation[-1])} characters."


@host.step()
async def run_step(step: Step) -> str:
    print(f"started {step.node_id}")
    conversation = [*conversations.get(step.bot.id, []), step.text]
    try:
        reply = await ask_model(step.bot, conversation, step.credential)
    except asyncio.CancelledError:
        print(f"dropped {step.node_id}")
        raise
    conversations[step.bot.id] = [*conversation, reply]
    print(f"finished {step.node_id}: {reply!r}")
    return reply


@host.on_release
async def discard_conversations(release: v1.Release) -> None:
    for bot_id in release.bot_ids:
        conversations.pop(bot_id, None)
    print(f"released {release.run_id}")


def watch_tree() -> None:
    bots: dict[str, v1.Bot] = {}
    for change in client.tree.watch_tree():
        if change.snapshot:
            bots.clear()
        for event in change.events:
            if event.HasField("bot"):
                bots[event.bot.id] = event.bot
                print(f"tree: {' > '.join(event.bot.path)}")
            elif event.HasField("removed_bot_id"):
                bots.pop(event.removed_bot_id, None)
        print(f"the tree has {len(bots)} bots")


def is_allowed_by_host_policy(sender: str, target: str) -> bool:
    """The host's own policy, used when Copse abstains. Allows only messages between the owner and a local bot."""
    return "owner" in (sender, target) and not any(principal.startswith("@") for principal in (sender, target))


def send_message(sender: str, target: str, text: str) -> None:
    try:
        decision = client.with_options(timeout=2).check_send(sender, target)
    except CopseError as error:
        print(f"refused {sender} -> {target}: no verdict ({error.code.name})")
        return
    if decision.allowed or (decision.verdict == Verdict.ABSTAIN and is_allowed_by_host_policy(sender, target)):
        print(f"delivered {sender} -> {target}: {text}")
    else:
        print(f"refused {sender} -> {target}: {decision.explanation or 'this host does not allow it'}")


def read_messages() -> None:
    """A placeholder for your bots' messaging tool: sends each line of standard input as a message."""
    with open(sys.stdin.fileno(), errors="replace", closefd=False) as lines:
        for line in lines:
            match line.strip().split(maxsplit=2):
                case [sender, target, text]:
                    send_message(sender, target, text)
                case _:
                    print("type SENDER TARGET TEXT")


try:
    # Registering an existing id does not move the bot, so this is idempotent.
    client.tree.register_bot(id="chief", name="Chief", main=True)
    client.tree.register_bot(id="dev", name="Developer", role="Writes code")
    client.tree.register_bot(id="travel", name="Travel", role="Books trips")
    for function in (watch_tree, read_messages):
        threading.Thread(target=function, daemon=True).start()
    host.run()
except CopseError as error:
    sys.exit(str(error))
