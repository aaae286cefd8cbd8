//! Serializes a workflow as YAML or JSON that parses back to the same workflow.

use std::{borrow::Cow, collections::BTreeMap};

use copse_proto::v1::Workflow;
use copse_workflow_core::{graph::strip_defaults, json_struct};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, ReflectMessage, Value};
use serde::{Serialize, Serializer, ser::Error};
use serde_saphyr::{DoubleQuoted, FlowMap, FlowSeq, ser_options};

use super::decode::PORT_MESSAGES;
use crate::{
    escape::format_json,
    transcode::{DURATION, STRUCT, format_duration, to_dynamic},
};

/// Fields that are written last, in this order. The other fields keep their proto order.
const TRAILING_FIELDS: [&str; 6] = ["prompt", "inputs", "outputs", "position", "nodes", "edges"];
/// Message types written in block style, one field per line. All others use flow style.
const BLOCK_STYLE_MESSAGES: [&str; 2] = ["Workflow", "Node"];
const LINE_WIDTH: usize = 100;

pub fn to_yaml(workflow: &Workflow) -> String {
    format_yaml_file(&StyledValue(
        &to_value_without_defaults(workflow),
        Format::Yaml,
    ))
}

pub fn to_json(workflow: &Workflow) -> String {
    format_json_file(&StyledValue(
        &to_value_without_defaults(workflow),
        Format::Json,
    ))
}

pub(crate) fn format_yaml_file(value: &impl Serialize) -> String {
    let options = ser_options! { compact_list_indent: false, folded_wrap_chars: LINE_WIDTH };
    serde_saphyr::to_string_with_options(value, options)
        .expect("a file holds only maps, lists and scalars")
}

pub(crate) fn format_json_file(value: &impl Serialize) -> String {
    let json = serde_json::to_value(value).expect("all keys of a file are strings");
    // JSON allows U+FFFE and U+FFFF unescaped, but the YAML parser that reads these files does not.
    format!("{}\n", format_json(&json, true))
        .replace('\u{fffe}', r"\ufffe")
        .replace('\u{ffff}', r"\uffff")
}

fn to_value_without_defaults(workflow: &Workflow) -> Value {
    Value::Message(to_dynamic(&strip_defaults(workflow.clone())))
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Yaml,
    /// The proto3 JSON mapping without abbreviations, so that the API also accepts it.
    Json,
}

/// Serializes a value in a `Format`. The YAML library's wrappers select a YAML style and have no
/// effect on JSON.
struct StyledValue<'a>(&'a Value, Format);

impl Serialize for StyledValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value, format) = *self;
        match value {
            Value::Message(message)
                if BLOCK_STYLE_MESSAGES.contains(&message.descriptor().name()) =>
            {
                StyledFields(message, format).serialize(serializer)
            }
            Value::Message(message) if message.descriptor().full_name() == DURATION => {
                let duration = message.transcode_to().map_err(S::Error::custom)?;
                match format {
                    Format::Yaml => format_duration(duration).serialize(serializer),
                    Format::Json => duration.to_string().serialize(serializer),
                }
            }
            Value::Message(message) if message.descriptor().full_name() == STRUCT => {
                let fields = message.transcode_to().map_err(S::Error::custom)?;
                let json = json_struct::convert_to_json(&fields).unwrap_or_default();
                FlowMap(StyledJson(&json)).serialize(serializer)
            }
            Value::Map(entries) => {
                let entries = entries.iter();
                let entries = entries.map(|(key, value)| {
                    (key.as_str().unwrap_or_default(), StyledValue(value, format))
                });
                FlowMap(entries.collect::<BTreeMap<_, _>>()).serialize(serializer)
            }
            Value::Message(message) => FlowMap(StyledFields(message, format)).serialize(serializer),
            Value::List(items) => {
                let to_styled = |item| StyledValue(item, format);
                let scalars: Option<Vec<_>> = items
                    .iter()
                    .map(|item| get_short_form(item).map(to_styled))
                    .collect();
                match scalars.filter(|_| format == Format::Yaml) {
                    Some(scalars) => FlowSeq(scalars).serialize(serializer),
                    None => serializer.collect_seq(items.iter().map(to_styled)),
                }
            }
            Value::String(text) => serialize_text(text, serializer),
            Value::Bool(boolean) => boolean.serialize(serializer),
            Value::U32(number) => number.serialize(serializer),
            Value::U64(number) => number.serialize(serializer),
            Value::I64(number) => number.serialize(serializer),
            Value::F64(number) if f64::from(*number as i32) == *number => {
                (*number as i32).serialize(serializer)
            }
            Value::F64(number) => number.serialize(serializer),
            // A newer server may have an enum value that this client does not know.
            Value::EnumNumber(number) => number.serialize(serializer),
            other => unreachable!("no field of a workflow's file holds {other:?}"),
        }
    }
}

/// Serializes the content of a `Struct`. There a scalar's type comes from its syntax, so every string
/// other than a word is quoted.
struct StyledJson<'a>(&'a serde_json::Value);

impl Serialize for StyledJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde_json::Value as Json;
        match self.0 {
            Json::Object(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, Self(value))))
            }
            Json::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Json::String(text) if !text.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                DoubleQuoted(text).serialize(serializer)
            }
            other => other.serialize(serializer),
        }
    }
}

/// Returns the string that represents `item` in a flow-style list: the item itself, or the name of
/// a port that has no other field set.
fn get_short_form(item: &Value) -> Option<&Value> {
    match item {
        Value::Message(port) if PORT_MESSAGES.contains(&port.descriptor().name()) => {
            let mut fields = port.fields();
            let (_, name) = fields.next()?;
            fields.next().is_none().then_some(name)
        }
        _ => item.as_str().map(|_| item),
    }
}

pub(crate) fn serialize_text<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if needs_escapes(text) {
        DoubleQuoted(text).serialize(serializer)
    } else {
        text.serialize(serializer)
    }
}

/// Whether `text` contains a control character that an editor would hide or a terminal would
/// interpret.
fn needs_escapes(text: &str) -> bool {
    text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
}

struct StyledFields<'a>(&'a DynamicMessage, Format);

impl StyledFields<'_> {
    /// Returns the value of `field`, with an enum value's name in place of its number.
    fn get_value(&self, field: &FieldDescriptor) -> Cow<'_, Value> {
        let value = self.0.get_field(field);
        let enum_value = field
            .kind()
            .as_enum()
            .and_then(|descriptor| descriptor.get_value(value.as_enum_number()?));
        let name = match (enum_value, self.1) {
            (None, _) => return value,
            (Some(enum_value), Format::Yaml) => super::enums::get_file_name(&enum_value),
            (Some(enum_value), Format::Json) => enum_value.name().into(),
        };
        Cow::Owned(Value::String(name))
    }
}

impl Serialize for StyledFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A `double` field (a node coordinate) is serialized even if it is 0.
        let is_serialized =
            |field: &FieldDescriptor| self.0.has_field(field) || field.kind() == Kind::Double;
        let mut fields: Vec<_> = self.0.descriptor().fields().filter(is_serialized).collect();
        fields.sort_by_key(|field| {
            TRAILING_FIELDS
                .iter()
                .position(|name| *name == field.name())
        });
        let values: Vec<_> = fields.iter().map(|field| self.get_value(field)).collect();
        let entries = fields.iter().zip(&values);
        serializer
            .collect_map(entries.map(|(field, value)| (field.name(), StyledValue(value, self.1))))
    }
}
