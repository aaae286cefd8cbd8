//! The names of Copse's built-in tools, and how a host's tool name is matched against them.

use std::sync::LazyLock;

use copse_proto::v1::{MethodRule, Tool};

pub const MESSAGE_TOOL: &str = "message_bot";

/// Hosts name a connector's tools `mcp__<connector>__<tool>`.
pub const CONNECTOR_PREFIX: &str = "mcp";

/// The connector under which hosts expose the built-in tools. Its prefix is ignored when names are
/// matched.
const BUILTIN_CONNECTOR: &str = "copse";

/// The tools whose scope exceeds one workflow step: messaging, managing bots, and defining or
/// starting work.
pub const DEFAULT_DENIED_TOOLS: [&str; 20] = [
    MESSAGE_TOOL,
    "create_bot",
    "create_child_bot",
    "create_child_bots",
    "create_team",
    "update_bot",
    "move_bot",
    "remove_bot",
    "restore_bot",
    "find_bots",
    "list_bots",
    "list_children",
    "define_workflow",
    "run_workflow",
    "retry_run",
    "track_tasks",
    "ingest_card",
    "assign_card",
    "open_channel",
    "spawn_channel",
];

/// Returns each tool that Copse serves, with the path of its RPC: `/copse.v1.Service/Method`.
pub fn get_served_tools() -> &'static [(String, Tool)] {
    static TOOLS: LazyLock<Vec<(String, Tool)>> = LazyLock::new(|| {
        let descriptors = copse_proto::get_descriptor_pool();
        let extension = descriptors
            .get_extension_by_name("copse.v1.rule")
            .expect("the API declares the `rule` option");
        let mut tools = Vec::new();
        for service in descriptors.services() {
            tools.extend(service.methods().filter_map(|method| {
                let options = method.options();
                let rule: MethodRule = options
                    .get_extension(&extension)
                    .as_message()?
                    .transcode_to()
                    .ok()?;
                Some((
                    format!("/{}/{}", service.full_name(), method.name()),
                    rule.tool?,
                ))
            }));
        }
        tools
    });
    &TOOLS
}

/// Returns whether bots of every kind use `tool`, in which case it is no indicator of a role.
pub fn is_common_tool(tool: &str) -> bool {
    is_served_tool(tool)
        || DEFAULT_DENIED_TOOLS
            .iter()
            .any(|name| matches_builtin_tool(tool, name))
}

/// Returns whether Copse serves `tool`.
pub fn is_served_tool(tool: &str) -> bool {
    get_served_tools()
        .iter()
        .any(|(_, served_tool)| matches_builtin_tool(tool, &served_tool.name))
}

/// Returns whether `tool` is the built-in tool `name`, with or without the connector prefix.
pub fn matches_builtin_tool(tool: &str, name: &str) -> bool {
    strip_builtin_connector(tool).eq_ignore_ascii_case(name)
}

/// Returns `tool` without the prefix `mcp__copse__`.
pub fn strip_builtin_connector(tool: &str) -> &str {
    strip_segment(CONNECTOR_PREFIX, tool)
        .and_then(|path| strip_segment(BUILTIN_CONNECTOR, path))
        .unwrap_or(tool)
}

/// Returns `path` without the prefix `<prefix>__`, which is matched case-insensitively.
pub fn strip_segment<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    let (path_prefix, path_suffix) = path.split_at_checked(prefix.len())?;
    path_suffix
        .strip_prefix("__")
        .filter(|_| path_prefix.eq_ignore_ascii_case(prefix))
}
