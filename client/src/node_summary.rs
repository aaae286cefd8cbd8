//! Describes what a node does, for drawings.

use std::time::Duration;

use copse_proto::v1::Node;

use crate::format;

/// Returns a phrase such as `for each item of files, runs the workflow review`. It is empty for a
/// node that one run bot executes once.
pub fn describe_node(node: &Node) -> String {
    let action = if node.approval.is_some() {
        "asks a person".into()
    } else if let Some(line) = node.command.trim().lines().next() {
        format!("runs `{line}`")
    } else if !node.workflow.is_empty() {
        format!("runs the workflow {}", node.workflow)
    } else if !node.assignee.is_empty() {
        format!("assigned to {}", node.assignee)
    } else if let Some(wait) = &node.wait {
        match wait
            .duration
            .and_then(|duration| Duration::try_from(duration).ok())
        {
            Some(duration) => format!("waits {}", format::format_duration(duration)),
            None => format!("waits for the signal {}", wait.signal),
        }
    } else {
        String::new()
    };
    let repetition = node.for_each.as_ref();
    let repetition = repetition.map(|for_each| format!("for each item of {}", for_each.input));
    let parts = repetition.into_iter().chain([action]);
    parts
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(", ")
}
