//! Transcodes protobuf's wire format directly to JSON, guided by a message descriptor.
//!
//! The output equals that of [`to_json`](super::to_json), which uses prost-reflect. This writer is
//! several times faster, because it builds no intermediate message.

use std::{io::Write, sync::LazyLock};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use copse_workflow_core::json_struct;
use foldhash::HashMap;
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use prost_types::{Duration, Struct, Timestamp};

use super::STRUCT;

/// Transcodes `encoded`, a service's wire-format message of type `message`, and appends the JSON to
/// `output`.
pub fn write_json(message: &MessageDescriptor, encoded: &[u8], output: &mut Vec<u8>) -> Result<()> {
    let mut writer = JsonWriter {
        output,
        value_stack: Vec::new(),
    };
    writer.write_object(
        &LAYOUTS.fields[LAYOUTS.index_by_name[message.full_name()]],
        encoded,
    )
}

/// The fields of every message type, precomputed from the descriptors for fast iteration.
struct MessageLayouts {
    index_by_name: HashMap<String, usize>,
    /// The fields of each message, ordered by field number.
    fields: Vec<Vec<FieldLayout>>,
}

static LAYOUTS: LazyLock<MessageLayouts> = LazyLock::new(|| {
    let iter_messages = || copse_proto::get_descriptor_pool().all_messages();
    let index_by_name = iter_messages()
        .map(|message| message.full_name().to_owned())
        .zip(0..)
        .collect();
    let build_fields = |message: MessageDescriptor| {
        message
            .fields()
            .map(|field| FieldLayout::from_descriptor(&field, &index_by_name))
            .collect()
    };
    let fields = iter_messages().map(build_fields).collect();
    MessageLayouts {
        index_by_name,
        fields,
    }
});

struct FieldLayout {
    number: u32,
    /// The JSON key, including its quotes and colon.
    key: String,
    cardinality: Cardinality,
    kind: FieldType,
}

enum Cardinality {
    /// A field without presence, which is written even if it has its default value.
    Implicit,
    Optional,
    List,
    Map,
}

enum FieldType {
    Message(usize),
    Enum(Vec<(i32, String)>),
    Duration,
    Timestamp,
    Struct,
    Scalar(Kind),
}

/// One value in wire format. `WireValue::default()` is the default value of every field type.
#[derive(Clone, Copy, Default)]
struct WireValue<'a> {
    bits: u64,
    bytes: &'a [u8],
}

impl FieldLayout {
    fn from_descriptor(field: &FieldDescriptor, index_by_name: &HashMap<String, usize>) -> Self {
        Self {
            number: field.number(),
            key: format!("\"{}\":", field.json_name()),
            cardinality: match field {
                _ if field.is_map() => Cardinality::Map,
                _ if field.is_list() => Cardinality::List,
                _ if field.supports_presence() => Cardinality::Optional,
                _ => Cardinality::Implicit,
            },
            kind: match field.kind() {
                Kind::Message(message) => match message.full_name() {
                    "google.protobuf.Duration" => FieldType::Duration,
                    "google.protobuf.Timestamp" => FieldType::Timestamp,
                    STRUCT => FieldType::Struct,
                    name => FieldType::Message(index_by_name[name]),
                },
                Kind::Enum(names) => {
                    let names = names
                        .values()
                        .map(|value| (value.number(), value.name().into()));
                    FieldType::Enum(names.collect())
                }
                scalar => FieldType::Scalar(scalar),
            },
        }
    }
}

struct JsonWriter<'a> {
    output: &'a mut Vec<u8>,
    /// A stack of (field number, value) pairs. The current message's pairs follow the pairs of its
    /// enclosing messages.
    value_stack: Vec<(u32, WireValue<'a>)>,
}

impl<'a> JsonWriter<'a> {
    fn write_object(&mut self, fields: &[FieldLayout], encoded: &'a [u8]) -> Result<()> {
        let start = self.value_stack.len();
        for value in decode_values(encoded) {
            self.value_stack.push(value?);
        }
        self.value_stack[start..].sort_by_key(|(number, _)| *number);
        let mut next_index = start;
        self.output.push(b'{');
        for field in fields {
            let remaining_values = self.value_stack[next_index..].iter();
            let first_index = next_index
                + remaining_values
                    .take_while(|(number, _)| *number < field.number)
                    .count();
            let remaining_values = self.value_stack[first_index..].iter();
            next_index = first_index
                + remaining_values
                    .take_while(|(number, _)| *number == field.number)
                    .count();
            if first_index < next_index || !matches!(field.cardinality, Cardinality::Optional) {
                self.output.extend(field.key.as_bytes());
                self.write_field(field, first_index, next_index)?;
                self.output.push(b',');
            }
        }
        self.value_stack.truncate(start);
        self.write_closing_bracket(b'}');
        Ok(())
    }

