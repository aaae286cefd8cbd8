//! The bots that have edited a workflow.

use copse_core::Identity;
use copse_proto::v1;

/// Returns the bots whose connector settings limit the workflow's runs, with the latest author
/// last.
pub fn list_authors(workflow: &v1::Workflow) -> Vec<Identity> {
    // Release 0.1.0 stored only `authored_by`.
    if workflow.authors.is_empty() && !workflow.authored_by.is_empty() {
        return vec![workflow.authored_by.as_str().into()];
    }
    workflow.authors.iter().map(Identity::from).collect()
}

/// Returns the authors of `workflow` if the owner was the last to change its graph.
pub fn list_earlier_authors(workflow: &v1::Workflow) -> Vec<String> {
    if !workflow.authored_by.is_empty() {
        return Vec::new();
    }
    let authors = list_authors(workflow);
    authors.iter().map(ToString::to_string).collect()
}
