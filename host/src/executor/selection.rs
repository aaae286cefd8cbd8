//! The flags that name a host's executors, and the choice of one for each step.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use copse_proto::v1::{Step, Workflow};
use copse_workflow_core::node_kind::NodeKind;
use futures_util::future::try_join_all;
use tonic::Status;

use super::{
    CommandExecutor, StepContext, StepOutcome,
    agent::{AgentExecutor, AgentSpec, PermissionMode, StepPermissions, ToolChecker},
    create_failure_reply,
    custom::{DynExecutor, Executor},
};

#[derive(Args)]
#[command(group(ArgGroup::new("executor").args(["agent", "exec"])))]
pub struct ExecutorArgs {
    /// The coding agent that carries out each step: claude, codex, gemini, opencode, or a command
    /// that speaks the Agent Client Protocol. Repeat it for nodes that name their `agent`; the first
    /// is the default
    #[arg(long, env = "COPSE_AGENT", value_name = "[NAME=]AGENT", value_parser = AgentSpec::parse)]
    agent: Vec<AgentSpec>,

    /// What an agent may do. A node can narrow this [default: workspace]
    #[arg(
        long,
        env = "COPSE_PERMISSIONS",
        value_name = "MODE",
        conflicts_with = "exec"
    )]
    permissions: Option<PermissionMode>,

    /// In place of an agent, a command that carries out each step, run with `sh -c`. It reads the
    /// bot's prompt and the step's text on standard input, and prints the reply
    #[arg(long, env = "COPSE_EXEC", value_name = "CMD", value_parser = parse_command_line)]
    exec: Option<String>,

    /// Declare that the --exec command enforces $COPSE_NODE_PERMISSIONS. Otherwise the step of a node
    /// that narrows its `permissions` fails
    #[arg(
        long,
        env = "COPSE_EXEC_ENFORCES_PERMISSIONS",
        conflicts_with = "agent"
    )]
    exec_enforces_permissions: bool,
}

impl ExecutorArgs {
    /// Returns the names of the agents. The first is the default.
    pub fn list_agent_names(&self) -> Vec<String> {
        self.agent.iter().map(|spec| spec.name.clone()).collect()
    }

    pub fn has_exec(&self) -> bool {
        self.exec.is_some()
    }
}

/// Rejects a blank command, as from an unset variable, which would complete every step with an
/// empty reply.
fn parse_command_line(line: &str) -> Result<String> {
    ensure!(!line.trim().is_empty(), "the command is empty");
    Ok(line.to_owned())
}

/// The executors of bots' steps: agents, one command, a library user's executor, or none on a host
/// that runs only `command` nodes.
pub struct Executors {
    agents: Vec<AgentExecutor>,
    command: Option<CommandExecutor>,
    command_enforces_permissions: bool,
    custom: Option<Box<dyn DynExecutor>>,
}

impl Executors {
    /// Starts each agent once, and fails if any cannot be used.
    pub async fn new(args: ExecutorArgs, tool_checker: ToolChecker) -> Result<Self> {
        for (index, spec) in args.agent.iter().enumerate() {
            ensure!(
                args.agent[..index]
                    .iter()
                    .all(|other| other.name != spec.name),
                "two agents are named {}; give each a name, as in --agent NAME=COMMAND",
                spec.name
            );
        }
        let mode = args.permissions.unwrap_or_default();
        let specs = args.agent.into_iter();
        let agents = specs.map(|spec| AgentExecutor::new(spec, mode, tool_checker.clone()));
        Ok(Self {
            agents: try_join_all(agents).await?,
            command: args.exec.map(CommandExecutor::new),
            command_enforces_permissions: args.exec_enforces_permissions,
            custom: None,
        })
    }

    pub fn from_custom(executor: impl Executor) -> Self {
        Self {
            agents: Vec::new(),
            command: None,
            command_enforces_permissions: false,
            custom: Some(Box::new(executor)),
        }
    }

    /// Returns the names of the agents. The first is the default. Empty with `--exec`.
    pub fn list_agent_names(&self) -> Vec<String> {
        self.agents
            .iter()
            .map(|agent| agent.name().into())
            .collect()
    }

    /// Fails if `workflow` has a node whose `permissions` the `--exec` command cannot enforce.
    pub fn check_workflow(&self, workflow: &Workflow) -> Result<()> {
        if self.command.is_none() || self.command_enforces_permissions {
            return Ok(());
        }
        for node in &workflow.nodes {
            let mode = PermissionMode::from_node_permissions(node.permissions);
            if NodeKind::from(node).has_bot() && mode != PermissionMode::Full {
                let message = describe_unenforced_mode(&format!("the node {}", node.id), mode);
                return Err(Status::invalid_argument(message).into());
            }
        }
        Ok(())
    }

    fn find_agent(&self, step: &Step) -> Option<&AgentExecutor> {
        let name = get_node_agent(step);
        self.agents
            .iter()
            .find(|agent| name.is_empty() || agent.name() == name)
    }

    pub async fn execute_step(&self, context: &StepContext<'_>) -> StepOutcome {
        if let Some(executor) = &self.custom {
            return executor.run_attempt(context).await;
        }
        let step = context.step;
        if let Some(agent) = self.find_agent(step) {
            return Box::pin(agent.execute_step(context)).await;
        }
        let mode = StepPermissions::new(PermissionMode::Full, step).get_mode();
        let message = match (&self.command, get_node_agent(step)) {
            (Some(command), "")
                if mode == PermissionMode::Full || self.command_enforces_permissions =>
            {
                return command.execute_step(context).await;
            }
            (Some(_), "") => describe_unenforced_mode("The node", mode),
            (_, name) => format!(
                "The host has no agent {name:?}, only {:?}. Start it with --agent {name}.",
                self.list_agent_names()
            ),
        };
        StepOutcome::Reply(create_failure_reply(message))
    }
}

fn describe_unenforced_mode(subject: &str, mode: PermissionMode) -> String {
    format!(
        "{subject} has `permissions: {mode}`, which Copse cannot enforce on --exec. Use --agent, or \
         pass --exec-enforces-permissions if the command applies $COPSE_NODE_PERMISSIONS itself."
    )
}

fn get_node_agent(step: &Step) -> &str {
    step.bot.as_ref().map_or("", |bot| &bot.agent)
}
