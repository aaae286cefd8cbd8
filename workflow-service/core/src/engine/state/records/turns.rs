//! The stored state of a step that a tree bot executes.

use copse_core::{Identity, usage::Usage};
use serde::{Deserialize, Serialize};

use crate::ids::RunId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turns {
    /// The node's `assignee` for which `bot` was looked up.
    #[serde(rename = "reference")]
    pub reference: String,
    /// `None` until the first lookup.
    #[serde(rename = "bot")]
    pub bot: Option<Assignee>,
    #[serde(rename = "lookup")]
    pub lookup: LookupState,
    /// The number of turns that have ended with delegations.
    #[serde(rename = "ended")]
    pub ended_count: u32,
    /// The bot's reply to its previous turn.
    #[serde(rename = "reply")]
    pub previous_reply: String,
    /// The delegations of earlier turns.
    #[serde(rename = "reported")]
    pub reported: Vec<(Delegation, DelegationResult)>,
    /// The delegations of the current turn, by their index in the step's child group.
    #[serde(rename = "pending")]
    pub pending: Vec<Delegation>,
}

/// A tree bot, as the tree service described it before the current turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignee {
    #[serde(rename = "identity")]
    pub identity: Identity,
    #[serde(rename = "name")]
    pub name: String,
    #[serde(rename = "role")]
    pub role: String,
    /// The bot's own prompt, followed by its tree block.
    #[serde(rename = "prompt")]
    pub prompt: String,
    #[serde(rename = "model")]
    pub model: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LookupState {
    /// The next lease batch looks up the bot.
    #[default]
    #[serde(rename = "Requested")]
    Requested,
    /// The lookup is for the turn that is about to be offered.
    #[serde(rename = "Fresh")]
    Fresh,
    #[serde(rename = "Used")]
    Used,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    #[serde(rename = "run")]
    pub run: RunId,
    #[serde(rename = "bot_name")]
    pub bot_name: String,
    /// The start of the task, on one line.
    #[serde(rename = "summary")]
    pub summary: String,
    /// A hash of the bot's id and the task, which identifies a repeated request.
    #[serde(rename = "fingerprint")]
    pub fingerprint: u64,
    /// The `ChildRecord::work_path` of the run, once the delegation is reported.
    #[serde(
        rename = "work_path",
        default,
        skip_serializing_if = "String::is_empty"
    )]
    pub work_path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DelegationResult {
    #[serde(rename = "Completed")]
    Completed(String),
    #[serde(rename = "Failed")]
    Failed(String),
}

/// The start or the end of a turn, which the tree service has yet to record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnEvent {
    #[serde(rename = "bot")]
    pub bot_id: String,
    /// The turn's usage. `None` for its start.
    #[serde(rename = "usage")]
    pub usage: Option<Usage>,
}
