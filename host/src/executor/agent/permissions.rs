//! The rules of `--permissions`, for an agent's built-in tools.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use clap::ValueEnum;
use copse_proto::v1::{Permissions, Step};

use super::{presets::Preset, read_only_command::is_read_only_command};

/// Files with these names make Git or an agent run commands, so `workspace` mode does not edit them.
const PROTECTED_NAMES: [&str; 8] = [
    ".git",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

/// Ordered from the narrowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum PermissionMode {
    /// Read files, and change none
    ReadOnly,
    /// Edit files in the workspace; run commands only in the agent's sandbox, or as your settings
    /// for it allow
    #[default]
    Workspace,
    /// Edit any file, and run any command
    Full,
}

impl PermissionMode {
    /// Returns the widest mode that a node allows. `value` is its `Permissions`.
    pub fn from_node_permissions(value: i32) -> Self {
        match Permissions::try_from(value) {
            Ok(Permissions::Unspecified | Permissions::Full) => Self::Full,
            Ok(Permissions::Workspace) => Self::Workspace,
            // A value from a later release is treated as the narrowest.
            Ok(Permissions::ReadOnly) | Err(_) => Self::ReadOnly,
        }
    }
}

impl fmt::Display for PermissionMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::ReadOnly => "read-only",
            Self::Workspace => "workspace",
            Self::Full => "full",
        })
    }
}

#[derive(Clone, Copy)]
pub struct StepPermissions {
    host_mode: PermissionMode,
    node_mode: PermissionMode,
}

impl StepPermissions {
    pub fn new(host_mode: PermissionMode, step: &Step) -> Self {
        let value = step.bot.as_ref().map_or(0, |bot| bot.permissions);
        let node_mode = PermissionMode::from_node_permissions(value);
        Self {
            host_mode,
            node_mode,
        }
    }

    pub fn get_mode(self) -> PermissionMode {
        self.host_mode.min(self.node_mode)
    }

    /// Whether a blocked call fails the step. A read-only node's work needs no write, so it
    /// continues.
    pub fn is_block_fatal(self) -> bool {
        self.node_mode != PermissionMode::ReadOnly
    }

    /// Returns the failure message of a step that was not permitted `action`.
    pub fn describe_block(self, action: &str) -> String {
        let mode = self.get_mode();
        if self.node_mode == mode {
            format!(
                "The node's `permissions: {mode}` blocked {action}. Widen them if the step needs \
                 this; the host has --permissions {}.",
                self.host_mode
            )
        } else {
            format!(
                "The host's --permissions {mode} blocked {action}. Start the host with \
                 --permissions full if the step needs this, and retry the run."
            )
        }
    }
}

/// A tool call, from a hook or a permission request.
#[derive(Clone, Default)]
pub struct ToolCall {
    pub id: String,
    /// An MCP tool is named `mcp__<server>__<tool>`.
    pub name: String,
    pub command: Option<String>,
    pub paths: Vec<PathBuf>,
}

pub struct PermissionRules<'a> {
    pub mode: PermissionMode,
    pub preset: &'a Preset,
    /// The directories that `workspace` mode may edit, canonicalized. The first is the workspace.
    pub directories: Vec<PathBuf>,
}

