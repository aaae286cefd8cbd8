"""The Copse client, policy checks and host. The messages of the API are in `copse.v1`."""

from copse._channel_heartbeat import ChannelHeartbeat as ChannelHeartbeat
from copse._client import AsyncClient as AsyncClient
from copse._client import Client as Client
from copse._decision import Decision as Decision
from copse._decision import SendDecision as SendDecision
from copse._decision import ToolDecision as ToolDecision
from copse._decision import Verdict as Verdict
from copse._error import CopseError as CopseError
from copse._error import Violation as Violation
from copse._generated.errors import *  # noqa: F403
from copse._host.host import Host as Host
from copse._host.results import RetryLater as RetryLater
from copse._host.results import StepResult as StepResult
from copse._host.step import BlockingStep as BlockingStep
from copse._host.step import Step as Step
from copse._host.transcript import Transcript as Transcript
from copse._settings import ConnectionOptions as ConnectionOptions
