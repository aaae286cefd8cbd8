//! Lenient matching of field names and booleans in handwritten or model-generated input.

use prost_reflect::{FieldDescriptor, MessageDescriptor};

pub const TRUE_LITERALS: [&str; 3] = ["true", "yes", "on"];
pub const FALSE_LITERALS: [&str; 3] = ["false", "no", "off"];

/// Finds the field whose JSON name or protobuf name is `key`.
pub fn find_field(message: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    message
        .get_field_by_json_name(key)
        .or_else(|| message.get_field_by_name(key))
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let matches_any = |literals: [&str; 3]| {
        literals
            .iter()
            .any(|literal| text.eq_ignore_ascii_case(literal))
    };
    (matches_any(TRUE_LITERALS) || matches_any(FALSE_LITERALS)).then(|| matches_any(TRUE_LITERALS))
}

/// Removes separators and lowercases `name`, so that `max_depth`, `max-depth` and `maxDepth`
/// compare equal.
pub fn normalize_name(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_ascii_lowercase()
}
