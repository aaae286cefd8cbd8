//! Checks a definition's `workflow` nodes against the saved workflows that they call.

use copse_core::{Error, Result, Violation};
use copse_proto::v1::ErrorReason;

use crate::{engine::Engine, graph::Graph};

impl Engine {
    /// Fails with one violation for each unknown workflow, param or output that the saved `graph`
    /// names.
    pub(super) fn check_calls(&self, graph: &Graph) -> Result<()> {
        let mut violations = Vec::new();
        for (node, name) in graph.list_calls() {
            match self.get_workflow(name) {
                Ok(callee) => violations.extend(graph.check_call(node, callee)),
                Err(error) => violations.push(Violation::new(
                    format!("workflow.nodes[{}].workflow", node.index),
                    format!("{}; save that workflow first", error.message),
                )),
            }
        }
        if violations.is_empty() {
            return Ok(());
        }
        Err(Error::from_violations(
            ErrorReason::InvalidWorkflow,
            violations,
        ))
    }
}
