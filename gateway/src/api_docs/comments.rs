//! Reads the proto comments, and finds the definitions whose required comment is missing.

use copse_client::json_schema::get_comment;
use copse_proto::get_descriptor_pool;
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor, ServiceDescriptor};

/// Descriptions of the fields that have the same meaning in every message. They link to the
/// conventions in `docs/api.md`.
const STANDARD_FIELD_COMMENTS: [(&str, &str); 4] = [
    (
        "revision",
        "The [revision](../api.md#revisions) that this answer reflects.",
    ),
    ("page_size", "See [paging](../api.md#paging)."),
    ("page_token", "The `next_page_token` of the page before."),
    ("next_page_token", "Empty on the last page."),
];
const SELF_EXPLANATORY_NAMES: [&str; 10] = [
    "id",
    "name",
    "role",
    "description",
    "goal",
    "source",
    "target",
    "turns",
    "x",
    "y",
];
const SELF_EXPLANATORY_SUFFIXES: [&str; 5] = ["_id", "_ids", "_name", "_count", "_tokens"];

/// Returns the comment on `field`, or its entry in `STANDARD_FIELD_COMMENTS` if it has none.
pub fn get_field_comment(field: &FieldDescriptor) -> String {
    let proto_comment = get_comment(&field.parent_file(), field.path());
    match STANDARD_FIELD_COMMENTS
        .iter()
        .find(|(name, _)| *name == field.name())
    {
        Some((_, description)) if proto_comment.is_empty() => (*description).to_owned(),
        _ => proto_comment,
    }
}

pub fn list_services() -> impl Iterator<Item = ServiceDescriptor> {
    get_descriptor_pool().services()
}

pub fn list_messages() -> impl Iterator<Item = MessageDescriptor> {
    get_descriptor_pool()
        .all_messages()
        .filter(|message| message.package_name() == "copse.v1" && !message.is_map_entry())
}

pub fn list_enums() -> impl Iterator<Item = EnumDescriptor> {
    get_descriptor_pool()
        .all_enums()
        .filter(|enum_type| enum_type.package_name() == "copse.v1")
}

/// Returns the full names of the definitions that require a comment and have none.
pub fn find_uncommented() -> Vec<String> {
    let mut uncommented_names = Vec::new();
    let mut require_comment = |name: &str, text: String| {
        if text.is_empty() {
            uncommented_names.push(name.to_owned());
        }
    };
    for service in list_services() {
        let file = service.parent_file();
        require_comment(service.full_name(), get_comment(&file, service.path()));
        for method in service.methods() {
            require_comment(method.full_name(), get_comment(&file, method.path()));
        }
    }
    for message in list_messages() {
        for field in message.fields().filter(|field| !is_self_explanatory(field)) {
            require_comment(field.full_name(), get_field_comment(&field));
        }
    }
    // A state such as `DONE` is self-explanatory. The values of a cause enum require comments,
    // because a client must know when each value is returned.
    let is_cause_enum = |name: &str| {
        ["Reason", "Code", "Rule", "Verdict"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
    };
    for enum_type in list_enums().filter(|enum_type| is_cause_enum(enum_type.name())) {
        for value in enum_type.values().filter(|value| value.number() != 0) {
            require_comment(
                value.full_name(),
                get_comment(&value.parent_file(), value.path()),
            );
        }
    }
    uncommented_names
}

/// Returns whether the name or type of `field` is sufficient documentation, or it is the partial
/// update of a documented field.
fn is_self_explanatory(field: &FieldDescriptor) -> bool {
    let has_named_type =
        matches!(field.kind(), Kind::Message(_) | Kind::Enum(_)) && !field.is_map();
    let is_update =
        field.parent_message().name().starts_with("Update") && field.supports_presence();
    has_named_type
        || is_update
        || SELF_EXPLANATORY_NAMES.contains(&field.name())
        || SELF_EXPLANATORY_SUFFIXES
            .iter()
            .any(|suffix| field.name().ends_with(suffix))
}
