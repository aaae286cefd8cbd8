//! The graph of a delegated task: one node, whose assignee is the bot.

use copse_proto::v1;

use super::{Graph, validate::DEFAULT_STEP_TIMEOUT_MINUTES};
use crate::ids::WorkflowId;

/// The `Run.workflow_id` of every delegated task. No saved workflow can have it.
pub const DELEGATION_WORKFLOW_ID: &str = "@delegation";
/// The one output of a delegated task.
pub const DELEGATION_OUTPUT: &str = "result";

impl WorkflowId {
    pub fn for_delegation() -> Self {
        Self::new(DELEGATION_WORKFLOW_ID)
    }

    pub fn is_delegation(&self) -> bool {
        self.as_str() == DELEGATION_WORKFLOW_ID
    }
}

impl Graph {
    pub fn for_delegation(bot_id: &str, bot_name: &str) -> Self {
        let node = v1::Node {
            id: "task".into(),
            name: bot_name.into(),
            assignee: bot_id.into(),
            outputs: vec![v1::NodeOutput {
                name: DELEGATION_OUTPUT.into(),
                ..v1::NodeOutput::default()
            }],
            // The loss of a host must not discard the work of a whole subtree.
            fail_once: true,
            early_end_guidance: Some(false),
            ..v1::Node::default()
        };
        Self::compile_derived(v1::Workflow {
            id: DELEGATION_WORKFLOW_ID.into(),
            name: bot_name.into(),
            version: 1,
            step_timeout_minutes: Some(DEFAULT_STEP_TIMEOUT_MINUTES),
            outputs: vec![DELEGATION_OUTPUT.into()],
            nodes: vec![node],
            ..v1::Workflow::default()
        })
    }

    pub fn is_delegation(&self) -> bool {
        self.id.is_delegation()
    }
}
