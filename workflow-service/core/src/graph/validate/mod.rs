//! Validates and normalizes a workflow definition, reporting all of its violations at once.

mod approvers;
mod assignee;
mod composition;
mod control_flow;
mod dispatch;
mod inputs;
mod outputs;
mod schema;
mod triggers;
mod wait;

use std::{collections::HashSet, ops::RangeInclusive};

use copse_core::{Error, Result, Violation, budget::Budget, limit, text};
use copse_proto::v1::{self, ErrorReason};

pub use self::approvers::{APPROVER_GROUP_PREFIX, get_approvers};
pub use self::composition::MAX_PARAMS;
use super::{Graph, MAX_NODES, NodeSet};
use crate::{reply, routing};

const MAX_EDGES: usize = 1024;
const MAX_PORTS: usize = 8;
const MAX_TOOLS: usize = 32;
const MAX_TRIGGERS: usize = 64;
/// The maximum length of an id or name. It keeps a run bot's id, which contains a node id, within
/// the bot id limit.
const MAX_NAME_LENGTH: usize = 64;
const MAX_LABEL_LENGTH: usize = 200;
const MAX_DESCRIPTION_LENGTH: usize = 4000;
pub const MAX_PROMPT_LENGTH: usize = 64 << 10;
/// The highest `max_concurrent`, unless the namespace's settings raise it.
pub const DEFAULT_CEILING: u32 = 8;
/// The upper bound of the `max_concurrent_ceiling` setting.
pub const MAX_CEILING: u32 = 1024;
const DEFAULT_MAX_CONCURRENT: u32 = 2;
const STEP_TIMEOUT_MINUTES_RANGE: RangeInclusive<u32> = 1..=120;
pub(super) const DEFAULT_STEP_TIMEOUT_MINUTES: u32 = 45;

pub fn validate_workflow(workflow: v1::Workflow) -> Result<v1::Workflow> {
    validate_with_ceiling(workflow, DEFAULT_CEILING)
}

/// Validates `workflow`, trims its names and fills in its defaults. An empty id stays empty, for
/// the save to generate.
pub fn validate_with_ceiling(mut workflow: v1::Workflow, ceiling: u32) -> Result<v1::Workflow> {
    let mut validator = Validator::default();
    if workflow.id == super::DELEGATION_WORKFLOW_ID {
        validator.add_violation("id", "is reserved for delegated tasks");
    }
    validator.check_count("nodes", workflow.nodes.len(), MAX_NODES);
    validator.check_count("edges", workflow.edges.len(), MAX_EDGES);
    for (index, node) in workflow.nodes.iter().enumerate().take(MAX_NODES) {
        validator.check_count(
            &format!("nodes[{index}].inputs"),
            node.inputs.len(),
            MAX_PORTS,
        );
        validator.check_count(
            &format!("nodes[{index}].outputs"),
            node.outputs.len(),
            MAX_PORTS,
        );
        validator.check_count(
            &format!("nodes[{index}].tools"),
            node.tools.len(),
            MAX_TOOLS,
        );
    }
    validator.check_count("triggers", workflow.triggers.len(), MAX_TRIGGERS);
    validator.check_count("params", workflow.params.len(), MAX_PARAMS);
    validator.check_count(
        "outputs",
        workflow.outputs.len(),
        composition::MAX_WORKFLOW_OUTPUTS,
    );
    // Returns early if a size limit is exceeded, because the cost of the remaining checks grows
    // with the size of `workflow`.
    validator.take_result()?;

    validator.check_settings(&mut workflow, ceiling);
    validator.check_interface(&mut workflow);
    validator.check_triggers(&mut workflow);
    for (index, node) in workflow.nodes.iter_mut().enumerate() {
        validator.check_node(&format!("nodes[{index}]"), node);
    }
    for (index, edge) in workflow.edges.iter_mut().enumerate() {
        validator.check_edge(&format!("edges[{index}]"), edge);
    }
    validator.check_output_declarations(&mut workflow.nodes);
    let graph = Graph::compile(workflow);
    validator.check_output_constraints(&graph);
    validator.check_node_ids(&graph);
    validator.check_edges(&graph);
    validator.check_edge_endpoints(&graph);
    validator.check_cycles(&graph);
    validator.check_loops(&graph);
    validator.check_input_providers(&graph);
    validator.check_output_references(&graph);
    validator.take_result()?;
    Ok(graph.definition)
}

/// Validates only the fields outside the graph, so that a stored graph stays usable if the
/// validation rules change.
pub fn validate_settings(mut workflow: v1::Workflow, ceiling: u32) -> Result<v1::Workflow> {
    let mut validator = Validator::default();
    validator.check_settings(&mut workflow, ceiling);
    validator.take_result()?;
    Ok(workflow)
}

