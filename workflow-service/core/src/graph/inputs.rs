//! Resolves the source of each input of a node.

use std::cmp::Reverse;

use super::{Graph, ITEM_INPUT, Node, NodeIndex, node_set::NodeSet};
use crate::reply::is_same_name;

#[derive(Debug)]
pub struct Input {
    pub name: String,
    pub is_required: bool,
    pub source: InputSource,
}

#[derive(Debug)]
pub enum InputSource {
    Task(TaskPart),
    /// The ancestors that declare an output with the input's name, sorted downstream first. If
    /// none of them gives a value, the input reads the param of that name.
    Ancestors(Vec<NodeIndex>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskPart {
    Full,
    Title,
    Brief,
}

impl TaskPart {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "task" => Some(Self::Full),
            "title" => Some(Self::Title),
            "brief" => Some(Self::Brief),
            _ => None,
        }
    }
}

impl Graph {
    pub(super) fn find_inputs(&self, index: NodeIndex) -> Vec<Input> {
        let node = &self.nodes[index];
        let spec = self.get_spec(node);
        let build_input = |name: &str, is_required| Input {
            name: name.into(),
            is_required,
            source: self.find_source(node, name),
        };
        let declared_inputs = spec.inputs.iter();
        let mut inputs: Vec<_> = declared_inputs
            .map(|input| build_input(&input.name, input.required))
            .collect();
        // The list of a `for_each` is a required input, whether or not the node declares it.
        if let Some(for_each) = &spec.for_each {
            let mut has_list = false;
            for input in &mut inputs {
                let is_list = is_same_name(&input.name, &for_each.input);
                input.is_required =
                    is_list || input.is_required && !is_same_name(&input.name, ITEM_INPUT);
                has_list |= is_list;
            }
            if !has_list {
                inputs.push(build_input(&for_each.input, true));
            }
        }
        inputs
    }

    fn find_source(&self, node: &Node, name: &str) -> InputSource {
        let declares_output = |&ancestor: &NodeIndex| {
            let mut outputs = self.definition.nodes[ancestor].outputs.iter();
            outputs.any(|output| is_same_name(&output.name, name))
        };
        let mut providers: Vec<_> = node.ancestors.iter().filter(declares_output).collect();
        if let Some(part) = TaskPart::from_name(name)
            && providers.is_empty()
            && self.find_param(name).is_none()
        {
            return InputSource::Task(part);
        }
        // A node has more ancestors than any of its ancestors.
        providers.sort_by_key(|&provider| Reverse(self.nodes[provider].ancestors.count_nodes()));
        InputSource::Ancestors(providers)
    }

    /// Returns the values that `consumer` gets from `providers`, in edge order. A provider that is
    /// upstream of another provider is omitted, because the downstream value overrides it.
    pub fn find_nearest_values<V>(
        &self,
        consumer: &Node,
        providers: &[NodeIndex],
        get_value: impl Fn(&Node) -> Option<V>,
    ) -> Vec<(&Node, V)> {
        let mut upstream_nodes = NodeSet::default();
        let mut nearest_values = Vec::new();
        for node in providers.iter().map(|&index| &self.nodes[index]) {
            if !upstream_nodes.contains(node.index)
                && let Some(value) = get_value(node)
            {
                upstream_nodes |= node.ancestors;
                nearest_values.push((node, value));
            }
        }
        if nearest_values.len() > 1 {
            nearest_values
                .sort_by_cached_key(|(node, _)| self.find_first_edge_index(node.index, consumer));
        }
        nearest_values
    }

    /// Returns whether a required input has the output `name` of `node` as its only source.
    pub fn is_sole_required_provider(&self, node: &Node, name: &str) -> bool {
        let readers = node.descendants.iter().map(|index| &self.nodes[index]);
        readers.flat_map(|reader| &reader.inputs).any(|input| {
            input.is_required
                && is_same_name(&input.name, name)
                && matches!(&input.source, InputSource::Ancestors(providers) if *providers == [node.index])
        })
    }

    fn find_first_edge_index(&self, provider_index: NodeIndex, consumer: &Node) -> Option<usize> {
        self.edges.iter().position(|&(source, target)| {
            source == provider_index
                && (target == consumer.index || consumer.ancestors.contains(target))
        })
    }
}

/// Combines the values that several parallel nodes provide for one input. Each is labelled with its
/// node id and enclosed in a fence longer than any backtick sequence in it, so it cannot forge a
/// label.
pub fn join_values(values: &[(&Node, &str)]) -> String {
    let mut joined_text = format!("{} values, one from each of these steps.", values.len());
    for (node, value) in values {
        let max_backtick_count = value.split(|c| c != '`').map(str::len).max();
        let fence = "`".repeat(max_backtick_count.unwrap_or(0).max(2) + 1);
        let id = node.id.as_str();
        joined_text.extend(["\n\nFrom ", id, ":\n", &fence, "\n", value, "\n", &fence]);
    }
    joined_text
}
