//! Reads the fields that an audit rule names from an encoded message, without decoding the others.

use copse_core::audit::MAX_VALUE_CHARS;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, MethodDescriptor};

/// The maximum number of a list's items that a summary shows.
const MAX_LIST_ITEMS: usize = 16;
/// The suffix of a path for which a summary shows only that the field is set.
const PRESENCE_SUFFIX: char = '?';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Request,
    Response,
}

/// A path such as `response.run.id`.
#[derive(Clone, Debug)]
pub struct FieldPath {
    pub source: Source,
    /// The fields from the request or response to the value.
    fields: Vec<FieldDescriptor>,
    is_presence_only: bool,
}

#[derive(Clone, Copy)]
enum WireValue<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
}

impl FieldPath {
    /// Resolves `path` in `method`. A path to a singular message gives a path to each of its fields.
    /// Panics if there is no such field, since the descriptors are compiled in.
    pub fn parse(method: &MethodDescriptor, path: &str) -> Vec<Self> {
        let mut names = path.trim_end_matches(PRESENCE_SUFFIX).split('.');
        let (source, root) = match names.next() {
            Some("request") => (Source::Request, method.input()),
            Some("response") => (Source::Response, method.output()),
            _ => panic!("audit path {path} must start with request or response"),
        };
        let (mut message, mut fields) = (Some(root.clone()), Vec::new());
        for name in names {
            let field = message.and_then(|message| message.get_field_by_name(name));
            let field = field
                .unwrap_or_else(|| panic!("audit path {path} of {} has no field", method.name()));
            message = field.kind().as_message().cloned();
            fields.push(field);
        }
        let is_presence_only = path.ends_with(PRESENCE_SUFFIX);
        let path = Self {
            source,
            fields,
            is_presence_only,
        };
        path.expand_message(&root)
    }

    fn expand_message(self, root: &MessageDescriptor) -> Vec<Self> {
        let message = match self.fields.last() {
            None => root.clone(),
            Some(field) => match field.kind() {
                Kind::Message(message)
                    if !(self.is_presence_only || field.is_list() || field.is_map()) =>
                {
                    message
                }
                _ => return vec![self],
            },
        };
        let expand_field = |field| {
            let mut path = self.clone();
            path.fields.push(field);
            path.expand_message(root)
        };
        message.fields().flat_map(expand_field).collect()
    }

    /// Formats the path's value in `encoded_message`. Returns `None` if the field is unset, or if the
    /// path has another `source`.
    pub fn format_value(&self, source: Source, encoded_message: &[u8]) -> Option<String> {
        if source != self.source {
            return None;
        }
        let mut values = vec![WireValue::Bytes(encoded_message)];
        for field in &self.fields {
            let find_values = |message| find_field_values(message, field.number());
            values = values.into_iter().flat_map(find_values).collect();
        }
        let field = self.fields.last().filter(|_| !values.is_empty())?;
        if self.is_presence_only {
            return Some("…".into());
        }
        let kind = field.kind();
        let format_item = |value: &WireValue| match &kind {
            Kind::Message(entry) if field.is_map() => format_switch(entry, *value),
            kind => format_scalar(kind, *value),
        };
        let items = values.iter().take(MAX_LIST_ITEMS).map(format_item);
        let Some(mut items) = items.collect::<Option<Vec<_>>>() else {
            return (field.is_list() || field.is_map()).then(|| values.len().to_string());
        };
        if values.len() > MAX_LIST_ITEMS {
            items.push(format!("+{}", values.len() - MAX_LIST_ITEMS));
        }
        Some(items.join(","))
    }

    /// Formats `name=value`. The value is quoted if it could be mistaken for several pairs.
    pub fn format_pair(&self, value: &str) -> String {
        let names: Vec<_> = self.fields.iter().map(FieldDescriptor::name).collect();
        let is_special = |c: char| c.is_whitespace() || c.is_control() || "\"=".contains(c);
        if value.is_empty() || value.contains(is_special) {
            format!("{}={value:?}", names.join("."))
        } else {
            format!("{}={value}", names.join("."))
        }
    }
}

/// Returns the values of the field `number` in `message`. Fixed-width values are skipped.
fn find_field_values(message: WireValue<'_>, number: u32) -> Vec<WireValue<'_>> {
    let WireValue::Bytes(mut bytes) = message else {
        return Vec::new();
    };
    let mut values = Vec::new();
    while let Some((field_number, value)) = read_field(&mut bytes) {
        values.extend(value.filter(|_| field_number == number));
    }
    values
}

fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Option<WireValue<'a>>)> {
    if bytes.is_empty() {
        return None;
    }
    let (number, wire_type) = decode_key(bytes).ok()?;
    let length = match wire_type {
        WireType::Varint => {
            return Some((number, Some(WireValue::Varint(decode_varint(bytes).ok()?))));
        }
        WireType::LengthDelimited => usize::try_from(decode_varint(bytes).ok()?).ok()?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    let content = bytes.split_off(..length)?;
    let value = (wire_type == WireType::LengthDelimited).then_some(WireValue::Bytes(content));
    Some((number, value))
}

/// Returns `None` for a message or bytes, which are never shown.
fn format_scalar(kind: &Kind, value: WireValue) -> Option<String> {
    Some(match (kind, value) {
        (Kind::String, WireValue::Bytes(bytes)) => {
            let text = str::from_utf8(bytes).ok()?;
            copse_core::text::truncate_with_ellipsis(text, MAX_VALUE_CHARS)
        }
        (Kind::Bool, WireValue::Varint(number)) => (number != 0).to_string(),
        (Kind::Enum(descriptor), WireValue::Varint(number)) => {
            descriptor.get_value(number as i32)?.name().into()
        }
        (Kind::Uint32 | Kind::Uint64, WireValue::Varint(number)) => number.to_string(),
        (Kind::Int32 | Kind::Int64, WireValue::Varint(number)) => (number as i64).to_string(),
        _ => return None,
    })
}

/// Formats an entry of a map of booleans as `key:true`. Returns `None` for any other map.
fn format_switch(descriptor: &MessageDescriptor, entry: WireValue) -> Option<String> {
    let (key_field, value_field) = (
        descriptor.map_entry_key_field(),
        descriptor.map_entry_value_field(),
    );
    if value_field.kind() != Kind::Bool {
        return None;
    }
    let format_field = |field: FieldDescriptor| {
        let value = find_field_values(entry, field.number()).pop()?;
        format_scalar(&field.kind(), value)
    };
    let value = format_field(value_field).unwrap_or_else(|| "false".into());
    Some(format!("{}:{value}", format_field(key_field)?))
}
