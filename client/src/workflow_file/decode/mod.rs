//! Decodes a file's syntax tree into a `Workflow`. Decoding continues after an error, so that all
//! errors are reported together.

mod maps;

use std::collections::{HashMap, HashSet};

use copse_core::text;
use copse_proto::v1::Workflow;
use copse_workflow_core::json_struct::MAX_EXACT_FLOAT;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Field};

use super::{
    diagnostics::{Diagnostic, MAX_DIAGNOSTICS, SourceLocation, SourceMap},
    enums,
    parser::{NO_BREAK_SPACE_HINT, Node, Value},
};
use crate::transcode::{
    self, DURATION, STRUCT, find_field, get_descriptor, join_path, parse_bool, parse_duration,
    to_dynamic,
};

const NULL_LITERALS: [&str; 4] = ["null", "Null", "NULL", "~"];
/// The key with which a JSON file references its schema.
pub const SCHEMA_KEY: &str = "$schema";
/// The prefix of top-level keys that are ignored. Such keys usually hold YAML anchors.
pub const EXTENSION_PREFIX: &str = "x-";
/// The YAML merge key, which merges another map's fields into the enclosing map.
const MERGE_KEY: &str = "<<";
/// The field that holds a condition's operand. It is required, so `null` in it is parsed as the
/// string "null".
const COMPARED_FIELD: &str = "eq";
/// Message types that may be abbreviated to their name, as in `outputs: [plan]`.
pub const PORT_MESSAGES: [&str; 3] = ["NodeInput", "NodeOutput", "Param"];
/// The spellings of the key that gives a node's `prompt` as a path. The API has no such field.
pub const PROMPT_FILE_KEYS: [&str; 2] = ["prompt_file", "promptFile"];
const MAX_BARE_KEY_BYTES: usize = 64;

/// The decoded workflow, the source location of each field, and the errors found so far.
#[derive(Default)]
pub struct WorkflowDecoder {
    pub workflow: Workflow,
    pub source_map: SourceMap,
    pub diagnostics: Vec<Diagnostic>,
    /// The paths of the nodes whose `prompt` holds the value of `prompt_file`.
    pub prompt_file_nodes: HashSet<String>,
}

pub fn decode_workflow(root: &Node) -> WorkflowDecoder {
    let (message, mut decoder) = decode_root(root, &get_descriptor::<Workflow>());
    if let Some(message) = message {
        decoder.workflow = message
            .transcode_to()
            .expect("the message has the Workflow descriptor");
    }
    decoder
}

/// Decodes `root` as a message of type `descriptor`. The returned decoder has the source
/// map and the errors.
pub fn decode_root(
    root: &Node,
    descriptor: &MessageDescriptor,
) -> (Option<DynamicMessage>, WorkflowDecoder) {
    let mut decoder = WorkflowDecoder::default();
    decoder
        .source_map
        .location_by_path
        .insert(String::new(), root.location);
    (decoder.decode_message(descriptor, root, ""), decoder)
}

impl WorkflowDecoder {
    fn add_diagnostic(&mut self, location: SourceLocation, path: &str, message: impl Into<String>) {
        self.diagnostics
            .push(Diagnostic::at_location(location, message).with_field(path));
    }

    fn report_invalid_value<T>(&mut self, path: &str, message: String) -> Option<T> {
        let location = self.source_map.location_by_path[path];
        self.add_diagnostic(location, path, message);
        self.source_map.invalid_paths.insert(path.into());
        None
    }

