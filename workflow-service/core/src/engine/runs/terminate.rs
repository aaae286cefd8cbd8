//! Ends a run, in two stages. `end_run` stops its steps. After the tree service has revoked its
//! bots, `finalize_run` archives it and frees its slot.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use copse_proto::v1::{self, AttemptEnd, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::{self, RETENTION, StoredMessage},
            records::{
                Failure, FinalRunState, LastRun, NodeState, NoticePayload, NoticeSubject, Phase,
                Run, RunResult,
            },
            view,
            watch_events::build_run_change,
        },
    },
    ids::{HostId, RunId, StepId},
    node_kind::NodeKind,
};

impl Engine {
    /// Stops `run`. A run that is already releasing keeps its outcome.
    pub fn stop_run(&mut self, cx: &mut Cx, run: &RunId) {
        if self.runs().contains_key(run) {
            let failure = Failure::for_stop(
                FailureCode::Stopped,
                "the run was stopped",
                cx.get_actor_name(),
            );
            self.end_run(cx, run, failure);
        }
    }

    /// Fails the run of `step` with `failure`. The attempt of `step`, if any, must already be
    /// recorded.
    pub(crate) fn fail_run_at(&mut self, cx: &mut Cx, step: &StepId, failure: Failure) {
        self.set_node_state(cx, step, NodeState::Failed);
        self.end_run(cx, &step.run, failure);
    }

    pub(crate) fn end_run(&mut self, cx: &mut Cx, id: &RunId, result: impl Into<RunResult>) {
        let run = self.runs()[id].clone();
        if let Phase::Releasing(_) = run.phase {
            return;
        }
        let (failure, halt) = match result.into() {
            RunResult::Done | RunResult::Halted(_)
                if let Some(failure) = self.check_final_usage(id) =>
            {
                (Some(failure), None)
            }
            RunResult::Done => (None, None),
            RunResult::Halted(halt) => (None, Some(halt)),
            RunResult::Failed(failure) => (Some(failure), None),
        };
        if let Some(failure) = &failure {
            let reason = match &failure.node {
                Some(node) => &format!("the run failed at {node}"),
                None => &failure.text,
            };
            self.fail_active_steps(cx, id, reason);
            self.archive_retry_state(cx, id);
        }
        self.close_child_groups(cx, id);
        let outputs = match failure {
            Some(_) => BTreeMap::new(),
            None => self
                .get_run_graph(id)
                .collect_run_outputs(|node| self.get_outputs(id, node)),
        };
        let partial_work = match failure {
            Some(_) if self.get_run_graph(id).is_delegation() => self.describe_partial_work(id),
            _ => String::new(),
        };
        self.record_run_end(cx, id, failure.as_ref(), halt.as_ref());
        let stopped_by = failure
            .as_ref()
            .and_then(|failure| failure.stopped_by.clone());
        let final_state = FinalRunState {
            ended_at: cx.now(),
            leased_nodes: self.list_leased_nodes(id),
            bots_by_host: self.group_bots_by_host(id),
            progress: v1::Run {
                failure: failure.map(|failure| view::build_failure(failure, cx.now())),
                stopped_by: stopped_by.unwrap_or_default().into(),
                halt,
                outputs,
                ..self.build_progress_view(id)
            },
        };
        self.archive_log(cx, id, &final_state.progress);
        self.archive_based_prompts(cx, id);
        self.put_run_usage(cx, id, None);
        self.delete_nodes(cx, id);
        self.put_base_prompts(cx, id, None);
        if let Phase::Queued { .. } = run.phase {
            // A queued run has no bots, so the tree service has no release to confirm.
            let run = self.unarchive_brief(cx, id);
            self.finalize_run(cx, id, &run, &final_state);
        } else {
            self.set_phase(cx, id, Phase::Releasing(Box::new(final_state)));
            self.record_child_result(cx, id, &partial_work);
        }
    }

