//! Converts API messages to and from the proto3 JSON mapping. Errors name the field and the
//! expected value.

mod deserialize;
mod duration;
mod error;
mod field_path;
mod name_matching;
mod serialize;

use copse_workflow_core::json_struct::convert_to_number;
use prost::Name;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, SerializeOptions};
use serde::Deserializer;
use serde_json::Value;

use self::deserialize::MessageDeserializer;
pub use self::{
    deserialize::{DURATION, STRUCT},
    duration::{format_duration, parse_duration},
    error::ParseError,
    field_path::join_path,
    name_matching::{normalize_name, parse_bool},
    serialize::write_json,
};
pub(crate) use self::{
    error::{describe_unknown_field, find_nearest_field},
    name_matching::{FALSE_LITERALS, TRUE_LITERALS, find_field},
};

/// Deserializes a message of type `descriptor`. A string field requests a string from
/// `deserializer`, so a format with unquoted scalars yields their text unchanged.
pub fn deserialize_message<'de, D: Deserializer<'de>>(
    descriptor: &MessageDescriptor,
    deserializer: D,
) -> Result<DynamicMessage, ParseError<D::Error>> {
    let encoded = MessageDeserializer::deserialize_message(descriptor, deserializer)?;
    let message = DynamicMessage::decode(descriptor.clone(), &*encoded);
    Ok(message.expect("the bytes were encoded with this descriptor"))
}

/// Transcodes the JSON in `text` directly to protobuf's wire format. Blank `text` is treated as
/// `{}`.
pub fn encode_json(descriptor: &MessageDescriptor, text: &[u8]) -> Result<Vec<u8>, JsonParseError> {
    parse_json_document(text, |deserializer| {
        MessageDeserializer::deserialize_message(descriptor, deserializer)
    })
}

/// Like [`encode_json`], for a client stream: `text` is a list of messages or a single message.
pub fn encode_json_list(
    descriptor: &MessageDescriptor,
    text: &[u8],
) -> Result<Vec<Vec<u8>>, JsonParseError> {
    match strip_bom(text).trim_ascii_start() {
        [b'[', ..] => parse_json_document(text, |deserializer| {
            MessageDeserializer::deserialize_message_list(descriptor, deserializer)
        }),
        _ => Ok(vec![encode_json(descriptor, text)?]),
    }
}

type JsonParseError = ParseError<serde_json::Error>;
type JsonDeserializer<'a> = serde_json::Deserializer<serde_json::de::SliceRead<'a>>;

fn parse_json_document<T: Default>(
    text: &[u8],
    parse_value: impl FnOnce(&mut JsonDeserializer) -> Result<T, JsonParseError>,
) -> Result<T, JsonParseError> {
    let text = strip_bom(text);
    if text.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    let mut deserializer = JsonDeserializer::from_slice(text);
    let value = parse_value(&mut deserializer)
        .map_err(|error| build_located_error(error.field, error.cause))?;
    deserializer
        .end()
        .map_err(|cause| build_located_error(String::new(), cause))?;
    Ok(value)
}

/// Builds an error from `cause`, whose message ends with the line and column.
fn build_located_error(field: String, cause: serde_json::Error) -> JsonParseError {
    let message = if cause.is_data() {
        cause.to_string()
    } else {
        format!("not valid JSON: {cause}")
    };
    ParseError::new(field, message, cause)
}

fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Converts `message` to JSON, including fields with default values (`false`, `0`, `[]`), so that a
/// script need not know the defaults.
pub fn to_json(message: &DynamicMessage) -> Value {
    to_json_with_options(message, &SerializeOptions::new().skip_default_fields(false))
}

pub fn to_json_with_options(message: &DynamicMessage, options: &SerializeOptions) -> Value {
    let mut json = message
        .serialize_with_options(serde_json::value::Serializer, options)
        .expect("the services' timestamps, durations and numbers are in range");
    restore_integers(&mut json, &message.descriptor());
    json
}

/// Converts the whole numbers in each `Struct` to integers, because prost-reflect writes 3 as 3.0.
/// `json` is a `message`, or a list of them.
fn restore_integers(json: &mut Value, message: &MessageDescriptor) {
    let is_struct = message.full_name() == STRUCT;
    match json {
        Value::Number(number) if is_struct => {
            if let Some(restored_number) = number.as_f64().and_then(convert_to_number) {
                *number = restored_number;
            }
        }
        Value::Array(items) => {
            for item in items {
                restore_integers(item, message);
            }
        }
        Value::Object(entries) => {
            for (key, value) in entries {
                if is_struct {
                    restore_integers(value, message);
                } else if (value.is_object() || value.is_array())
                    && let Some(field) = find_field(message, key).filter(|field| !field.is_map())
                    && let Kind::Message(nested_message) = field.kind()
                {
                    restore_integers(value, &nested_message);
                }
            }
        }
        _ => {}
    }
}

/// Converts a generated `message` to a `DynamicMessage`.
pub fn to_dynamic<M: Name>(message: &M) -> DynamicMessage {
    DynamicMessage::decode(get_descriptor::<M>(), &*message.encode_to_vec())
        .expect("a generated message matches its descriptor")
}

pub fn get_descriptor<M: Name>() -> MessageDescriptor {
    copse_proto::get_descriptor_pool()
        .get_message_by_name(&M::full_name())
        .expect("every generated message has a descriptor")
}

#[cfg(test)]
mod tests;
