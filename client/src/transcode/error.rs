//! The error for input that cannot be parsed as a message, with the path of the invalid field.

use std::fmt;

use copse_core::{Error, text::find_closest_match};
use prost_reflect::{FieldDescriptor, MessageDescriptor};
use tonic::Status;

/// The number of characters kept at each end of an error message. A parser may quote an entire
/// invalid value, so the middle is elided.
const MAX_CHARS_PER_END: usize = 400;

#[derive(Debug)]
pub struct ParseError<E> {
    /// The field's path, such as `workflow.nodes[2].bot_id`. Empty for the root message.
    pub field: String,
    pub message: String,
    /// The deserializer's error, which has the line and column.
    pub cause: E,
}

impl<E> ParseError<E> {
    pub(super) fn new(field: String, mut message: String, cause: E) -> Self {
        let head = message.char_indices().nth(MAX_CHARS_PER_END);
        let tail = message.char_indices().nth_back(MAX_CHARS_PER_END);
        if let Some(((start, _), (end, _))) = head.zip(tail)
            && start < end
        {
            message = format!("{}…{}", &message[..start], &message[end..]);
        }
        Self {
            field,
            message,
            cause,
        }
    }
}

impl<E> fmt::Display for ParseError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.message),
            field => write!(f, "{field}: {}", self.message),
        }
    }
}

impl<E: fmt::Debug> std::error::Error for ParseError<E> {}

impl<E> From<ParseError<E>> for Status {
    fn from(error: ParseError<E>) -> Self {
        Self::from(Error {
            message: error.to_string(),
            ..Error::invalid_field(error.field, error.message)
        })
    }
}

/// Formats the error for the unknown `key`, suggesting fields in the same case convention.
pub fn describe_unknown_field(message: &MessageDescriptor, key: &str) -> String {
    let get_name_in_key_case = |field: FieldDescriptor| {
        if key.contains(char::is_uppercase) {
            field.json_name().to_owned()
        } else {
            field.name().to_owned()
        }
    };
    let names: Vec<_> = message.fields().map(get_name_in_key_case).collect();
    let hint = match find_nearest_field(message, key) {
        Some(field) => format!("did you mean {:?}?", get_name_in_key_case(field)),
        None if names.is_empty() => format!("{} has none", message.name()),
        None => format!("{} has {}", message.name(), names.join(", ")),
    };
    format!("unknown field ({hint})")
}

pub fn find_nearest_field(message: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    let names = message.fields().map(|field| field.name().to_owned());
    message.get_field_by_name(&find_closest_match(key, names)?)
}
