//! Sends the step to the agent, and handles its messages and tool calls until it responds.

use std::time::Duration;

use agent_client_protocol_schema::v1::{
    PermissionOptionKind, RequestPermissionRequest, SessionUpdate, StopReason, ToolCallUpdate,
};
use anyhow::{Result, anyhow, bail, ensure};
use copse_proto::v1::TranscriptEntryKind;
use serde::Deserialize;
use serde_json::{Value, from_value, json};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{
    PermissionMode,
    connection::{Connection, Message},
    errors::AgentError,
    hook::{HookListener, HookRequest},
    permissions::ToolCall,
    presets::ToolInterception,
    tool_gate::{Denial, ToolGate},
    transcript::{FinishedCall, MAX_REPLY_BYTES, TranscriptWriter},
    usage::UsageMeter,
};
use crate::progress::ProgressBuffer;

/// How often the complete lines of a long message are added to the transcript.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
/// How long an agent has to report its usage after the turn is cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);
/// What a command prints when a sandbox prevents a write, on Linux and on macOS.
const SANDBOX_ERRORS: [&str; 2] = ["read-only file system", "operation not permitted"];

/// The error of a turn that was ended because a tool call could not be checked.
#[derive(Debug)]
pub struct PolicyUnavailable(pub String);

impl std::fmt::Display for PolicyUnavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for PolicyUnavailable {}

pub struct Turn<'a> {
    pub connection: &'a mut Connection,
    pub session_id: &'a str,
    pub gate: ToolGate<'a>,
    pub progress: &'a ProgressBuffer,
    pub transcript: TranscriptWriter<'a>,
    pub usage: UsageMeter,
    /// Whether the hook has run, which it first does for the prompt.
    pub is_hook_active: bool,
    /// The id of the prompt request, until it has a response.
    pub prompt_id: Option<u64>,
}

