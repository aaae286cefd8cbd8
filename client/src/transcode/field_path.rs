//! Paths that locate a field in an error, such as `nodes[2].bot_id`.

/// Appends the field `name` to `parent_path`, which is empty for the root message.
pub fn join_path(parent_path: &str, name: &str) -> String {
    match parent_path {
        "" => name.into(),
        _ => format!("{parent_path}.{name}"),
    }
}
