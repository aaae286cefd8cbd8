//! Decides each tool call of an attempt: first by the tool policy, then by the step's permissions.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::{ToolCallUpdate, ToolKind};
use copse_core::{agent_tools, text::truncate_with_ellipsis};
use copse_proto::v1::{StepBot, Verdict};
use serde_json::{Value, json};

use super::{
    PermissionMode, StepPermissions, ToolChecker,
    hook::HookEvent,
    permissions::{PermissionRules, ToolCall},
    presets::ToolInterception,
    read_only_command::READ_ONLY_COMMANDS,
};

/// The name of the step's MCP server. It is not `copse`, because a server of that name in the user's
/// settings, which has another identity, could take precedence.
pub const MCP_SERVER_NAME: &str = "copse-step";
/// The name by which the tool policy knows Copse's tools.
const BUILTIN_CONNECTOR: &str = "copse";
const RUN_BOT_PREFIX: &str = "run:";
const MAX_ACTION_CHARS: usize = 200;

pub enum Denial {
    /// The agent is given the reason, and continues.
    Continue(String),
    /// The step fails with this message.
    Fail(String),
    /// `CheckTool` failed, so the step is offered again later.
    Unchecked(String),
}

impl Denial {
    pub fn get_reason(&self) -> &str {
        let (Self::Continue(reason) | Self::Fail(reason) | Self::Unchecked(reason)) = self;
        reason
    }
}

pub struct ToolGate<'a> {
    pub bot: &'a StepBot,
    pub checker: &'a ToolChecker,
    pub permissions: StepPermissions,
    pub rules: PermissionRules<'a>,
    /// The calls that the hook let proceed and that have not finished, by id. A later permission
    /// request may have only the id.
    pub pending_calls: HashMap<String, ToolCall>,
}

