//! Checks that each input has a provider: an upstream node, a param or the task.

use copse_core::text;

use super::Validator;
use crate::{
    graph::{Graph, InputSource, Node},
    reply,
};

const TASK_INPUTS: [&str; 3] = ["task", "title", "brief"];

impl Validator {
    pub(super) fn check_input_providers(&mut self, graph: &Graph) {
        for node in graph.nodes() {
            for (index, input) in node.inputs.iter().enumerate() {
                if !matches!(&input.source, InputSource::Ancestors(providers) if providers.is_empty())
                    || graph.find_param(&input.name).is_some()
                    || graph.is_item_placeholder(node, input)
                {
                    continue;
                }
                let (id, name) = (
                    text::quote_text(node.id.as_str()),
                    text::quote_text(&input.name),
                );
                let hint = suggest_fix(graph, node, &input.name).unwrap_or_default();
                let message = format!("no node upstream of {id} has an output {name}{hint}");
                let field = if index < graph.get_spec(node).inputs.len() {
                    format!("nodes[{}].inputs[{index}]", node.index)
                } else {
                    format!("nodes[{}].for_each.input", node.index)
                };
                self.add_violation(&field, message);
            }
        }
    }
}

/// Returns a hint to append to the error message for the input `name` of `node`, which has no
/// provider.
fn suggest_fix(graph: &Graph, node: &Node, name: &str) -> Option<String> {
    let get_outputs = |node: &Node| graph.get_spec(node).outputs.iter().map(|port| &*port.name);
    let producer = graph.nodes().iter().find(|candidate| {
        candidate.index != node.index
            && get_outputs(candidate).any(|port| reply::is_same_name(port, name))
    });
    if let Some(producer) = producer {
        let id = text::quote_text(producer.id.as_str());
        return Some(if node.descendants.contains(producer.index) {
            format!(
                "; {id} gives it but runs later, so remove the input: a step that is sent back \
                 gets that reply in its text"
            )
        } else {
            format!("; add an edge from {id}, which gives it")
        });
    }
    let ancestors = node.ancestors.iter().map(|index| &graph.nodes()[index]);
    let params = graph.definition.params.iter().map(|param| &*param.name);
    let names = ancestors
        .flat_map(get_outputs)
        .chain(params)
        .chain(TASK_INPUTS);
    let closest_name = text::find_closest_match(name, names)?;
    Some(format!(
        " (did you mean {}?)",
        text::quote_text(closest_name)
    ))
}
