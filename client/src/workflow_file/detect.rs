//! Distinguishes workflow files, valid or not, from the other YAML and JSON files in a directory.

use copse_proto::v1::Workflow;

use super::{
    WORKFLOW_FILE, parse_file,
    parser::{Node, Value},
};
use crate::transcode::{find_field, find_nearest_field, get_descriptor};

#[derive(Debug, PartialEq)]
pub enum FileContent {
    /// A workflow, which may have errors.
    Workflow,
    /// Something else, with the values of its top-level `id` and `name`.
    Other(Vec<String>),
}

/// Classifies the file `name`. An empty file counts as a workflow, since it may be a truncated one.
pub fn detect_content(name: &str, text: &str) -> FileContent {
    let Ok(root) = parse_file(name, text, &WORKFLOW_FILE) else {
        return detect_unparsed_content(text);
    };
    let Value::Map(entries) = &*root.value else {
        return FileContent::Other(Vec::new());
    };
    let entries: Vec<(&str, &Node)> = entries
        .iter()
        .map(|(key, node)| (key.as_scalar().unwrap_or_default(), node))
        .collect();
    let has_key = |expected_key: &str| entries.iter().any(|(key, _)| *key == expected_key);
    let descriptor = get_descriptor::<Workflow>();
    let has_nodes = entries.iter().any(|(key, node)| {
        let is_list_of_maps = matches!(&*node.value, Value::List(items)
            if items.iter().any(|item| matches!(*item.value, Value::Map(_))));
        is_list_of_maps
            && find_nearest_field(&descriptor, key).is_some_and(|field| field.name() == "nodes")
    });
    let has_only_workflow_fields = entries
        .iter()
        .all(|(key, _)| find_field(&descriptor, key).is_some());
    // A Kubernetes resource can have a list of `nodes`.
    if (has_nodes && !has_key("apiVersion"))
        || (has_key("id") && (has_key("nodes") || has_key("steps") || has_only_workflow_fields))
    {
        return FileContent::Workflow;
    }
    let names = entries
        .iter()
        .filter(|(key, _)| ["id", "name"].contains(key));
    let names = names.filter_map(|(_, node)| node.as_scalar());
    FileContent::Other(names.map(String::from).collect())
}

/// Classifies `text`, which has a syntax error, several documents or no content.
fn detect_unparsed_content(text: &str) -> FileContent {
    let is_empty = text
        .lines()
        .map(str::trim)
        .all(|line| line.is_empty() || line == "---" || line.starts_with('#'));
    let has_workflow_key = text
        .lines()
        .any(|line| line.starts_with("nodes:") || line.starts_with("id:"));
    let is_flow_map = text.trim_start().starts_with(['{', '/']);
    if is_empty
        || has_workflow_key
        || (is_flow_map && (text.contains("\"nodes\"") || text.contains(" nodes: [")))
    {
        FileContent::Workflow
    } else {
        FileContent::Other(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_workflow_is_still_a_workflow() {
        for text in [
            "",
            "# id: a\n",
            "id: a\n",
            "name: A\nnodes: [{id: a}]\n",
            "id: a\nnode:\n  - id: a\n",
            "id: a\nsteps:\n  - id: a\n",
            "id: a\nnodes: a\nextra: 1\n",
            "<<<<<<< HEAD\nid: a\n=======\nnodes:\n  - id: [\n",
            "{\"id\": \"a\", \"nodes\": [",
        ] {
            assert_eq!(
                detect_content("a.yaml", text),
                FileContent::Workflow,
                "{text}"
            );
        }
    }

    #[test]
    fn other_files_are_not_workflows() {
        for text in [
            "bots: [{name: Chief}]\n",
            "name: CI\non: [push]\njobs: {test: {steps: []}}\n",
            "test:\n  script: !reference [.setup, script]\n",
            "kind: Service\n---\nkind: Deployment\n",
            "kind: Cluster\napiVersion: v1\nnodes: [{role: worker}]\n",
            "image: {{ .Values.image }\n",
            "{\"id\": \"evt_1\", \"type\": \"push\"}",
            "node: [24, 26]\n",
            "[1, 2]",
            &super::super::schema::build_document(),
        ] {
            assert_ne!(
                detect_content("a.yaml", text),
                FileContent::Workflow,
                "{text}"
            );
        }
    }
}