    fn report_type_mismatch<T>(&mut self, node: &Node, path: &str, expected: &str) -> Option<T> {
        let actual = match &*node.value {
            Value::Scalar { text, .. } if text.is_empty() => "empty".into(),
            Value::Scalar { text, .. } => text::quote_text(text).to_string(),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        let hint = get_syntax_hint(node);
        self.report_invalid_value(path, format!("is {actual}, and must be {expected}{hint}"))
    }

    fn decode_message(
        &mut self,
        descriptor: &MessageDescriptor,
        node: &Node,
        path: &str,
    ) -> Option<DynamicMessage> {
        let mut message = DynamicMessage::new(descriptor.clone());
        if let Value::Map(entries) = &*node.value {
            self.decode_entries(&mut message, descriptor, entries, path, &mut HashSet::new());
            return Some(message);
        }
        if PORT_MESSAGES.contains(&descriptor.name()) {
            let name = self.decode_value(&descriptor.get_field_by_name("name")?, node, path)?;
            message.set_field_by_name("name", name);
            return Some(message);
        }
        let names: Vec<_> = descriptor
            .fields()
            .take(3)
            .map(|field| format!("{}: …", field.name()))
            .collect();
        self.report_type_mismatch(
            node,
            path,
            &format!("a map, such as {{{}}}", names.join(", ")),
        )
    }

    /// Sets the fields in `entries`, then the fields of merged maps, skipping the field numbers in
    /// `assigned_numbers`.
    fn decode_entries(
        &mut self,
        message: &mut DynamicMessage,
        descriptor: &MessageDescriptor,
        entries: &[(Node, Node)],
        path: &str,
        assigned_numbers: &mut HashSet<u32>,
    ) {
        let (mut key_locations, mut merged_maps, mut misspelled_fields) =
            (HashMap::new(), Vec::new(), Vec::new());
        for (key, node) in entries {
            if self.diagnostics.len() > MAX_DIAGNOSTICS {
                return;
            }
            let Some(name) = key.as_scalar() else {
                self.add_diagnostic(key.location, path, "a field's name must be text");
                continue;
            };
            let is_prompt_file = descriptor.name() == "Node" && PROMPT_FILE_KEYS.contains(&name);
            let field_name = if is_prompt_file { "prompt" } else { name };
            match (find_field(descriptor, field_name), &*node.value) {
                (Some(field), _) => {
                    if is_prompt_file && !assigned_numbers.contains(&field.number()) {
                        self.prompt_file_nodes.insert(path.into());
                    }
                    if let Some(SourceLocation { line, .. }) =
                        key_locations.insert(field.number(), key.location)
                    {
                        let has_prompt_file = is_prompt_file
                            || (name == "prompt" && self.prompt_file_nodes.contains(path));
                        let hint = if has_prompt_file {
                            ". Keep either prompt or prompt_file"
                        } else {
                            ""
                        };
                        let error_message =
                            format!("is given twice; it is also on line {line}{hint}");
                        self.add_diagnostic(
                            key.location,
                            &join_path(path, field.name()),
                            error_message,
                        );
                    }
                    self.set_field(message, &field, (key, node), path, assigned_numbers);
                }
                (None, Value::List(maps)) if name == MERGE_KEY => merged_maps.extend(maps),
                _ if name == MERGE_KEY => merged_maps.push(node),
                _ if path.is_empty()
                    && (name == SCHEMA_KEY || name.starts_with(EXTENSION_PREFIX)) => {}
                _ => {
                    let error_message = transcode::describe_unknown_field(descriptor, name);
                    self.add_diagnostic(
                        key.location,
                        &join_path(path, &format_key(name)),
                        error_message,
                    );
                    let nearest_field = transcode::find_nearest_field(descriptor, name);
                    misspelled_fields.extend(nearest_field.map(|field| (field, key, node)));
                }
            }
        }
        for node in merged_maps {
            match &*node.value {
                Value::Map(entries) => {
                    self.decode_entries(message, descriptor, entries, path, assigned_numbers)
                }
                _ => {
                    let hint = get_syntax_hint(node);
                    self.add_diagnostic(
                        node.location,
                        path,
                        format!("<< takes a map, or a list of maps{hint}"),
                    );
                }
            }
        }
        // A misspelled key is decoded as the nearest field, so that this field is not also reported
        // as missing.
        for (field, key, node) in misspelled_fields {
            let diagnostic_count = self.diagnostics.len();
            self.set_field(message, &field, (key, node), path, assigned_numbers);
            if !field.is_list() {
                self.diagnostics.truncate(diagnostic_count);
            }
        }
    }

    fn set_field(
        &mut self,
        message: &mut DynamicMessage,
        field: &FieldDescriptor,
        (key, node): (&Node, &Node),
        path: &str,
        assigned_numbers: &mut HashSet<u32>,
    ) {
        if !assigned_numbers.insert(field.number()) {
            return;
        }
        let path = join_path(path, field.name());
        self.source_map
            .location_by_path
            .insert(path.clone(), key.location);
        if let Some(value) = self.decode_field(field, node, &path) {
            message.set_field(field, value);
        }
    }

    fn decode_field(&mut self, field: &FieldDescriptor, node: &Node, path: &str) -> Option<Field> {
        let (is_blank, is_null) = (node.as_plain_scalar() == Some(""), is_null(node));
        match (&*node.value, field.kind()) {
            (Value::List(items), _) if field.is_list() => {
                Some(self.decode_list(field, items, path))
            }
            _ if (field.is_list() || field.is_map()) && (is_blank || is_null) => None,
            (_, Kind::Message(entry)) if field.is_map() => {
                self.decode_map(&entry.map_entry_value_field(), node, path)
            }
            _ if field.is_list() => {
                self.report_type_mismatch(node, path, "a list: [a, b], or lines that start with -")
            }
            // If a blank `approval:` were treated as absent, a bot would run a step that requires
            // user approval.
            (_, Kind::Message(message)) if is_blank && message.full_name() != DURATION => {
                let message = "is empty; write {} for its defaults, or remove it";
                self.report_invalid_value(path, message.into())
            }
            (_, kind) if is_blank || (is_null && kind != Kind::String) => None,
            _ => self.decode_value(field, node, path),
        }
    }

    fn decode_list(&mut self, field: &FieldDescriptor, items: &[Node], path: &str) -> Field {
        let items = items.iter().enumerate().map(|(index, item)| {
            let path = format!("{path}[{index}]");
            self.source_map
                .location_by_path
                .insert(path.clone(), item.location);
            // An invalid item is replaced by a default value, so that later items keep their
            // indexes.
            self.decode_value(field, item, &path)
                .unwrap_or_else(|| Field::default_value(&field.kind()))
        });
        Field::List(items.collect())
    }

    fn decode_value(&mut self, field: &FieldDescriptor, node: &Node, path: &str) -> Option<Field> {
        let text = node.as_scalar();
        let (value, expected) = match field.kind() {
            Kind::Message(descriptor) if descriptor.full_name() == STRUCT => {
                return self.decode_struct(descriptor, node, path);
            }
            Kind::Message(descriptor) if descriptor.full_name() == DURATION => (
                text.and_then(parse_duration)
                    .map(|duration| Field::Message(to_dynamic(&duration))),
                "a duration with a unit, such as 30s, 10m, 2h or 7d",
            ),
            Kind::Message(descriptor) => {
                return self
                    .decode_message(&descriptor, node, path)
                    .map(Field::Message);
            }
            Kind::String if is_null(node) && field.name() != COMPARED_FIELD => {
                let word = text.unwrap_or_default();
                let message =
                    format!("{word} could be text or nothing; write \"{word}\", or remove it");
                return self.report_invalid_value(path, message);
            }
            Kind::String => (
                text.map(|text| Field::String(text.into())),
                "text; put quotes around text that starts with [ or {, or holds \": \"",
            ),
            Kind::Enum(descriptor) => {
                let number = text.and_then(|text| enums::parse_enum(&descriptor, text));
                return number.map(Field::EnumNumber).or_else(|| {
                    self.report_type_mismatch(node, path, &enums::describe_values(&descriptor))
                });
            }
            Kind::Bool => (text.and_then(parse_bool).map(Field::Bool), "true or false"),
            Kind::Uint32 => (
                text.and_then(parse_integer).map(Field::U32),
                "a whole number",
            ),
            Kind::Uint64 => (
                text.and_then(parse_integer).map(Field::U64),
                "a whole number",
            ),
            Kind::Int64 => (
                text.and_then(parse_integer).map(Field::I64),
                "a whole number",
            ),
            Kind::Double => (
                text.and_then(parse_finite_number).map(Field::F64),
                "a number",
            ),
            other => unreachable!("no field of a workflow is {other:?}"),
        };
        value.or_else(|| self.report_type_mismatch(node, path, expected))
    }
}

/// Returns a hint if `node` has a no-break space after a colon, which makes YAML parse a
/// single-field map as a string.
fn get_syntax_hint(node: &Node) -> &'static str {
    match node.as_plain_scalar() {
        Some(text) if text.contains(":\u{a0}") => NO_BREAK_SPACE_HINT,
        _ => "",
    }
}

/// Quotes and truncates `key` if it is long or contains whitespace. A key can be any text, such as
/// an unindented line of a prompt.
fn format_key(key: &str) -> String {
    if key.len() <= MAX_BARE_KEY_BYTES && !key.contains(char::is_whitespace) {
        key.into()
    } else {
        text::quote_text(key)
    }
}

fn is_null(node: &Node) -> bool {
    node.as_plain_scalar()
        .is_some_and(|text| NULL_LITERALS.contains(&text))
}

fn parse_finite_number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses an unsigned integer. `3.0` is accepted, because some programs write 3 that way in JSON.
fn parse_integer<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let parse_float = || {
        let number = parse_finite_number(text)?;
        (number < MAX_EXACT_FLOAT && number as u64 as f64 == number).then_some(number as u64)
    };
    text.parse::<u64>()
        .ok()
        .or_else(parse_float)?
        .try_into()
        .ok()
}
