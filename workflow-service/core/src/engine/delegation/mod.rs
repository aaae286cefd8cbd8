//! Delegation: a tree bot executes a step in turns, and may start child runs during each.
//!
//! ```text
//!  assignee: look up ─▶ turn ─▶ no delegation: the step's result
//!      ▲                  │
//!      └── turns: results ◀── wait for the children
//! ```
//!
//! A delegated task is a run whose derived graph has one node with an `assignee`, so it shares all
//! of this with the `assignee` nodes of saved workflows.

pub(super) mod activity;
pub(super) mod assignee;
mod partial_work;
pub(super) mod start;
pub(super) mod turn_text;
pub(super) mod turns;
