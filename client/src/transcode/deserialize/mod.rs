//! Deserializes a document directly into protobuf's wire format, guided by a message descriptor.
//!
//! No intermediate tree is built, so memory use is proportional to the size of the input.

mod json_struct;
mod scalar;

use std::{collections::HashSet, fmt};

use copse_core::text::quote_text;
use copse_proto::MAX_REQUEST_ITEMS;
use prost::encoding::{WireType, encode_key, encode_varint, string};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use self::json_struct::StructVisitor;
pub use self::{json_struct::STRUCT, scalar::DURATION};
use super::{ParseError, describe_unknown_field, find_field};

/// The output buffer and error context that the visitors of one document share.
#[derive(Default)]
pub(super) struct MessageDeserializer {
    pub encoded: Vec<u8>,
    item_count: usize,
    /// After an error, the segments of the failing field's path, innermost first.
    error_path: Vec<String>,
    /// The message of an error raised by [`Self::reject`] and not by the serde deserializer.
    error_message: Option<String>,
}

impl MessageDeserializer {
    pub fn deserialize_message<'de, D: Deserializer<'de>>(
        descriptor: &MessageDescriptor,
        deserializer: D,
    ) -> Result<Vec<u8>, ParseError<D::Error>> {
        let mut state = Self::default();
        match MessageVisitor(&mut state, descriptor).deserialize(deserializer) {
            Ok(()) => Ok(state.encoded),
            Err(cause) => Err(state.into_parse_error(cause)),
        }
    }

    pub fn deserialize_message_list<'de, D: Deserializer<'de>>(
        descriptor: &MessageDescriptor,
        deserializer: D,
    ) -> Result<Vec<Vec<u8>>, ParseError<D::Error>> {
        let mut state = Self::default();
        let messages = deserializer.deserialize_seq(MessageListVisitor(&mut state, descriptor));
        messages.map_err(|cause| state.into_parse_error(cause))
    }

    pub fn reject<E: Error>(&mut self, message: String) -> E {
        E::custom(self.error_message.insert(message))
    }

    fn into_parse_error<E: Error>(self, cause: E) -> ParseError<E> {
        let path: String = self.error_path.into_iter().rev().collect();
        let message = self.error_message.unwrap_or_else(|| cause.to_string());
        ParseError::new(path.trim_start_matches('.').into(), message, cause)
    }

    fn count_item<E: Error>(&mut self) -> Result<(), E> {
        self.item_count += 1;
        if self.item_count > MAX_REQUEST_ITEMS {
            return Err(self.reject(format!(
                "the lists and maps of a request may hold at most {MAX_REQUEST_ITEMS} items in \
                 all; send several smaller requests"
            )));
        }
        Ok(())
    }

    /// Encodes the bytes that `write_content` appends as the length-delimited field `field_number`.
    fn encode_nested<E>(
        &mut self,
        field_number: u32,
        write_content: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        encode_key(field_number, WireType::LengthDelimited, &mut self.encoded);
        let start = self.encoded.len();
        write_content(self)?;
        let length = self.encoded.len() - start;
        encode_varint(length as u64, &mut self.encoded);
        let prefix_length = self.encoded.len() - start - length;
        self.encoded[start..].rotate_right(prefix_length);
        Ok(())
    }

    /// Calls `read_next` for each item of a list, until it returns `None`.
    fn deserialize_list<E: Error>(
        &mut self,
        mut read_next: impl FnMut(&mut Self) -> Result<Option<()>, E>,
    ) -> Result<(), E> {
        let mut index = 0;
        while read_next(self)
            .inspect_err(|_| self.error_path.push(format!("[{index}]")))?
            .is_some()
        {
            self.count_item()?;
            index += 1;
        }
        Ok(())
    }
}

/// Deserializes one message.
struct MessageVisitor<'a>(&'a mut MessageDeserializer, &'a MessageDescriptor);
/// Deserializes a list of messages, encoding each separately.
struct MessageListVisitor<'a>(&'a mut MessageDeserializer, &'a MessageDescriptor);
/// Resolves a map key to a field. The slice holds the message's already deserialized field numbers.
struct KeyVisitor<'a>(
    &'a mut MessageDeserializer,
    &'a MessageDescriptor,
    &'a [u32],
);
/// Deserializes the complete value of a field, which may be null.
struct FieldVisitor<'a>(&'a mut MessageDeserializer, &'a FieldDescriptor);
/// Deserializes a repeated field or a map field.
struct CollectionVisitor<'a>(&'a mut MessageDeserializer, &'a FieldDescriptor);
/// Deserializes one value of a field's type.
struct ItemSeed<'a>(&'a mut MessageDeserializer, &'a FieldDescriptor);

