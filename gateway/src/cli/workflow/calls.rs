//! Finds, orders and checks workflow files whose `workflow` nodes call each other.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use copse_client::workflow_file::{self, FileDiagnostics, WorkflowFile};
use copse_core::{Violation, text::quote_text};
use copse_proto::v1::Workflow;
use copse_workflow_core::graph::{Graph, MAX_CEILING};

use super::files::load_file;

/// The maximum size of a file that is searched for a workflow. A larger one is found only by its
/// file name.
const MAX_SEARCHED_FILE_BYTES: u64 = 1 << 20;

pub fn has_id_or_name(workflow: &Workflow, name: &str) -> bool {
    !name.is_empty() && (workflow.id == name || workflow.name.to_lowercase() == name.to_lowercase())
}

pub fn is_called_by(callee: &Workflow, caller: &Workflow) -> bool {
    let mut nodes = caller.nodes.iter();
    nodes.any(|node| has_id_or_name(callee, &node.workflow))
}

/// Loads the file at `path`, and the files in its directory that define the workflows that it calls,
/// directly or not. Returns them in the order in which to save them, the file at `path` last.
pub fn load_with_callees(path: &Path) -> Result<Vec<WorkflowFile>> {
    let mut files = vec![load_file(path, MAX_CEILING)?];
    let mut next_index = 0;
    while path != "-" && next_index < files.len() {
        for node_index in 0..files[next_index].workflow.nodes.len() {
            let name = &files[next_index].workflow.nodes[node_index].workflow;
            if !name.is_empty()
                && !files
                    .iter()
                    .any(|file| has_id_or_name(&file.workflow, name))
            {
                let callee = find_sibling(path, &files[next_index], node_index)?;
                files.extend(callee);
            }
        }
        next_index += 1;
    }
    Ok(sort_callees_first(files, |file| &file.workflow))
}

/// Returns the file next to `path` that defines the workflow that node `node_index` of `caller`
/// calls. A file named for that workflow takes precedence, and its errors are reported.
fn find_sibling(
    path: &Path,
    caller: &WorkflowFile,
    node_index: usize,
) -> Result<Option<WorkflowFile>> {
    let name = &caller.workflow.nodes[node_index].workflow;
    let mut matches = Vec::new();
    for sibling in list_sibling_files(path)? {
        let is_named = sibling
            .file_stem()
            .is_some_and(|stem| stem == name.as_str());
        if !is_named && sibling.metadata()?.len() > MAX_SEARCHED_FILE_BYTES {
            continue;
        }
        match load_file(&sibling, MAX_CEILING) {
            Ok(file) if !has_id_or_name(&file.workflow, name) => {}
            result if is_named => return result.map(Some),
            result => matches.extend(result.ok()),
        }
    }
    if let [first, second, ..] = &matches[..] {
        let message = format!(
            "both {} and {} define the workflow {}; remove one",
            first.name,
            second.name,
            quote_text(name)
        );
        let violation = Violation::new(format!("nodes[{node_index}].workflow"), message);
        return Err(caller.build_diagnostics(vec![violation]).into());
    }
    Ok(matches.pop())
}

fn list_sibling_files(path: &Path) -> Result<Vec<PathBuf>> {
    let directory = path
        .parent()
        .filter(|directory| !directory.as_os_str().is_empty());
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory.unwrap_or(Path::new(".")))? {
        let file_name = entry?.file_name();
        let sibling = path.with_file_name(&file_name);
        let file_name = file_name.to_string_lossy();
        if file_name != "-" && workflow_file::is_file_argument(&file_name) && sibling.is_file() {
            paths.push(sibling);
        }
    }
    paths.sort_unstable();
    Ok(paths)
}

/// Moves each of `items` before the first item that calls it, and otherwise keeps their order.
pub fn sort_callees_first<T>(items: Vec<T>, get_workflow: fn(&T) -> &Workflow) -> Vec<T> {
    let mut indexes_by_name = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        let Workflow { id, name, .. } = get_workflow(item);
        for name in [id, name].into_iter().filter(|name| !name.is_empty()) {
            indexes_by_name.entry(name.to_lowercase()).or_insert(index);
        }
    }
    let mut unvisited_items: Vec<_> = items.into_iter().map(Some).collect();
    let mut sorted_items = Vec::new();
    for root_index in 0..unvisited_items.len() {
        // Each caller, with the index of its next node.
        let mut callers: Vec<(T, usize)> = Vec::new();
        callers.extend(unvisited_items[root_index].take().map(|item| (item, 0)));
        while let Some((item, node_index)) = callers.pop() {
            let Some(node) = get_workflow(&item).nodes.get(node_index) else {
                sorted_items.push(item);
                continue;
            };
            let callee_index = indexes_by_name.get(&node.workflow.to_lowercase());
            let callee = callee_index.and_then(|&index| unvisited_items[index].take());
            callers.push((item, node_index + 1));
            callers.extend(callee.map(|callee| (callee, 0)));
        }
    }
    sorted_items
}

/// The name and graph of each workflow file, by its workflow's lowercase id and name.
#[derive(Default)]
pub struct WorkflowIndex(HashMap<String, Arc<(String, Graph)>>);

impl WorkflowIndex {
    /// Adds `file`, unless an earlier file uses its id or name.
    pub fn insert_file(&mut self, file: &WorkflowFile) -> Result<(), FileDiagnostics> {
        let Workflow { id, name, .. } = &file.workflow;
        let fields = [("id", id), ("name", name)].into_iter();
        let fields = fields.filter(|(_, value)| !value.is_empty());
        for (field, value) in fields.clone() {
            if let Some(entry) = self.0.get(&value.to_lowercase()) {
                let message = format!("{value:?} also names the workflow in {}", entry.0);
                return Err(file.build_diagnostics(vec![Violation::new(field, message)]));
            }
        }
        let entry = Arc::new((file.name.clone(), Graph::compile(file.workflow.clone())));
        self.0
            .extend(fields.map(|(_, value)| (value.to_lowercase(), entry.clone())));
        Ok(())
    }

    /// Checks the calls of `file` to the workflows in the index.
    pub fn check_calls(&self, file: &WorkflowFile) -> Result<(), FileDiagnostics> {
        let graph = Graph::compile(file.workflow.clone());
        let mut violations = Vec::new();
        for (node, name) in graph.list_calls() {
            if let Some((_, callee)) = self.0.get(&name.to_lowercase()).map(Arc::as_ref)
                && callee.has_id_or_name(name)
            {
                violations.extend(graph.check_call(node, callee));
            }
        }
        if violations.is_empty() {
            return Ok(());
        }
        Err(file.build_diagnostics(violations))
    }
}
