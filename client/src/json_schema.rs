//! Generates JSON Schema (2020-12) from the protobuf descriptors. Proto comments become
//! descriptions.

use std::collections::VecDeque;

use prost_reflect::{
    EnumDescriptor, EnumValueDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor,
};
use serde_json::{Map, Value, json};

pub type Schema = Map<String, Value>;

/// How a schema represents field names, enum values and 64-bit integers.
#[derive(Clone, Copy, PartialEq)]
pub enum SchemaDialect {
    /// The proto3 JSON mapping: `maxDepth`, `"RUN_STATUS_DONE"`, and 64-bit integers as strings.
    Canonical,
    /// The form for handwritten and model-generated input: `max_depth`, `"done"`, and integers as
    /// numbers.
    Plain,
}

/// Builds the schema of `field` with nested messages inlined. This terminates because no API
/// message other than `Struct` is recursive, which a test verifies.
pub fn build_inlined_field_schema(field: &FieldDescriptor, dialect: SchemaDialect) -> Value {
    build_property_schema(field, dialect, &mut |nested_message| {
        build_inlined_schema(nested_message, dialect)
    })
}

fn build_inlined_schema(message: &MessageDescriptor, dialect: SchemaDialect) -> Schema {
    build_object_schema(message, dialect, &mut |nested_message| {
        build_inlined_schema(nested_message, dialect)
    })
}

/// Builds the schemas of `roots` and of every message that they contain, keyed by full name. Each
/// `$ref` is `prefix` followed by that name.
pub fn build_definitions(
    roots: impl IntoIterator<Item = MessageDescriptor>,
    dialect: SchemaDialect,
    prefix: &str,
) -> Schema {
    let (mut queue, mut schemas) = (roots.into_iter().collect::<VecDeque<_>>(), Schema::new());
    while let Some(message) = queue.pop_front() {
        if schemas.contains_key(message.full_name()) {
            continue;
        }
        let schema = build_object_schema(&message, dialect, &mut |nested_message| {
            queue.push_back(nested_message.clone());
            build_reference(nested_message, prefix)
        });
        schemas.insert(message.full_name().into(), schema.into());
    }
    schemas.sort_keys();
    schemas
}

/// Builds a `$ref` to `message` in the output of [`build_definitions`] for the same `prefix`.
pub fn build_reference(message: &MessageDescriptor, prefix: &str) -> Schema {
    let target = format!("{prefix}{}", message.full_name());
    [("$ref".into(), target.into())].into_iter().collect()
}

/// Returns the leading comment of the element at the descriptor `path`, with each paragraph on one
/// line.
pub fn get_comment(file: &FileDescriptor, path: &[i32]) -> String {
    let source = file.file_descriptor_proto().source_code_info.iter();
    let location = source
        .flat_map(|source| &source.location)
        .find(|location| location.path == path);
    let text = location.map_or("", |location| location.leading_comments());
    let paragraphs = text
        .split("\n\n")
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    paragraphs.collect::<Vec<_>>().join("\n\n")
}

/// Converts `RUN_STATUS_DONE` to `done`. Every enum starts with `<PREFIX>_UNSPECIFIED`, as `buf
/// lint` requires.
pub fn get_plain_name(value: &EnumValueDescriptor) -> String {
    let first_value = value.parent_enum().default_value();
    let prefix = first_value.name().trim_end_matches("UNSPECIFIED");
    let name = value.name().strip_prefix(prefix).unwrap_or(value.name());
    name.to_ascii_lowercase()
}

/// A callback that builds the schema of a nested message, either inlined or as a `$ref`.
type NestedSchemaBuilder<'a> = &'a mut dyn FnMut(&MessageDescriptor) -> Schema;

fn build_object_schema(
    message: &MessageDescriptor,
    dialect: SchemaDialect,
    build_nested: NestedSchemaBuilder,
) -> Schema {
    let mut properties = Schema::new();
    for field in message.fields() {
        let name = match dialect {
            SchemaDialect::Canonical => field.json_name(),
            SchemaDialect::Plain => field.name(),
        };
        properties.insert(
            name.into(),
            build_property_schema(&field, dialect, build_nested),
        );
    }
    let mut schema = Schema::new();
    schema.insert("type".into(), "object".into());
    let description = get_comment(&message.parent_file(), message.path());
    if !description.is_empty() {
        schema.insert("description".into(), description.into());
    }
    schema.insert("properties".into(), properties.into());
    schema.insert("additionalProperties".into(), false.into());
    schema
}

