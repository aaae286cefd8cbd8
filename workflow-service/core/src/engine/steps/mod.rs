//! Schedules the nodes of a run, and applies the result of each attempt.

pub(super) mod approval;
mod approvers;
pub(super) mod attempt;
mod back_edges;
mod command;
pub(super) mod deferral;
mod dispatch;
mod dispatch_timeout;
pub(super) mod prompt;
mod prompt_history;
mod rejection;
mod repair;
mod retry;
mod scheduler;
mod shared_text;
pub(super) mod signal;
mod submission;
pub(super) mod system_prompt;
mod wait;
