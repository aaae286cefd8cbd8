"""The results of policy checks."""

from enum import IntEnum
from typing import Generic, TypeVar

from copse import v1

CheckResponse = TypeVar("CheckResponse", v1.CheckSendResponse, v1.CheckToolResponse)


class Verdict(IntEnum):
    """Each member equals its `copse.v1.Verdict` value."""

    ALLOW = v1.VERDICT_ALLOW
    DENY = v1.VERDICT_DENY
    ABSTAIN = v1.VERDICT_ABSTAIN


VERDICTS = {verdict.value: verdict for verdict in Verdict}


class Decision(Generic[CheckResponse]):
    """The result of a check. Its truth value is `allowed`."""

    __slots__ = ("response",)

    def __init__(self, response: CheckResponse) -> None:
        self.response: CheckResponse = response

    @property
    def allowed(self) -> bool:
        """Whether the verdict is `ALLOW`. After `ABSTAIN`, the host's own policy decides."""
        return self.response.verdict == v1.VERDICT_ALLOW

    @property
    def verdict(self) -> Verdict:
        """A verdict that this version of the SDK does not know is `DENY`."""
        return VERDICTS.get(self.response.verdict, Verdict.DENY)

    @property
    def explanation(self) -> str:
        """For a denial: what to do instead, written for a model."""
        return self.response.explanation

    @property
    def revision(self) -> int:
        return self.response.revision

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"{type(self).__name__}(verdict={self.verdict.name}, explanation={self.explanation!r})"


class SendDecision(Decision[v1.CheckSendResponse]):
    __slots__ = ()

    @property
    def reason(self) -> v1.SendReason.ValueType:
        return self.response.reason

    @property
    def bypass_social(self) -> bool:
        return self.response.bypass_social


class ToolDecision(Decision[v1.CheckToolResponse]):
    __slots__ = ()

    @property
    def reason(self) -> v1.ToolReason.ValueType:
        return self.response.reason
