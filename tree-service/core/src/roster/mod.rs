//! One namespace's bots, their positions in the tree, and the message and tool policies.
//!
//! A [`Roster`] serves reads. A command runs on a [`RosterTransaction`], and is built from the primitives in
//! `state/tree_ops.rs`. They share one capacity check, so no command can break the tree's limits.
//!
//! | Directory | Contents |
//! |---|---|
//! | `state/` | Records, indexes and rows: the only code that mutates the roster |
//! | `commands/` | Register, update, move, remove, restore and create bots; settings; classification |
//! | `placement/` | Chooses a bot's parent: the root, leads, and regrouping of a full level |
//! | `policy/` | The send and tool checks, and leases |
//! | `tidy/` | The tidy, its journal entries, and undo |
//! | `query/` | Searches, lists and views |
//! | `activity/` | Turns, recent tools and usage |
//! | `prompt/` | The prompt block of each bot |

mod activity;
mod caller;
mod commands;
mod placement;
mod policy;
mod prompt;
mod query;
mod state;
mod state_machine;
mod telemetry;
#[cfg(test)]
mod tests;
mod tidy;
mod tool_names;

pub use self::{
    activity::{ActivityKind, ActivityReport},
    caller::Caller,
    commands::{
        Allocation, BotPatch, Classification, InitialPlacement, NewChild, NewTeam, Registration,
        SettingsPatch, TeamBot,
    },
    policy::{Principal, SendRequest},
    query::PageRequest,
    state::{
        Bot, BotId, JobId, Lease, LeasedBot, Memory, Profile, Remote, Reorg, Roster,
        RosterTransaction, RunId, Serial, Settings, build_job_response_key,
    },
    tidy::JobProgress,
};
