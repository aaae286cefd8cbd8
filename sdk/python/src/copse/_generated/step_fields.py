# Generated from proto/ by sdk/python/generate.py. Do not edit.
from collections.abc import Mapping, Sequence

from google.protobuf import duration_pb2, timestamp_pb2

from copse import v1


class StepFields:
    message: v1.Step

    @property
    def token(self) -> str:
        """An opaque value that identifies this attempt in reports. If it starts with `incomplete:`, a
        value of the step was omitted: get the complete step and its real token from
        `GetWholeResponse`. A report with an `incomplete:` token declines an offer, or fails a step
        that is already assigned to the host."""
        return self.message.token

    @property
    def run_id(self) -> str:
        return self.message.run_id

    @property
    def node_id(self) -> str:
        return self.message.node_id

    @property
    def attempt(self) -> int:
        """The attempt number, starting at 1 for each node."""
        return self.message.attempt

    @property
    def text(self) -> str:
        """The message for the bot: the task, the inputs, and the outputs to produce."""
        return self.message.text

    @property
    def inputs(self) -> Mapping[str, str]:
        """The values of the node's inputs, by name. They are also included in `text`."""
        return self.message.inputs

    @property
    def deadline(self) -> timestamp_pb2.Timestamp:
        """When the step times out. With `confirm`, the timeout restarts at `accepted`."""
        return self.message.deadline

    @property
    def bot(self) -> v1.StepBot:
        return self.message.bot

    @property
    def workflow_id(self) -> str:
        return self.message.workflow_id

    @property
    def outputs(self) -> Sequence[str]:
        """The names of the outputs that the node declares."""
        return self.message.outputs

    @property
    def traceparent(self) -> str:
        """The W3C trace context of this attempt's span. To add its own spans to the run's trace, a host
        uses this as their parent and sends it as `traceparent` metadata. Empty if tracing is off."""
        return self.message.traceparent

    @property
    def origin_run_id(self) -> str:
        """The first run in this run's chain of retries, or `run_id` if the run is not a retry. A host
        that keeps files for a run stores them under this id, so that a retry continues with them."""
        return self.message.origin_run_id

    @property
    def credential(self) -> str:
        """A bearer token for this attempt alone, which acts as its bot, with or without a server key.
        Pass it to the step's processes as `COPSE_TOKEN`, in place of the host's own token. Once the
        attempt has ended, calls with it fail with TOKEN_EXPIRED."""
        return self.message.credential

    @property
    def command(self) -> str:
        """The shell command of a `command` node. The step then has no bot. Reply with the outputs
        `exit_code` and `stdout`, and set `failed` only if there is no exit code."""
        return self.message.command

    @property
    def base_origin_run_id(self) -> str:
        """For a delegated task: the `origin_run_id` of the delegating step. The step's workspace starts
        as a copy of that one."""
        return self.message.base_origin_run_id

    @property
    def merge_origin_run_ids(self) -> Sequence[str]:
        """The `origin_run_id` of each delegated task that has completed. Before the step, the host
        merges each of their workspaces into this one, unless it already has."""
        return self.message.merge_origin_run_ids

    @property
    def turn(self) -> int:
        """If a tree bot executes the step: the number of its turn, from 1 to 8. Otherwise 0."""
        return self.message.turn

    @property
    def root_run_id(self) -> str:
        """If a tree bot executes the step: the top-level run, which may be the step's own."""
        return self.message.root_run_id

    @property
    def workspace_run_id(self) -> str:
        """For a child run that shares an ancestor's workspace: that ancestor's id. The workspace is in
        use until the host gets that run's `Release`. Otherwise empty."""
        return self.message.workspace_run_id
