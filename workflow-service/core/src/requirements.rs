//! What a host must have to take a node's step.

use std::{collections::BTreeSet, sync::Arc};

use copse_proto::v1;
use serde::{Deserialize, Serialize};

/// The maximum length of a host label, in a node's `runs_on` or in a poll.
pub const MAX_HOST_LABEL_CHARS: usize = 64;
/// The maximum length of an agent's name, in a node or in a poll.
pub const MAX_AGENT_NAME_CHARS: usize = 200;

/// The requirements of a node. Most nodes have none, and store `None` in place of the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requirements {
    #[serde(rename = "executor")]
    pub executor: Executor,
    #[serde(rename = "labels")]
    pub labels: BTreeSet<String>,
}

/// The part of a host that executes a step.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Executor {
    #[default]
    #[serde(rename = "DefaultAgent")]
    DefaultAgent,
    #[serde(rename = "Agent")]
    Agent(String),
    #[serde(rename = "Shell")]
    Shell,
}

impl Requirements {
    /// Returns the requirements of `node`, or `None` if they are the default.
    pub fn from_node(node: &v1::Node) -> Option<Arc<Self>> {
        let executor = match (node.command.as_str(), node.agent.as_str()) {
            ("", "") => Executor::DefaultAgent,
            ("", agent) => Executor::Agent(agent.into()),
            _ => Executor::Shell,
        };
        let labels = node.runs_on.iter().cloned().collect();
        let requirements = Self { executor, labels };
        (requirements != Self::default()).then(|| Arc::new(requirements))
    }

    /// Formats the flags of `copse host` that satisfy `requirements`.
    pub fn format_flags(requirements: Option<&Self>) -> String {
        let default_requirements = Self::default();
        let Self { executor, labels } = requirements.unwrap_or(&default_requirements);
        let executor_flag = match executor {
            Executor::DefaultAgent if labels.is_empty() => Some("--agent or --exec".into()),
            Executor::DefaultAgent => None,
            Executor::Agent(name) => Some(format!("--agent {name}")),
            Executor::Shell => Some("--allow-commands".into()),
        };
        let label_flags = labels.iter().map(|label| format!("--label {label}"));
        let flags: Vec<_> = executor_flag.into_iter().chain(label_flags).collect();
        flags.join(" ")
    }
}

/// What a host declares in its polls. The default satisfies only the default [`Requirements`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Capabilities {
    #[serde(rename = "labels")]
    pub labels: BTreeSet<String>,
    #[serde(rename = "agents")]
    pub agents: BTreeSet<String>,
    #[serde(rename = "no_default_agent")]
    pub lacks_default_agent: bool,
    #[serde(rename = "allow_commands")]
    pub allows_commands: bool,
}

impl Capabilities {
    pub fn satisfies(&self, requirements: Option<&Requirements>) -> bool {
        let Some(requirements) = requirements else {
            return !self.lacks_default_agent;
        };
        let has_executor = match &requirements.executor {
            Executor::DefaultAgent => !self.lacks_default_agent,
            Executor::Agent(name) => self.agents.contains(name),
            Executor::Shell => self.allows_commands,
        };
        has_executor && requirements.labels.is_subset(&self.labels)
    }

    /// Like [`Self::satisfies`], for a host that may omit any agent from its polls because the
    /// agent is rate-limited.
    pub fn satisfies_with_any_agent(&self, requirements: Option<&Requirements>) -> bool {
        requirements.is_none_or(|requirements| {
            (requirements.executor != Executor::Shell || self.allows_commands)
                && requirements.labels.is_subset(&self.labels)
        })
    }
}
