//! The verdicts that are valid in an answer to an approval. A bot's unmatched verdict takes no
//! branch. An approver's unmatched verdict is probably a typo, so it is rejected and can be
//! corrected.

use copse_proto::v1;

use super::{Graph, Node};
use crate::reply::{self, VerdictMatch};

pub struct VerdictChoices<'a> {
    values: Vec<&'a str>,
    /// Whether an unlisted verdict is valid, because an `otherwise` edge or a loop handles it.
    accepts_others: bool,
}

impl Graph {
    /// Returns the valid verdicts for `output`, or `None` if it has no choices and no condition
    /// reads it.
    pub fn get_choices<'a>(&self, node: &'a Node, output: &'a str) -> Option<VerdictChoices<'a>> {
        if let Some(constraint) = node.get_constraint(output) {
            let values: Vec<_> = constraint.choices.iter().map(String::as_str).collect();
            return (!values.is_empty()).then_some(VerdictChoices {
                values,
                accepts_others: false,
            });
        }
        let mut values = Vec::new();
        for value in node.get_compared_values(output) {
            if !values
                .iter()
                .any(|existing_value: &&str| reply::is_same_value(existing_value, value))
            {
                values.push(value);
            }
        }
        let edges = self.definition.edges.iter();
        let mut when_conditions = edges
            .filter(|edge| edge.source == node.id.as_str())
            .flat_map(|edge| &edge.when);
        let mut until_conditions = node.loops.iter().flat_map(|edge| &edge.until);
        let accepts_others = when_conditions.any(|when| when.otherwise)
            || until_conditions.any(|until| reply::is_same_name(&until.output, output));
        match values[..] {
            [] => return None,
            // With a single condition, the approver needs a second value in order to decline.
            [single_value] if !accepts_others => {
                values.push(if reply::is_same_value(single_value, "no") {
                    "yes"
                } else {
                    "no"
                })
            }
            _ => {}
        }
        Some(VerdictChoices {
            values,
            accepts_others,
        })
    }

    /// Returns the API representation of the choices for each verdict of `node`.
    pub fn list_output_choices(&self, node: &Node) -> Vec<v1::OutputChoices> {
        let to_proto = |output: &String| {
            let VerdictChoices {
                values,
                accepts_others,
            } = self.get_choices(node, output)?;
            Some(v1::OutputChoices {
                output: output.clone(),
                values: values.into_iter().map(String::from).collect(),
                takes_others: accepts_others,
            })
        };
        let names = self.get_spec(node).outputs.iter().map(|port| &port.name);
        names.filter_map(to_proto).collect()
    }
}

impl VerdictChoices<'_> {
    /// Formats the choices for an error message, such as `"approve" or "no"`.
    pub fn format_values(&self) -> String {
        let quoted_values = self.values.iter().map(|value| format!("\"{value}\""));
        let other_choice = self.accepts_others.then(|| "a different word".into());
        quoted_values
            .chain(other_choice)
            .collect::<Vec<_>>()
            .join(" or ")
    }

    /// Returns an error message that lists the valid choices, or `None` if `verdict` is valid.
    pub fn find_verdict_error(&self, verdict: &str) -> Option<String> {
        let description = match reply::match_verdict(verdict, &self.values) {
            VerdictMatch::Equal(_) => return None,
            VerdictMatch::Other if self.accepts_others => return None,
            VerdictMatch::Other => "matches no condition".into(),
            VerdictMatch::Near(value) => format!("may or may not mean \"{value}\""),
        };
        Some(format!("{description}; give {}", self.format_values()))
    }
}
