//! OpenCode. A plugin runs the hook.

use anyhow::Result;
use serde_json::json;

use super::{Launch, LaunchSettings, Preset, ToolInterception, merge_into_variable};

pub static PRESET: Preset = Preset {
    name: "opencode",
    command: "opencode acp",
    install_hint: "Install it with `npm install --global opencode-ai`.",
    login_hint: "run `opencode auth login`",
    interception: ToolInterception::Hook,
    has_sandbox: false,
    shell_tool: "bash",
    read_tools: &[
        "read",
        "glob",
        "grep",
        "lsp",
        "skill",
        "todowrite",
        "webfetch",
        "websearch",
        "invalid",
    ],
    unintercepted_tools: &[],
    reports_only_context_size: false,
    list_hooks_method: None,
    configure,
};

fn configure(settings: &LaunchSettings) -> Result<Launch> {
    let plugin_path =
        settings.write_config_file("plugin.mjs", include_str!("opencode_plugin.mjs"))?;
    let prompt_path = settings.write_config_file("instructions.md", settings.system_prompt)?;
    let config = json!({
        "plugin": [plugin_path.to_string_lossy()],
        "instructions": [prompt_path.to_string_lossy()],
    });
    // The model is not set here, because OpenCode would replace an unknown one with its default.
    Ok(Launch {
        variables: vec![merge_into_variable("OPENCODE_CONFIG_CONTENT", config)?],
        sets_system_prompt: true,
        ..Launch::default()
    })
}