impl Turn<'_> {
    /// Returns the reply. After an error, or if this future is dropped, call `finish`.
    pub async fn run_prompt(&mut self, text: &str, mut hooks: HookListener) -> Result<String> {
        let params =
            json!({"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]});
        self.prompt_id = Some(self.connection.send_request("session/prompt", params));
        let mut flush_timer = interval(FLUSH_INTERVAL);
        flush_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        flush_timer.reset();
        loop {
            // Messages precede hook requests, so that the transcript is in the agent's order.
            tokio::select! {
                biased;
                _ = flush_timer.tick() => self.transcript.flush_lines(),
                message = self.connection.receive() => match message? {
                    Message::Request { id, method, params } if method == "session/request_permission" => {
                        self.handle_permission_request(&id, params).await?;
                    }
                    Message::Request { id, .. } => self.connection.reject_request(&id),
                    Message::Notification { method, params } => {
                        if let Some(update) = self.record_notification(&method, params) {
                            self.handle_tool_update(update).await?;
                        }
                    }
                    Message::Response { id, result } => {
                        if self.record_response(&id, &result) {
                            return self.get_reply(result);
                        }
                    }
                },
                Some(request) = hooks.receive() => self.handle_hook_request(request).await?,
            }
        }
    }

    /// Cancels the prompt if it is in progress, and records the usage that the agent then reports.
    pub async fn finish(&mut self) {
        if self.prompt_id.is_some() {
            let params = json!({"sessionId": self.session_id});
            self.connection.send_notification("session/cancel", params);
            let _ = timeout(CANCEL_TIMEOUT, self.wait_for_cancellation()).await;
        }
        self.transcript.end_message();
    }

    async fn wait_for_cancellation(&mut self) -> Result<()> {
        while self.prompt_id.is_some() {
            match self.connection.receive().await? {
                Message::Request { id, .. } => {
                    let result = json!({"outcome": {"outcome": "cancelled"}});
                    self.connection.send_response(&id, result);
                }
                Message::Notification { method, params } => {
                    if let Some(update) = self.record_notification(&method, params) {
                        self.transcript.apply_tool_update(update);
                    }
                }
                Message::Response { id, result } => {
                    self.record_response(&id, &result);
                }
            }
        }
        Ok(())
    }

    /// Returns whether this is the response to the prompt.
    fn record_response(&mut self, id: &Value, result: &Result<Value, AgentError>) -> bool {
        if self
            .prompt_id
            .take_if(|prompt_id| *id == *prompt_id)
            .is_none()
        {
            return false;
        }
        if let Ok(response) = result
            && let Ok(usage) = Deserialize::deserialize(&response["usage"])
        {
            self.usage.set_turn_tokens(&usage);
            self.progress.set_usage(self.usage.get_total());
        }
        true
    }

    fn get_reply(&self, result: Result<Value, AgentError>) -> Result<String> {
        let message = self.transcript.last_message();
        let response = match result {
            Ok(response) => response,
            // Codex sends the provider's error only as a message.
            Err(mut error) => {
                if error.message == "Internal error" && error.data["message"].is_string() {
                    error.message = message.trim().to_owned();
                }
                return Err(error.into());
            }
        };
        ensure!(
            StopReason::deserialize(&response["stopReason"]).ok() == Some(StopReason::EndTurn),
            "The agent stopped before it finished, with the reason {}.",
            response["stopReason"]
        );
        ensure!(
            message.len() <= MAX_REPLY_BYTES,
            "The agent's reply exceeds {MAX_REPLY_BYTES} bytes. Write large results to a file, and \
             reply with its name."
        );
        Ok(message.to_owned())
    }

    /// Records a notification, or returns it if it is about a tool call.
    fn record_notification(&mut self, method: &str, mut params: Value) -> Option<ToolCallUpdate> {
        let usage_before = self.usage.get_total();
        if method == "_claude/sdkMessage" {
            self.usage.record_stream_event(&params["message"]["event"]);
        } else if method == "session/update" {
            let is_own_session = params["sessionId"] == self.session_id;
            let update = params.get_mut("update")?.take();
            if matches!(
                update["sessionUpdate"].as_str(),
                Some("tool_call" | "tool_call_update")
            ) {
                return from_value(update).ok();
            }
            match from_value(update).ok()? {
                SessionUpdate::TokenUsage(update) => self.usage.add_model_call(&update.usage),
                _ if !is_own_session => {}
                SessionUpdate::UsageUpdate(update)
                    if self.gate.rules.preset.reports_only_context_size =>
                {
                    self.usage.add_context_size(update.used);
                }
                SessionUpdate::UsageUpdate(update) => self.usage.set_session_cost(&update.cost?),
                SessionUpdate::AgentMessageChunk(chunk) => {
                    self.transcript
                        .append_chunk(TranscriptEntryKind::Message, chunk);
                }
                SessionUpdate::AgentThoughtChunk(chunk) => {
                    self.transcript
                        .append_chunk(TranscriptEntryKind::Thought, chunk);
                }
                SessionUpdate::Notice(notice) => {
                    self.transcript.record_log(match notice.description {
                        Some(description) => format!("{}: {description}", notice.title),
                        None => notice.title,
                    })
                }
                _ => {}
            }
        }
        if self.usage.get_total() != usage_before {
            self.progress.set_usage(self.usage.get_total());
        }
        None
    }

    /// Fails if the update shows that the agent is not enforcing the policy, or that its sandbox
    /// blocked a command.
    async fn handle_tool_update(&mut self, mut update: ToolCallUpdate) -> Result<()> {
        let (id, preset) = (update.tool_call_id.to_string(), self.gate.rules.preset);
        if update.fields.name.is_none() {
            update.fields.name = self.gate.get_name_from_id(&id).map(Into::into);
        }
        // Codex reports a server that failed to start as a tool call, possibly before the prompt.
        ensure!(
            preset.interception != ToolInterception::Hook
                || self.is_hook_active
                || id.starts_with("mcp_startup"),
            "The agent did not run Copse's hook, so the tool policy cannot be enforced. Check that \
             it is up to date, and that its managed settings allow hooks."
        );
        let Some(FinishedCall {
            name,
            output,
            has_failed,
        }) = self.transcript.apply_tool_update(update)
        else {
            return Ok(());
        };
        match (self.gate.pending_calls.remove(&id), preset.interception) {
            (Some(call), ToolInterception::Hook)
                if has_failed && self.is_sandbox_error(&call, &output) =>
            {
                end_turn_if_fatal(self.gate.block_call(&call))
            }
            (None, ToolInterception::PermissionRequests) if !has_failed => {
                ensure!(
                    preset.unintercepted_tools.contains(&name.as_str()),
                    "The agent ran {name} without requesting permission, so the tool policy cannot \
                     be enforced. Check that no system policy of the agent overrides Copse's."
                );
                Ok(())
            }
            (None, ToolInterception::Unknown) if !has_failed => {
                match self.gate.check_policy(&name).await {
                    Err(Denial::Continue(reason)) => {
                        bail!(
                            "The agent ran {name} without requesting permission, and the tool policy denies it: {reason}"
                        )
                    }
                    result => result.map(drop).or_else(end_turn_if_fatal),
                }
            }
            _ => Ok(()),
        }
    }

    fn is_sandbox_error(&self, call: &ToolCall, output: &str) -> bool {
        let rules = &self.gate.rules;
        rules.mode == PermissionMode::Workspace
            && rules.preset.has_sandbox
            && call.command.is_some()
            && {
                let output = output.to_lowercase();
                SANDBOX_ERRORS.iter().any(|error| output.contains(error))
            }
    }

    async fn handle_hook_request(
        &mut self,
        HookRequest { event, responder }: HookRequest,
    ) -> Result<()> {
        self.is_hook_active = true;
        if event.hook_event_name == "UserPromptSubmit" {
            let _ = responder.send(None);
            return Ok(());
        }
        let call = self.gate.parse_hook_event(&event);
        self.transcript
            .record_call(&call.id, &call.name, &event.tool_input);
        let result = self.gate.decide_call(call).await;
        let _ = responder.send(
            result
                .as_ref()
                .err()
                .map(|denial| denial.get_reason().into()),
        );
        result.or_else(|denial| self.record_denial(&event.tool_use_id, denial))
    }

    async fn handle_permission_request(&mut self, request_id: &Value, params: Value) -> Result<()> {
        let request: RequestPermissionRequest = from_value(params)
            .map_err(|error| anyhow!("The agent sent an invalid permission request: {error}"))?;
        let id = request.tool_call.tool_call_id.to_string();
        let known_name = self.transcript.get_tool_name(&id);
        let call = self
            .gate
            .parse_permission_request(&request.tool_call, known_name);
        self.transcript
            .record_call(&id, &call.name, &json!(request.tool_call.fields.raw_input));
        let result = self.gate.decide_request(&call).await;

        // An "always" option would change the user's settings.
        let kind = match result {
            Ok(()) => PermissionOptionKind::AllowOnce,
            Err(_) => PermissionOptionKind::RejectOnce,
        };
        let outcome = match request.options.iter().find(|option| option.kind == kind) {
            Some(option) => json!({"outcome": "selected", "optionId": option.option_id}),
            None => json!({"outcome": "cancelled"}),
        };
        self.connection
            .send_response(request_id, json!({"outcome": outcome}));
        match result {
            Ok(()) => {
                self.gate.pending_calls.insert(id, call);
                Ok(())
            }
            Err(denial) => self.record_denial(&id, denial),
        }
    }

    fn record_denial(&mut self, id: &str, denial: Denial) -> Result<()> {
        self.transcript.record_result(id, denial.get_reason(), true);
        end_turn_if_fatal(denial)
    }
}

fn end_turn_if_fatal(denial: Denial) -> Result<()> {
    match denial {
        Denial::Continue(_) => Ok(()),
        Denial::Fail(message) => Err(anyhow!(message)),
        Denial::Unchecked(message) => Err(PolicyUnavailable(message).into()),
    }
}
