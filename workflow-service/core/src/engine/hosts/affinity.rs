//! Host affinity: binds a run to the host that received its first step, or for which it was
//! reserved.

use copse_proto::v1::{self, FailureCode};

use crate::{
    engine::{Cx, Engine, state::records::Failure},
    graph::Graph,
    ids::{HostId, RunId},
};

impl Engine {
    /// Binds a `same_host` run to `host` at its first offer, so that its parallel steps are not
    /// dispatched to other hosts. A descendant's offer binds it too, and with it all descendants.
    pub(crate) fn bind_run(&mut self, cx: &mut Cx, run: &RunId, graph: &Graph, host: &HostId) {
        let record = &self.runs()[run];
        if record.constraint.host.is_some()
            || !graph.definition.same_host && record.parent.is_none()
        {
            return;
        }
        let mut lineage: Vec<_> = self.iter_lineage(run).collect();
        while let Some((id, ancestor)) = lineage.last()
            && !self
                .find_run_graph(id, ancestor)
                .is_some_and(|graph| graph.definition.same_host)
        {
            lineage.pop();
        }
        let ids: Vec<_> = lineage
            .into_iter()
            .rev()
            .map(|(id, _)| id.clone())
            .collect();
        for id in ids {
            if self.runs()[&id].constraint.host.is_none() {
                self.update_constraint(cx, &id, |run| run.constraint.host = Some(host.clone()));
            }
            // The timer would fire after the other polls of this commit.
            for step in self.list_open_child_groups(&id) {
                self.propagate_constraint(cx, &step);
            }
        }
    }

    /// Reserves the newly started `run` for `host`.
    pub fn reserve_run(&mut self, cx: &mut Cx, run: &mut v1::Run, host: &HostId) {
        self.update_constraint(cx, &RunId::new(&run.id), |run| {
            (run.constraint.host, run.constraint.is_reserved) = (Some(host.clone()), true);
        });
        run.host_id = host.to_string();
    }

    /// Fails the runs that are reserved for the lost `host`, and unbinds its other runs.
    pub(super) fn release_bound_runs(&mut self, cx: &mut Cx, host: &HostId, reason: &str) {
        let mut runs = self.indexes().bound_runs.clone_keys(host);
        runs.retain(|run| !self.is_bound_with_parent(run));
        for run in runs {
            if self.runs()[&run].constraint.is_reserved {
                let failure = Failure::for_run(FailureCode::HostLost, reason);
                self.end_run(cx, &run, failure);
            } else {
                self.unbind_run(cx, &run);
            }
        }
    }

    /// Returns whether `run` has its parent's host, in which case only the parent can change it.
    fn is_bound_with_parent(&self, run: &RunId) -> bool {
        let mut hosts = self.iter_lineage(run).map(|(_, run)| &run.constraint.host);
        let own_host = hosts.next();
        own_host == hosts.next()
    }

    /// Unbinds `run`, and the ancestors from which it has its host.
    pub(crate) fn unbind_lineage(&mut self, cx: &mut Cx, run: &RunId) {
        if self.is_bound_with_parent(run)
            && let Some(parent) = self.runs()[run].parent.clone()
        {
            self.unbind_lineage(cx, &parent.step.run);
        }
        self.unbind_run(cx, run);
    }

    pub(crate) fn unbind_run(&mut self, cx: &mut Cx, run: &RunId) {
        let constraint = &self.runs()[run].constraint;
        if constraint.host.is_some() && !constraint.is_reserved && !self.is_bound_with_parent(run) {
            self.update_constraint(cx, run, |run| run.constraint.host = None);
        }
    }

    /// Unbinds `run` if no host has accepted any of its steps.
    pub(crate) fn unbind_if_never_dispatched(&mut self, cx: &mut Cx, run: &RunId) {
        let has_dispatched_step = self.nodes().entries(run).any(|(_, node)| {
            node.state.get_host_assignment().is_some()
                || (node.attempt_count > 0 && !node.hosts.is_empty())
        });
        if !has_dispatched_step && self.child_rows().groups.count(run) == 0 {
            self.unbind_run(cx, run);
        }
    }

    /// Returns whether `run` is bound to a host without a heartbeat, whose failure cannot be
    /// detected.
    pub(crate) fn is_bound_without_heartbeat(&self, run: &RunId) -> bool {
        let host = self.runs()[run].constraint.host.as_ref();
        host.is_some_and(|host| !self.heartbeats().contains_key(host))
    }
}
