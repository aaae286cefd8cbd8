//! The id types of channels, concepts and agents.

use std::fmt;

use copse_core::{Error, Identity, Result, id_type, text};
use copse_proto::v1::ErrorReason;
use serde::{Deserialize, Serialize};

pub const ROOT_CONCEPT: &str = "root";
const GENERATED_ID_CHARS: usize = 20;

id_type! {
    /// A channel's id. A root channel has a generated id, and its descendants append their sequence
    /// number. A tree's channels therefore sort together, parents first, and an id determines its
    /// archive key.
    ChannelId
}

id_type! {
    /// A concept's id, which is unique within its channel.
    ConceptId
}

/// An agent's caller-chosen id. A registered bot is a different agent from every earlier bot with
/// the same id, so it inherits no roles or concepts. API messages contain only the id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AgentId(pub Identity);

impl ChannelId {
    pub fn parse(id: &str) -> Result<Self> {
        Ok(text::validate_id("channel", id)?.into())
    }

    /// Returns whether this id has the format of a generated channel id.
    pub fn is_well_formed(&self) -> bool {
        let (root, number) = self
            .as_str()
            .split_once('-')
            .unwrap_or((self.as_str(), "0"));
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9');
        root.len() == GENERATED_ID_CHARS
            && root.bytes().all(is_allowed)
            && number
                .parse()
                .is_ok_and(|number| self.with_number(number) == *self)
    }

    /// Returns the id of the root channel of this channel's tree.
    pub fn get_tree_id(&self) -> Self {
        let root = self.as_str().split_once('-');
        root.map_or_else(|| self.clone(), |(root, _)| root.into())
    }

    /// Returns the id of the channel with sequence number `number` in this tree. The root is 0.
    pub fn with_number(&self, number: u32) -> Self {
        match number {
            0 => self.get_tree_id(),
            _ => Self::new(format!("{}-{number:04}", self.get_tree_id())),
        }
    }

    pub(super) fn get_root_concept(&self) -> ConceptLink {
        ConceptLink::new(self, ROOT_CONCEPT)
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<&str> for AgentId {
    fn from(key: &str) -> Self {
        Self::new(key)
    }
}

impl From<&AgentId> for String {
    fn from(agent: &AgentId) -> Self {
        agent.as_str().into()
    }
}

impl AgentId {
    /// Creates an agent id from `key`, which is a plain id or the result of
    /// [`as_key`](Self::as_key).
    pub fn new(key: &str) -> Self {
        Self(key.into())
    }

    pub fn as_str(&self) -> &str {
        self.0.get_id()
    }

    pub fn as_key(&self) -> &str {
        self.0.as_key()
    }

    pub(super) fn to_quoted(&self) -> String {
        text::quote_text(self.as_str())
    }
}

/// Identifies a concept by its channel id and concept id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConceptLink {
    #[serde(rename = "channel")]
    pub channel: ChannelId,
    #[serde(rename = "concept")]
    pub concept: ConceptId,
}

impl ConceptLink {
    pub fn new(channel: &ChannelId, concept: &str) -> Self {
        Self {
            channel: channel.clone(),
            concept: concept.into(),
        }
    }

    pub fn parse(channel: &str, concept: &str) -> Result<Self> {
        let channel = ChannelId::parse(channel)?;
        Ok(Self::new(&channel, text::validate_id("concept", concept)?))
    }

    /// Returns a range bound that sorts before every concept of `channel`.
    pub(super) fn get_lower_bound(channel: &ChannelId) -> Self {
        Self::new(channel, "")
    }

    pub(super) fn is_root(&self) -> bool {
        self.concept.as_str() == ROOT_CONCEPT
    }

    pub fn create_not_found_error(&self) -> Error {
        let message = format!("there is no {self}; look at the channel's concepts");
        Error::new(ErrorReason::ConceptNotFound, message)
    }

    /// Returns a `WrongConceptState` error. `description` states the cause and how to resolve it.
    pub(super) fn create_state_error(&self, description: impl fmt::Display) -> Error {
        Error::new(
            ErrorReason::WrongConceptState,
            format!("{self} {description}"),
        )
    }
}

impl fmt::Display for ConceptLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let concept = text::quote_text(self.concept.as_str());
        write!(f, "concept {concept} in channel {}", self.channel)
    }
}
