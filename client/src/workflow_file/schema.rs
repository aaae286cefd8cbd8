//! The JSON Schema of a workflow file: the API's schema, extended to every form that `decode`
//! accepts.

use copse_proto::v1::Workflow;
use prost_reflect::{FieldDescriptor, Kind};
use serde_json::{Value, json};

use super::decode::{EXTENSION_PREFIX, PORT_MESSAGES, PROMPT_FILE_KEYS, SCHEMA_KEY};
use crate::{
    json_schema::{self, SchemaDialect},
    transcode::{DURATION, FALSE_LITERALS, STRUCT, TRUE_LITERALS, get_descriptor},
};

const REF_PREFIX: &str = "#/$defs/";
const NUMBER_PATTERN: &str = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$";

pub fn build_document() -> String {
    let workflow = get_descriptor::<Workflow>();
    let mut definitions =
        json_schema::build_definitions([workflow.clone()], SchemaDialect::Plain, REF_PREFIX);
    for (name, definition) in &mut definitions {
        let message = workflow.parent_pool().get_message_by_name(name);
        let properties = &mut definition["properties"];
        for field in message.iter().flat_map(|message| message.fields()) {
            widen_property_type(&field, &mut properties[field.name()]);
            if field.json_name() != field.name() {
                let target = format!("{REF_PREFIX}{name}/properties/{}", field.name());
                properties[field.json_name()] = json!({"$ref": target, "doNotSuggest": true});
            }
        }
        if name == "copse.v1.Node" {
            let [key, json_key] = PROMPT_FILE_KEYS;
            properties[key] = json!({
                "type": "string",
                "description": "The path of a file that holds the prompt, relative to this file. \
                    It replaces `prompt`.",
            });
            let target = format!("{REF_PREFIX}{name}/properties/{key}");
            properties[json_key] = json!({"$ref": target, "doNotSuggest": true});
        }
        if name == workflow.full_name() {
            properties[SCHEMA_KEY] = json!({"type": "string"});
            definition["patternProperties"] = json!({format!("^{EXTENSION_PREFIX}"): {}});
        } else if message.is_some_and(|message| PORT_MESSAGES.contains(&message.name())) {
            definition["type"] = json!(["object", "string", "number", "boolean"]);
        } else {
            definition["type"] = json!(["object", "null"]);
        }
    }
    let document = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Copse workflow",
        "$ref": format!("{REF_PREFIX}{}", workflow.full_name()),
        "$defs": definitions,
    });
    format!("{document:#}\n")
}

/// Extends `property` to all types that `decode` accepts for `field`. This includes `null`, which
/// is how an editor parses a blank value.
fn widen_property_type(field: &FieldDescriptor, property: &mut Value) {
    if let Kind::Message(entry) = field.kind()
        && field.is_map()
    {
        property["type"] = json!(["object", "null"]);
        let value_schema = &mut property["additionalProperties"];
        return widen_property_type(&entry.map_entry_value_field(), value_schema);
    }
    let value_schema = if field.is_list() {
        property["type"] = json!(["array", "null"]);
        &mut property["items"]
    } else {
        property
    };
    match field.kind() {
        Kind::Message(message) if message.full_name() == DURATION => {
            let comment = json_schema::get_comment(&field.parent_file(), field.path());
            value_schema["type"] = json!(["string", "null"]);
            value_schema["description"] = format!("{comment} Such as 30s, 10m, 2h or 7d.").into();
        }
        Kind::Message(message) if message.full_name() == STRUCT => {
            value_schema["type"] = json!(["object", "null"]);
        }
        Kind::Message(_) => {}
        Kind::String => value_schema["type"] = json!(["string", "number", "boolean", "null"]),
        Kind::Enum(descriptor) => {
            let values = descriptor.values().skip(1);
            let spellings = values.flat_map(|value| super::enums::list_spellings(&value));
            value_schema["type"] = json!(["string", "null"]);
            value_schema["enum"] = spellings.map(Value::from).chain([Value::Null]).collect();
        }
        Kind::Bool => {
            let patterns: Vec<_> = [TRUE_LITERALS, FALSE_LITERALS]
                .concat()
                .into_iter()
                .map(build_case_insensitive_pattern)
                .collect();
            value_schema["type"] = json!(["boolean", "string", "null"]);
            value_schema["pattern"] = format!("^({})$", patterns.join("|")).into();
        }
        _ => {
            value_schema["type"] = json!([value_schema["type"], "string", "null"]);
            value_schema["pattern"] = NUMBER_PATTERN.into();
        }
    }
}

fn build_case_insensitive_pattern(word: &str) -> String {
    let letters = word.chars();
    letters
        .map(|c| format!("[{c}{}]", c.to_ascii_uppercase()))
        .collect()
}
