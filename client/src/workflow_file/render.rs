//! Renders a workflow's graph as terminal text or as a Mermaid flowchart.

use std::fmt::Write;

use copse_proto::v1::{Edge, Workflow};

use crate::{
    format::get_action_at_max,
    node_summary::describe_node,
    topology::{EdgeKind, ResolvedEdge, Topology, resolve_edges},
};

/// Renders each step with its outgoing edges, in topological order.
pub fn render_text(workflow: &Workflow) -> String {
    let mut output = format!("{}\n", format_title(&workflow.id, &workflow.name));
    for node_index in Topology::new(workflow).order {
        let node = &workflow.nodes[node_index];
        let title = format_title(&node.id, &node.name);
        let marker = if node.approval.is_some() {
            '◆'
        } else {
            '●'
        };
        let _ = match describe_node(node).as_str() {
            "" => writeln!(output, "\n{marker} {title}"),
            description => writeln!(output, "\n{marker} {title}, {description}"),
        };
        let edges: Vec<_> = workflow
            .edges
            .iter()
            .filter(|edge| edge.source == node.id)
            .collect();
        for (index, edge) in edges.iter().enumerate() {
            let corner = if index + 1 == edges.len() {
                '└'
            } else {
                '├'
            };
            let label = format_edge_label(workflow, edge);
            let arrow = match EdgeKind::from(*edge) {
                EdgeKind::Plain => "──▶",
                EdgeKind::When => "─?▶",
                EdgeKind::Loop => "──↺",
                EdgeKind::Recovery => "╌╌↺",
            };
            let line = format!("{corner}{arrow} {}  {label}", edge.target);
            let _ = writeln!(output, "{}", line.trim_end());
        }
    }
    output
}

pub fn render_mermaid(workflow: &Workflow) -> String {
    let mut output = String::from("flowchart TD\n");
    // Nodes are identified by index, because an id such as `end` is a Mermaid keyword.
    for (index, node) in workflow.nodes.iter().enumerate() {
        let name = escape_mermaid_label(&node.name);
        let _ = match escape_mermaid_label(&describe_node(node)).as_str() {
            _ if node.approval.is_some() => writeln!(output, "  n{index}{{{{\"{name}\"}}}}"),
            "" => writeln!(output, "  n{index}[\"{name}\"]"),
            description => writeln!(output, "  n{index}[[\"{name}<br>{description}\"]]"),
        };
    }
    for ResolvedEdge {
        index,
        source,
        target,
        kind,
    } in resolve_edges(workflow)
    {
        let label = escape_mermaid_label(&format_edge_label(workflow, &workflow.edges[index]));
        let arrow = match kind {
            EdgeKind::Plain => "-->".into(),
            EdgeKind::When => format!("-->|\"{label}\"|"),
            EdgeKind::Loop => format!("==>|\"{label}\"|"),
            EdgeKind::Recovery => format!("-.->|\"{label}\"|"),
        };
        let _ = writeln!(output, "  n{source} {arrow} n{target}");
    }
    output
}

fn format_title(id: &str, name: &str) -> String {
    match id {
        _ if id.is_empty() || id == name => name.into(),
        _ => format!("{id} ({name})"),
    }
}

fn format_edge_label(workflow: &Workflow, edge: &Edge) -> String {
    if let Some(when) = &edge.when {
        if when.otherwise {
            "otherwise".into()
        } else {
            format!("when {} = {}", when.output, when.eq)
        }
    } else if let Some(spec) = &edge.r#loop {
        let until_text = spec
            .until
            .as_ref()
            .map(|condition| format!(" until {} = {}", condition.output, condition.eq));
        let action = get_action_at_max(workflow, edge);
        let suffix = action.map_or_else(String::new, |action| format!(", then {action}"));
        let (until_text, max) = (until_text.unwrap_or_default(), spec.max());
        format!("loop{until_text}, max {max}{suffix}")
    } else if let Some(spec) = &edge.on_fail {
        format!("on failure, max {}", spec.max())
    } else {
        String::new()
    }
}

/// Escapes `text` as entity codes, because Mermaid interprets quotes, HTML, Markdown and directives
/// even inside a label.
fn escape_mermaid_label(text: &str) -> String {
    let mut label = String::new();
    for character in text.chars() {
        match character {
            ' ' | ',' | '=' => label.push(character),
            _ if character.is_alphanumeric() => label.push(character),
            _ => label += &format!("#{};", u32::from(character)),
        }
    }
    // Mermaid's lexer treats any line that contains `direction LR` as a direction statement.
    label.replace("direction ", "direction#32;")
}