impl<'de> DeserializeSeed<'de> for MessageVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for MessageVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(state, message) = self;
        let (mut seen_numbers, mut oneof_fields) = (Vec::new(), Vec::<FieldDescriptor>::new());
        while let Some(field) = map.next_key_seed(KeyVisitor(state, message, &seen_numbers))? {
            seen_numbers.push(field.number());
            let is_set = map
                .next_value_seed(FieldVisitor(state, &field))
                .inspect_err(|_| state.error_path.push(format!(".{}", field.name())))?;
            let Some(oneof) = field.containing_oneof().filter(|_| is_set) else {
                continue;
            };
            let is_in_same_oneof =
                |other: &&FieldDescriptor| other.containing_oneof().as_ref() == Some(&oneof);
            if let Some(conflicting_field) = oneof_fields.iter().find(is_in_same_oneof) {
                state.error_path.push(format!(".{}", field.name()));
                let error_message = format!(
                    "cannot be given beside {}; keep one",
                    conflicting_field.name()
                );
                return Err(state.reject(error_message));
            }
            oneof_fields.push(field);
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for MessageListVisitor<'_> {
    type Value = Vec<Vec<u8>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut messages = Vec::new();
        self.0.deserialize_list(|state| {
            let element = list.next_element_seed(MessageVisitor(state, self.1))?;
            Ok(element.map(|()| messages.push(std::mem::take(&mut state.encoded))))
        })?;
        Ok(messages)
    }
}

impl<'de> DeserializeSeed<'de> for KeyVisitor<'_> {
    type Value = FieldDescriptor;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_string(self)
    }
}

impl Visitor<'_> for KeyVisitor<'_> {
    type Value = FieldDescriptor;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<FieldDescriptor, E> {
        let Self(state, message, seen_numbers) = self;
        let error_message = match find_field(message, key) {
            Some(field) if !seen_numbers.contains(&field.number()) => return Ok(field),
            Some(_) => "is given twice".into(),
            None => describe_unknown_field(message, key),
        };
        let quoted_key = quote_text(key);
        let is_plain = !key.is_empty() && quoted_key.len() == key.len() + 2;
        state
            .error_path
            .push(format!(".{}", if is_plain { key } else { &quoted_key }));
        Err(state.reject(error_message))
    }
}

impl<'de> DeserializeSeed<'de> for FieldVisitor<'_> {
    /// Whether the field's value is non-null.
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for FieldVisitor<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_none<E: Error>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_unit<E: Error>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        let Self(state, field) = self;
        if field.is_map() {
            deserializer.deserialize_map(CollectionVisitor(state, field))?;
        } else if field.is_list() {
            deserializer.deserialize_seq(CollectionVisitor(state, field))?;
        } else {
            ItemSeed(state, field).deserialize(deserializer)?;
        }
        Ok(true)
    }
}

impl<'de> Visitor<'de> for CollectionVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.1.is_map() {
            "an object"
        } else {
            "a list"
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if self.1.is_map() {
            return Err(self.0.reject("must be an object".into()));
        }
        self.0
            .deserialize_list(|state| list.next_element_seed(ItemSeed(state, self.1)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(state, field) = self;
        let (true, Kind::Message(entry)) = (field.is_map(), field.kind()) else {
            return Err(state.reject("must be a list".into()));
        };
        let (value_field, mut seen_keys) = (entry.map_entry_value_field(), HashSet::new());
        while let Some(key) = map.next_key::<String>()? {
            state.count_item()?;
            let result = state.encode_nested(field.number(), |state| {
                if seen_keys.contains(&key) {
                    return Err(state.reject("is given twice".into()));
                }
                string::encode(1, &key, &mut state.encoded);
                map.next_value_seed(ItemSeed(state, &value_field))
            });
            result.inspect_err(|_| state.error_path.push(format!("[{}]", quote_text(&key))))?;
            seen_keys.insert(key);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ItemSeed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Self(state, field) = self;
        match field.kind() {
            Kind::Message(message) if message.full_name() == STRUCT => state
                .encode_nested(field.number(), |state| {
                    deserializer.deserialize_map(StructVisitor(state, 1))
                }),
            Kind::Message(message) if !scalar::is_json_string(&message) => state
                .encode_nested(field.number(), |state| {
                    MessageVisitor(state, &message).deserialize(deserializer)
                }),
            kind => scalar::deserialize_scalar(state, field.number(), kind, deserializer),
        }
    }
}