/// Returns a stored definition without the values that a save fills in. A back edge keeps its
/// `max`, which is useful to a reader of the graph.
pub fn strip_defaults(mut workflow: v1::Workflow) -> v1::Workflow {
    (workflow.version, workflow.authored_by, workflow.authors) = Default::default();
    workflow.saved_by.clear();
    triggers::clear_trigger_status(&mut workflow);
    if workflow.name == workflow.id {
        workflow.name.clear();
    }
    workflow
        .max_concurrent
        .take_if(|max_concurrent| *max_concurrent == DEFAULT_MAX_CONCURRENT);
    workflow
        .step_timeout_minutes
        .take_if(|timeout_minutes| *timeout_minutes == DEFAULT_STEP_TIMEOUT_MINUTES);
    for node in &mut workflow.nodes {
        if node.name == node.id {
            node.name.clear();
        }
        if let Some(for_each) = &mut node.for_each {
            for_each
                .max_parallel
                .take_if(|max_parallel| *max_parallel == composition::DEFAULT_MAX_PARALLEL);
        }
        if let Some(approval) = &mut node.approval {
            approval
                .timeout_days
                .take_if(|timeout_days| *timeout_days == control_flow::DEFAULT_APPROVAL_DAYS);
        }
    }
    workflow
}

/// Accumulates the violations of one definition.
#[derive(Default)]
struct Validator(Vec<Violation>);

impl Validator {
    fn add_violation(&mut self, field: &str, message: impl Into<String>) {
        self.0
            .push(Violation::new(format!("workflow.{field}"), message));
    }

    fn take_result(&mut self) -> Result<()> {
        match std::mem::take(&mut self.0) {
            violations if violations.is_empty() => Ok(()),
            violations => Err(Error::from_violations(
                ErrorReason::InvalidWorkflow,
                violations,
            )),
        }
    }

    /// Records the violations in `result` if it is `Err`, and returns its value if it is `Ok`.
    fn record_result<T>(&mut self, result: Result<T>) -> Option<T> {
        let violations = result.as_ref().err().map(|error| &error.violations);
        for violation in violations.into_iter().flatten() {
            self.add_violation(&violation.field, &violation.description);
        }
        result.ok()
    }

    fn check_count(&mut self, field: &str, count: usize, max_count: usize) {
        self.record_result(limit::check_entry_count(field, count, max_count));
    }

    fn check_id(&mut self, field: &str, id: &str) {
        self.record_result(
            text::check_length(field, id, MAX_NAME_LENGTH)
                .and_then(|id| text::validate_id(field, id)),
        );
    }

    fn check_line(&mut self, field: &str, line: &mut String, max_length: usize) {
        if let Some(trimmed_line) = self.record_result(text::validate_name(field, line, max_length))
        {
            *line = trimmed_line.to_owned();
        }
    }

    fn check_optional_line(&mut self, field: &str, line: &mut String, max_length: usize) {
        match line.trim() {
            "" => line.clear(),
            _ => self.check_line(field, line, max_length),
        }
    }

    fn check_name(&mut self, field: &str, name: &mut String, id: &str) {
        self.check_optional_line(field, name, MAX_NAME_LENGTH);
        if name.is_empty() {
            id.clone_into(name);
        }
    }

    fn check_range(&mut self, field: &str, value: u32, range: RangeInclusive<u32>) {
        self.record_result(limit::check_range(field, Some(value), range));
    }

    fn check_settings(&mut self, workflow: &mut v1::Workflow, ceiling: u32) {
        if !workflow.id.is_empty() {
            self.check_id("id", &workflow.id);
        }
        self.check_name("name", &mut workflow.name, &workflow.id);
        if workflow.name.is_empty() {
            self.add_violation("name", "a workflow needs an id or a name");
        }
        self.record_result(text::check_length(
            "description",
            &workflow.description,
            MAX_DESCRIPTION_LENGTH,
        ));
        self.check_optional_line(
            "schedule_label",
            &mut workflow.schedule_label,
            MAX_LABEL_LENGTH,
        );
        for (index, trigger) in workflow.triggers.iter_mut().enumerate() {
            self.check_line(&format!("triggers[{index}]"), trigger, MAX_NAME_LENGTH);
        }
        let max_concurrent = workflow
            .max_concurrent
            .get_or_insert(DEFAULT_MAX_CONCURRENT);
        self.check_range("max_concurrent", *max_concurrent, 1..=ceiling);
        let timeout_minutes = workflow
            .step_timeout_minutes
            .get_or_insert(DEFAULT_STEP_TIMEOUT_MINUTES);
        self.check_range(
            "step_timeout_minutes",
            *timeout_minutes,
            STEP_TIMEOUT_MINUTES_RANGE,
        );
        self.record_result(Budget::parse(workflow.budget));
        if workflow.nodes.is_empty() {
            self.add_violation("nodes", "a workflow needs at least one node");
        }
    }