    fn fail_active_steps(&mut self, cx: &mut Cx, run: &RunId, reason: &str) {
        for node in self.indexes().active.clone_keys(run) {
            let step = StepId::new(run, &node);
            self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, reason);
            self.set_node_state(cx, &step, NodeState::Failed);
        }
    }

    /// Skips every node of `run` that is not done, and withdraws their attempts with `reason`.
    pub(crate) fn skip_unfinished_nodes(&mut self, cx: &mut Cx, run: &RunId, reason: &str) {
        for node in self.get_run_graph(run).nodes() {
            let step = StepId::new(run, &node.id);
            if !matches!(self.get_node_state(&step), NodeState::Done(_)) {
                self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, reason);
                self.set_node_state(cx, &step, NodeState::Skipped);
            }
        }
    }

    fn group_bots_by_host(&self, run: &RunId) -> BTreeMap<HostId, Vec<String>> {
        let mut bots = BTreeMap::<_, Vec<_>>::new();
        let graph = self.get_run_graph(run);
        for (id, node) in self.nodes().entries(run) {
            // A command has no bot and a tree bot is not leased, but their hosts still receive the
            // run's release.
            let is_unleased = node.iteration.turns.is_some()
                || graph
                    .get_node(id.as_str())
                    .is_some_and(|node| node.kind == NodeKind::Command);
            for host in &node.hosts {
                let bot = (!is_unleased).then(|| StepId::new(run, id).bot_id());
                bots.entry(host.clone()).or_default().extend(bot);
            }
        }
        bots
    }

    /// Archives a run whose bots are revoked, and passes its slot to the next run.
    pub(crate) fn finalize_run(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        run: &Run,
        final_state: &FinalRunState,
    ) {
        let record = view::build_finished_run(id, run, final_state);
        let mut child_hosts = BTreeSet::new();
        self.update_workspace(cx, id, |workspace| {
            child_hosts = mem::take(workspace).child_hosts
        });
        child_hosts.retain(|host| !final_state.bots_by_host.contains_key(host));
        let no_bots = Vec::new();
        let child_host_bots = child_hosts.iter().map(|host| (host, &no_bots));
        for (host, bots) in final_state.bots_by_host.iter().chain(child_host_bots) {
            let release = v1::Release {
                run_id: record.id.clone(),
                bot_ids: bots.clone(),
                status: record.status,
            };
            self.enqueue_notice(
                cx,
                host,
                NoticeSubject::Run(id.clone()),
                NoticePayload::Release(release),
            );
        }
        let expiry = Some(final_state.ended_at + RETENTION);
        let record = StoredMessage(record);
        cx.save_archive_row(archive::get_run_key(id), &record, expiry);
        let summary = StoredMessage(view::summarize_run(record.0));
        cx.emit_event(build_run_change(summary.0.clone()));
        self.notify_run_end(cx, &summary.0);
        self.put_run(cx, id, None);
        self.delete_child_rows(cx, id, run);
        if let Some(parent) = &run.parent {
            let key = archive::get_children_prefix(&parent.step.run).with_part(id);
            cx.save_archive_row(key, &summary, None);
        }
        self.index_for_purge(cx, (id, run), &summary, expiry);
        // An item, a delegated child and a deleted workflow have no history and no lane.
        let has_history = match run.derived_graph {
            Some(_) => run.parent.is_none(),
            None => self.workflows().contains_key(&run.workflow),
        };
        if !has_history {
            return;
        }
        // A deleted workflow's run is not added to the history of a later workflow with the same
        // id.
        if self.deleted_versions().get(&run.workflow) >= Some(&summary.0.workflow_version) {
            return self.fill_slots(cx, &run.workflow);
        }
        cx.save_archive_row(self.get_history_key(&run.workflow, id), &summary, expiry);
        if run.parent.is_some() {
            return self.fill_slots(cx, &run.workflow);
        }
        let ended_key = archive::get_ended_runs_prefix(summary.0.status()).with_part(id);
        cx.save_archive_row(ended_key, &run.workflow, expiry);
        if run.started_at.is_some() && run.derived_graph.is_none() {
            let last_run = LastRun {
                ended_at: final_state.ended_at,
                summary: summary.0,
            };
            self.put_last_run(cx, &run.workflow, Some(last_run));
        }
        self.fill_slots(cx, &run.workflow);
    }
}
