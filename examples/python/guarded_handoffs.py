"""Guards the OpenAI Agents SDK's handoffs with the send check. Each agent is named with its bot's id."""

import asyncio
import sys

from agents import Agent, RunContextWrapper, Runner, handoff

from copse import AsyncClient


class HandoffDeniedError(Exception):
    pass


def explain_denial(context: RunContextWrapper[None], error: Exception) -> str:
    """Shows the model why it cannot hand off. Any other error, such as a failed check, ends the run."""
    if isinstance(error, HandoffDeniedError):
        return str(error)
    raise error


def add_guarded_handoff(client: AsyncClient, sender: Agent[None], target: Agent[None]) -> None:
    async def check_handoff(context: RunContextWrapper[None]) -> None:
        decision = await client.check_send(sender.name, target.name)
        print(f"{sender.name} -> {target.name}: {decision.verdict.name}")
        if not decision.allowed:
            raise HandoffDeniedError(decision.explanation or "This handoff is not allowed.")

    sender.handoffs.append(handoff(target, on_handoff=check_handoff, failure_error_function=explain_denial))


async def main(question: str) -> None:
    async with AsyncClient() as client:
        # `dev` and `travel` become children of `chief`, so neither may hand off to the other.
        roles = {"chief": "Routes requests", "dev": "Writes code", "travel": "Books trips"}
        agents = {}
        for bot_id, role in roles.items():
            await client.tree.register_bot(id=bot_id, name=bot_id, role=role, main=bot_id == "chief")
            agents[bot_id] = Agent[None](name=bot_id, instructions=f"Your role: {role}.", handoff_description=role)
        for sender in agents.values():
            for target in agents.values():
                if sender is not target:
                    add_guarded_handoff(client, sender, target)

        result = await Runner.run(agents["dev"], question)
        print(f"{result.last_agent.name}: {result.final_output}")


asyncio.run(main(" ".join(sys.argv[1:]) or "Book me a flight to Oslo."))