    fn check_node(&mut self, path: &str, node: &mut v1::Node) {
        let format_field_path = |name: &str| format!("{path}.{name}");
        self.check_id(&format_field_path("id"), &node.id);
        self.check_name(&format_field_path("name"), &mut node.name, &node.id);
        self.record_result(text::check_length(
            &format_field_path("prompt"),
            &node.prompt,
            MAX_PROMPT_LENGTH,
        ));
        self.record_result(text::check_length(
            &format_field_path("role"),
            &node.role,
            MAX_DESCRIPTION_LENGTH,
        ));
        self.check_optional_line(
            &format_field_path("model"),
            &mut node.model,
            MAX_LABEL_LENGTH,
        );
        self.check_optional_line(
            &format_field_path("bot_id"),
            &mut node.bot_id,
            text::MAX_ID_CHARS,
        );
        if routing::is_remote(&node.bot_id) {
            self.add_violation(
                &format_field_path("bot_id"),
                "is a remote bot; only a local bot can be a node",
            );
        }
        if node
            .position
            .is_some_and(|position| !(position.x.is_finite() && position.y.is_finite()))
        {
            self.add_violation(&format_field_path("position"), "must be two finite numbers");
        }
        self.check_workflow_call(path, node);
        self.check_assignee(path, node);
        self.check_for_each(path, node);
        self.check_approval(path, node);
        self.check_wait(path, node);
        self.check_requirements(path, node);
        self.check_command(path, node);
        self.check_retry(path, node);
        let inputs = node.inputs.iter_mut().map(|input| &mut input.name);
        self.check_name_list(|index| format!("{path}.inputs[{index}].name"), inputs);
        let outputs = node.outputs.iter_mut().map(|output| &mut output.name);
        self.check_name_list(|index| format!("{path}.outputs[{index}].name"), outputs);
        self.check_name_list(
            |index| format!("{path}.tools[{index}]"),
            node.tools.iter_mut(),
        );
    }

    /// Checks a list of port or connector names: each must be a single word and unique.
    fn check_name_list<'a>(
        &mut self,
        field: impl Fn(usize) -> String,
        names: impl Iterator<Item = &'a mut String>,
    ) {
        let mut seen_names: Vec<&str> = Vec::new();
        for (index, name) in names.enumerate() {
            let (field, previous_count) = (field(index), self.0.len());
            self.check_line(&field, name, MAX_NAME_LENGTH);
            if self.0.len() > previous_count {
                continue;
            }
            if !name.chars().all(reply::is_name_character) {
                self.add_violation(
                    &field,
                    format!("{name:?} may hold only letters, digits, _ and -"),
                );
            } else if seen_names
                .iter()
                .any(|other| reply::is_same_name(other, name))
            {
                self.add_violation(&field, format!("{name:?} is listed twice"));
            }
            seen_names.push(name);
        }
    }

    fn check_node_ids(&mut self, graph: &Graph) {
        for node in graph.nodes() {
            if graph.index_by_id[&node.id] != node.index {
                let message = format!(
                    "another node has the id {}",
                    text::quote_text(node.id.as_str())
                );
                self.add_violation(&format!("nodes[{}].id", node.index), message);
            }
        }
    }

    fn check_edges(&mut self, graph: &Graph) {
        let mut seen_edges = HashSet::new();
        for (index, edge) in graph.definition.edges.iter().enumerate() {
            for (endpoint, id) in [("source", &edge.source), ("target", &edge.target)] {
                if graph.get_node(id).is_none() {
                    let message = format!("no node has the id {}", text::quote_text(id));
                    self.add_violation(&format!("edges[{index}].{endpoint}"), message);
                }
            }
            let kind = (&edge.when, edge.r#loop.is_some(), edge.on_fail.is_some());
            if graph
                .get_endpoints(edge)
                .is_some_and(|endpoints| !seen_edges.insert((endpoints, kind)))
            {
                self.add_violation(
                    &format!("edges[{index}]"),
                    format!("{} is listed twice", format_edge(edge)),
                );
            }
        }
    }

    /// Reports each strongly connected component once, at its last edge.
    fn check_cycles(&mut self, graph: &Graph) {
        let get_ancestors = |node: usize| graph.nodes[node].ancestors;
        let mut reported_nodes = NodeSet::default();
        for (index, edge) in graph.definition.edges.iter().enumerate().rev() {
            if let Some((source, target)) = graph.get_endpoints(edge)
                && !edge.is_back_edge()
                && get_ancestors(source).contains(target)
                && !reported_nodes.contains(source)
            {
                for node in get_ancestors(source).iter() {
                    if get_ancestors(node).contains(source) {
                        reported_nodes.insert(node);
                    }
                }
                let message = format!(
                    "{} closes a cycle; to go back, give it a loop or on_fail",
                    format_edge(edge)
                );
                self.add_violation(&format!("edges[{index}]"), message);
            }
        }
    }
}

fn format_edge(edge: &v1::Edge) -> String {
    format!(
        "{} → {}",
        text::quote_text(&edge.source),
        text::quote_text(&edge.target)
    )
}
