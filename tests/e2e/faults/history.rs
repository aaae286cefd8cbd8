//! The responses that the clients received. They are the checker's only input: it reads no table,
//! log or metric.

use std::{fmt, time::Duration};

use copse_proto::v1::{
    Bot, Channel, ChannelEvent, CheckSendResponse, Lease, ReportStatus, Run, RunChange, RunStatus,
    SendReason, TreeEvent, Verdict, Workflow,
};

use super::failover::DatabaseFault;

/// The kinds of work whose progress the schedule waits for.
#[derive(Clone, Copy, Debug)]
pub enum WorkKind {
    Moves,
    BotRaces,
    SpawnRaces,
    Saves,
    Runs,
    FanOuts,
}

#[derive(Default)]
pub struct History {
    pub moves: Vec<Placement>,
    pub checks: Vec<SendCheck>,
    pub bot_races: Vec<Race<Placement>>,
    /// Races of `SpawnChannel` calls, whose `winners` are the ids of the spawned channels.
    pub spawn_races: Vec<Race<String>>,
    /// The version that each `SaveWorkflow` call returned. All calls save the same workflow.
    pub saved_versions: Vec<u64>,
    /// Each run's final state, as the client that started it observed it.
    pub runs: Vec<Run>,
    pub fan_outs: Vec<FanOut>,
    pub steps: Vec<Step>,
    pub tree_commits: Vec<Commit<TreeEvent>>,
    pub run_commits: Vec<Commit<RunChange>>,
    pub channel_commits: Vec<Commit<ChannelEvent>>,
    pub fault_count: usize,
    /// For each fault, the time from the database's recovery until every replica had served a write
    /// and a read.
    pub recoveries: Vec<(DatabaseFault, Duration)>,
    pub retry_count: usize,
    pub final_state: FinalState,
}

/// An acknowledged write that put a bot under a parent.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Clone)]
pub struct Placement {
    pub revision: u64,
    pub bot: String,
    pub parent: String,
}

/// A `CheckSend` call that was sent after a move was acknowledged.
#[derive(Debug)]
pub struct SendCheck {
    pub move_revision: u64,
    pub expected: Verdict,
    pub response: CheckSendResponse,
}

/// Concurrent calls, to any replica, that together exceed the capacity of `parent`.
#[derive(Debug)]
pub struct Race<T> {
    pub parent: String,
    pub winners: Vec<T>,
}

/// A run of one `for_each` node over `items`, in its final state.
#[derive(Debug)]
pub struct FanOut {
    pub items: Vec<String>,
    pub run: Run,
}

/// A step that a host accepted, and for which it then reported two different replies concurrently.
#[derive(Debug)]
pub struct Step {
    pub run: String,
    pub node: String,
    /// The item, if the step belongs to a [`FanOut`].
    pub item: Option<String>,
    /// The `CheckSend` reason for the step's bot while the step was running.
    pub send_reason: SendReason,
    pub replies: [(String, ReportStatus); 2],
}

pub struct Commit<E> {
    pub revision: u64,
    pub events: Vec<E>,
}

/// The state that was read after the load finished.
#[derive(Default)]
pub struct FinalState {
    pub bots: Vec<Bot>,
    pub channels: Vec<Channel>,
    pub saved_workflow: Workflow,
    pub runs: Vec<Run>,
    pub leases: Vec<Lease>,
    /// The `CheckSend` reason for the bot of each node of each run.
    pub run_bots: Vec<(String, SendReason)>,
}

impl History {
    pub fn count_completed(&self, kind: WorkKind) -> usize {
        match kind {
            WorkKind::Moves => self.moves.len(),
            WorkKind::BotRaces => self.bot_races.len(),
            WorkKind::SpawnRaces => self.spawn_races.len(),
            WorkKind::Saves => self.saved_versions.len(),
            WorkKind::Runs => self.runs.len() - self.count_failed_runs(),
            WorkKind::FanOuts => {
                let is_done = |fan_out: &&FanOut| fan_out.run.status() == RunStatus::Done;
                self.fan_outs.iter().filter(is_done).count()
            }
        }
    }

    /// Returns every run that a client started, including the fan-outs.
    pub fn iter_started_runs(&self) -> impl Iterator<Item = &Run> {
        let fan_out_runs = self.fan_outs.iter().map(|fan_out| &fan_out.run);
        self.runs.iter().chain(fan_out_runs)
    }

    pub fn count_failed_runs(&self) -> usize {
        let is_failed = |run: &&Run| run.status() != RunStatus::Done;
        self.runs.iter().filter(is_failed).count()
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let commit_count =
            self.tree_commits.len() + self.run_commits.len() + self.channel_commits.len();
        let counts = [
            ("faults", self.fault_count),
            ("calls retried", self.retry_count),
            ("moves", self.moves.len()),
            ("checks", self.checks.len()),
            ("races for a parent's capacity", self.bot_races.len()),
            ("races for a channel budget", self.spawn_races.len()),
            ("workflow saves", self.saved_versions.len()),
            ("runs done", self.count_completed(WorkKind::Runs)),
            ("runs failed", self.count_failed_runs()),
            ("fan-outs done", self.count_completed(WorkKind::FanOuts)),
            ("steps", self.steps.len()),
            ("commits watched", commit_count),
        ];
        for (fault, duration) in &self.recoveries {
            writeln!(f, "{duration:>8.1?} to recover from {fault:?}")?;
        }
        counts
            .iter()
            .try_for_each(|(label, count)| writeln!(f, "{count:>8} {label}"))
    }
}