    fn write_field(
        &mut self,
        field: &FieldLayout,
        first_index: usize,
        end_index: usize,
    ) -> Result<()> {
        let [opening_bracket, closing_bracket] = match field.cardinality {
            Cardinality::List => *b"[]",
            Cardinality::Map => *b"{}",
            Cardinality::Implicit | Cardinality::Optional => {
                let last_value = self.value_stack[first_index..end_index]
                    .last()
                    .copied()
                    .unwrap_or_default();
                return self.write_value(&field.kind, last_value.1);
            }
        };
        self.output.push(opening_bracket);
        for index in first_index..end_index {
            match (&field.cardinality, &field.kind, self.value_stack[index].1) {
                (Cardinality::Map, &FieldType::Message(entry), value) => {
                    self.write_map_entry(entry, value.bytes)?
                }
                (_, kind, value) => self.write_value(kind, value)?,
            }
            self.output.push(b',');
        }
        self.write_closing_bracket(closing_bracket);
        Ok(())
    }

    fn write_map_entry(&mut self, layout_index: usize, encoded: &'a [u8]) -> Result<()> {
        let [mut key, mut value] = [WireValue::default(); 2];
        for decode_result in decode_values(encoded) {
            match decode_result? {
                (1, wire_value) => key = wire_value,
                (_, wire_value) => value = wire_value,
            }
        }
        self.write_value(&FieldType::Scalar(Kind::String), key)?;
        self.output.push(b':');
        self.write_value(&LAYOUTS.fields[layout_index][1].kind, value)
    }

    fn write_value(
        &mut self,
        kind: &FieldType,
        WireValue { bits, bytes }: WireValue<'a>,
    ) -> Result<()> {
        let output = &mut *self.output;
        match kind {
            FieldType::Message(layout_index) => {
                self.write_object(&LAYOUTS.fields[*layout_index], bytes)?
            }
            FieldType::Enum(names) => match names.iter().find(|(number, _)| *number == bits as i32)
            {
                Some((_, name)) => serde_json::to_writer(output, name)?,
                None => serde_json::to_writer(output, &(bits as i32))?,
            },
            FieldType::Duration => write!(output, "\"{}\"", Duration::decode(bytes)?)?,
            FieldType::Timestamp => write!(output, "\"{}\"", Timestamp::decode(bytes)?)?,
            FieldType::Struct => {
                let json = json_struct::convert_to_json(&Struct::decode(bytes)?);
                serde_json::to_writer(output, &json.context("a number is not finite")?)?
            }
            FieldType::Scalar(Kind::String) => {
                serde_json::to_writer(output, str::from_utf8(bytes)?)?
            }
            FieldType::Scalar(Kind::Bytes) => {
                write!(output, "\"{}\"", BASE64_STANDARD.encode(bytes))?
            }
            FieldType::Scalar(Kind::Bool) => serde_json::to_writer(output, &(bits != 0))?,
            FieldType::Scalar(Kind::Int32) => serde_json::to_writer(output, &(bits as i32))?,
            FieldType::Scalar(Kind::Uint32) => serde_json::to_writer(output, &(bits as u32))?,
            FieldType::Scalar(Kind::Int64) => write!(output, "\"{}\"", bits as i64)?,
            FieldType::Scalar(Kind::Uint64) => write!(output, "\"{bits}\"")?,
            // NaN and infinity need no handling, because the services store only finite numbers.
            FieldType::Scalar(Kind::Double) => {
                serde_json::to_writer(output, &f64::from_bits(bits))?
            }
            FieldType::Scalar(other) => {
                bail!("a field of type {other:?} cannot be written as JSON")
            }
        }
        Ok(())
    }

    /// Replaces the last item's trailing comma, if any, with `bracket`.
    fn write_closing_bracket(&mut self, bracket: u8) {
        self.output.pop_if(|last| *last == b',');
        self.output.push(bracket);
    }
}

fn decode_values(mut encoded: &[u8]) -> impl Iterator<Item = Result<(u32, WireValue<'_>)>> {
    std::iter::from_fn(move || (!encoded.is_empty()).then(|| decode_next_value(&mut encoded)))
}

fn decode_next_value<'a>(encoded: &mut &'a [u8]) -> Result<(u32, WireValue<'a>)> {
    let (number, wire_type) = decode_key(encoded)?;
    let length = match wire_type {
        WireType::Varint => {
            let bits = decode_varint(encoded)?;
            return Ok((number, WireValue { bits, bytes: &[] }));
        }
        WireType::LengthDelimited => decode_varint(encoded)? as usize,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => bail!("field {number} is a group"),
    };
    let bytes = encoded
        .split_off(..length)
        .context("a field's length exceeds the remaining bytes of its message")?;
    let bits = bytes.try_into().map_or(0, u64::from_le_bytes);
    Ok((number, WireValue { bits, bytes }))
}
