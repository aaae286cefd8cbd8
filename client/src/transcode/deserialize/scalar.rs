//! Deserializes scalar values: strings, numbers, booleans, enums, durations and timestamps.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use copse_core::text::{find_closest_match, quote_text};
use copse_workflow_core::json_struct::MAX_EXACT_FLOAT;
use prost::encoding::{self, WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, EnumDescriptor, Kind, MessageDescriptor};
use serde::de::{Deserializer, Error, Visitor, value};

use super::MessageDeserializer;

pub const DURATION: &str = "google.protobuf.Duration";
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// Whether the proto3 JSON mapping represents `message` as a string.
pub(super) fn is_json_string(message: &MessageDescriptor) -> bool {
    matches!(message.full_name(), DURATION | TIMESTAMP)
}

pub(super) fn deserialize_scalar<'de, D: Deserializer<'de>>(
    state: &mut MessageDeserializer,
    number: u32,
    kind: Kind,
    deserializer: D,
) -> Result<(), D::Error> {
    let visitor = ScalarVisitor {
        state,
        number,
        kind,
    };
    match visitor.kind {
        Kind::String | Kind::Bytes | Kind::Message(_) => deserializer.deserialize_string(visitor),
        Kind::Bool => deserializer.deserialize_bool(visitor),
        _ => deserializer.deserialize_any(visitor),
    }
}

struct ScalarVisitor<'a> {
    state: &'a mut MessageDeserializer,
    number: u32,
    kind: Kind,
}

impl ScalarVisitor<'_> {
    fn describe_expected(&self) -> String {
        match &self.kind {
            Kind::String => "a string".into(),
            Kind::Bytes => "a string in base64".into(),
            Kind::Bool => "true or false".into(),
            Kind::Double => "a number".into(),
            Kind::Enum(descriptor) => format!("one of {}", list_enum_names(descriptor).join(", ")),
            Kind::Message(descriptor) if descriptor.full_name() == DURATION => {
                r#"a number of seconds, such as "30s" or "0.5s""#.into()
            }
            Kind::Message(_) => r#"a time such as "2030-01-31T09:00:00Z""#.into(),
            kind => match get_integer_range(kind) {
                Some((min, max)) => format!("a whole number from {min} to {max}"),
                None => "left out".into(),
            },
        }
    }

    fn reject<E: Error>(self, actual: impl fmt::Display) -> Result<(), E> {
        let message = format!("must be {}, not {actual}", self.describe_expected());
        Err(self.state.reject(message))
    }

    fn write_varint<E>(self, value: u64) -> Result<(), E> {
        encode_key(self.number, WireType::Varint, &mut self.state.encoded);
        encode_varint(value, &mut self.state.encoded);
        Ok(())
    }

    fn write_integer<E: Error>(self, value: i128) -> Result<(), E> {
        match get_integer_range(&self.kind) {
            Some((min, max)) if (min..=max).contains(&value) => self.write_varint(value as u64),
            _ if self.kind == Kind::Double => self.visit_f64(value as f64),
            _ => self.reject(value),
        }
    }
}

fn get_integer_range(kind: &Kind) -> Option<(i128, i128)> {
    match kind {
        Kind::Int32 | Kind::Enum(_) => Some((i32::MIN.into(), i32::MAX.into())),
        Kind::Int64 => Some((i64::MIN.into(), i64::MAX.into())),
        Kind::Uint32 => Some((0, u32::MAX.into())),
        Kind::Uint64 => Some((0, u64::MAX.into())),
        _ => None,
    }
}

fn list_enum_names(descriptor: &EnumDescriptor) -> Vec<String> {
    let specified_values = descriptor.values().filter(|value| value.number() != 0);
    specified_values
        .map(|value| value.name().to_owned())
        .collect()
}

impl Visitor<'_> for ScalarVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.describe_expected())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        match self.kind {
            Kind::Bool => self.write_varint(value.into()),
            _ => self.reject(value),
        }
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.write_integer(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.write_integer(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        if self.kind == Kind::Double {
            encoding::double::encode(self.number, &value, &mut self.state.encoded);
            return Ok(());
        }
        if value.fract() == 0.0 && value.abs() < MAX_EXACT_FLOAT {
            self.write_integer(value as i128)
        } else {
            self.reject(format_args!("{value:?}"))
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let buffer = &mut self.state.encoded;
        match &self.kind {
            Kind::String => {
                encode_key(self.number, WireType::LengthDelimited, buffer);
                encode_varint(text.len() as u64, buffer);
                buffer.extend_from_slice(text.as_bytes());
                Ok(())
            }
            Kind::Message(descriptor) => {
                let deserializer = value::StrDeserializer::<value::Error>::new(text);
                match DynamicMessage::deserialize(descriptor.clone(), deserializer) {
                    Ok(message) => encoding::message::encode(self.number, &message, buffer),
                    Err(_) => return self.reject(quote_text(text)),
                }
                Ok(())
            }
            Kind::Bytes => match BASE64_STANDARD.decode(text) {
                Ok(bytes) => {
                    encoding::bytes::encode(self.number, &bytes, &mut self.state.encoded);
                    Ok(())
                }
                Err(_) => self.reject(quote_text(text)),
            },
            Kind::Enum(descriptor) => match descriptor.get_value_by_name(text) {
                Some(value) => self.write_integer(value.number().into()),
                None => match find_closest_match(text, list_enum_names(descriptor)) {
                    Some(name) => {
                        self.reject(format!("{} (did you mean {name}?)", quote_text(text)))
                    }
                    None => self.reject(quote_text(text)),
                },
            },
            _ => match (text.parse(), text.parse()) {
                (Ok(integer), _) => self.write_integer(integer),
                (_, Ok(float)) => self.visit_f64(float),
                _ => self.reject(quote_text(text)),
            },
        }
    }
}
