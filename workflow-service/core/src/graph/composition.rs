//! A workflow's interface, which is its params and outputs, and the graphs of child runs.

use std::collections::BTreeMap;

use copse_core::{Error, Result, Violation, text};
use copse_proto::v1::{self, ErrorReason};

use super::{Graph, Input, InputSource, Node, TaskPart, find_output, join_values};
use crate::{
    ids::NodeId,
    reply::{Outputs, is_same_name},
};

/// The input through which a `for_each` node receives each item.
pub const ITEM_INPUT: &str = "item";

/// Params.
impl Graph {
    pub fn find_param(&self, name: &str) -> Option<&v1::Param> {
        let mut params = self.definition.params.iter();
        params.find(|param| is_same_name(&param.name, name))
    }

    /// Returns the value of each param, under its declared name: the one in `values`, or else its
    /// default. Rejects an unknown name, and a required param with no value.
    pub fn resolve_params(&self, values: &Outputs) -> Result<Outputs> {
        let (mut params, mut violations) = (Outputs::new(), Vec::new());
        for (name, value) in values {
            let description = match self.find_param(name) {
                Some(param) if params.insert(param.name.clone(), value.clone()).is_none() => {
                    continue;
                }
                Some(param) => format!("has the param {} twice", text::quote_text(&param.name)),
                None => self.describe_unknown_param(name),
            };
            violations.push(Violation::new("task.params", description));
        }
        for param in &self.definition.params {
            if params.contains_key(&param.name) {
                continue;
            }
            if let Some(default) = &param.default {
                params.insert(param.name.clone(), default.clone());
            } else if param.required {
                violations.push(Violation::new(
                    "task.params",
                    self.describe_required_param(param),
                ));
            }
        }
        if violations.is_empty() {
            return Ok(params);
        }
        Err(Error::from_violations(
            ErrorReason::InvalidRequest,
            violations,
        ))
    }

    fn describe_unknown_param(&self, name: &str) -> String {
        let names = self.definition.params.iter().map(|param| &*param.name);
        self.describe_unknown_name("param", name, &names.collect::<Vec<_>>())
    }

    fn describe_required_param(&self, param: &v1::Param) -> String {
        let (name, id) = (text::quote_text(&param.name), &self.id);
        match param.description.as_str() {
            "" => format!("the workflow {id} requires the param {name}"),
            description => format!("the workflow {id} requires the param {name} ({description})"),
        }
    }

    fn describe_unknown_name(&self, noun: &str, name: &str, known_names: &[&str]) -> String {
        let hint = match known_names {
            [] => "it declares none".into(),
            names => format!("it has {}", names.join(", ")),
        };
        let (id, name) = (&self.id, text::quote_text(name));
        format!("the workflow {id} has no {noun} {name}; {hint}")
    }
}

/// Outputs.
impl Graph {
    /// Returns the nodes that can provide `Run.outputs`, each with the name of such an output.
    fn iter_output_providers(&self) -> impl Iterator<Item = (&Node, &str)> {
        let listed_names = &self.definition.outputs;
        let nodes = self.nodes.iter();
        nodes
            .filter(|node| !listed_names.is_empty() || node.is_final())
            .flat_map(move |node| {
                self.get_spec(node)
                    .outputs
                    .iter()
                    .filter_map(move |output| {
                        let name = match &listed_names[..] {
                            [] => &output.name,
                            names => names.iter().find(|name| is_same_name(name, &output.name))?,
                        };
                        Some((node, name.as_str()))
                    })
            })
    }

    /// Returns the names that `Run.outputs` can have.
    fn list_output_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.iter_output_providers().map(|(_, name)| name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Returns `Run.outputs`. As for an input, a downstream value overrides an upstream one, and
    /// the values of parallel nodes are joined. `get_outputs` returns those of a node that is done.
    pub fn collect_run_outputs<'a>(
        &self,
        get_outputs: impl Fn(&Node) -> Option<&'a Outputs>,
    ) -> Outputs {
        let mut values_by_name = BTreeMap::<_, Vec<(&Node, &str)>>::new();
        for (node, name) in self.iter_output_providers() {
            if let Some(value) = get_outputs(node).and_then(|outputs| find_output(outputs, name)) {
                let values = values_by_name.entry(name).or_default();
                values.retain(|(other, _)| !node.ancestors.contains(other.index));
                if !values
                    .iter()
                    .any(|(other, _)| node.descendants.contains(other.index))
                {
                    values.push((node, value));
                }
            }
        }
        let select_value = |(name, values): (&str, Vec<(&Node, &str)>)| match values[..] {
            [(_, value)] => (name.to_owned(), value.to_owned()),
            _ => (name.to_owned(), join_values(&values)),
        };
        values_by_name.into_iter().map(select_value).collect()
    }
}

/// `workflow` and `for_each` nodes.
impl Graph {
    /// Compiles a definition that was derived for a run. All outputs of such a run go to its
    /// caller, so none is an unread verdict.
    pub fn compile_derived(definition: v1::Workflow) -> Self {
        let mut graph = Self::compile(definition);
        for node in &mut graph.nodes {
            node.unread_outputs.clear();
        }
        graph
    }

    /// Returns each `workflow` node, with the id or name of the workflow that it calls.
    pub fn list_calls(&self) -> impl Iterator<Item = (&Node, &str)> {
        let nodes = self.nodes.iter();
        nodes
            .map(|node| (node, self.get_spec(node).workflow.as_str()))
            .filter(|(_, name)| !name.is_empty())
    }

