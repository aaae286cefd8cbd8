//! The result with which an operation ends a run.

use copse_core::SmolStr;
use copse_proto::v1;

use crate::ids::NodeId;

/// The result of a run's steps.
pub enum RunResult {
    /// The run reached a final node, or a step ended it early.
    Done,
    Halted(v1::RunHalt),
    Failed(Failure),
}

impl From<Failure> for RunResult {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The cause of a run's failure.
pub struct Failure {
    pub code: v1::FailureCode,
    pub node: Option<NodeId>,
    pub text: String,
    /// Who ended the run, if a call did.
    pub stopped_by: Option<SmolStr>,
}

impl Failure {
    pub fn at_node(node: &NodeId, code: v1::FailureCode, text: impl Into<String>) -> Self {
        Self {
            node: Some(node.clone()),
            ..Self::for_run(code, text)
        }
    }

    /// Returns the failure of a step that finished without the output `name`, which a new condition
    /// reads.
    pub fn for_new_condition(node: &NodeId, name: &str) -> Self {
        let text = format!("the step finished before the workflow had a condition on {name}");
        Self::at_node(node, v1::FailureCode::MissingVerdict, text)
    }

    pub fn for_run(code: v1::FailureCode, text: impl Into<String>) -> Self {
        Self {
            code,
            node: None,
            text: text.into(),
            stopped_by: None,
        }
    }

    /// Returns the failure of a run that a call ends. `actor` is appended to `text`.
    pub fn for_stop(code: v1::FailureCode, text: &str, actor: Option<SmolStr>) -> Self {
        let text = match &actor {
            Some(actor) => format!("{text} by {actor}"),
            None => text.into(),
        };
        Self {
            stopped_by: actor,
            ..Self::for_run(code, text)
        }
    }
}
