//! Claude Code, through its ACP adapter.

use anyhow::Result;
use serde_json::json;

use super::{Launch, LaunchSettings, Preset, ToolInterception};
use crate::executor::agent::{
    PermissionMode,
    hook::{HOOK_COMMAND, HOOK_TIMEOUT_SECONDS},
};

pub static PRESET: Preset = Preset {
    name: "claude",
    command: "claude-agent-acp",
    install_hint: "Install it with `npm install --global @agentclientprotocol/claude-agent-acp`.",
    login_hint: "run `claude auth login`, or set ANTHROPIC_API_KEY",
    interception: ToolInterception::Hook,
    has_sandbox: true,
    shell_tool: "Bash",
    read_tools: &[
        "Read",
        "Glob",
        "Grep",
        "LSP",
        "ToolSearch",
        "WebFetch",
        "WebSearch",
        "ReportFindings",
        "TodoWrite",
        "TaskCreate",
        "TaskGet",
        "TaskList",
        "TaskUpdate",
    ],
    unintercepted_tools: &[],
    reports_only_context_size: false,
    list_hooks_method: None,
    configure,
};

fn configure(settings: &LaunchSettings) -> Result<Launch> {
    let hooks = json!([{"hooks": [{
        "type": "command",
        "command": HOOK_COMMAND,
        "timeout": HOOK_TIMEOUT_SECONDS,
        "onFailure": "block",
    }]}]);
    let mut options = json!({
        // Disables `@path` mentions and slash commands.
        "verbatimPrompts": true,
        // These would move the session out of its workspace, or wait for a person.
        "disallowedTools": ["EnterWorktree", "ExitWorktree", "EnterPlanMode", "ExitPlanMode"],
        "settings": {
            "disableAllHooks": false,
            "hooks": {"UserPromptSubmit": hooks, "PreToolUse": hooks},
        },
    });
    if !settings.model.is_empty() {
        options["model"] = settings.model.into();
    }
    if settings.mode != PermissionMode::Full {
        // Its files are outside the workspace.
        options["settings"]["autoMemoryEnabled"] = false.into();
    }
    if settings.mode == PermissionMode::Workspace {
        // Where the sandbox is unavailable, Claude Code requests permission for each command.
        options["settings"]["sandbox"] =
            json!({"enabled": true, "failIfUnavailable": false, "autoAllowBashIfSandboxed": true});
    }
    Ok(Launch {
        session_meta: Some(json!({"claudeCode": {
            "options": options,
            // The only source of token counts before the turn ends.
            "emitRawSDKMessages": [{"type": "stream_event"}],
        }})),
        // In `full` mode Copse grants each request, because `bypassPermissions` is unavailable to
        // root.
        session_mode: Some(match settings.mode {
            PermissionMode::ReadOnly => "default",
            PermissionMode::Workspace | PermissionMode::Full => "acceptEdits",
        }),
        sets_model: true,
        ..Launch::default()
    })
}
