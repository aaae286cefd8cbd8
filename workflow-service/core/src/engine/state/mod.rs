//! The engine's data: stored records, the indexes derived from them, and views of both.
//!
//! The fields of [`Engine`] are private to this module. Operations read them through the getters
//! below and `lookup`, and change them only through `storage`, which writes the row, updates the
//! indexes and emits the watch event together. Nothing here calls an operation.

pub mod archive;
mod children;
mod debug_log;
mod event_log;
mod host_search;
pub(super) mod indexes;
mod lookup;
mod multimap;
mod progress;
pub(super) mod purges;
pub(super) mod ready_queues;
pub(super) mod records;
mod sources;
pub(super) mod step_token;
mod storage;
mod triggers;
pub(super) mod turn_events;
pub mod version_history;
pub mod view;
pub(super) mod watch_events;
mod workspaces;

use std::sync::Arc;

use copse_core::Timestamp;
use imbl::OrdMap;

pub(super) use self::storage::classify_rows;
use self::{
    children::ChildRows,
    indexes::Indexes,
    multimap::OrdMultiMap,
    records::{
        AttemptProgress, BasePrompts, Heartbeat, HostProfile, LastRun, Migration, NodeRun, Notice,
        NoticeSubject, Run, RunUsage, RunWorkspace, Settings, Signal,
    },
    step_token::Token,
};
use crate::{
    graph::{Graph, PreviousVersion, templates},
    ids::{HostId, NodeId, RunId, WorkflowId},
};

/// The workflows, unfinished runs and hosts of one namespace. Cloning takes constant time.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    workflows: OrdMap<WorkflowId, Arc<Graph>>,
    /// For each workflow with a migration in progress: the version before its last save, and which
    /// runs still follow that version.
    previous_workflows: OrdMap<WorkflowId, Arc<PreviousVersion>>,
    migrations: OrdMap<WorkflowId, Arc<Migration>>,
    /// When a host last received or reported on a step of each workflow.
    served_times: OrdMap<WorkflowId, Timestamp>,
    last_runs: OrdMap<WorkflowId, Arc<LastRun>>,
    /// For each workflow that reuses a deleted workflow's id, the deleted workflow's last version.
    deleted_versions: OrdMap<WorkflowId, u64>,
    /// The sources from which each workflow was applied, oldest first.
    sources: OrdMap<WorkflowId, Arc<Vec<String>>>,
    /// The deleted workflows whose runs are still stored, by id and last version.
    purges: OrdMap<(WorkflowId, u64), Arc<purges::Purge>>,
    /// The base bots' prompts, for each run in which a node has a `bot_id`.
    base_prompts: OrdMap<RunId, Arc<BasePrompts>>,
    settings: Settings,
    runs: OrdMap<RunId, Arc<Run>>,
    nodes: OrdMultiMap<RunId, NodeId, Arc<NodeRun>>,
    /// The deduplicated substrings of each run's step texts, by `Splice::text_index`.
    shared_texts: OrdMultiMap<RunId, u32, Arc<String>>,
    run_usages: OrdMap<RunId, Arc<RunUsage>>,
    attempt_progress: OrdMap<Token, Arc<AttemptProgress>>,
    /// The signals that each run has received and no step has consumed, in order of arrival.
    signals: OrdMultiMap<RunId, u32, Arc<Signal>>,
    child_rows: ChildRows,
    /// The starts and ends of turns that the tree service has yet to record.
    turn_events: OrdMap<turn_events::TurnEventKey, Arc<records::TurnEvent>>,
    heartbeats: OrdMap<HostId, Arc<Heartbeat>>,
    host_profiles: OrdMap<HostId, Arc<HostProfile>>,
    notices: OrdMultiMap<HostId, NoticeSubject, Arc<Notice>>,
    triggers: triggers::TriggerRows,
    workspaces: OrdMap<RunId, Arc<RunWorkspace>>,
    indexes: Indexes,
}

/// The built-in workflows have no rows until a save replaces them, so a read writes nothing.
impl Default for Engine {
    fn default() -> Self {
        let mut engine = Self {
            workflows: OrdMap::new(),
            previous_workflows: OrdMap::new(),
            migrations: OrdMap::new(),
            served_times: OrdMap::new(),
            last_runs: OrdMap::new(),
            deleted_versions: OrdMap::new(),
            sources: OrdMap::new(),
            purges: OrdMap::new(),
            base_prompts: OrdMap::new(),
            settings: Settings::default(),
            runs: OrdMap::new(),
            nodes: OrdMultiMap::default(),
            shared_texts: OrdMultiMap::default(),
            run_usages: OrdMap::new(),
            attempt_progress: OrdMap::new(),
            signals: OrdMultiMap::default(),
            child_rows: ChildRows::default(),
            turn_events: OrdMap::new(),
            heartbeats: OrdMap::new(),
            host_profiles: OrdMap::new(),
            notices: OrdMultiMap::default(),
            triggers: triggers::TriggerRows::default(),
            workspaces: OrdMap::new(),
            indexes: Indexes::default(),
        };
        for template in templates::get_graphs() {
            engine.index_workflow(&template.id, Some(template.clone()));
        }
        engine
    }
}

impl Engine {
    pub(super) fn workflows(&self) -> &OrdMap<WorkflowId, Arc<Graph>> {
        &self.workflows
    }

    pub(super) fn previous_workflows(&self) -> &OrdMap<WorkflowId, Arc<PreviousVersion>> {
        &self.previous_workflows
    }

    pub(super) fn migrations(&self) -> &OrdMap<WorkflowId, Arc<Migration>> {
        &self.migrations
    }

    pub(super) fn served_times(&self) -> &OrdMap<WorkflowId, Timestamp> {
        &self.served_times
    }

    pub(super) fn last_runs(&self) -> &OrdMap<WorkflowId, Arc<LastRun>> {
        &self.last_runs
    }

    pub(super) fn deleted_versions(&self) -> &OrdMap<WorkflowId, u64> {
        &self.deleted_versions
    }

    pub(super) fn base_prompts(&self) -> &OrdMap<RunId, Arc<BasePrompts>> {
        &self.base_prompts
    }

    pub(super) fn runs(&self) -> &OrdMap<RunId, Arc<Run>> {
        &self.runs
    }

    pub(super) fn nodes(&self) -> &OrdMultiMap<RunId, NodeId, Arc<NodeRun>> {
        &self.nodes
    }

    pub(super) fn shared_texts(&self) -> &OrdMultiMap<RunId, u32, Arc<String>> {
        &self.shared_texts
    }

    pub(super) fn signals(&self) -> &OrdMultiMap<RunId, u32, Arc<Signal>> {
        &self.signals
    }

    pub(super) fn child_rows(&self) -> &ChildRows {
        &self.child_rows
    }

    pub(super) fn heartbeats(&self) -> &OrdMap<HostId, Arc<Heartbeat>> {
        &self.heartbeats
    }

    pub(super) fn host_profiles(&self) -> &OrdMap<HostId, Arc<HostProfile>> {
        &self.host_profiles
    }

    pub(super) fn notices(&self) -> &OrdMultiMap<HostId, NoticeSubject, Arc<Notice>> {
        &self.notices
    }

    pub(super) fn indexes(&self) -> &Indexes {
        &self.indexes
    }
}