impl ToolGate<'_> {
    pub fn parse_hook_event(&mut self, event: &HookEvent) -> ToolCall {
        let scratchpad = event.scratchpad_dir.as_ref();
        if let Some(directory) = scratchpad.and_then(|path| path.canonicalize().ok())
            && !self.rules.directories.contains(&directory)
        {
            self.rules.directories.push(directory);
        }
        let input = &event.tool_input;
        let input_paths = ["file_path", "notebook_path"]
            .into_iter()
            .filter_map(|key| input[key].as_str().map(Into::into));
        let is_shell = event.tool_name == self.rules.preset.shell_tool;
        ToolCall {
            id: event.tool_use_id.clone(),
            name: event.tool_name.clone(),
            command: input["command"]
                .as_str()
                .filter(|_| is_shell)
                .map(Into::into),
            paths: input_paths.chain(event.paths.iter().cloned()).collect(),
        }
    }

    /// `known_name` is the name from the agent's earlier updates for this call.
    pub fn parse_permission_request(&self, request: &ToolCallUpdate, known_name: &str) -> ToolCall {
        let (id, fields) = (request.tool_call_id.to_string(), &request.fields);
        let paths = fields
            .locations
            .iter()
            .flatten()
            .map(|location| location.path.clone());
        if let Some(call) = self.pending_calls.get(&id) {
            let mut call = call.clone();
            call.paths.extend(paths);
            return call;
        }
        let is_execute = fields.kind == Some(ToolKind::Execute);
        let name = get_gemini_mcp_name(&json!(request.meta))
            .or_else(|| fields.name.clone())
            .or_else(|| self.get_name_from_id(&id).map(Into::into))
            .or_else(|| Some(known_name.to_owned()).filter(|name| !name.is_empty()))
            .or_else(|| fields.title.clone());
        ToolCall {
            name: name.unwrap_or_else(|| "unknown".into()),
            // Gemini CLI sends the command only as the title.
            command: fields.title.clone().filter(|_| is_execute),
            paths: paths.collect(),
            id,
        }
    }

    /// Gemini CLI gives a tool's name only as the prefix of the call's id.
    pub fn get_name_from_id<'a>(&self, id: &'a str) -> Option<&'a str> {
        (self.rules.preset.interception == ToolInterception::PermissionRequests)
            .then(|| id.split_once("__").map_or(id, |(name, _)| name))
    }

    /// Decides a call that the hook reported. The agent's own checks follow if it is not denied.
    pub async fn decide_call(&mut self, call: ToolCall) -> Result<(), Denial> {
        self.check_policy(&call.name).await?;
        if split_mcp_name(&call.name).is_none() && !self.rules.permits_call(&call) {
            return Err(self.block_call(&call));
        }
        self.pending_calls.insert(call.id.clone(), call);
        Ok(())
    }

    pub async fn decide_request(&self, call: &ToolCall) -> Result<(), Denial> {
        let verdict = self.check_policy(&call.name).await?;
        let is_granted = match split_mcp_name(&call.name) {
            Some((server, _)) => {
                verdict == Verdict::Allow
                    || is_same_server(server, MCP_SERVER_NAME)
                    || self.rules.mode == PermissionMode::Full
            }
            None => self.rules.grants_request(call),
        };
        if is_granted {
            Ok(())
        } else {
            Err(self.block_call(call))
        }
    }

    /// Returns the tool policy's verdict, unless it is a denial.
    pub async fn check_policy(&self, name: &str) -> Result<Verdict, Denial> {
        if split_mcp_name(name).is_some_and(|(server, _)| is_same_server(server, BUILTIN_CONNECTOR))
        {
            return Err(Denial::Continue(format!(
                "That server does not act as this step's bot. Use the tools of {MCP_SERVER_NAME}."
            )));
        }
        // For a run bot, `run_bot_denied_tools` decides.
        if !self.bot.id.starts_with(RUN_BOT_PREFIX)
            && agent_tools::get_equivalent_tool(name).is_some()
        {
            return Err(Denial::Continue(format!(
                "Delegate and send messages with the tools of {MCP_SERVER_NAME} instead."
            )));
        }
        let policy_name = get_policy_name(name, &self.bot.tools);
        match self.checker.check_tool(&self.bot.id, &policy_name).await {
            Ok(response) => match response.verdict() {
                verdict @ (Verdict::Allow | Verdict::Abstain) => Ok(verdict),
                _ => Err(Denial::Continue(response.explanation)),
            },
            Err(status) => Err(Denial::Unchecked(format!(
                "CheckTool failed for {policy_name}: {}",
                status.message()
            ))),
        }
    }

    pub fn block_call(&self, call: &ToolCall) -> Denial {
        if !self.permissions.is_block_fatal() {
            return Denial::Continue(format!(
                "This step is read-only. Read the workspace with your file tools, or with \
                 {READ_ONLY_COMMANDS}."
            ));
        }
        let path = call.paths.first().map(|path| path.display().to_string());
        let action = match call.command.clone().or(path) {
            Some(argument) => format!("{}({argument})", call.name),
            None => call.name.clone(),
        };
        let action = truncate_with_ellipsis(&action, MAX_ACTION_CHARS);
        Denial::Fail(self.permissions.describe_block(&action))
    }
}

fn get_gemini_mcp_name(meta: &Value) -> Option<String> {
    let mcp = &meta["gemini-cli"]["mcp"];
    let (server, tool) = (mcp["server_name"].as_str()?, mcp["tool_name"].as_str()?);
    Some(format!("mcp__{server}__{tool}"))
}

fn split_mcp_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("mcp__")?.split_once("__")
}

/// Agents replace the punctuation in a server's name with underscores.
fn is_same_server(spelling: &str, server: &str) -> bool {
    spelling.eq_ignore_ascii_case(server)
        || spelling.eq_ignore_ascii_case(&server.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// Returns the name by which the tool policy knows the agent's tool `name`.
fn get_policy_name(name: &str, connectors: &[String]) -> String {
    let Some((server, tool)) = split_mcp_name(name) else {
        return name.into();
    };
    let connector = if is_same_server(server, MCP_SERVER_NAME) {
        BUILTIN_CONNECTOR
    } else {
        let mut connectors = connectors.iter().map(String::as_str);
        connectors
            .find(|connector| is_same_server(server, connector))
            .unwrap_or(server)
    };
    format!("mcp__{connector}__{tool}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_gets_the_spelling_of_the_nodes_connector() {
        for (name, expected) in [
            ("Bash", "Bash"),
            ("mcp__copse_step__move_bot", "mcp__copse__move_bot"),
            ("mcp__copse-step__move_bot", "mcp__copse__move_bot"),
            ("mcp__my_db__query", "mcp__my-db__query"),
            ("mcp__my_db_admin__query", "mcp__my_db_admin__query"),
        ] {
            assert_eq!(get_policy_name(name, &["my-db".into()]), expected);
        }
    }
}
