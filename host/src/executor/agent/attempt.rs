//! One attempt of a step: starts the agent, runs its turn, and converts the result.

use std::{collections::HashMap, fs, path::Path, time::SystemTime};

use anyhow::{Context, Result, ensure};
use copse_core::text::truncate_with_ellipsis;
use copse_proto::v1::{StepBot, StepReply, StepRetryLater, Usage};
use serde_json::{Value, json};

use super::{
    AgentExecutor, PermissionMode, StepPermissions,
    connection::Connection,
    errors::{AgentError, Outage, clamp_reset_delay},
    hook::{ENDPOINT_VARIABLE, EXECUTABLE_VARIABLE, HookListener},
    instructions::build_system_prompt,
    permissions::PermissionRules,
    presets::{Launch, LaunchSettings, ToolInterception},
    session::{SessionFile, SessionRecord, SessionRequest},
    tool_gate::{Denial, MCP_SERVER_NAME, ToolGate},
    transcript::TranscriptWriter,
    turn::{PolicyUnavailable, Turn},
    usage::UsageMeter,
};
use crate::executor::{StepContext, StepOutcome, create_failure_reply};

/// Below the limit of `StepRetryLater.reason`.
const MAX_REASON_CHARS: usize = 500;
const MAX_FAILURE_CHARS: usize = 20_000;
/// Those of the step's variables that `copse mcp` needs.
const MCP_VARIABLES: [&str; 4] = [
    "COPSE_ADDRESS",
    "COPSE_NAMESPACE",
    "COPSE_TLS_CA",
    "COPSE_TOKEN",
];

impl AgentExecutor {
    pub async fn execute_step(&self, context: &StepContext<'_>) -> StepOutcome {
        let default_bot = StepBot::default();
        let mut attempt = Attempt {
            executor: self,
            context,
            bot: context.step.bot.as_ref().unwrap_or(&default_bot),
            permissions: StepPermissions::new(self.host_mode, context.step),
            usage: None,
        };
        let result = attempt.run_agent().await;
        let usage = attempt.usage;
        match result {
            Ok(None) => StepOutcome::Cancelled,
            Ok(Some(text)) => StepOutcome::Reply(StepReply {
                text,
                usage,
                ..StepReply::default()
            }),
            Err(error) => self.convert_error(&error, usage),
        }
    }

    fn convert_error(&self, error: &anyhow::Error, usage: Option<Usage>) -> StepOutcome {
        let (name, agent_error) = (self.name(), error.downcast_ref::<AgentError>());
        let reason = match agent_error.and_then(AgentError::get_outage) {
            Some(Outage::RateLimit) => format!("{name} is rate-limited: {error:#}"),
            Some(Outage::UsageLimit) => format!("{name} reached a usage limit: {error:#}"),
            Some(Outage::Unavailable) => {
                format!("the provider of {name} is unavailable: {error:#}")
            }
            Some(Outage::Login) => {
                format!("{name} is not logged in; {}", self.spec.preset.login_hint)
            }
            None if error.is::<PolicyUnavailable>() => error.to_string(),
            None => {
                let text = format!("The agent {name} failed. {error:#}");
                return StepOutcome::Reply(StepReply {
                    usage,
                    ..create_failure_reply(truncate_with_ellipsis(&text, MAX_FAILURE_CHARS))
                });
            }
        };
        let reset_delay = agent_error.and_then(|error| error.get_reset_delay(SystemTime::now()));
        // Without a delay, the host's throttle backs off.
        StepOutcome::RetryLater(StepRetryLater {
            delay: reset_delay.and_then(|delay| clamp_reset_delay(delay).try_into().ok()),
            reason: truncate_with_ellipsis(&reason, MAX_REASON_CHARS),
            usage,
        })
    }
}

struct Attempt<'a> {
    executor: &'a AgentExecutor,
    context: &'a StepContext<'a>,
    bot: &'a StepBot,
    permissions: StepPermissions,
    /// Set when the turn has ended.
    usage: Option<Usage>,
}

/// The inputs of the agent's session, which are prepared before its process starts.
struct Setup<'a> {
    workspace_directory: &'a Path,
    run_directory: &'a Path,
    system_prompt: String,
    launch: Launch,
    gate: ToolGate<'a>,
    hooks: HookListener,
}

