//! The stored records that link a step to its child runs.

use std::sync::Arc;

use copse_core::{Identity, Timestamp};
use copse_proto::v1;
use serde::{Deserialize, Serialize};

use super::dispatch_constraint::DispatchConstraint;
use crate::{
    ids::{RunId, StepId},
    reply::Outputs,
};

/// A child run's position below the step that started it. It never changes.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ParentLink {
    #[serde(rename = "step")]
    pub step: StepId,
    /// The [`ChildGroup::generation`] that awaits the run.
    #[serde(rename = "generation")]
    pub generation: u32,
    /// The key of the run's [`ChildRecord`].
    #[serde(rename = "index")]
    pub index: u32,
    /// Whether the run executes one item of a `for_each`.
    #[serde(rename = "item")]
    pub is_item: bool,
    /// The top-level ancestor.
    #[serde(rename = "root")]
    pub root: RunId,
    /// The number of ancestors.
    #[serde(rename = "depth")]
    pub depth: u32,
    /// The bots whose disabled connectors limited the parent run when it started this one.
    #[serde(rename = "limiting_bots")]
    pub limiting_bots: Vec<Identity>,
}

/// The progress of one step's children. It is rewritten for each child, so its size must not depend
/// on their number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildGroup {
    /// Incremented each time that the step opens the group. A child of an earlier generation is
    /// stopped, and its result is ignored.
    #[serde(rename = "generation")]
    pub generation: u32,
    /// Whether the step still needs the children's results.
    #[serde(rename = "open")]
    pub is_open: bool,
    /// Whether the group's timer is due, which starts, stops and updates children, and ends the
    /// step's wait.
    #[serde(rename = "needs_update")]
    pub needs_update: bool,
    #[serde(rename = "opened_at")]
    pub opened_at: Timestamp,
    /// The parent run's constraint when it was last copied to the children.
    #[serde(rename = "constraint")]
    pub constraint: DispatchConstraint,
    /// The number of children, including those that have not started.
    #[serde(rename = "total")]
    pub total_count: u32,
    /// The index after that of the last child started.
    #[serde(rename = "next")]
    pub next_index: u32,
    #[serde(rename = "done")]
    pub completed_count: u32,
    #[serde(rename = "failed")]
    pub failed_count: u32,
    /// The total size of the completed children's outputs.
    #[serde(rename = "output_bytes")]
    pub output_bytes: usize,
    /// The failure that ends the step's wait before its other children have ended.
    #[serde(rename = "failure")]
    pub failure: Option<ChildFailure>,
}

impl ChildGroup {
    /// Returns whether the step has nothing more to wait for.
    pub fn is_settled(&self) -> bool {
        self.failure.is_some() || self.completed_count + self.failed_count == self.total_count
    }

    pub fn get_counts(&self) -> v1::ChildCounts {
        v1::ChildCounts {
            total: self.total_count,
            done: self.completed_count,
            failed: self.failed_count,
        }
    }
}

/// The data from which a `workflow` or `for_each` step starts its children. It is written once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildPlan {
    /// The values that every child receives, by input name.
    #[serde(rename = "inputs")]
    pub inputs: Outputs,
    /// The items of a `for_each`. `None` for a `workflow` step, which has one child.
    #[serde(rename = "items")]
    pub items: Option<Vec<String>>,
}

/// The latest run at one index of a step's children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildRecord {
    #[serde(rename = "run")]
    pub run: RunId,
    /// `None` if the run is in progress, or was stopped because the step no longer needed it.
    #[serde(rename = "result")]
    pub result: Option<ChildResult>,
    /// The workspace of a delegated task that has ended and left work. Otherwise empty.
    #[serde(
        rename = "work_path",
        default,
        skip_serializing_if = "String::is_empty"
    )]
    pub work_path: String,
}

impl ChildRecord {
    /// Returns the run's outputs, if it completed.
    pub fn get_outputs(&self) -> Option<&Outputs> {
        match &self.result {
            Some(ChildResult::Completed(outputs)) => Some(outputs),
            Some(ChildResult::Failed(_)) | None => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ChildResult {
    #[serde(rename = "Completed")]
    Completed(Outputs),
    /// The run failed, halted or ended early.
    #[serde(rename = "Failed")]
    Failed(ChildFailure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildFailure {
    /// A `FailureCode`.
    #[serde(rename = "code")]
    code: i32,
    #[serde(rename = "text")]
    pub text: String,
}

impl ChildFailure {
    pub fn new(code: v1::FailureCode, text: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            text: text.into(),
        }
    }

    pub fn get_code(&self) -> v1::FailureCode {
        v1::FailureCode::try_from(self.code).unwrap_or(v1::FailureCode::StepFailed)
    }
}

/// The plan and the records of an unfinished step, which a retry of its run continues from.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RetainedChildren {
    #[serde(rename = "plan")]
    pub plan: Arc<ChildPlan>,
    #[serde(rename = "records")]
    pub records: Vec<(u32, Arc<ChildRecord>)>,
}
