//! The state machine of one namespace: its workflows, unfinished runs and hosts.
//!
//! ```text
//!  run:   Queued ─▶ Leasing ─▶ Running ─▶ Releasing ─▶ archive
//!          queue     leases    scheduler  terminate
//!
//!  node:  Pending ─▶ Ready ─▶ (Offered) ─▶ Dispatched ─▶ Done or Failed
//!            ▲     scheduler  dispatch       │       attempt
//!            ├──── BackingOff ◀──┘           │
//!            └──── Waiting ◀─────────────────┘       retry, deferral
//!
//!         Pending ─▶ Skipped                            scheduler
//!         Pending ─▶ AwaitingAnswer ─▶ Done or Failed   approval
//!         Pending ─▶ Waiting ─▶ Done or Failed          wait, signal, children
//!         any state ─▶ Pending                          back_edges
//! ```
//!
//! `state` owns the data, and is the only module that mutates it. The operations are grouped by
//! subject in `workflows`, `runs`, `steps`, `children`, `hosts`, `progress`, `cards` and `triggers`.
//! `timers` applies timeouts, `telemetry` produces spans and counters, and `gauges` measures the state.

mod cards;
mod children;
mod delegation;
mod gauges;
mod hosts;
mod progress;
mod resolved_bots;
mod runs;
pub mod state;
mod steps;
mod telemetry;
#[cfg(test)]
mod tests;
mod timers;
mod triggers;
mod workflows;

use copse_core::{
    Timestamp,
    state::{AgeGauge, Context, EncodedRow, Gauge, Key, RowClass, StateMachine},
    telemetry::Metric,
};
use copse_proto::v1::RunChange;

pub use self::{
    cards::card_matcher::{CardBotLookups, Target},
    delegation::start::DelegationTarget,
    hosts::{poll::Poll, report::Report},
    progress::{budget::BudgetRequest, transcript::join_chunks},
    resolved_bots::ResolvedBots,
    runs::event_format::RunLogFormatter,
    state::{
        Engine,
        archive::RETENTION as RUN_RETENTION,
        purges::Purge,
        records::{Endpoint, RunLog, Splice, Task, TranscriptIndex, restore_text},
        step_token::Token,
    },
    steps::{approval::Answer, deferral::MAX_DEFERRAL_TIME, signal::SignalCommand},
    triggers::{
        endpoints::EndpointCommand,
        outbox::{CLAIM_TIMEOUT, NotificationBatch},
        webhook_payload::WebhookDelivery,
    },
    workflows::{
        apply::{ApplyCommand, MAX_APPLIED_WORKFLOWS},
        authorship::{Editor, SaveCommand},
        delete::{ClearMode, MAX_ENDED_RUNS_PER_COMMIT},
        purge::DeletedIds,
        settings::sets_audit_retention,
    },
};

pub type Cx = Context<RunChange>;

/// The approximate memory of a compiled node or edge, whose encoded size can be 20 bytes.
const GRAPH_ELEMENT_BYTES: usize = 768;

impl StateMachine for Engine {
    const NAME: &'static str = "workflow";
    const COUNTERS: &'static [Metric] = telemetry::COUNTERS;
    const GAUGES: &'static [Gauge<Self>] = gauges::GAUGES;
    const AGE_GAUGES: &'static [AgeGauge<Self>] = gauges::AGE_GAUGES;
    type Event = RunChange;

    fn restore_row(
        &mut self,
        key: &Key,
        encoded_row: Option<EncodedRow<'_>>,
    ) -> anyhow::Result<()> {
        self.restore_row(key, encoded_row)
    }

    fn get_next_deadline(&self, contact_since: Timestamp) -> Option<Timestamp> {
        let next_timer = self.indexes().timers.get_next(contact_since);
        next_timer.map(|(deadline, _)| deadline)
    }

    fn fire_deadlines(&mut self, cx: &mut Cx) {
        self.fire_timers(cx);
    }

    fn classify_rows(kind: &str) -> RowClass {
        state::classify_rows(kind)
    }

    fn resume_from_backup(&mut self, cx: &mut Cx) {
        self.resume_restored_work(cx);
    }

    fn get_derived_bytes(&self) -> usize {
        self.indexes().graph_element_count * GRAPH_ELEMENT_BYTES
    }

    fn get_audit_retention_days(&self) -> u32 {
        self.get_settings().audit_retention_days
    }

    fn has_effects(&self) -> bool {
        !self.indexes().awaiting_tree.is_empty()
            || self.has_turn_events()
            || self.has_due_notifications()
            || self.iter_ready_purges().next().is_some()
    }
}
