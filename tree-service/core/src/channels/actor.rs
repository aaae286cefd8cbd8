//! `Actor`: the caller of a command, and the target agent of its request.

use copse_core::{Error, Result, text};
use copse_proto::v1::ErrorReason;

use super::ids::AgentId;

/// The agent id of the namespace's owner in rosters and logs.
const OWNER_AGENT_ID: &str = "(owner)";

/// The caller of a channel command or query, as resolved by the API layer.
#[derive(Clone, Debug)]
pub struct Actor {
    pub agent: AgentId,
    /// The identity of the bot whose id is the request's target agent id.
    pub target: Option<AgentId>,
    /// Whether the caller is the namespace's owner, who has every permission.
    pub is_owner: bool,
    /// The send policy's denial message, if the caller may not send to the target agent.
    pub send_denial: Option<String>,
}

impl Actor {
    pub fn new(caller: Option<&str>) -> Self {
        Self {
            agent: caller.unwrap_or(OWNER_AGENT_ID).into(),
            target: None,
            is_owner: caller.is_none(),
            send_denial: None,
        }
    }

    /// Rejects a `caller` equal to the owner's agent id, because that agent would own the owner's
    /// concepts and author events as the owner.
    pub fn from_caller(caller: Option<&str>) -> Result<Self> {
        if caller == Some(OWNER_AGENT_ID) {
            let description =
                format!("{OWNER_AGENT_ID} is reserved; to act as the owner, name no caller");
            return Err(Error::invalid_field("copse-caller", description));
        }
        Ok(Self::new(caller))
    }

    /// Parses `id`, the value of the request's `field`. Returns `self.target` if it has that id.
    pub(super) fn parse_agent(&self, field: &str, id: &str) -> Result<AgentId> {
        let id = text::validate_id(field, id)?;
        let target = self.target.as_ref().filter(|target| target.as_str() == id);
        Ok(target.cloned().unwrap_or_else(|| id.into()))
    }

    pub fn parse_optional_agent(&self, field: &str, id: &str) -> Result<Option<AgentId>> {
        (!id.is_empty())
            .then(|| self.parse_agent(field, id))
            .transpose()
    }

    /// Parses `id` like `parse_agent`. Returns the caller if `id` is empty.
    pub(super) fn parse_agent_or_caller(&self, field: &str, id: &str) -> Result<AgentId> {
        Ok(self
            .parse_optional_agent(field, id)?
            .unwrap_or_else(|| self.agent.clone()))
    }

    /// Fails if the send policy denies sending to `target`. Commands call it after the channel's
    /// permission checks, so that the error does not disclose the bot tree to a non-member.
    pub(super) fn check_send(&self, action: &str, target: &AgentId) -> Result<()> {
        match &self.send_denial {
            Some(explanation) => Err(self
                .create_permission_error(&format!("{action} {}", target.to_quoted()), explanation)),
            None => Ok(()),
        }
    }

    pub fn create_permission_error(&self, action: &str, rule: &str) -> Error {
        let message = format!("{} may not {action}: {rule}", self.agent.to_quoted());
        Error::new(ErrorReason::NotPermitted, message)
    }
}
