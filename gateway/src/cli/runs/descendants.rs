//! Finds the steps of a run's descendants, so that their transcripts are followed too.

use std::collections::BTreeMap;

use copse_proto::v1::{GetRunRequest, ListRunsRequest, NodeStatus, Run};
use tonic::{Code, Status};

use super::{delegation_tree::DelegationTree, transcript::TranscriptFollower};
use crate::cli::connection::Clients;

/// The page size when listing new children. Most polls find few.
const CHILDREN_PER_PAGE: i32 = 32;

#[derive(Default)]
pub struct DescendantTracker {
    /// The newest known child of each run that has children, by run id.
    newest_child_ids: BTreeMap<String, String>,
    /// The descendants that have not been read in their finished state, by run id.
    descendants: BTreeMap<String, Descendant>,
    pub delegation_tree: DelegationTree,
}

#[derive(Clone)]
struct Descendant {
    /// The path of steps from the top-level run, such as `review[3]/fix`.
    label: String,
    /// The run as it was last read, or `None` if its steps were never passed to the follower.
    last_view: Option<Run>,
}

impl DescendantTracker {
    /// Passes to `follower` each step below `root` that may have new entries. After an error, the
    /// next call continues without loss.
    pub async fn follow_steps(
        &mut self,
        clients: &Clients,
        root: &Run,
        follower: &mut TranscriptFollower,
    ) -> Result<(), Status> {
        let mut pending_ids: Vec<_> = self.descendants.keys().cloned().collect();
        pending_ids.extend(self.add_new_children(clients, root, "").await?);
        while let Some(id) = pending_ids.pop() {
            let request = GetRunRequest {
                run: id.clone(),
                with_workflow: false,
            };
            let response = clients.get_workflow_client().get_run(request).await?;
            let run = response.into_inner().run.unwrap_or_default();
            let Descendant { label, last_view } = self.descendants[&id].clone();
            for (index, node) in run.nodes.iter().enumerate() {
                let has_changed =
                    last_view.as_ref().and_then(|view| view.nodes.get(index)) != Some(node);
                if node.status() == NodeStatus::Running
                    || (has_changed && node.status() != NodeStatus::Queued)
                {
                    follower.follow_step(&id, &node.id, &format_step_label(&label, &run, &node.id));
                }
            }
            pending_ids.extend(self.add_new_children(clients, &run, &label).await?);
            self.delegation_tree.update_run(&run);
            if run.is_finished() {
                self.descendants.remove(&id);
            } else {
                let last_view = Some(run);
                self.descendants.insert(id, Descendant { label, last_view });
            }
        }
        Ok(())
    }

    /// Starts to track the children that `parent`, whose label is `parent_label`, has started since
    /// the last call. Returns their ids.
    async fn add_new_children(
        &mut self,
        clients: &Clients,
        parent: &Run,
        parent_label: &str,
    ) -> Result<Vec<String>, Status> {
        if parent.nodes.iter().all(|node| node.children.is_none()) {
            return Ok(Vec::new());
        }
        let newest_id = self
            .newest_child_ids
            .get(&parent.id)
            .map_or("", String::as_str);
        let children = match list_children_after(clients, &parent.id, newest_id).await {
            // A bot's token may not list runs.
            Err(status) if status.code() == Code::PermissionDenied => Vec::new(),
            result => result?,
        };
        if let Some(child) = children.first() {
            self.newest_child_ids
                .insert(parent.id.clone(), child.id.clone());
        }
        for child in &children {
            let descendant = Descendant {
                label: format_child_label(parent_label, parent, child),
                last_view: None,
            };
            self.descendants.insert(child.id.clone(), descendant);
        }
        Ok(children.into_iter().map(|child| child.id).collect())
    }
}

/// Returns the label of `child`: that of its step in `parent`, with its item index if it has one.
pub fn format_child_label(parent_label: &str, parent: &Run, child: &Run) -> String {
    let mut label = format_step_label(parent_label, parent, &child.parent_node_id);
    label.extend(child.item_index.map(|index| format!("[{index}]")));
    label
}

/// Returns the label of the step `node_id` in `run`. An item has only the node that its `run_label`
/// already names.
pub fn format_step_label(run_label: &str, run: &Run, node_id: &str) -> String {
    match run_label {
        _ if !run.assignee_id.is_empty() => run.assignee_name.clone(),
        "" => node_id.into(),
        _ if run.item_index.is_some() => run_label.into(),
        _ => format!("{run_label}/{node_id}"),
    }
}

/// Returns the children of `parent_id` that are newer than `child_id`, newest first.
async fn list_children_after(
    clients: &Clients,
    parent_id: &str,
    child_id: &str,
) -> Result<Vec<Run>, Status> {
    let mut request = ListRunsRequest {
        parent_run: parent_id.into(),
        page_size: CHILDREN_PER_PAGE,
        ..ListRunsRequest::default()
    };
    let mut children = Vec::new();
    loop {
        let response = clients
            .get_workflow_client()
            .list_runs(request.clone())
            .await?
            .into_inner();
        let is_new = |run: &Run| run.id.as_str() > child_id;
        let has_more = !response.next_page_token.is_empty() && response.runs.iter().all(is_new);
        children.extend(response.runs.into_iter().filter(is_new));
        if !has_more {
            return Ok(children);
        }
        request.page_token = response.next_page_token;
    }
}
