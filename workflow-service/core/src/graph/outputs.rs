//! Checks a node's output values against the `schema` and `choices` that it declares.

use copse_core::text::quote_text;
use copse_proto::v1::StepReply;

use super::{Graph, Node, find_output};
use crate::reply::{self, Defect, OutputConstraint, Outputs, ParsedReply, VerdictMatch};

impl Graph {
    /// Checks values that a program or a person gave by name, such as a signal's. Returns them in
    /// canonical form, under their declared names.
    ///
    /// Fails if a name is undeclared, a value violates its `schema` or `choices`, or an output with
    /// one of those is missing. The error names each such output and its valid values.
    pub fn check_outputs(&self, node: &Node, values: &Outputs) -> Result<Outputs, String> {
        let mut outputs = self.resolve_output_names(node, values)?;
        let mut errors = node.canonicalize_outputs(&mut outputs, |_| true);
        errors.extend(node.list_missing_outputs(|name| find_output(values, name).is_some()));
        join_errors(errors).map(|()| outputs)
    }

    /// Like [`Self::check_outputs`], for some of the outputs of a step that is still in progress.
    /// Also rejects a blank value and an ambiguous verdict, which its reply could not complete with.
    pub fn check_partial_outputs(&self, node: &Node, values: &Outputs) -> Result<Outputs, String> {
        let mut outputs = self.resolve_output_names(node, values)?;
        let mut errors = node.canonicalize_outputs(&mut outputs, |_| true);
        for (name, value) in &outputs {
            let allowed_values = node.list_allowed_values(name);
            if value.trim().is_empty() {
                errors.push(format!("{name} is empty; give a value, or leave it out"));
            } else if !allowed_values.is_empty()
                && let VerdictMatch::Near(expected) = reply::match_verdict(value, &allowed_values)
            {
                let (value, expected) = (quote_text(value), quote_text(expected));
                errors.push(format!(
                    "{name} is {value}, which may or may not mean {expected}; give exactly \
                     {expected}, or one clearly different word"
                ));
            }
        }
        join_errors(errors).map(|()| outputs)
    }

    fn resolve_output_names(&self, node: &Node, values: &Outputs) -> Result<Outputs, String> {
        let declarations = &self.get_spec(node).outputs;
        let mut outputs = Outputs::new();
        for (name, value) in values {
            let mut names = declarations.iter().map(|output| output.name.as_str());
            let Some(declared_name) = names.clone().find(|other| reply::is_same_name(other, name))
            else {
                let name = quote_text(name);
                return Err(match names.next() {
                    None => format!("{name} is not an output: the step declares none"),
                    Some(first_name) => format!(
                        "{name} is not an output: the step declares {}",
                        names.fold(first_name.to_owned(), |list, name| list + ", " + name)
                    ),
                });
            };
            if outputs
                .insert(declared_name.into(), value.clone())
                .is_some()
            {
                return Err(format!("{declared_name} is given twice"));
            }
        }
        Ok(outputs)
    }
}

impl Node {
    /// Returns the `schema` or `choices` of the output `name`, if it has one.
    pub(crate) fn get_constraint(&self, name: &str) -> Option<&OutputConstraint> {
        let mut constraints = self.constraints.iter();
        constraints.find(|constraint| reply::is_same_name(&constraint.name, name))
    }

    /// Returns the values against which the output `name` is matched: its choices, or else the
    /// values that conditions compare it with.
    pub fn list_allowed_values(&self, name: &str) -> Vec<&str> {
        match self.get_constraint(name) {
            Some(constraint) if !constraint.choices.is_empty() => constraint.list_spellings(),
            _ => self.get_compared_values(name).collect(),
        }
    }

    /// Applies the node's constraints to `parsed_reply`, the result of parsing `reply`. In a repair
    /// attempt, `earlier_outputs` are the valid values of the first reply.
    pub(crate) fn constrain_reply(
        &self,
        parsed_reply: ParsedReply,
        reply: &StepReply,
        earlier_outputs: Option<&Outputs>,
    ) -> ParsedReply {
        if self.constraints.is_empty() {
            return parsed_reply;
        }
        let is_verbatim = |name: &str| find_output(&reply.outputs, name).is_some();
        match parsed_reply {
            ParsedReply::Failed => ParsedReply::Failed,
            ParsedReply::EarlyEnd(end, mut outputs) => {
                self.canonicalize_outputs(&mut outputs, is_verbatim);
                ParsedReply::EarlyEnd(end, outputs)
            }
            ParsedReply::Unusable(defect, mut outputs) => {
                self.canonicalize_outputs(&mut outputs, is_verbatim);
                ParsedReply::Unusable(self.convert_choice_defect(defect), outputs)
            }
            ParsedReply::Done(mut outputs) => {
                let missing_outputs: Vec<_> = self
                    .list_missing_outputs(|name| {
                        outputs.contains_key(name)
                            || earlier_outputs.is_some_and(|earlier| earlier.contains_key(name))
                    })
                    .collect();
                let mut errors = self.canonicalize_outputs(&mut outputs, is_verbatim);
                errors.extend(missing_outputs);
                match join_errors(errors) {
                    Ok(()) => ParsedReply::Done(outputs),
                    Err(description) => {
                        outputs.retain(|name, _| self.list_allowed_values(name).is_empty());
                        ParsedReply::Unusable(Defect::InvalidOutput(description), outputs)
                    }
                }
            }
        }
    }

    /// Replaces each constrained value with its canonical form. Removes the invalid values, and
    /// returns their errors.
    fn canonicalize_outputs(
        &self,
        outputs: &mut Outputs,
        is_verbatim: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let mut errors = Vec::new();
        for constraint in &self.constraints {
            if let Some((name, value)) = outputs.remove_entry(&constraint.name) {
                match constraint.check_value(&value, is_verbatim(&name)) {
                    Ok(canonical_value) => _ = outputs.insert(name, canonical_value),
                    Err(error) => errors.push(error),
                }
            }
        }
        errors
    }

    fn list_missing_outputs(
        &self,
        is_present: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = String> {
        let constraints = self.constraints.iter();
        constraints
            .filter(move |constraint| !is_present(&constraint.name))
            .map(OutputConstraint::describe_missing_value)
    }

    /// Converts the defect of a verdict to `InvalidOutput`, if its output has a constraint.
    fn convert_choice_defect(&self, defect: Defect) -> Defect {
        let description = match &defect {
            Defect::MissingVerdict(name) => self
                .get_constraint(name)
                .map(OutputConstraint::describe_missing_value),
            Defect::NearVerdict { name, value, .. } => self
                .get_constraint(name)
                .map(|constraint| constraint.describe_invalid_choice(value)),
            Defect::SentenceVerdict(name) => self.get_constraint(name).map(|constraint| {
                let values = constraint.describe_values();
                format!("{name} is a sentence, and must be {values}")
            }),
            _ => None,
        };
        description.map_or(defect, Defect::InvalidOutput)
    }
}

fn join_errors(errors: Vec<String>) -> Result<(), String> {
    if errors.is_empty() {
        return Ok(());
    }
    Err(errors.join("; "))
}
