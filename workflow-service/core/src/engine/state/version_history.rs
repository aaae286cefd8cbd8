//! The archived history of each workflow's last [`MAX_VERSIONS`] versions.
//!
//! A save stores a small entry for the new version, and the definition that it replaces. A built-in
//! definition and a version that release 0.1.0 saved have no entry, and can only be the oldest.

use std::sync::Arc;

use copse_core::state::Key;
use copse_proto::v1;

use super::archive::{StoredDefinition, StoredMessage};
use crate::{engine::Cx, graph::Graph, ids::WorkflowId};

/// The number of versions in a history, including the current one.
pub const MAX_VERSIONS: usize = 100;

/// Adds `graph`, which has just replaced `old_graph`, to the history of its workflow.
pub(crate) fn append_version(cx: &mut Cx, graph: &Graph, old_graph: Option<&Arc<Graph>>) {
    let get_entry_key = |version| get_entries_prefix(&graph.id).with_number(version);
    let entry = v1::WorkflowVersion {
        saved_at: Some(cx.now().into()),
        ..build_entry(&graph.definition)
    };
    cx.save_archive_row(get_entry_key(graph.version()), &StoredMessage(entry), None);
    if let Some(old_graph) = old_graph {
        let key = get_definition_key(&graph.id, old_graph.version());
        cx.save_archive_row(key, &StoredDefinition(old_graph.clone()), None);
    }
    if let Some(oldest_version @ 1..) = graph.version().checked_sub(MAX_VERSIONS as u64) {
        cx.delete_archive_subtree(get_entry_key(oldest_version));
        cx.delete_archive_subtree(get_definition_key(&graph.id, oldest_version));
    }
}

pub(crate) fn delete_versions(cx: &mut Cx, id: &WorkflowId) {
    cx.delete_archive_subtree(get_versions_prefix(id));
}

/// Returns the entry of `workflow`, without its `saved_at`.
pub fn build_entry(workflow: &v1::Workflow) -> v1::WorkflowVersion {
    v1::WorkflowVersion {
        version: workflow.version,
        saved_at: None,
        saved_by: workflow.saved_by.clone(),
        node_count: workflow.nodes.len() as u32,
    }
}

pub(crate) fn get_versions_prefix(id: &WorkflowId) -> Key {
    Key::new("versions").with_part(id)
}

pub fn get_entries_prefix(id: &WorkflowId) -> Key {
    get_versions_prefix(id).with_part("entry")
}

pub fn get_definition_key(id: &WorkflowId, version: u64) -> Key {
    get_versions_prefix(id)
        .with_part("definition")
        .with_number(version)
}
