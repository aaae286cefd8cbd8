//! Validation of params, workflow outputs, and `workflow` and `for_each` nodes.

use std::ops::RangeInclusive;

use copse_core::text;
use copse_proto::v1;

use super::{MAX_DESCRIPTION_LENGTH, MAX_NAME_LENGTH, MAX_PROMPT_LENGTH, Validator};
use crate::{
    graph::{Graph, TaskPart},
    reply,
};

pub const MAX_PARAMS: usize = 64;
pub(super) const MAX_WORKFLOW_OUTPUTS: usize = 64;
const MAX_PARALLEL_RANGE: RangeInclusive<u32> = 1..=1024;
pub(super) const DEFAULT_MAX_PARALLEL: u32 = 8;

impl Validator {
    /// Checks the workflow's params, and the names of its outputs.
    pub(super) fn check_interface(&mut self, workflow: &mut v1::Workflow) {
        let names = workflow.params.iter_mut().map(|param| &mut param.name);
        self.check_name_list(|index| format!("params[{index}].name"), names);
        for (index, param) in workflow.params.iter().enumerate() {
            let format_field_path = |name: &str| format!("params[{index}].{name}");
            if TaskPart::from_name(&param.name).is_some() {
                let message = "names a part of the task, which every node can read; rename it";
                self.add_violation(&format_field_path("name"), message);
            }
            if param.required && param.default.is_some() {
                let message = "is never used, since the param is required; remove one of them";
                self.add_violation(&format_field_path("default"), message);
            }
            for (field, value, max_length) in [
                ("default", param.default(), MAX_PROMPT_LENGTH),
                ("description", &param.description, MAX_DESCRIPTION_LENGTH),
            ] {
                self.record_result(text::check_length(
                    &format_field_path(field),
                    value,
                    max_length,
                ));
            }
        }
        self.check_name_list(
            |index| format!("outputs[{index}]"),
            workflow.outputs.iter_mut(),
        );
    }

    pub(super) fn check_workflow_call(&mut self, path: &str, node: &mut v1::Node) {
        self.check_optional_line(
            &format!("{path}.workflow"),
            &mut node.workflow,
            MAX_NAME_LENGTH,
        );
        if node.workflow.is_empty() {
            return;
        }
        for (field, is_empty) in [
            ("prompt", node.prompt.is_empty()),
            ("role", node.role.is_empty()),
            ("model", node.model.is_empty()),
            ("tools", node.tools.is_empty()),
            ("bot_id", node.bot_id.is_empty()),
            ("permissions", node.permissions == 0),
            ("approval", node.approval.is_none()),
            ("wait", node.wait.is_none()),
            ("assignee", node.assignee.is_empty()),
        ] {
            if !is_empty {
                let message = "must be empty, since the node only runs another workflow; set it on \
                               that workflow's nodes";
                self.add_violation(&format!("{path}.{field}"), message);
            }
        }
    }

    pub(super) fn check_for_each(&mut self, path: &str, node: &mut v1::Node) {
        let Some(for_each) = &mut node.for_each else {
            return;
        };
        let path = format!("{path}.for_each");
        self.check_name_list(
            |_| format!("{path}.input"),
            [&mut for_each.input].into_iter(),
        );
        let max_parallel = *for_each.max_parallel.get_or_insert(DEFAULT_MAX_PARALLEL);
        self.check_range(
            &format!("{path}.max_parallel"),
            max_parallel,
            MAX_PARALLEL_RANGE,
        );
        if node.approval.is_some() {
            let message = "cannot repeat an approval; give the whole list to one approval";
            self.add_violation(&path, message);
        }
    }

    /// Checks that a node declares each of the workflow's outputs, and that no condition reads an
    /// array.
    pub(super) fn check_output_references(&mut self, graph: &Graph) {
        let definition = &graph.definition;
        let iter_declared_names = || {
            let outputs = definition.nodes.iter().flat_map(|node| &node.outputs);
            outputs.map(|output| output.name.as_str())
        };
        for (index, name) in definition.outputs.iter().enumerate() {
            if !iter_declared_names().any(|declared_name| reply::is_same_name(declared_name, name))
            {
                let hint = text::find_closest_match(name, iter_declared_names())
                    .map(|name| format!(" (did you mean {}?)", text::quote_text(name)));
                let (name, hint) = (text::quote_text(name), hint.unwrap_or_default());
                let message = format!("no node has an output {name}{hint}");
                self.add_violation(&format!("outputs[{index}]"), message);
            }
        }
        for (index, edge) in definition.edges.iter().enumerate() {
            let has_condition = edge.when.as_ref().is_some_and(|when| !when.otherwise)
                || edge
                    .r#loop
                    .as_ref()
                    .is_some_and(|spec| spec.until.is_some());
            let source = graph.get_node(&edge.source);
            if has_condition && source.is_some_and(|node| graph.get_spec(node).for_each.is_some()) {
                let message = format!(
                    "a condition cannot read {}, whose outputs are arrays because of for_each; add \
                     a node that decides from the array",
                    text::quote_text(&edge.source)
                );
                self.add_violation(&format!("edges[{index}]"), message);
            }
        }
    }
}
