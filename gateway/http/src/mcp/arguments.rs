//! Maps a tool's arguments to its RPC request. The arguments are the selected fields of the
//! request, with the fields of a wrapper message such as `task` flattened into the top level.

use copse_client::{
    json_schema::{self, Schema, SchemaDialect},
    transcode,
};
use copse_core::Violation;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor};
use rmcp::model::JsonObject;
use serde_json::{Value, json};
use tonic::Status;
use tonic_types::StatusExt;

use super::{
    coercion,
    field_mask::{self, SelectedField},
};

const AGENT_HINT: &str = "The name of a bot below you works too.";
/// The prefixes of proto comment sentences that describe a field's default behavior.
const DEFAULT_SENTENCE_PREFIXES: [&str; 3] = ["Default", "Generated if empty", "Unset"];

pub struct ToolArguments {
    request: MessageDescriptor,
    selections: Vec<SelectedField>,
    wrapper: Option<FieldDescriptor>,
}

impl ToolArguments {
    pub fn new(request: MessageDescriptor, field_mask: &str) -> Self {
        let (mut selections, mut wrapper) = (Vec::new(), None);
        for selection in field_mask::parse_mask(&request, field_mask) {
            if selection.subfields.is_empty() || selection.field.is_list() {
                selections.push(selection);
            } else {
                assert!(
                    wrapper.replace(selection.field).is_none(),
                    "more than one wrapper message in {field_mask}"
                );
                selections.extend(selection.subfields);
            }
        }
        Self {
            request,
            selections,
            wrapper,
        }
    }

    pub fn build_schema(&self) -> Schema {
        build_object_schema(&self.selections)
    }

    /// Returns the request field that holds a channel agent's id, if any.
    pub fn find_agent_field(&self) -> Option<&FieldDescriptor> {
        let selection = self
            .selections
            .iter()
            .find(|selection| selection.is_agent)?;
        Some(&selection.field)
    }

    pub fn parse_request(&self, arguments: JsonObject) -> Result<DynamicMessage, Status> {
        let coercion_result =
            coercion::coerce_object(&self.selections, self.flatten_wrapper(arguments), "");
        let mut fields =
            coercion_result.map_err(|violation| self.build_argument_error(violation))?;
        if let Some(wrapper) = &self.wrapper {
            let wrapper_entries = self
                .selections
                .iter()
                .filter(|selection| *selection.field.parent_message() != self.request)
                .filter_map(|selection| fields.remove_entry(selection.field.name()));
            let wrapper_fields: JsonObject = wrapper_entries.collect();
            fields.insert(wrapper.name().into(), wrapper_fields.into());
        }
        transcode::deserialize_message(&self.request, Value::from(fields)).map_err(|error| {
            self.build_argument_error(Violation::new(
                self.get_argument_path(&error.field),
                error.message,
            ))
        })
    }

    /// Builds the error for `violation`, followed by the argument's description, which states the
    /// expected value.
    fn build_argument_error(&self, violation: Violation) -> Status {
        let name = violation
            .field
            .split('[')
            .next()
            .filter(|_| !violation.field.contains('.'));
        let selection = self
            .selections
            .iter()
            .find(|selection| Some(selection.field.name()) == name);
        let argument_description = selection.map(|selection @ SelectedField { field, .. }| {
            build_description(
                selection,
                &json_schema::get_comment(&field.parent_file(), field.path()),
            )
        });
        let message = format!("{violation}\n{}", argument_description.unwrap_or_default());
        Status::invalid_argument(message.trim_end())
    }

    /// Replaces each invalid field's path in `status` with its argument name, and appends `note` on
    /// how an argument was interpreted.
    pub fn rewrite_error(&self, status: &Status, note: Option<&str>) -> Status {
        let mut message = status.message().to_owned();
        let details = status.get_details_bad_request();
        for violation in details
            .iter()
            .flat_map(|bad_request| &bad_request.field_violations)
        {
            let (field, argument) = (&violation.field, self.get_argument_path(&violation.field));
            message = message.replacen(&format!("{field}: "), &format!("{argument}: "), 1);
        }
        message.extend(note.map(|note| format!("\n{note}")));
        Status::with_details(status.code(), message, status.details().to_vec().into())
    }

    fn get_argument_path<'a>(&self, field: &'a str) -> &'a str {
        let strip_wrapper =
            |wrapper: &FieldDescriptor| field.strip_prefix(wrapper.name())?.strip_prefix('.');
        self.wrapper
            .as_ref()
            .and_then(strip_wrapper)
            .unwrap_or(field)
    }

    /// Flattens the wrapper object, if any, in `arguments`. Models often copy it from the API
    /// schema or from a `get_workflow` result.
    fn flatten_wrapper(&self, arguments: JsonObject) -> Vec<(String, Value)> {
        let wrapper = self.wrapper.as_ref().map(FieldDescriptor::name);
        let mut entries = Vec::new();
        for (name, value) in arguments {
            if Some(&*name) == wrapper {
                match coercion::parse_embedded_json(value) {
                    Value::Object(wrapper_fields) => entries.extend(wrapper_fields),
                    other => entries.push((name, other)),
                }
            } else {
                entries.push((name, value))
            }
        }
        entries
    }
}

/// Returns the field's `comment`, without the sentences about omitting the field if the tool
/// requires it or supplies a default.
fn build_description(selection: &SelectedField, comment: &str) -> String {
    let is_always_set = selection.is_required || selection.default.is_some();
    let is_applicable = |sentence: &&str| {
        !is_always_set
            || !DEFAULT_SENTENCE_PREFIXES
                .iter()
                .any(|prefix| sentence.starts_with(prefix))
    };
    let sentences = comment
        .split_inclusive(". ")
        .filter(is_applicable)
        .map(str::trim_end);
    sentences
        .chain(selection.is_agent.then_some(AGENT_HINT))
        .collect::<Vec<_>>()
        .join(" ")
}

fn build_object_schema(selections: &[SelectedField]) -> Schema {
    let properties = selections.iter().map(|selection| {
        let mut property =
            json_schema::build_inlined_field_schema(&selection.field, SchemaDialect::Plain);
        if !selection.subfields.is_empty() {
            property["items"] = build_object_schema(&selection.subfields).into();
        }
        // Coercion accepts any JSON value for a string.
        if selection.field.is_map() {
            property["additionalProperties"] = true.into();
        }
        if let Some(default) = &selection.default {
            property["default"] = json!(default);
        }
        if !selection.choices.is_empty() {
            property["enum"] = selection.list_choice_names().into();
        }
        if let Some(comment) = property["description"].as_str() {
            property["description"] = build_description(selection, comment).into();
        }
        (selection.field.name().to_owned(), property)
    });
    let required_fields = selections.iter().filter(|selection| selection.is_required);
    let required_fields: Vec<_> = required_fields
        .map(|selection| selection.field.name())
        .collect();
    let mut schema: Schema = [
        ("type".into(), "object".into()),
        ("properties".into(), properties.collect::<Schema>().into()),
        ("additionalProperties".into(), false.into()),
    ]
    .into_iter()
    .collect();
    if !required_fields.is_empty() {
        schema.insert("required".into(), required_fields.into());
    }
    schema
}
