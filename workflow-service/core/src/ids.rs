//! The id types of the workflow service.

use copse_core::id_type;
use serde::{Deserialize, Serialize};

id_type!(WorkflowId);
id_type!(NodeId);
id_type!(RunId);
id_type!(TaskId);
id_type!(HostId);
id_type!(EndpointId);
id_type!(
    /// Identifies a graph that is derived for runs, rather than saved as a workflow.
    DerivedGraphId
);
id_type!(
    /// Identifies the storage that holds some hosts' workspaces.
    WorkspaceRootId
);

/// One node of one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId {
    #[serde(rename = "run")]
    pub run: RunId,
    #[serde(rename = "node")]
    pub node: NodeId,
}

impl StepId {
    pub fn new(run: &RunId, node: &NodeId) -> Self {
        Self {
            run: run.clone(),
            node: node.clone(),
        }
    }

    /// Returns the step whose bot has the id `bot_id`, if that is a run bot.
    pub fn from_bot_id(bot_id: &str) -> Option<Self> {
        let (run, node) = bot_id.strip_prefix("run:")?.split_once(':')?;
        Some(Self::new(&run.into(), &node.into()))
    }

    /// Returns the id of this step's bot in the tree service.
    pub fn bot_id(&self) -> String {
        ["run", self.run.as_str(), self.node.as_str()].join(":")
    }
}
