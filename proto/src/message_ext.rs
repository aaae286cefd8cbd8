//! Methods on generated messages that depend only on their fields. The services and the gateway
//! share them.

use crate::v1::{Attempt, Edge, FailureCode, NodeStatus, Run, RunNode, RunStatus, Usage, Workflow};

impl Workflow {
    /// Whether the run fails when the loop on `edge` is still unmet after its last iteration.
    ///
    /// An explicit `fail_at_max` takes precedence. Otherwise an unmet `until` fails the run, unless
    /// a `when` of the source reads the same output and therefore handles the negative verdict.
    pub fn fails_at_max(&self, edge: &Edge) -> bool {
        let Some(loop_spec) = &edge.r#loop else {
            return false;
        };
        let is_read_by_when = |output: &str| {
            let output = output.to_lowercase();
            self.edges
                .iter()
                .filter(|other_edge| other_edge.source == edge.source)
                .flat_map(|other_edge| &other_edge.when)
                .any(|when| when.output.to_lowercase() == output)
        };
        loop_spec.fail_at_max.unwrap_or_else(|| {
            loop_spec
                .until
                .as_ref()
                .is_some_and(|until| !is_read_by_when(&until.output))
        })
    }
}

impl Edge {
    /// Whether this is a back edge (`loop` or `on_fail`), whose target does not await its source.
    pub fn is_back_edge(&self) -> bool {
        self.r#loop.is_some() || self.on_fail.is_some()
    }
}

impl Run {
    /// Returns who started the run. A child run, or one of release 0.1.0, has only its bot.
    pub fn get_starter_name(&self) -> &str {
        if self.requested_by.is_empty() {
            &self.started_by
        } else {
            &self.requested_by
        }
    }

    /// Whether the run has finished, as `DONE` or `FAILED`.
    pub fn is_finished(&self) -> bool {
        matches!(self.status(), RunStatus::Done | RunStatus::Failed)
    }

    /// Whether `StopRun`, `ResetWorkflow` or `DeleteWorkflow` ended the run, rather than an error.
    pub fn was_stopped(&self) -> bool {
        use FailureCode::{Deleted, Reset, Stopped};
        self.failure
            .as_ref()
            .is_some_and(|failure| matches!(failure.code(), Stopped | Reset | Deleted))
    }

    /// The approval nodes that are waiting for `AnswerStep`.
    pub fn iter_awaiting_nodes(&self) -> impl Iterator<Item = &RunNode> {
        self.nodes
            .iter()
            .filter(|node| node.status() == NodeStatus::AwaitingAnswer)
    }

    /// Whether the run is not paused and has a ready step, but no node has had an attempt yet.
    pub fn is_waiting_for_host(&self) -> bool {
        let is_ready = |node: &RunNode| node.status() == NodeStatus::Ready;
        let has_no_attempts = |node: &RunNode| node.attempts == 0;
        !self.paused && self.nodes.iter().any(is_ready) && self.nodes.iter().all(has_no_attempts)
    }
}

impl Attempt {
    /// The attempt's usage. A record from release 0.1.0 has it only in its reply.
    pub fn get_usage(&self) -> Option<Usage> {
        self.usage.or_else(|| self.reply.as_ref()?.usage)
    }
}

impl Usage {
    /// The sum of input and output tokens, saturating at `u64::MAX`.
    pub fn get_total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
