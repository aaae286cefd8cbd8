"""Which steps a host's polls request."""

import time

from copse import v1
from copse._host.connection import HostConnection
from copse._host.results import RetryLater, to_duration

MAX_POLL_STEPS = 256
POLL_WAIT = 20.0


class PollFilter:
    """Builds polls, without the agents that `RetryLater` has paused. The default agent has the empty name."""

    def __init__(self, connection: HostConnection, template: v1.PollRequest) -> None:
        self._connection = connection
        self._template = template
        # The monotonic time at which each agent's pause ends, and its reason.
        self._pauses: dict[str, tuple[float, str]] = {}

    def pause_agent(self, agent: str, deferral: RetryLater) -> None:
        pause = time.monotonic() + deferral.delay, deferral.reason
        self._pauses[agent] = max(pause, self._pauses.get(agent, pause))

    def get_deferral(self, step: v1.Step) -> RetryLater | None:
        """Returns a deferral if `step` is from a poll that was sent before its agent was paused."""
        if self._pauses and (pause := self._pauses.get(step.bot.agent)) and pause[0] > time.monotonic():
            return RetryLater(pause[0] - time.monotonic(), pause[1])
        return None

    def build_poll(self, max_steps: int, wait: float = POLL_WAIT) -> v1.PollRequest:
        poll = v1.PollRequest(host_id=self._connection.host_id, max_steps=max_steps, notices_only=not max_steps)
        poll.MergeFrom(self._template)
        now = time.monotonic()
        self._pauses = {agent: pause for agent, pause in self._pauses.items() if pause[0] > now}
        for agent, (end_time, _) in self._pauses.items():
            wait = min(wait, end_time - now)
            if not agent:
                poll.no_default_agent = True
            elif agent in poll.agents:
                poll.agents.remove(agent)
        poll.wait.CopyFrom(to_duration(wait))
        self._connection.set_heartbeat_timeout(poll)
        return poll
