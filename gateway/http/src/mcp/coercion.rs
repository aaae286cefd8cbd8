//! Coerces model-generated tool arguments to the proto3 JSON mapping.
//!
//! Only unambiguous values are changed. All other values pass through for
//! [`copse_client::transcode`] to accept or reject.

use copse_client::{
    json_schema,
    transcode::{self, DURATION, STRUCT, normalize_name},
};
use copse_core::{
    Violation,
    text::{find_closest_match, quote_text},
};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use rmcp::model::JsonObject;
use serde_json::{Value, json};

use super::field_mask::{self, SelectedField};

/// Coerces `entries`. Rejects a key or enum value that is not in `selections`, and a missing
/// required field.
pub fn coerce_object(
    selections: &[SelectedField],
    entries: impl IntoIterator<Item = (String, Value)>,
    path: &str,
) -> Result<JsonObject, Violation> {
    let get_field_path = |name: &str| transcode::join_path(path, name);
    let mut coerced_object = JsonObject::new();
    for (key, value) in entries {
        let Some(selection) = find_selection(selections, &key) else {
            return Err(Violation::new(
                get_field_path(&quote_text(&key)),
                describe_unknown_argument(selections, &key),
            ));
        };
        if is_unset(&value, &selection.field) {
            continue;
        }
        let (name, path) = (
            selection.field.name(),
            get_field_path(selection.field.name()),
        );
        let value = coerce_field(selection, value, &path)?;
        if coerced_object.insert(name.into(), value).is_some() {
            return Err(Violation::new(path, "is given twice"));
        }
    }
    for selection in selections {
        let name = selection.field.name();
        if let Some(default) = &selection.default {
            coerced_object.entry(name).or_insert(json!(default));
        }
        if selection.is_required && !coerced_object.contains_key(name) {
            return Err(Violation::new(get_field_path(name), "is required"));
        }
    }
    Ok(coerced_object)
}

fn coerce_field(selection: &SelectedField, value: Value, path: &str) -> Result<Value, Violation> {
    if !selection.field.is_list() {
        return coerce_value(selection, value, path);
    }
    let items = match parse_embedded_json(value) {
        Value::Array(items) => items,
        // `text` is not coerced, because it could be either one item or several.
        Value::String(text) if text.contains([',', '\n']) || text.starts_with('[') => {
            return Ok(text.into());
        }
        item => vec![item],
    };
    items
        .into_iter()
        .enumerate()
        .map(|(index, item)| coerce_value(selection, item, &format!("{path}[{index}]")))
        .collect()
}

fn coerce_value(selection: &SelectedField, value: Value, path: &str) -> Result<Value, Violation> {
    let get_text = || match &value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    let coerced_value = match selection.field.kind() {
        // JSON parsing has already turned 1.10 into 1.1, so a float is not coerced to a string.
        Kind::String if value.is_string() || value.is_f64() => None,
        Kind::Bool => get_text().and_then(|text| coerce_bool(&text)),
        Kind::Enum(_) => return coerce_enum(selection, &get_text().unwrap_or_default(), path),
        Kind::Message(descriptor) if descriptor.full_name() == DURATION => {
            get_text().and_then(|text| coerce_duration(&text))
        }
        Kind::Message(descriptor) if descriptor.full_name() == STRUCT => {
            return Ok(parse_embedded_json(value));
        }
        Kind::Message(_) if selection.field.is_map() => return Ok(coerce_string_map(value)),
        Kind::Message(descriptor) => return coerce_message(selection, &descriptor, value, path),
        _ => get_text().map(Value::from),
    };
    Ok(coerced_value.unwrap_or(value))
}

fn coerce_message(
    selection: &SelectedField,
    descriptor: &MessageDescriptor,
    value: Value,
    path: &str,
) -> Result<Value, Violation> {
    let selections = field_mask::select_all_if_empty(&selection.subfields, descriptor);
    Ok(match parse_embedded_json(value) {
        Value::Object(entries) => coerce_object(&selections, entries, path)?.into(),
        // A string abbreviates a message whose first field is `name`, as in `outputs: ["plan"]`.
        name @ Value::String(_) if selections[0].field.name() == "name" => {
            coerce_object(&selections, [("name".into(), name)], path)?.into()
        }
        other => other,
    })
}

/// If `value` is a string that contains a JSON array or object, optionally in a code fence, returns
/// it parsed. Otherwise returns `value`.
pub fn parse_embedded_json(value: Value) -> Value {
    let text = value.as_str().unwrap_or_default().trim();
    let strip_fence = || text.strip_prefix("```")?.strip_suffix("```");
    let text = strip_fence().map_or(text, |text| text.trim_start_matches(char::is_alphabetic));
    match serde_json::from_str(text) {
        Ok(parsed_value @ (Value::Array(_) | Value::Object(_))) => parsed_value,
        _ => value,
    }
}

/// Whether `value` means "unset". Models that must supply every argument pass null or "" for unused
/// arguments.
fn is_unset(value: &Value, field: &FieldDescriptor) -> bool {
    let is_text = field.kind() == Kind::String && !field.is_list();
    value.is_null() || (!is_text && *value == "")
}

/// Finds the field for `key` leniently: `maxDepth` matches `max_depth`, and `run_id` matches `run`.
fn find_selection<'a>(selections: &'a [SelectedField], key: &str) -> Option<&'a SelectedField> {
    let key = normalize_name(key);
    let find_by_name = |name: &str| {
        selections
            .iter()
            .find(|selection| normalize_name(selection.field.name()) == name)
    };
    find_by_name(&key).or_else(|| find_by_name(key.strip_suffix("id")?))
}

fn describe_unknown_argument(selections: &[SelectedField], key: &str) -> String {
    let names: Vec<_> = selections
        .iter()
        .map(|selection| selection.field.name())
        .collect();
    match find_closest_match(key, &names) {
        Some(name) => format!("is unknown (did you mean {name}?)"),
        None if selections.is_empty() => "is unknown, as this tool takes no arguments".into(),
        None => format!("is unknown (there are {})", names.join(", ")),
    }
}

fn coerce_bool(text: &str) -> Option<Value> {
    match text {
        "0" | "1" => Some((text == "1").into()),
        _ => transcode::parse_bool(text).map(Value::from),
    }
}

fn coerce_enum(selection: &SelectedField, text: &str, path: &str) -> Result<Value, Violation> {
    let text = normalize_name(text);
    let value = selection.choices.iter().find(|choice| {
        [
            normalize_name(choice.name()),
            normalize_name(&json_schema::get_plain_name(choice)),
        ]
        .contains(&text)
    });
    value.map(|choice| choice.name().into()).ok_or_else(|| {
        Violation::new(
            path,
            format!(
                "must be one of {}",
                selection.list_choice_names().join(", ")
            ),
        )
    })
}

/// Coerces a duration with any unit, or a number of seconds.
fn coerce_duration(text: &str) -> Option<Value> {
    let duration = transcode::parse_duration(text);
    let duration = duration.or_else(|| transcode::parse_duration(&format!("{text}s")))?;
    Some(duration.to_string().into())
}

/// Coerces a map of strings. Any other value becomes its JSON text, and a null is omitted.
fn coerce_string_map(value: Value) -> Value {
    match parse_embedded_json(value) {
        Value::Object(entries) => entries
            .into_iter()
            .filter_map(|(key, value)| match value {
                Value::Null => None,
                Value::String(text) => Some((key, text)),
                other => Some((key, other.to_string())),
            })
            .collect(),
        other => other,
    }
}
