//! Deserializes any JSON object as a `google.protobuf.Struct`.

use std::{collections::HashSet, fmt};

use copse_core::text::quote_text;
use prost::encoding;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::MessageDeserializer;

pub const STRUCT: &str = "google.protobuf.Struct";
/// The maximum nesting of objects and arrays. An object is three nested messages, and prost decodes
/// at most 100.
const MAX_DEPTH: usize = 28;

// The field numbers of `google.protobuf.Value`.
const NULL_VALUE: u32 = 1;
const NUMBER_VALUE: u32 = 2;
const STRING_VALUE: u32 = 3;
const BOOL_VALUE: u32 = 4;
const STRUCT_VALUE: u32 = 5;
const LIST_VALUE: u32 = 6;

/// Encodes the fields of a `Struct`. The number is its depth, from 1.
pub(super) struct StructVisitor<'a>(pub &'a mut MessageDeserializer, pub usize);
/// Encodes a `Value` as a field. The numbers are that field's, and the depth of its parent.
struct ValueSeed<'a>(&'a mut MessageDeserializer, u32, usize);
/// Encodes the field of a `Value`. The number is the depth of its parent.
struct ValueVisitor<'a>(&'a mut MessageDeserializer, usize);

impl<'de> Visitor<'de> for StructVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (Self(state, depth), mut seen_keys) = (self, HashSet::new());
        while let Some(key) = map.next_key::<String>()? {
            state.count_item()?;
            let result = state.encode_nested(1, |state| {
                if seen_keys.contains(&key) {
                    return Err(state.reject("is given twice".into()));
                }
                encoding::string::encode(1, &key, &mut state.encoded);
                map.next_value_seed(ValueSeed(state, 2, depth))
            });
            result.inspect_err(|_| state.error_path.push(format!("[{}]", quote_text(&key))))?;
            seen_keys.insert(key);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ValueSeed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Self(state, field_number, depth) = self;
        state.encode_nested(field_number, |state| {
            deserializer.deserialize_any(ValueVisitor(state, depth))
        })
    }
}

impl ValueVisitor<'_> {
    /// Returns the depth of the object or array that starts here.
    fn enter_container<E: Error>(&mut self) -> Result<usize, E> {
        if self.1 >= MAX_DEPTH {
            return Err(self.0.reject(format!("nests more than {MAX_DEPTH} deep")));
        }
        Ok(self.1 + 1)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        encoding::int32::encode(NULL_VALUE, &0, &mut self.0.encoded);
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        encoding::bool::encode(BOOL_VALUE, &value, &mut self.0.encoded);
        Ok(())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        encoding::double::encode(NUMBER_VALUE, &value, &mut self.0.encoded);
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        encoding::string::encode(STRING_VALUE, &text.to_owned(), &mut self.0.encoded);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<(), A::Error> {
        let depth = self.enter_container()?;
        self.0.encode_nested(STRUCT_VALUE, |state| {
            StructVisitor(state, depth).visit_map(map)
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        let depth = self.enter_container()?;
        self.0.encode_nested(LIST_VALUE, |state| {
            state.deserialize_list(|state| list.next_element_seed(ValueSeed(state, 1, depth)))
        })
    }
}
