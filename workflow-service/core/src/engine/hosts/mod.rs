//! The host protocol: polls, reports, heartbeats, notices and host affinity.

mod affinity;
pub(super) mod heartbeat;
mod matching;
mod notices;
pub(super) mod poll;
mod profile;
pub(super) mod report;
mod workspace_binding;
