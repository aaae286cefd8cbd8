//! The steps that this host's flags let it execute.

use anyhow::Result;
use copse_proto::v1::{PollRequest, Step, Workflow};
use copse_workflow_core::{
    node_kind::NodeKind,
    requirements::{self, Requirements},
};
use tonic::Status;

use crate::WorkArgs;

/// The name of the `--exec` command in [`Capabilities`] and in the throttle. No node can name it.
const EXEC_AGENT: &str = "";

pub struct Capabilities {
    labels: Vec<String>,
    /// The agents that a node may name.
    agents: Vec<String>,
    /// The agent of a node that names none.
    default_agent: Option<String>,
    allows_any_command: bool,
    /// The commands of the file that `copse run` was given.
    file_commands: Vec<String>,
}

impl Capabilities {
    /// Fails if the host could execute no step.
    pub fn new(args: &WorkArgs, file_commands: Vec<String>) -> Result<Self> {
        let agents = args.executors.list_agent_names();
        let exec_agent = args.executors.has_exec().then(|| EXEC_AGENT.into());
        let capabilities = Self {
            labels: args.label.clone(),
            default_agent: agents.first().cloned().or(exec_agent),
            agents,
            allows_any_command: args.allow_commands,
            file_commands,
        };
        if capabilities.default_agent.is_none() && !capabilities.allows_some_command() {
            let message = "nothing can execute the steps; give --agent, --exec or --allow-commands";
            return Err(Status::invalid_argument(message).into());
        }
        Ok(capabilities)
    }

    /// Returns the capabilities of a host that executes only the bots' steps that name no agent.
    pub fn for_custom_executor(labels: Vec<String>) -> Self {
        Self {
            labels,
            agents: Vec::new(),
            default_agent: Some(EXEC_AGENT.into()),
            allows_any_command: false,
            file_commands: Vec::new(),
        }
    }

    /// Returns the name of the agent that executes `step`, or `None` for a `command` node.
    pub fn get_step_agent<'a>(&'a self, step: &'a Step) -> Option<&'a str> {
        match step.bot.as_ref()?.agent.as_str() {
            "" => self.default_agent.as_deref(),
            agent => Some(agent),
        }
    }

    /// Fails if `workflow` has a node whose step this host cannot take.
    pub fn check_workflow(&self, workflow: &Workflow) -> Result<()> {
        let capabilities = requirements::Capabilities {
            labels: self.labels.iter().cloned().collect(),
            agents: self.agents.iter().cloned().collect(),
            lacks_default_agent: self.default_agent.is_none(),
            allows_commands: self.allows_some_command(),
        };
        for node in workflow
            .nodes
            .iter()
            .filter(|node| NodeKind::from(*node).needs_host())
        {
            let requirements = Requirements::from_node(node);
            if !capabilities.satisfies(requirements.as_deref()) {
                let flags = Requirements::format_flags(requirements.as_deref());
                let message = format!("the node {} needs {flags}", node.id);
                return Err(Status::invalid_argument(message).into());
            }
        }
        Ok(())
    }

    pub fn allows_command(&self, command: &str) -> bool {
        self.allows_any_command || self.file_commands.iter().any(|allowed| allowed == command)
    }

    fn allows_some_command(&self) -> bool {
        self.allows_any_command || !self.file_commands.is_empty()
    }

    /// Returns a poll with the fields that select steps, without `excluded_agents`.
    pub fn build_poll(&self, excluded_agents: &[String]) -> PollRequest {
        let is_included = |agent: &&String| !excluded_agents.contains(agent);
        PollRequest {
            labels: self.labels.clone(),
            agents: self.agents.iter().filter(is_included).cloned().collect(),
            no_default_agent: self.default_agent.as_ref().filter(is_included).is_none(),
            allow_commands: self.allows_some_command(),
            ..PollRequest::default()
        }
    }
}