impl Attempt<'_> {
    /// Returns the reply, or `None` if the step was withdrawn. The agent has exited on return.
    async fn run_agent(&mut self) -> Result<Option<String>> {
        let (executor, context) = (self.executor, self.context);
        let (preset, mode) = (executor.spec.preset, self.permissions.get_mode());
        ensure!(
            mode == PermissionMode::Full || preset.interception != ToolInterception::Unknown,
            "It has no preset, so the node's `permissions: {mode}` cannot be enforced."
        );
        let canonicalize = |path: &Path| {
            path.canonicalize()
                .with_context(|| format!("Cannot open {}", path.display()))
        };
        let workspace_directory = canonicalize(context.workspace_directory)?;
        let run_directory = canonicalize(context.run_directory)?;
        let config_directory = fs::create_dir_all(context.state_directory)
            .and_then(|()| {
                tempfile::Builder::new()
                    .prefix("agent-")
                    .tempdir_in(context.state_directory)
            })
            .with_context(|| format!("Cannot write to {}", context.state_directory.display()))?;

        let gate = ToolGate {
            bot: self.bot,
            checker: &executor.tool_checker,
            permissions: self.permissions,
            rules: PermissionRules {
                mode,
                preset,
                directories: vec![workspace_directory.clone(), run_directory.clone()],
            },
            pending_calls: HashMap::new(),
        };
        let mut denied_tools = Vec::new();
        for tool in preset.unintercepted_tools {
            match context
                .cancellation
                .run_until_cancelled(gate.check_policy(tool))
                .await
            {
                None => return Ok(None),
                Some(Err(Denial::Unchecked(message))) => {
                    return Err(PolicyUnavailable(message).into());
                }
                Some(Err(_)) => denied_tools.push(*tool),
                Some(Ok(_)) => {}
            }
        }
        let system_prompt = build_system_prompt(self.bot, preset, self.permissions, &run_directory);
        let launch = (preset.configure)(&LaunchSettings {
            mode,
            model: &self.bot.model,
            system_prompt: &system_prompt,
            run_directory: &run_directory,
            config_directory: config_directory.path(),
            denied_tools: &denied_tools,
            hook_state: &executor.hook_state,
        })?;
        let hooks = HookListener::bind().await?;
        let mut variables = context.variables.to_vec();
        variables.push((EXECUTABLE_VARIABLE, executor.executable.clone().into()));
        variables.push((ENDPOINT_VARIABLE, hooks.endpoint().into()));

        let mut connection =
            Connection::spawn(&executor.spec, &launch, &workspace_directory, &variables)?;
        let setup = Setup {
            workspace_directory: &workspace_directory,
            run_directory: &run_directory,
            system_prompt,
            launch,
            gate,
            hooks,
        };
        let result = self.run_session(&mut connection, setup).await;
        connection.close().await;
        result
    }

    async fn run_session(
        &mut self,
        connection: &mut Connection,
        setup: Setup<'_>,
    ) -> Result<Option<String>> {
        let context = self.context;
        let session_file = self.locate_session_file(setup.workspace_directory);
        let mut additional_directories = context.git_directories.to_vec();
        if setup.run_directory != setup.workspace_directory {
            additional_directories.push(setup.run_directory.into());
        }
        let opening = async {
            let capabilities = connection.initialize().await?;
            let request = SessionRequest {
                capabilities: &capabilities,
                launch: &setup.launch,
                workspace_directory: setup.workspace_directory,
                additional_directories: &additional_directories,
                mcp_server: self.describe_mcp_server(),
                system_prompt: &setup.system_prompt,
                model: &self.bot.model,
                title: &format!("Copse {}", self.bot.id),
            };
            request.open_session(connection, session_file.load()).await
        };
        let Some(session) = context
            .cancellation
            .run_until_cancelled(opening)
            .await
            .transpose()?
        else {
            return Ok(None);
        };

        let mut turn = Turn {
            connection,
            session_id: &session.record.session_id,
            gate: setup.gate,
            progress: context.progress,
            transcript: TranscriptWriter::new(context.progress),
            usage: UsageMeter::new(session.record.cost_micros),
            is_hook_active: false,
            prompt_id: None,
        };
        if let Some(error) = &session.resume_error {
            turn.transcript
                .record_log(format!("Started a new conversation, because {error}"));
        }
        // The text never starts with the task's words, which could be a slash command.
        let mut text = format!("Your step:\n\n{}", context.step.text);
        if !session.has_system_prompt {
            text = format!("Your instructions:\n\n{}\n\n{text}", setup.system_prompt);
        }
        let prompt = turn.run_prompt(&text, setup.hooks);
        let result = context
            .cancellation
            .run_until_cancelled(prompt)
            .await
            .transpose();
        turn.finish().await;

        let usage = turn.usage.get_total();
        self.usage = (usage != Usage::default()).then_some(usage);
        // A conversation in which the model did not respond is not worth resuming.
        if self.usage.is_some() || matches!(result, Ok(Some(_))) {
            let record = SessionRecord {
                session_id: session.record.session_id.clone(),
                cost_micros: turn.usage.session_cost_micros(),
            };
            if let Err(error) = session_file.save(&record) {
                tracing::warn!("cannot save the agent's session: {error:#}");
            }
        }
        result
    }

    /// An agent may keep a session's first model and system prompt, so an edit of the node starts a
    /// new conversation. A tree bot's prompt changes with the tree, which must not.
    fn locate_session_file(&self, workspace_directory: &Path) -> SessionFile {
        let bot = self.bot;
        let key = json!([
            bot.id,
            self.executor.name(),
            bot.model,
            bot.id.starts_with("run:").then_some(&bot.prompt),
            self.permissions.get_mode().to_string(),
            workspace_directory.to_string_lossy(),
        ]);
        SessionFile::new(self.context.state_directory, &key)
    }

    /// Describes `copse mcp`, which every agent can run, and which reaches Copse as the host does:
    /// with its TLS roots and replicas.
    fn describe_mcp_server(&self) -> Value {
        let variables: Vec<_> = self
            .context
            .variables
            .iter()
            .filter(|(name, _)| MCP_VARIABLES.contains(name))
            .map(|(name, value)| json!({"name": name, "value": value.to_string_lossy()}))
            .collect();
        json!({
            "name": MCP_SERVER_NAME,
            "command": self.executor.executable.to_string_lossy(),
            "args": ["mcp"],
            "env": variables,
        })
    }
}