impl PermissionRules<'_> {
    /// Whether `call` may proceed to the agent's own permission checks.
    pub fn permits_call(&self, call: &ToolCall) -> bool {
        let is_shell = call.name == self.preset.shell_tool;
        match self.mode {
            PermissionMode::Full => true,
            _ if self.is_reading(call) => true,
            PermissionMode::ReadOnly => false,
            PermissionMode::Workspace if is_shell => self.preset.has_sandbox,
            PermissionMode::Workspace => call.paths.iter().all(|path| self.is_editable(path)),
        }
    }

    /// Whether the agent's request for permission to run `call` is granted.
    pub fn grants_request(&self, call: &ToolCall) -> bool {
        match self.mode {
            PermissionMode::Full => true,
            _ if self.preset.has_sandbox || !self.permits_call(call) => false,
            _ if self.is_reading(call) => {
                let is_inside = |path: &PathBuf| self.get_relative_path(path).is_some();
                call.paths.iter().all(is_inside)
            }
            _ => !call.paths.is_empty(),
        }
    }

    fn is_reading(&self, call: &ToolCall) -> bool {
        if call.name == self.preset.shell_tool {
            call.command.as_deref().is_some_and(is_read_only_command)
        } else {
            self.preset.read_tools.contains(&call.name.as_str())
        }
    }

    fn is_editable(&self, path: &Path) -> bool {
        self.get_relative_path(path).is_some_and(|path| {
            !path.iter().any(|name| {
                PROTECTED_NAMES
                    .iter()
                    .any(|protected_name| name.eq_ignore_ascii_case(protected_name))
            })
        })
    }

    /// Returns `path` relative to the one of `directories` that contains it, following links.
    fn get_relative_path(&self, path: &Path) -> Option<PathBuf> {
        if path.starts_with("~") {
            return None;
        }
        let path = self.directories.first()?.join(path);
        // Tools differ in whether they resolve `..` before or after links.
        if path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        // A dangling link exists, but cannot be canonicalized.
        let ancestor = path
            .ancestors()
            .find(|path| path.symlink_metadata().is_ok())?;
        let real_path = ancestor
            .canonicalize()
            .ok()?
            .join(path.strip_prefix(ancestor).ok()?);
        self.directories
            .iter()
            .find_map(|directory| real_path.strip_prefix(directory).ok())
            .map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::{PermissionMode::*, *};
    use crate::executor::agent::presets::find_preset;

    fn create_call(name: &str, command: Option<&str>, paths: &[&str]) -> ToolCall {
        ToolCall {
            name: name.into(),
            command: command.map(Into::into),
            paths: paths.iter().map(Into::into).collect(),
            ..ToolCall::default()
        }
    }

    fn create_rules(agent: &str, mode: PermissionMode, path: &Path) -> PermissionRules<'static> {
        PermissionRules {
            mode,
            preset: find_preset(agent).unwrap(),
            directories: vec![path.canonicalize().unwrap()],
        }
    }

    #[test]
    fn workspace_mode_edits_only_ordinary_files_inside_the_workspace() {
        let (workspace, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        symlink(outside.path(), workspace.path().join("link")).unwrap();
        symlink(
            outside.path().join("new"),
            workspace.path().join("dangling"),
        )
        .unwrap();
        let rules = create_rules("gemini", Workspace, workspace.path());
        let inside = workspace.path().join("b");
        for (path, expected) in [
            ("src/new/a.rs", true),
            (inside.to_str().unwrap(), true),
            (".gitignore", true),
            ("../a", false),
            ("new/../../a", false),
            ("~/a", false),
            ("link/a", false),
            ("dangling", false),
            (".git/hooks/pre-commit", false),
            ("sub/.Gemini/settings.json", false),
            (outside.path().to_str().unwrap(), false),
        ] {
            let call = create_call("write_file", None, &[path]);
            assert_eq!(rules.grants_request(&call), expected, "{path}");
        }
    }

    #[test]
    fn a_command_that_writes_needs_full_mode_or_a_sandbox() {
        // Each expected value is (permits_call, grants_request).
        for (agent, mode, command, expected) in [
            ("claude", ReadOnly, "touch a", (false, false)),
            ("claude", ReadOnly, "git diff", (true, false)),
            ("claude", Workspace, "touch a", (true, false)),
            ("claude", Full, "touch a", (true, true)),
            ("opencode", Workspace, "touch a", (false, false)),
            ("opencode", Workspace, "git diff", (true, true)),
        ] {
            let rules = create_rules(agent, mode, Path::new("."));
            let call = create_call(rules.preset.shell_tool, Some(command), &[]);
            let actual = (rules.permits_call(&call), rules.grants_request(&call));
            assert_eq!(actual, expected, "{agent} {mode} {command}");
        }
    }
}