    pub fn has_id_or_name(&self, id_or_name: &str) -> bool {
        self.id.as_str() == id_or_name || is_same_name(&self.definition.name, id_or_name)
    }

    /// Returns the input that holds the list of a `for_each` node.
    pub fn get_list_input<'a>(&self, node: &'a Node) -> Option<&'a Input> {
        let name = &self.get_spec(node).for_each.as_ref()?.input;
        let mut inputs = node.inputs.iter();
        inputs.find(|input| is_same_name(&input.name, name))
    }

    /// Returns whether `input` is the `item` that a `for_each` node declares, which only the runs
    /// of its items have.
    pub fn is_item_placeholder(&self, node: &Node, input: &Input) -> bool {
        let for_each = self.get_spec(node).for_each.as_ref();
        is_same_name(&input.name, ITEM_INPUT)
            && for_each.is_some_and(|for_each| !is_same_name(&for_each.input, ITEM_INPUT))
    }

    /// Returns the inputs of `node` that its children have too: all but the list and the item.
    fn iter_inherited_inputs<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Input> {
        let list_name = self.get_list_input(node).map(|input| &input.name);
        node.inputs.iter().filter(move |input| {
            Some(&input.name) != list_name && !self.is_item_placeholder(node, input)
        })
    }

    /// Returns the inputs whose values every child of `node` receives as params. A child has its
    /// own copy of the task.
    pub fn iter_shared_inputs<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Input> {
        self.iter_inherited_inputs(node)
            .filter(|input| !matches!(input.source, InputSource::Task(_)))
    }

    /// Returns the names of the params that each child of `node` receives.
    fn iter_passed_names<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a str> {
        let item_name = self.get_list_input(node).map(|_| ITEM_INPUT);
        let shared_names = self.iter_shared_inputs(node).map(|input| &*input.name);
        shared_names.chain(item_name)
    }

    /// Returns the workflow that runs one item of the `for_each` node `node`: that node alone,
    /// without `for_each`, and with params as its inputs.
    pub fn derive_item_workflow(&self, node: &Node) -> v1::Workflow {
        let inherited_inputs = self
            .iter_inherited_inputs(node)
            .map(|input| (&*input.name, input.is_required));
        let build_input = |(name, required): (&str, bool)| v1::NodeInput {
            name: name.into(),
            required,
        };
        let build_param = |name: &str| v1::Param {
            name: name.into(),
            ..Default::default()
        };
        let spec = self.get_spec(node);
        let item_node = v1::Node {
            for_each: None,
            inputs: inherited_inputs
                .chain([(ITEM_INPUT, true)])
                .map(build_input)
                .collect(),
            // An item that ends early fails the node, so the node's name does not enable this.
            early_end_guidance: Some(spec.early_end_guidance()),
            ..spec.clone()
        };
        let definition = &self.definition;
        v1::Workflow {
            id: definition.id.clone(),
            name: definition.name.clone(),
            version: definition.version,
            authored_by: definition.authored_by.clone(),
            authors: definition.authors.clone(),
            step_timeout_minutes: definition.step_timeout_minutes,
            params: self.iter_passed_names(node).map(build_param).collect(),
            nodes: vec![item_node],
            ..v1::Workflow::default()
        }
    }

    /// Returns whether the node `id` starts the same children in this graph as in `old_graph`.
    pub fn has_same_children(&self, old_graph: &Self, id: &NodeId) -> bool {
        fn describe_children<'a>(graph: &'a Graph, id: &NodeId) -> Option<impl PartialEq + 'a> {
            let spec = graph.get_spec(graph.get_node(id.as_str())?);
            let list_name = spec.for_each.as_ref().map(|for_each| &for_each.input);
            Some((&spec.workflow, list_name, &spec.inputs))
        }
        describe_children(self, id) == describe_children(old_graph, id)
    }

    /// Returns the mismatches between the `workflow` node `node` and the workflow that it calls.
    pub fn check_call(&self, node: &Node, callee: &Self) -> Vec<Violation> {
        let path = format!("workflow.nodes[{}]", node.index);
        let mut violations = Vec::new();
        let mut add_violation = |field: &str, description: String| {
            violations.push(Violation::new(format!("{path}.{field}"), description));
        };
        for name in self.iter_passed_names(node) {
            if TaskPart::from_name(name).is_none() && callee.find_param(name).is_none() {
                add_violation("inputs", callee.describe_unknown_param(name));
            }
        }
        for param in callee
            .definition
            .params
            .iter()
            .filter(|param| param.required)
        {
            let mut passed_names = self.iter_passed_names(node);
            if !passed_names.any(|name| is_same_name(name, &param.name)) {
                let description = callee.describe_required_param(param);
                add_violation(
                    "inputs",
                    format!("{description}; add it to the node's inputs"),
                );
            }
        }
        let output_names = callee.list_output_names();
        for (index, output) in self.get_spec(node).outputs.iter().enumerate() {
            if !output_names
                .iter()
                .any(|name| is_same_name(name, &output.name))
            {
                let description =
                    callee.describe_unknown_name("output", &output.name, &output_names);
                add_violation(&format!("outputs[{index}]"), description);
            }
        }
        violations
    }
}
