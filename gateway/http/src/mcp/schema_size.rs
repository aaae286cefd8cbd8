//! Keeps a tool's input schema within the size that clients pass to a model unchanged.

use std::cmp::Reverse;

use copse_client::json_schema::Schema;
use serde_json::Value;

/// Codex removes every description from a schema of more than 5,000 bytes.
const MAX_SCHEMA_BYTES: usize = 4900;

/// The size of a `description` member's key and punctuation.
const DESCRIPTION_OVERHEAD_BYTES: usize = r#""description":,"#.len();

/// A property's description, which `limit_size` may restore.
struct Description {
    /// The JSON Pointer of the property's schema.
    pointer: String,
    is_scalar: bool,
    text: Value,
}

/// Reduces a `schema` over `MAX_SCHEMA_BYTES`, and keeps every property.
///
/// It removes the nested constraints, which the server enforces anyway, and keeps the first
/// sentence of as many descriptions as fit. Those of objects and lists come first, because a
/// scalar's name usually explains it.
pub fn limit_size(schema: Schema) -> Schema {
    let mut schema = Value::from(schema);
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        let mut descriptions = Vec::new();
        take_descriptions(&mut schema, "", &mut descriptions);
        descriptions.sort_by_key(|description| {
            let depth = description.pointer.matches("/properties/").count();
            // A list's items are what the model writes most of.
            let is_in_list = description.pointer.contains("/items/");
            (depth > 2, description.is_scalar, Reverse(is_in_list))
        });
        let mut free_bytes = MAX_SCHEMA_BYTES.saturating_sub(schema.to_string().len());
        for Description { pointer, text, .. } in descriptions {
            let byte_count = DESCRIPTION_OVERHEAD_BYTES + text.to_string().len();
            if byte_count <= free_bytes
                && let Some(property) = schema.pointer_mut(&pointer)
            {
                property["description"] = text;
                free_bytes -= byte_count;
            }
        }
    }
    match schema {
        Value::Object(schema) => schema,
        _ => unreachable!("the schema was built from an object"),
    }
}

/// Moves the first sentence of each property's description in `schema` to `descriptions`.
fn take_descriptions(schema: &mut Value, pointer: &str, descriptions: &mut Vec<Description>) {
    let Some(members) = schema.as_object_mut() else {
        return;
    };
    if !pointer.is_empty() {
        members.retain(|name, value| name != "minimum" && *value != false);
    }
    if let Some(Value::String(text)) = members.shift_remove("description")
        && !text.is_empty()
        && !pointer.ends_with("/items")
    {
        descriptions.push(Description {
            pointer: pointer.into(),
            is_scalar: members["type"] != "object" && members["type"] != "array",
            text: text.split(". ").next().into(),
        });
    }
    if let Some(items) = members.get_mut("items") {
        take_descriptions(items, &format!("{pointer}/items"), descriptions);
    }
    let properties = members.get_mut("properties").and_then(Value::as_object_mut);
    for (name, property) in properties.into_iter().flatten() {
        take_descriptions(
            property,
            &format!("{pointer}/properties/{name}"),
            descriptions,
        );
    }
}
