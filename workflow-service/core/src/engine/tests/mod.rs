//! Engine tests on a fake clock. [`fixture::EngineFixture`] acts as the caller, a host and the tree
//! service.

mod actors;
mod apply;
mod approvals;
mod authorship;
mod branches;
mod budgets;
mod cards;
mod child_runs;
mod commands;
mod debug_log;
mod deferrals;
mod delegation;
mod delegation_interrupts;
mod edits;
mod event_log;
mod fixture;
mod fixture_children;
mod fixture_control;
mod fixture_delegation;
mod for_each;
mod host_affinity;
mod hosts;
mod inputs;
mod joins;
mod lanes;
mod leases;
mod limits;
mod loops;
mod matching;
mod metrics;
mod migrations;
mod notifications;
mod outcomes;
mod params;
mod pauses;
mod purges;
mod reapproval;
mod recovery;
mod repair;
mod resets;
mod restores;
mod retry;
mod retry_policies;
mod schedules;
mod shared_texts;
mod simulation;
mod stage;
mod submissions;
mod system_prompts;
mod timers;
mod traces;
mod transcripts;
mod typed_outputs;
mod usage;
mod version_history;
mod waits;
mod webhooks;
mod workspaces;

/// The imports that most tests use.
mod prelude {
    pub use copse_proto::v1::{
        self, AttemptEnd, ErrorReason, FailureCode, ReportStatus, RunStatus,
        step_report::Report as Kind,
    };

    pub use super::fixture::*;
    pub use crate::graph::test_builder::WorkflowBuilder;
}
