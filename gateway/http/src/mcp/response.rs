//! Converts an RPC response to a tool result: the selected fields, with the same naming convention
//! as tool arguments.

use copse_client::{json_schema::get_plain_name, transcode};
use prost_reflect::{DynamicMessage, Kind, SerializeOptions};
use serde_json::{Value, json};

use super::field_mask::{self, SelectedField};

const OPTIONS: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .stringify_64_bit_integers(false);

/// Converts the `fields` of `response` to JSON. Omits default values, except for top-level lists
/// and counts, where `[]` or `0` is meaningful.
pub fn build_result(response: &DynamicMessage, fields: &[SelectedField]) -> Value {
    let mut object = transcode::to_json_with_options(response, &OPTIONS);
    for SelectedField { field, .. } in fields {
        match &mut object[field.name()] {
            value @ Value::Null if field.is_list() => *value = json!([]),
            value @ Value::Null if field.kind() == Kind::Uint32 => *value = json!(0),
            _ => {}
        }
    }
    select_fields(object, fields)
}

fn select_fields(mut object: Value, fields: &[SelectedField]) -> Value {
    let entries = fields.iter().filter_map(
        |SelectedField {
             field, subfields, ..
         }| {
            let value = object.get_mut(field.name())?.take();
            (!value.is_null())
                .then(|| (field.name(), convert_value(value, &field.kind(), subfields)))
        },
    );
    entries.collect()
}

/// Shortens enum names, sorts map keys, and applies `subfields` to messages.
fn convert_value(value: Value, kind: &Kind, subfields: &[SelectedField]) -> Value {
    match (value, kind) {
        (Value::Array(items), _) => items
            .into_iter()
            .map(|item| convert_value(item, kind, subfields))
            .collect(),
        (Value::String(name), Kind::Enum(descriptor)) => descriptor
            .get_value_by_name(&name)
            .map_or(name, |value| get_plain_name(&value))
            .into(),
        (value, Kind::Message(descriptor)) if descriptor.full_name() == transcode::STRUCT => value,
        (Value::Object(mut entries), Kind::Message(entry)) if entry.is_map_entry() => {
            let kind = entry.map_entry_value_field().kind();
            entries.sort_keys();
            entries
                .into_iter()
                .map(|(key, value)| (key, convert_value(value, &kind, &[])))
                .collect()
        }
        (object @ Value::Object(_), Kind::Message(descriptor)) => select_fields(
            object,
            &field_mask::select_all_if_empty(subfields, descriptor),
        ),
        (value, _) => value,
    }
}
