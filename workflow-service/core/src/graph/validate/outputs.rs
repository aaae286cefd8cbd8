//! Validation of each output's `schema` and `choices`, and of the conditions that read them.

use std::collections::HashSet;

use copse_core::text::quote_text;
use copse_proto::v1;

use super::{MAX_LABEL_LENGTH, Validator, schema::SchemaBudget};
use crate::{
    graph::{Graph, Node},
    reply::{self, MAX_CHOICES, Outputs},
};

impl Validator {
    /// Checks and trims each output's declaration. It removes a schema that exceeds a limit, so
    /// that later checks do not compile it.
    pub(super) fn check_output_declarations(&mut self, nodes: &mut [v1::Node]) {
        let mut budget = SchemaBudget::default();
        for (node_index, node) in nodes.iter_mut().enumerate() {
            for (index, output) in node.outputs.iter_mut().enumerate() {
                if output.schema.is_none() && output.choices.is_empty() {
                    continue;
                }
                let path = format!("nodes[{node_index}].outputs[{index}]");
                if output.schema.is_some() && !output.choices.is_empty() {
                    self.add_violation(&path, "may have only one of schema and choices");
                }
                if let Some(Err(message)) = output.schema.as_ref().map(|schema| budget.add(schema))
                {
                    self.add_violation(&format!("{path}.schema"), message);
                    output.schema = None;
                }
                self.check_choices(&format!("{path}.choices"), &mut output.choices);
            }
        }
    }

    fn check_choices(&mut self, path: &str, choices: &mut [String]) {
        self.check_count(path, choices.len(), MAX_CHOICES);
        let mut seen_keys = HashSet::new();
        for (index, choice) in choices.iter_mut().enumerate().take(MAX_CHOICES) {
            let field = format!("{path}[{index}]");
            self.check_line(&field, choice, MAX_LABEL_LENGTH);
            if !seen_keys.insert(reply::get_choice_key(choice)) {
                let message = format!(
                    "{} is listed twice; case, emphasis and final punctuation are ignored",
                    quote_text(choice)
                );
                self.add_violation(&field, message);
            }
        }
    }

    /// Compiles each schema, and reports each condition that no valid value can match.
    pub(super) fn check_output_constraints(&mut self, graph: &Graph) {
        for node in graph.nodes() {
            for (index, output) in graph.get_spec(node).outputs.iter().enumerate() {
                let Some(constraint) = node.get_constraint(&output.name) else {
                    continue;
                };
                let path = format!("nodes[{}].outputs[{index}]", node.index);
                if let Some(Err(cause)) = constraint
                    .schema
                    .as_ref()
                    .map(|schema| schema.get_validator())
                {
                    let hint = if cause.contains("regex") {
                        "; a pattern may have no lookaround, backreference or large repetition"
                    } else {
                        ""
                    };
                    let message = format!("is not a valid JSON Schema: {cause}{hint}");
                    self.add_violation(&format!("{path}.schema"), message);
                }
                if node.kind.is_approval() {
                    self.check_decision_choices(
                        &path,
                        graph,
                        node,
                        &output.name,
                        &constraint.choices,
                    );
                }
            }
        }
        for (index, edge) in graph.definition.edges.iter().enumerate() {
            let Some(source) = graph.get_node(&edge.source) else {
                continue;
            };
            if let Some(when) = edge.when.as_ref().filter(|when| !when.otherwise) {
                self.check_operand(
                    &format!("edges[{index}].when.eq"),
                    source,
                    &when.output,
                    &when.eq,
                );
            }
            if let Some(until) = edge.r#loop.as_ref().and_then(|spec| spec.until.as_ref()) {
                let field = format!("edges[{index}].loop.until.eq");
                self.check_operand(&field, source, &until.output, &until.eq);
            }
        }
    }

    fn check_operand(&mut self, field: &str, source: &Node, output: &str, operand: &str) {
        let Some(constraint) = source.get_constraint(output) else {
            return;
        };
        let is_operand = |value: &String| reply::is_same_value(value, operand);
        let can_match = match &constraint.schema {
            // A condition reads only the first line of a text, so any operand could match one.
            Some(schema) if constraint.choices.is_empty() => {
                schema.permits_text()
                    || schema.get_validator().is_err()
                    || constraint
                        .check_value(operand, true)
                        .as_ref()
                        .is_ok_and(is_operand)
            }
            _ => constraint.choices.iter().any(is_operand),
        };
        if !can_match {
            let values = if constraint.choices.is_empty() {
                "a value that satisfies its schema".into()
            } else {
                constraint.describe_values()
            };
            let (operand, name) = (quote_text(operand), &constraint.name);
            self.add_violation(
                field,
                format!("{operand} can never match: {name} is {values}"),
            );
        }
    }

    /// Reports a choice that an approval would offer, but that `AnswerStep` would reject.
    fn check_decision_choices(
        &mut self,
        path: &str,
        graph: &Graph,
        node: &Node,
        name: &str,
        choices: &[String],
    ) {
        let is_ambiguous = |choice: &&String| {
            let outputs = Outputs::from([(name.to_owned(), (*choice).clone())]);
            graph.find_ambiguous_decision(node, &outputs).is_some()
        };
        if let Some(choice) = choices.iter().find(is_ambiguous) {
            let message = format!(
                "the choice {} neither approves nor rejects the next steps, and nothing reads \
                 {name}; add a `when` on it",
                quote_text(choice)
            );
            self.add_violation(path, message);
        }
    }
}
