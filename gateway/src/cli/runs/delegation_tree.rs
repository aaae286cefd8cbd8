//! Draws who works on what below a run.

use std::collections::{BTreeMap, VecDeque};

use copse_client::{format, pages};
use copse_proto::v1::{ListRunsRequest, NodeStatus, Run};
use tonic::{Code, Status};

use super::view;
use crate::cli::{
    connection::Clients,
    output::{self, DIM, Text, apply_style},
    tree_printer::flatten_tree,
};

/// The delegated runs below a followed run.
#[derive(Default)]
pub struct DelegationTree {
    /// The runs by the id of the run that they are drawn under, and then by their own.
    tasks: BTreeMap<String, BTreeMap<String, Run>>,
    /// For each other run that has children, such as a `for_each` item: the id of the run that its
    /// delegated tasks are drawn under.
    drawn_parent_ids: BTreeMap<String, String>,
}

/// The maximum number of tasks that `fetch_below` lists. It lists upper levels first.
const MAX_FETCHED_TASKS: usize = 500;

impl DelegationTree {
    /// Lists the tasks that were delegated from `root` down.
    pub async fn fetch_below(clients: &Clients, root: &Run) -> Result<Self, Status> {
        let (mut tree, mut task_count) = (Self::default(), 0);
        let mut parent_ids = VecDeque::new();
        if !root.assignee_id.is_empty() && has_children(root) {
            parent_ids.push_back(root.id.clone());
        }
        while task_count < MAX_FETCHED_TASKS
            && let Some(parent_run) = parent_ids.pop_front()
        {
            let request = ListRunsRequest {
                parent_run,
                ..Default::default()
            };
            let result = pages!(clients.get_workflow_client(), list_runs, request, runs).await;
            let children = match result {
                // A bot's token may read a run, but not list its children.
                Err(status) if status.code() == Code::PermissionDenied => break,
                result => result?.runs,
            };
            task_count += children.len();
            for child in &children {
                tree.update_run(child);
                parent_ids.extend(has_children(child).then(|| child.id.clone()));
            }
        }
        Ok(tree)
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Records the latest view of `run`. Its parent must be the root, or have been recorded.
    pub fn update_run(&mut self, run: &Run) {
        let parent_id = self.drawn_parent_ids.get(&run.parent_run_id);
        let parent_id = parent_id.unwrap_or(&run.parent_run_id).clone();
        if run.assignee_id.is_empty() {
            if has_children(run) {
                self.drawn_parent_ids.insert(run.id.clone(), parent_id);
            }
            return;
        }
        let mut summary = run.clone();
        summary.outputs.clear();
        summary
            .nodes
            .iter_mut()
            .for_each(|node| node.outputs.clear());
        let siblings = self.tasks.entry(parent_id).or_default();
        siblings.insert(run.id.clone(), summary);
    }

    pub fn iter_runs(&self) -> impl Iterator<Item = &Run> {
        self.tasks.values().flat_map(BTreeMap::values)
    }

    /// Returns a row for each delegated task from `root` down. Past `max_rows`, finished tasks are
    /// omitted first, and the last row counts the omitted ones.
    pub fn render_rows(&self, root: &Run, spinner: &str, max_rows: usize) -> Vec<Text> {
        let total_count = 1 + self.tasks.values().map(BTreeMap::len).sum::<usize>();
        let list_children = |run: &&Run| {
            let children = self
                .tasks
                .get(&run.id)
                .into_iter()
                .flat_map(BTreeMap::values);
            children
                .filter(|child| total_count <= max_rows || !child.is_finished())
                .collect()
        };
        let mut rows = flatten_tree([root], list_children);
        if total_count > max_rows {
            rows.truncate(max_rows.saturating_sub(1));
        }
        let omitted_count = total_count.saturating_sub(rows.len());
        rows.retain(|(_, run)| !run.assignee_id.is_empty());
        let format_row = |(prefix, run): (String, &Run)| {
            let mut node = run.nodes.first().cloned().unwrap_or_default();
            node.id.clone_from(&run.assignee_name);
            // A run can fail between two turns, while its step is queued.
            if run.failure.is_some() {
                node.set_status(NodeStatus::Failed);
            }
            let [name, state, _] = view::format_step(run, &node, spinner);
            let cost = run.usage.map(|usage| usage.cost_micros);
            let cost_text = cost.filter(|&cost| cost > 0).map(format::format_dollars);
            [
                Text::from(prefix) + name,
                state,
                format::format_elapsed(run.queued_at, run.ended_at).into(),
                cost_text.unwrap_or_default().into(),
                apply_style(view::get_title(run), DIM),
            ]
        };
        let mut lines = output::align_columns(rows.into_iter().map(format_row));
        if omitted_count > 0 {
            let text = format::format_count(omitted_count, "more task");
            lines.push(apply_style(text, DIM));
        }
        lines
    }
}

fn has_children(run: &Run) -> bool {
    run.nodes.iter().any(|node| node.children.is_some())
}
