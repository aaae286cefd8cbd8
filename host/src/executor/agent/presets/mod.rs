//! What differs between the known agents. The protocol is the same for all.

mod claude;
mod codex;
mod gemini;
mod opencode;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::PermissionMode;

pub struct Preset {
    pub name: &'static str,
    pub command: &'static str,
    pub install_hint: &'static str,
    pub login_hint: &'static str,
    pub interception: ToolInterception,
    /// Whether the agent confines its own commands in `workspace` mode, and requests permission only
    /// to exceed that mode.
    pub has_sandbox: bool,
    /// The tool that runs shell commands.
    pub shell_tool: &'static str,
    /// The built-in tools that change no file. `read-only` mode denies all others.
    pub read_tools: &'static [&'static str],
    /// The tools that the agent can run without Copse's decision. `CheckTool` is called for them
    /// before the agent starts, and `configure` removes those that are denied.
    pub unintercepted_tools: &'static [&'static str],
    /// Whether the only tokens that it reports during a turn are one context size for each model call.
    pub reports_only_context_size: bool,
    /// The method that lists the hooks and their hashes, if the agent runs only trusted hooks.
    pub list_hooks_method: Option<&'static str>,
    pub configure: fn(&LaunchSettings) -> Result<Launch>,
}

/// How Copse receives a tool call before it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolInterception {
    Hook,
    /// The agent requests permission for every call.
    PermissionRequests,
    /// The agent decides for which calls it requests permission.
    Unknown,
}

/// The inputs of a preset for one agent process.
pub struct LaunchSettings<'a> {
    pub mode: PermissionMode,
    /// Empty for the agent's default.
    pub model: &'a str,
    pub system_prompt: &'a str,
    pub run_directory: &'a Path,
    /// A directory outside the workspace for configuration files, deleted after the process exits.
    pub config_directory: &'a Path,
    /// Those of `Preset::unintercepted_tools` that the bot may not use.
    pub denied_tools: &'a [&'a str],
    pub hook_state: &'a Map<String, Value>,
}

/// A preset's additions to the agent's process and session. None changes the user's settings.
#[derive(Default)]
pub struct Launch {
    pub arguments: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// The `_meta` of the request that opens the session.
    pub session_meta: Option<Value>,
    /// The argument of `session/set_mode`.
    pub session_mode: Option<&'static str>,
    /// Whether the other fields select the model. Otherwise the session's option for it is set.
    pub sets_model: bool,
    /// Whether the other fields supply the system prompt.
    pub sets_system_prompt: bool,
}

pub static GENERIC_PRESET: Preset = Preset {
    name: "",
    command: "",
    install_hint: "Name claude, codex, gemini or opencode, or a command that speaks the Agent \
                   Client Protocol.",
    login_hint: "log in as its documentation says",
    interception: ToolInterception::Unknown,
    has_sandbox: false,
    shell_tool: "",
    read_tools: &[],
    unintercepted_tools: &[],
    reports_only_context_size: false,
    list_hooks_method: None,
    configure: |_| Ok(Launch::default()),
};

pub fn find_preset(name: &str) -> Option<&'static Preset> {
    [
        &claude::PRESET,
        &codex::PRESET,
        &gemini::PRESET,
        &opencode::PRESET,
    ]
    .into_iter()
    .find(|preset| preset.name == name)
}

impl LaunchSettings<'_> {
    fn write_config_file(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.config_directory.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Returns the JSON in the host's environment variable `name`, with `overrides` merged into it.
fn merge_into_variable(name: &'static str, overrides: Value) -> Result<(&'static str, String)> {
    let mut config = match env::var(name) {
        Ok(text) if !text.trim().is_empty() => {
            serde_json::from_str(&text).with_context(|| format!("{name} is not valid JSON"))?
        }
        _ => json!({}),
    };
    merge_json(&mut config, overrides);
    Ok((name, config.to_string()))
}

/// Merges objects by key and concatenates arrays. Any other value of `source` replaces `target`.
fn merge_json(target: &mut Value, source: Value) {
    match (target, source) {
        (Value::Object(target), Value::Object(source)) => {
            for (key, value) in source {
                merge_json(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(target), Value::Array(source)) => target.extend(source),
        (target, source) => *target = source,
    }
}
