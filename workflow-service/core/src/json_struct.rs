//! Converts between JSON objects and `google.protobuf.Struct`, whose numbers are all doubles.

use prost_types::{ListValue, NullValue, Struct, value::Kind};
use serde_json::{Map, Number, Value};

/// The magnitude at and above which an `f64` cannot distinguish consecutive integers.
pub const MAX_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Returns `message` as a JSON object, or `None` if it holds NaN or an infinity.
pub fn convert_to_json(message: &Struct) -> Option<Value> {
    let entries = message.fields.iter();
    let entries = entries.map(|(key, value)| Some((key.clone(), convert_value_to_json(value)?)));
    entries.collect::<Option<Map<_, _>>>().map(Value::Object)
}

fn convert_value_to_json(value: &prost_types::Value) -> Option<Value> {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Some(Value::Null),
        Some(Kind::BoolValue(boolean)) => Some((*boolean).into()),
        Some(Kind::NumberValue(number)) => convert_to_number(*number).map(Value::Number),
        Some(Kind::StringValue(text)) => Some(text.as_str().into()),
        Some(Kind::ListValue(list)) => list.values.iter().map(convert_value_to_json).collect(),
        Some(Kind::StructValue(message)) => convert_to_json(message),
    }
}

/// Returns `number` as a JSON number, which is an integer if `number` has no fraction.
pub fn convert_to_number(number: f64) -> Option<Number> {
    if number.fract() == 0.0 && number.abs() <= MAX_EXACT_FLOAT {
        return Some((number as i64).into());
    }
    Number::from_f64(number)
}

pub fn convert_to_struct(object: &Map<String, Value>) -> Struct {
    let entries = object.iter();
    let entries = entries.map(|(key, value)| (key.clone(), convert_to_value(value)));
    Struct {
        fields: entries.collect(),
    }
}

fn convert_to_value(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(NullValue::NullValue.into()),
        Value::Bool(boolean) => Kind::BoolValue(*boolean),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => Kind::ListValue(ListValue {
            values: items.iter().map(convert_to_value).collect(),
        }),
        Value::Object(object) => Kind::StructValue(convert_to_struct(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

/// Returns the number of nested objects and arrays in `value`, including itself.
pub fn get_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(get_depth).max().unwrap_or(0),
        Value::Object(object) => 1 + object.values().map(get_depth).max().unwrap_or(0),
        _ => 0,
    }
}