fn build_property_schema(
    field: &FieldDescriptor,
    dialect: SchemaDialect,
    build_nested: NestedSchemaBuilder,
) -> Value {
    let mut schema = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let value_schema =
                build_value_schema(entry.map_entry_value_field().kind(), dialect, build_nested);
            json!({"type": "object", "additionalProperties": value_schema})
        }
        kind if field.is_list() => {
            json!({"type": "array", "items": build_value_schema(kind, dialect, build_nested)})
        }
        kind => build_value_schema(kind, dialect, build_nested),
    };
    let field_comment = get_comment(&field.parent_file(), field.path());
    let type_comment = schema["description"].as_str().unwrap_or_default();
    let description = format!("{field_comment} {type_comment}");
    if !description.trim().is_empty() {
        schema["description"] = description.trim().into();
    }
    schema
}

fn build_value_schema(
    kind: Kind,
    dialect: SchemaDialect,
    build_nested: NestedSchemaBuilder,
) -> Value {
    let is_canonical = dialect == SchemaDialect::Canonical;
    match kind {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::String => json!({"type": "string"}),
        Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
        Kind::Double | Kind::Float => json!({"type": "number"}),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 if is_canonical => {
            json!({"type": ["string", "integer"], "format": "int64"})
        }
        Kind::Uint64 | Kind::Fixed64 if is_canonical => {
            json!({"type": ["string", "integer"], "format": "uint64"})
        }
        Kind::Uint32 | Kind::Fixed32 | Kind::Uint64 | Kind::Fixed64 => {
            json!({"type": "integer", "minimum": 0})
        }
        Kind::Int32
        | Kind::Sint32
        | Kind::Sfixed32
        | Kind::Int64
        | Kind::Sint64
        | Kind::Sfixed64 => json!({"type": "integer"}),
        Kind::Enum(values) => json!({"type": "string", "enum": list_enum_names(&values, dialect)}),
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Timestamp" => json!({"type": "string", "format": "date-time"}),
            "google.protobuf.Duration" => {
                json!({"type": "string", "description": "In seconds, such as \"30s\"."})
            }
            "google.protobuf.Struct" => json!({"type": "object"}),
            _ => build_nested(&message).into(),
        },
    }
}

fn list_enum_names(descriptor: &EnumDescriptor, dialect: SchemaDialect) -> Vec<String> {
    match dialect {
        SchemaDialect::Canonical => descriptor
            .values()
            .map(|value| value.name().into())
            .collect(),
        SchemaDialect::Plain => descriptor
            .values()
            .skip(1)
            .map(|value| get_plain_name(&value))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_message_descriptor(name: &str) -> MessageDescriptor {
        let name = format!("copse.v1.{name}");
        copse_proto::get_descriptor_pool()
            .get_message_by_name(&name)
            .unwrap()
    }

    #[test]
    fn every_message_can_be_inlined() {
        let messages = copse_proto::get_descriptor_pool().all_messages();
        for message in messages.filter(|message| message.package_name() == "copse.v1") {
            let schema = Value::from(build_inlined_schema(&message, SchemaDialect::Plain));
            assert!(!schema.to_string().contains("$ref"), "{schema}");
        }
    }

    #[test]
    fn a_plain_schema_has_short_names_and_the_protos_comments() {
        let schema = build_inlined_schema(
            &get_message_descriptor("FinishConceptRequest"),
            SchemaDialect::Plain,
        );
        let properties = schema["properties"].as_object().unwrap();
        assert_eq!(
            properties["status"]["enum"],
            json!(["proposed", "in_progress", "done", "abandoned"])
        );
        let description = properties["when_settled"]["description"].as_str().unwrap();
        assert!(description.starts_with("On a root concept"));
        assert!(!description.contains('\n'));
    }

    #[test]
    fn definitions_include_every_referenced_message() {
        let schemas = build_definitions(
            [get_message_descriptor("GetRunResponse")],
            SchemaDialect::Canonical,
            "#/$defs/",
        );
        let run_properties = &schemas["copse.v1.Run"]["properties"];
        assert_eq!(
            run_properties["nodes"]["items"]["$ref"],
            "#/$defs/copse.v1.RunNode"
        );
        assert_eq!(
            run_properties["workflowVersion"]["type"],
            json!(["string", "integer"])
        );
        assert_eq!(run_properties["queuedAt"]["format"], "date-time");
        let text = Value::from(schemas.clone()).to_string();
        for target in text.split("#/$defs/").skip(1) {
            assert!(schemas.contains_key(target.split('"').next().unwrap()));
        }
    }
}
