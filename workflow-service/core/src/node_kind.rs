//! The kinds of node. Matches on [`NodeKind`] have no wildcard arm, so the compiler lists the code
//! that a new kind must extend.

use std::time::Duration;

use copse_proto::v1;

/// The executor of a node's step. It is derived from the definition, and is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A host runs the step on a bot that the run leases.
    AgentStep,
    /// A host runs the node's shell command, with no bot.
    Command,
    /// An approver answers the step within `timeout`.
    Approval { timeout: Duration },
    /// The engine completes the step after a duration, or on a signal.
    Wait,
    /// A child run of another workflow executes the step.
    Workflow,
    /// A child run executes the node for each item of a list.
    ForEach,
}

/// Ignores `for_each`, and so gives the kind of each item of such a node.
impl From<&v1::Node> for NodeKind {
    fn from(node: &v1::Node) -> Self {
        match &node.approval {
            None if !node.command.is_empty() => Self::Command,
            None if node.wait.is_some() => Self::Wait,
            None if !node.workflow.is_empty() => Self::Workflow,
            None => Self::AgentStep,
            Some(approval) => Self::Approval {
                timeout: Duration::from_hours(24) * approval.timeout_days(),
            },
        }
    }
}

impl NodeKind {
    /// Whether a run leases a bot for the node, in which case a model writes the reply.
    pub fn has_bot(self) -> bool {
        match self {
            Self::AgentStep => true,
            Self::Command | Self::Approval { .. } | Self::Wait | Self::Workflow | Self::ForEach => {
                false
            }
        }
    }

    /// Returns whether the node's step is dispatched to a host.
    pub fn needs_host(self) -> bool {
        self.has_bot() || self == Self::Command
    }

    /// Returns whether the node's step is completed by an `AnswerStep` call.
    pub fn is_approval(self) -> bool {
        match self {
            Self::AgentStep | Self::Command | Self::Wait | Self::Workflow | Self::ForEach => false,
            Self::Approval { .. } => true,
        }
    }
}
