//! The state machine of the channel protocol, which holds one namespace's open channels.
//!
//! ```text
//!  channel ── root concept ─┬─ concept
//!                           └─ concept ── expanded_into ──▶ channel ── root concept ── …
//!                                 ▲                                         │
//!                                 └──────────────── rollup ─────────────────┘
//! ```
//!
//! The concepts of a channel tree therefore form a tree too. Abandonment and the reclaimable mark
//! propagate to descendants, and results to ancestors. Every command calls `permissions` first, and
//! mutates state only through `state`.

mod actor;
pub mod archive;
mod commands;
mod ids;
mod permissions;
mod query;
mod state;
mod state_machine;
mod telemetry;
#[cfg(test)]
mod tests;

use copse_core::state::Context;
use copse_proto::v1::ChannelEvent;

pub use self::{
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    query::summarize_channel,
    state::Channels,
};

pub type Cx = Context<ChannelEvent>;

/// The maximum length of a goal or a mission, in characters.
const MAX_GOAL_CHARS: usize = 10_000;
