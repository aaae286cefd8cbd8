//! Executes a step with a program that speaks the Agent Client Protocol (ACP). Each attempt has its
//! own agent process. `docs/agents.md` is the manual.
//!
//! ```text
//! spec                    parses `--agent`
//! presets                 what differs between the known agents
//! probe                   checks an agent when the host starts
//! attempt                 starts the agent, and ends it
//!   connection            JSON-RPC on the agent's standard input and output
//!   instructions          the system prompt
//!   session               opens or resumes the bot's conversation
//!   turn                  sends the step, and handles messages until the reply
//!     tool_gate           decides each tool call
//!       hook              receives the tool calls that the agent's hook reports
//!       tool_checker      calls `CheckTool`
//!       permissions       the rules of `--permissions`
//!     transcript, usage   convert the agent's updates
//! errors                  distinguishes a provider's limits from failures
//! ```

mod attempt;
mod connection;
mod errors;
mod hook;
mod instructions;
mod permissions;
mod presets;
mod probe;
mod read_only_command;
mod session;
mod spec;
mod tool_checker;
mod tool_gate;
mod transcript;
mod turn;
mod usage;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use self::presets::ToolInterception;
pub use self::{
    hook::run_tool_hook,
    permissions::{PermissionMode, StepPermissions},
    spec::AgentSpec,
    tool_checker::ToolChecker,
};

pub struct AgentExecutor {
    /// Its program is an absolute path.
    spec: AgentSpec,
    host_mode: PermissionMode,
    /// The `copse` executable, which the agent runs as its hook and as its MCP server.
    executable: PathBuf,
    /// The hashes by which the agent trusts Copse's hooks, by hook key.
    hook_state: Map<String, Value>,
    tool_checker: ToolChecker,
}

impl AgentExecutor {
    /// Fails if the agent is not installed or not logged in, or cannot be held to `host_mode`.
    pub async fn new(
        spec: AgentSpec,
        host_mode: PermissionMode,
        tool_checker: ToolChecker,
    ) -> Result<Self> {
        let name = spec.name.clone();
        if spec.preset.interception == ToolInterception::Unknown {
            ensure!(
                host_mode == PermissionMode::Full,
                "the agent {name} has no preset, so Copse cannot enforce --permissions {host_mode} \
                 on it; pass --permissions full to run it unrestricted"
            );
            eprintln!(
                "warning: the agent {name} has no preset, so the tool policy can block only the \
                 calls for which it asks permission"
            );
        }
        let mut executor = Self {
            spec: spec.resolve_paths()?,
            host_mode,
            executable: std::env::current_exe().context("cannot find the copse executable")?,
            hook_state: Map::new(),
            tool_checker,
        };
        executor.hook_state = probe::probe_agent(&executor)
            .await
            .with_context(|| format!("cannot use the agent {name}"))?;
        Ok(executor)
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }
}
