//! The only code that mutates the engine. Each `put_*` stores a row and calls an `index_*`, which
//! updates memory and the indexes. Loading calls the `index_*` functions too.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use copse_core::{
    Timestamp,
    state::{
        EncodedRow, Key, RowClass,
        rows::{decode_row, set_or_remove_entry, store_row},
    },
};
use copse_proto::v1::run_change::Change;

use super::{
    archive::{StoredDefinition, StoredMessage},
    children::CHILDREN,
    indexes::Timer,
    records::{
        AttemptProgress, BasePrompts, Heartbeat, HostProfile, LastRun, Migration, NodeRun,
        NodeState, Notice, NoticeSubject, Phase, Run, RunUsage, Settings, Signal,
    },
    sources::SOURCES,
    step_token::Token,
    triggers::TRIGGER,
    watch_events::build_workflow_change,
    workspaces::WORKSPACE,
};
use crate::{
    engine::{Cx, Engine},
    graph::{Graph, PreviousVersion, templates},
    ids::{HostId, RunId, StepId, WorkflowId},
};

const WORKFLOW: &str = "workflow";
/// Marks a deleted built-in workflow. It sorts before the row of a workflow saved under the same
/// id.
const DELETED_BUILT_IN: &str = "retired";
const PREVIOUS_WORKFLOW: &str = "previous";
const MIGRATION: &str = "migration";
const SETTINGS: &str = "settings";
const LAST_RUN: &str = "last";
const DELETED_VERSION: &str = "deleted_version";
const BASE_PROMPTS: &str = "base_prompts";
const SERVED_TIME: &str = "served";
const RUN: &str = "run";
const NODE: &str = "node";
const SHARED_TEXT: &str = "text";
const RUN_USAGE: &str = "usage";
const ATTEMPT_PROGRESS: &str = "progress";
const SIGNAL: &str = "signal";
const HEARTBEAT: &str = "heartbeat";
const HOST_PROFILE: &str = "host_profile";
const WITHDRAWAL: &str = "withdrawal";
const RELEASE: &str = "release";

pub(crate) fn classify_rows(kind: &str) -> RowClass {
    match kind {
        HEARTBEAT | HOST_PROFILE | WITHDRAWAL | RELEASE => RowClass::Incidental,
        _ => RowClass::Content,
    }
}

