//! Gemini CLI. It runs no tool hook under ACP, so a policy file makes it request permission instead.

use anyhow::Result;

use super::{Launch, LaunchSettings, Preset, ToolInterception};
use crate::executor::agent::PermissionMode;

/// Whatever its policy, Gemini CLI does not request permission for the commands that it considers
/// safe.
const SHELL_TOOL: &str = "run_shell_command";

pub static PRESET: Preset = Preset {
    name: "gemini",
    command: "gemini --acp",
    install_hint: "Install it with `npm install --global @google/gemini-cli`.",
    login_hint: "run `gemini` and sign in, or set GEMINI_API_KEY",
    interception: ToolInterception::PermissionRequests,
    has_sandbox: false,
    shell_tool: SHELL_TOOL,
    read_tools: &[
        "read_file",
        "read_many_files",
        "list_directory",
        "glob",
        "grep_search",
        "update_topic",
        "write_todos",
        "activate_skill",
    ],
    unintercepted_tools: &[SHELL_TOOL],
    reports_only_context_size: true,
    list_hooks_method: None,
    configure,
};

fn configure(settings: &LaunchSettings) -> Result<Launch> {
    let format_rule = |tool: &str, decision: &str, priority: u32| {
        format!(
            "[[rule]]\ntoolName = \"{tool}\"\ndecision = \"{decision}\"\npriority = {priority}\n"
        )
    };
    let mut policy = format_rule("*", "ask_user", 998);
    // A subagent's tool calls are not reported, and plan mode waits for a person.
    for tool in ["invoke_agent", "enter_plan_mode"] {
        policy += &format_rule(tool, "deny", 999);
    }
    if settings.mode == PermissionMode::ReadOnly || settings.denied_tools.contains(&SHELL_TOOL) {
        policy += &format_rule(SHELL_TOOL, "deny", 999);
    }
    let policy_path = settings.write_config_file("policy.toml", &policy)?;
    let mut arguments = vec![
        "--approval-mode=default".to_owned(),
        format!("--admin-policy={}", policy_path.display()),
        format!("--include-directories={}", settings.run_directory.display()),
    ];
    if !settings.model.is_empty() {
        arguments.push(format!("--model={}", settings.model));
    }
    Ok(Launch {
        arguments,
        // It starts no MCP server in an untrusted directory.
        variables: vec![("GEMINI_CLI_TRUST_WORKSPACE", "true".into())],
        sets_model: true,
        ..Launch::default()
    })
}
