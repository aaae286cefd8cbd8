//! The spelling of enum values in a workflow file.

use prost_reflect::{EnumDescriptor, EnumValueDescriptor};

use crate::{json_schema::get_plain_name, transcode::normalize_name};

/// Converts `PERMISSIONS_READ_ONLY` to `read-only`.
pub fn get_file_name(value: &EnumValueDescriptor) -> String {
    get_plain_name(value).replace('_', "-")
}

/// Returns the usual spellings of `value`. The last is the API's.
pub fn list_spellings(value: &EnumValueDescriptor) -> Vec<String> {
    let mut spellings = vec![
        get_file_name(value),
        get_plain_name(value),
        value.name().into(),
    ];
    spellings.dedup();
    spellings
}

/// Returns the number of the value that `text` names, ignoring case and separators.
pub fn parse_enum(descriptor: &EnumDescriptor, text: &str) -> Option<i32> {
    let name = normalize_name(text);
    let is_match = |spelling: &String| normalize_name(spelling) == name;
    descriptor
        .values()
        .find(|value| list_spellings(value).iter().any(is_match))
        .map(|value| value.number())
}

/// Describes the values of an enum for a diagnostic.
pub fn describe_values(descriptor: &EnumDescriptor) -> String {
    let values = descriptor.values().skip(1);
    let names: Vec<_> = values.map(|value| get_file_name(&value)).collect();
    format!("one of {}", names.join(", "))
}