impl Engine {
    pub(crate) fn restore_row(&mut self, key: &Key, row: Option<EncodedRow>) -> anyhow::Result<()> {
        let parts: Vec<_> = key.iter_parts().collect();
        match parts.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
            [WORKFLOW, id] => {
                let graph = decode_row(row)?
                    .map(|StoredMessage(definition)| Arc::new(Graph::compile(definition)));
                self.index_workflow(&id.into(), graph);
            }
            [PREVIOUS_WORKFLOW, id] => {
                let graph = decode_row(row)?
                    .map(|StoredMessage(definition)| Arc::new(Graph::compile(definition)));
                self.set_previous_version(&id.into(), graph);
            }
            [MIGRATION, id] => self.index_migration(&id.into(), decode_row(row)?),
            [DELETED_BUILT_IN, id] => self.index_workflow(&id.into(), None),
            [SETTINGS] => self.settings = decode_row(row)?.unwrap_or_default(),
            [LAST_RUN, id] => {
                _ = set_or_remove_entry(&mut self.last_runs, &id.into(), decode_row(row)?)
            }
            [DELETED_VERSION, id] => {
                set_or_remove_entry(&mut self.deleted_versions, &id.into(), decode_row(row)?);
            }
            [SOURCES, id] => {
                _ = set_or_remove_entry(&mut self.sources, &id.into(), decode_row(row)?)
            }
            [BASE_PROMPTS, id] => {
                _ = set_or_remove_entry(&mut self.base_prompts, &id.into(), decode_row(row)?)
            }
            [SERVED_TIME, id] => {
                _ = set_or_remove_entry(&mut self.served_times, &id.into(), decode_row(row)?)
            }
            [super::purges::PURGE, id, version] => self.restore_purge(id, version, row)?,
            [WORKSPACE, id] => self.index_workspace(&id.into(), decode_row(row)?),
            [RUN, id] => self.index_run(&id.into(), decode_row(row)?),
            [NODE, run, node] => {
                self.index_node(&StepId::new(&run.into(), &node.into()), decode_row(row)?);
            }
            [SHARED_TEXT, run, index] => {
                self.shared_texts
                    .set(&run.into(), index.parse()?, decode_row(row)?);
            }
            [RUN_USAGE, id] => {
                set_or_remove_entry(&mut self.run_usages, &id.into(), decode_row(row)?);
            }
            [ATTEMPT_PROGRESS, token] => {
                let token = Token::parse(token).context("a progress row's key has no token")?;
                set_or_remove_entry(&mut self.attempt_progress, &token, decode_row(row)?);
            }
            [SIGNAL, run, index] => {
                self.signals
                    .set(&run.into(), index.parse()?, decode_row(row)?);
            }
            [super::turn_events::TURN_EVENT, token, is_end] => {
                self.restore_turn_event(token, is_end, row)?
            }
            [CHILDREN, ref parts @ ..] => self.restore_child_row(parts, row)?,
            [HEARTBEAT, host] => self.index_heartbeat(&host.into(), decode_row(row)?),
            [HOST_PROFILE, host] => self.index_host_profile(&host.into(), decode_row(row)?),
            [WITHDRAWAL, host, token] => {
                let token = Token::parse(token).context("a withdrawal's key has no token")?;
                self.index_notice(&host.into(), NoticeSubject::Step(token), decode_row(row)?);
            }
            [RELEASE, host, run] => {
                self.index_notice(
                    &host.into(),
                    NoticeSubject::Run(run.into()),
                    decode_row(row)?,
                );
            }
            [TRIGGER, ref parts @ ..] => self.restore_trigger_row(parts, row)?,
            _ => bail!("{key} is not a row of the workflow service"),
        }
        Ok(())
    }

    pub(crate) fn put_workflow(&mut self, cx: &mut Cx, graph: &Arc<Graph>) {
        let key = Key::new(WORKFLOW).with_part(&graph.id);
        store_row(cx, key, Some(StoredDefinition(graph.clone())));
        self.index_workflow(&graph.id, Some(graph.clone()));
        let version = Change::WorkflowVersion(graph.version());
        cx.emit_event(build_workflow_change(&graph.id, version));
    }

    pub(crate) fn put_previous_workflow(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
        graph: Option<Arc<Graph>>,
    ) {
        let definition = graph.clone().map(StoredDefinition);
        store_row(cx, Key::new(PREVIOUS_WORKFLOW).with_part(id), definition);
        self.set_previous_version(id, graph);
    }

    fn set_previous_version(&mut self, id: &WorkflowId, graph: Option<Arc<Graph>>) {
        let version = graph.map(|graph| Arc::new(PreviousVersion::new(graph)));
        set_or_remove_entry(&mut self.previous_workflows, id, version);
    }

    pub(crate) fn put_migration(&mut self, cx: &mut Cx, id: &WorkflowId, new: Option<Migration>) {
        self.index_migration(id, store_row(cx, Key::new(MIGRATION).with_part(id), new));
    }

    fn index_migration(&mut self, id: &WorkflowId, new: Option<Arc<Migration>>) {
        let timer = Timer::Migration(id.clone());
        self.indexes
            .timers
            .set_membership(Duration::ZERO, Timestamp::EPOCH, timer, new.is_some());
        set_or_remove_entry(&mut self.migrations, id, new);
    }

    pub(crate) fn remove_workflow(&mut self, cx: &mut Cx, id: &WorkflowId) {
        if templates::get_graphs()
            .iter()
            .any(|template| template.id == *id)
        {
            store_row(cx, Key::new(DELETED_BUILT_IN).with_part(id), Some(()));
        }
        cx.delete_row(Key::new(WORKFLOW).with_part(id));
        self.index_workflow(id, None);
        cx.delete_row(Key::new(SERVED_TIME).with_part(id));
        self.served_times.remove(id);
        self.put_last_run(cx, id, None);
        self.put_deleted_version(cx, id, None);
        self.put_sources(cx, id, Vec::new());
        cx.emit_event(build_workflow_change(id, Change::WorkflowDeleted(true)));
    }

    pub(crate) fn put_settings(&mut self, cx: &mut Cx, settings: Settings) {
        store_row(cx, Key::new(SETTINGS), Some(settings));
        self.settings = settings;
    }

    pub(crate) fn put_last_run(&mut self, cx: &mut Cx, id: &WorkflowId, last_run: Option<LastRun>) {
        set_or_remove_entry(
            &mut self.last_runs,
            id,
            store_row(cx, Key::new(LAST_RUN).with_part(id), last_run),
        );
    }

    pub(crate) fn put_deleted_version(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
        version: Option<u64>,
    ) {
        if set_or_remove_entry(&mut self.deleted_versions, id, version) != version {
            store_row(cx, Key::new(DELETED_VERSION).with_part(id), version);
        }
    }

    pub(crate) fn put_base_prompts(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        prompts: Option<BasePrompts>,
    ) {
        if self.base_prompts.get(id).map(Arc::as_ref) != prompts.as_ref() {
            let row = store_row(cx, Key::new(BASE_PROMPTS).with_part(id), prompts);
            set_or_remove_entry(&mut self.base_prompts, id, row);
        }
    }

    pub(super) fn index_workflow(&mut self, id: &WorkflowId, new: Option<Arc<Graph>>) {
        let old = set_or_remove_entry(&mut self.workflows, id, new.clone());
        for (graph, is_present) in list_index_updates(old, new) {
            self.indexes.toggle_workflow(&graph, is_present);
        }
    }

    pub(crate) fn mark_served(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        let now = cx.now();
        if self.served_times.get(workflow) != Some(&now) {
            store_row(cx, Key::new(SERVED_TIME).with_part(workflow), Some(now));
            self.served_times.insert(workflow.clone(), now);
        }
    }

    pub(crate) fn set_phase(&mut self, cx: &mut Cx, id: &RunId, phase: Phase) {
        let mut run = Run::clone(&self.runs[id]);
        run.phase = phase;
        self.put_run(cx, id, Some(run));
    }

    pub(crate) fn put_run(&mut self, cx: &mut Cx, id: &RunId, run: Option<Run>) {
        let old = self.runs.get(id).cloned();
        let new = store_row(cx, Key::new(RUN).with_part(id), run);
        self.index_run(id, new.clone());
        let Some(new) = new else {
            return;
        };
        self.write_run_debug_events(cx, id, old.as_deref(), &new);
        // The confirmation of a lease does not change the view of a run.
        let is_lease_confirmed = new.phase == Phase::Running
            && old.is_some_and(|old| matches!(old.phase, Phase::Leasing { .. }));
        if !is_lease_confirmed {
            self.emit_run_change(cx, id);
        }
    }

    fn index_run(&mut self, id: &RunId, new: Option<Arc<Run>>) {
        let old = set_or_remove_entry(&mut self.runs, id, new.clone());
        let count_entries =
            |run: &Option<Arc<Run>>| run.as_ref().map_or(0, |run| run.log_entries.len());
        self.indexes
            .update_log_entry_count(id, count_entries(&old), count_entries(&new));
        let parent = old
            .as_ref()
            .or(new.as_ref())
            .and_then(|run| run.parent.clone());
        for (run, is_present) in list_index_updates(old, new) {
            self.indexes.toggle_run(id, &run, is_present);
        }
        self.index_pending_release(id);
        if let Some(parent) = parent {
            self.index_pending_release(&parent.step.run);
        }
    }

    /// Applies `update_fn` to a run, and copies its dispatch constraint to its active nodes and,
    /// through their timers, to its children.
    pub(crate) fn update_constraint(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        update_fn: impl FnOnce(&mut Run),
    ) {
        let mut run = Run::clone(&self.runs[id]);
        update_fn(&mut run);
        self.put_run(cx, id, Some(run));
        for node in self.indexes.active.clone_keys(id) {
            self.update_node(cx, &StepId::new(id, &node), |_| {});
        }
        self.request_child_updates(cx, id);
    }

    pub(crate) fn set_node_state(&mut self, cx: &mut Cx, step: &StepId, state: NodeState) {
        self.update_node(cx, step, |node| node.state = state);
    }

    /// Applies `update_fn` to a node, and logs and emits the change. Every node update uses this
    /// method.
    pub(crate) fn update_node(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        update_fn: impl FnOnce(&mut NodeRun),
    ) {
        let old = self.get_node_run(&step.run, &step.node);
        let mut node = old.clone();
        update_fn(&mut node);
        if !matches!(
            node.state,
            NodeState::AwaitingAnswer(_) | NodeState::Done(_) | NodeState::Failed
        ) {
            node.answered_by = None;
        }
        node.constraint.clone_from(&self.runs[&step.run].constraint);
        self.log_change(cx.now(), step, old, &mut node);
        self.write_node_debug_events(cx, step, old, &node);
        self.put_node(cx, step, Some(node));
        self.emit_node_change(cx, step);
    }

    pub(crate) fn delete_nodes(&mut self, cx: &mut Cx, run: &RunId) {
        for node in self.nodes.clone_keys(run) {
            self.put_node(cx, &StepId::new(run, &node), None);
        }
        for index in self.shared_texts.clone_keys(run) {
            self.put_shared_text(cx, run, index, None);
        }
        for index in self.signals.clone_keys(run) {
            self.put_signal(cx, run, index, None);
        }
    }

    pub(crate) fn put_signal(&mut self, cx: &mut Cx, run: &RunId, index: u32, new: Option<Signal>) {
        let key = Key::new(SIGNAL).with_part(run).with_part(index.to_string());
        self.signals.set(run, index, store_row(cx, key, new));
    }

    pub(crate) fn put_shared_text(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        index: u32,
        text: Option<String>,
    ) {
        let key = Key::new(SHARED_TEXT)
            .with_part(run)
            .with_part(index.to_string());
        self.shared_texts.set(run, index, store_row(cx, key, text));
    }

    pub(crate) fn put_run_usage(&mut self, cx: &mut Cx, id: &RunId, record: Option<RunUsage>) {
        if record.is_some() || self.run_usages.contains_key(id) {
            let row = store_row(cx, Key::new(RUN_USAGE).with_part(id), record);
            set_or_remove_entry(&mut self.run_usages, id, row);
        }
    }

    pub(crate) fn put_attempt_progress(
        &mut self,
        cx: &mut Cx,
        token: &Token,
        progress: Option<AttemptProgress>,
    ) {
        let key = Key::new(ATTEMPT_PROGRESS).with_part(token.to_string());
        set_or_remove_entry(
            &mut self.attempt_progress,
            token,
            store_row(cx, key, progress),
        );
    }

    fn put_node(&mut self, cx: &mut Cx, step: &StepId, node: Option<NodeRun>) {
        let key = Key::new(NODE).with_part(&step.run).with_part(&step.node);
        self.index_node(step, store_row(cx, key, node));
    }

    fn index_node(&mut self, step: &StepId, new: Option<Arc<NodeRun>>) {
        let old = self.nodes.set(&step.run, step.node.clone(), new.clone());
        self.indexes
            .update_progress(step, old.as_deref(), new.as_deref());
        for (node, is_present) in list_index_updates(old, new) {
            self.indexes.toggle_node(step, &node, is_present);
        }
    }

    /// Removes `timer`, which must be the next to fire, from the index. A change of its row or the
    /// next load restores it.
    pub(crate) fn disable_timer(&mut self, cx: &mut Cx, timer: &Timer) {
        self.indexes.timers.remove_next(timer);
        cx.log_warning(format!(
            "{timer:?} is disabled until the namespace is next loaded"
        ));
    }

    /// Adds `timer` without a corresponding row, to test recovery from a corrupt index.
    #[cfg(test)]
    pub(crate) fn insert_timer(&mut self, grace: Duration, deadline: Timestamp, timer: Timer) {
        self.indexes
            .timers
            .set_membership(grace, deadline, timer, true);
    }

    pub(crate) fn put_heartbeat(&mut self, cx: &mut Cx, host: &HostId, new: Option<Heartbeat>) {
        self.index_heartbeat(
            host,
            store_row(cx, Key::new(HEARTBEAT).with_part(host), new),
        );
    }

    fn index_heartbeat(&mut self, host: &HostId, new: Option<Arc<Heartbeat>>) {
        let old = set_or_remove_entry(&mut self.heartbeats, host, new.clone());
        for (heartbeat, is_present) in list_index_updates(old, new) {
            self.indexes.toggle_heartbeat(host, &heartbeat, is_present);
        }
    }

    pub(crate) fn put_host_profile(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        new: Option<HostProfile>,
    ) {
        let key = Key::new(HOST_PROFILE).with_part(host);
        self.index_host_profile(host, store_row(cx, key, new));
    }

    fn index_host_profile(&mut self, host: &HostId, new: Option<Arc<HostProfile>>) {
        let old = set_or_remove_entry(&mut self.host_profiles, host, new.clone());
        for (profile, is_present) in list_index_updates(old, new) {
            self.indexes.toggle_host_profile(host, &profile, is_present);
        }
    }

    pub(crate) fn put_notice(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        subject: NoticeSubject,
        notice: Option<Notice>,
    ) {
        let key = match &subject {
            NoticeSubject::Step(token) => Key::new(WITHDRAWAL)
                .with_part(host)
                .with_part(token.to_string()),
            NoticeSubject::Run(run) => Key::new(RELEASE).with_part(host).with_part(run),
        };
        self.index_notice(host, subject, store_row(cx, key, notice));
    }

    fn index_notice(&mut self, host: &HostId, subject: NoticeSubject, new: Option<Arc<Notice>>) {
        let old = self.notices.set(host, subject.clone(), new.clone());
        for (notice, is_present) in list_index_updates(old, new) {
            self.indexes
                .toggle_notice(host, &subject, &notice, is_present);
        }
    }
}

/// Yields `(old, false)` to remove from the indexes, and then `(new, true)` to add.
fn list_index_updates<T>(old: Option<T>, new: Option<T>) -> impl Iterator<Item = (T, bool)> {
    old.map(|row| (row, false))
        .into_iter()
        .chain(new.map(|row| (row, true)))
}
