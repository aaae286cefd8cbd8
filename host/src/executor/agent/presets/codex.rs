//! Codex, through its ACP adapter.

use anyhow::Result;
use serde_json::json;

use super::{Launch, LaunchSettings, Preset, ToolInterception, merge_into_variable};
use crate::executor::agent::{
    PermissionMode,
    hook::{HOOK_COMMAND, HOOK_TIMEOUT_SECONDS},
};

/// The provider runs this tool, so no hook precedes it.
const WEB_SEARCH_TOOL: &str = "web_search";

pub static PRESET: Preset = Preset {
    name: "codex",
    command: "codex-acp",
    install_hint: "Install it with `npm install --global @agentclientprotocol/codex-acp`.",
    login_hint: "run `codex login`",
    interception: ToolInterception::Hook,
    has_sandbox: true,
    shell_tool: "Bash",
    read_tools: &[
        "view_image",
        "update_plan",
        "tool_search",
        "wait",
        "list_mcp_resources",
        "list_mcp_resource_templates",
    ],
    unintercepted_tools: &[WEB_SEARCH_TOOL],
    reports_only_context_size: false,
    list_hooks_method: Some("_codex/hooks/list"),
    configure,
};

fn configure(settings: &LaunchSettings) -> Result<Launch> {
    let hooks = json!([{"hooks": [{
        "type": "command",
        "command": HOOK_COMMAND,
        "timeout": HOOK_TIMEOUT_SECONDS,
    }]}]);
    let mut config = json!({
        "features": {"hooks": true},
        "hooks": {"UserPromptSubmit": hooks, "PreToolUse": hooks, "state": settings.hook_state},
    });
    if !settings.model.is_empty() {
        config["model"] = settings.model.into();
    }
    if settings.denied_tools.contains(&WEB_SEARCH_TOOL) {
        config[WEB_SEARCH_TOOL] = "disabled".into();
    }
    Ok(Launch {
        variables: vec![merge_into_variable("CODEX_CONFIG", config)?],
        session_mode: Some(match settings.mode {
            PermissionMode::ReadOnly => "read-only",
            PermissionMode::Workspace => "workspace-write",
            PermissionMode::Full => "agent-full-access",
        }),
        sets_model: true,
        ..Launch::default()
    })
}
