//! Finds the live hosts that can take a step. The cost is linear in the number of distinct
//! filters, not in the number of hosts.

use std::sync::Arc;

use copse_core::Timestamp;
use copse_proto::v1;

use super::{
    Engine,
    records::{HostProfile, NodeRun, NodeState, Run, StepFilter},
};
use crate::{
    ids::{HostId, RunId, WorkflowId},
    requirements::Requirements,
};

impl Engine {
    /// Returns whether a live host is known to poll for a step of `run` with `requirements`.
    pub(crate) fn has_capable_host(
        &self,
        run: &RunId,
        requirements: Option<&Requirements>,
    ) -> bool {
        self.list_candidate_filters(run)
            .any(|filter| filter.capabilities.satisfies(requirements))
    }

    /// Returns the end of the pause, and the profile, of each host that has reported `retry_later`
    /// and that could otherwise take a step of `run` with `requirements`. For hosts with equal
    /// filters, it returns only the latest pause.
    pub(crate) fn list_host_pauses<'a>(
        &'a self,
        run: &RunId,
        requirements: Option<&'a Requirements>,
    ) -> impl Iterator<Item = (Timestamp, &'a HostProfile)> + use<'a> {
        let (filters, run) = (self.list_candidate_filters(run), &self.runs[run]);
        filters
            .filter(move |filter| filter.capabilities.satisfies_with_any_agent(requirements))
            .filter_map(move |filter| {
                let host: &HostId = match &run.constraint.host {
                    Some(host) => host,
                    None => &self.indexes.host_pauses.last(filter)?.1,
                };
                let profile = self.host_profiles.get(host)?;
                Some((profile.paused_until?, profile.as_ref()))
            })
    }

    /// Returns the filters of the live hosts to which the steps of `run` may be offered.
    fn list_candidate_filters<'a>(
        &'a self,
        run: &RunId,
    ) -> impl Iterator<Item = &'a Arc<StepFilter>> + use<'a> {
        let root_id = self.get_bound_workspace(run).map(|(root_id, _)| root_id);
        let run = &self.runs[run];
        let bound_host = run.constraint.host.as_ref();
        let bound_profile = bound_host.and_then(|host| self.host_profiles.get(host));
        let first_filter = Arc::new(StepFilter {
            workspace_root_id: root_id.cloned(),
            ..StepFilter::default()
        });
        let shared_filters = self
            .indexes
            .hosts_by_filter
            .iter_groups_from(first_filter)
            .map(|(filter, _)| filter)
            .take_while(move |filter| {
                bound_host.is_none()
                    && (root_id.is_none() || filter.workspace_root_id.as_ref() == root_id)
            })
            .filter(|filter| !filter.is_reserved_only);
        bound_profile
            .map(|profile| &profile.filter)
            .into_iter()
            .chain(shared_filters)
            .filter(|filter| self.includes_run(filter, run))
    }

    /// Returns whether `filter` includes the workflow of `run` or of an ancestor.
    fn includes_run(&self, filter: &StepFilter, run: &Run) -> bool {
        let is_in_lineage = |workflow: &WorkflowId| {
            let mut ancestors = run
                .parent
                .iter()
                .flat_map(|parent| self.iter_lineage(&parent.step.run));
            run.workflow == *workflow
                || ancestors.any(|(_, ancestor)| ancestor.workflow == *workflow)
        };
        let mut graphs = filter
            .workflows
            .iter()
            .filter_map(|name| self.find_workflow(name));
        filter.workflows.is_empty() || graphs.any(|graph| is_in_lineage(&graph.id))
    }

    /// Returns the `RunNode.wait` of `node` if it is ready and no live host can take it.
    pub(crate) fn build_host_wait(&self, id: &RunId, node: &NodeRun) -> Option<v1::NodeWait> {
        let NodeState::Ready {
            workflow,
            deadline,
            requirements,
            ..
        } = &node.state
        else {
            return None;
        };
        let requirements = requirements.as_deref();
        if node.constraint.is_paused || self.has_capable_host(id, requirements) {
            return None;
        }
        let pause = self
            .list_host_pauses(id, requirements)
            .filter_map(|(until, profile)| Some((until, profile.pause_reason.as_ref()?)))
            .min();
        let (text, until) = if let Some((until, reason)) = pause {
            (
                format!("every host that can take the step is paused: {reason}"),
                until,
            )
        } else if let Some(wait) = self.build_workspace_wait(id, requirements, *deadline) {
            return Some(wait);
        } else {
            // A host without a profile satisfies the default requirements, and a host polls for a
            // reserved run only after it has started the run.
            let may_have_unknown_host = requirements.is_none() || node.constraint.is_reserved;
            if may_have_unknown_host && self.list_candidate_filters(id).next().is_none() {
                return None;
            }
            let flags = Requirements::format_flags(requirements);
            let text = match &node.constraint.host {
                Some(host) => format!(
                    "the run is bound to host {host}, and the step needs a host with {flags}"
                ),
                None => format!(
                    "no live host can take the step; start one that polls {workflow} with {flags}"
                ),
            };
            (text, *deadline)
        };
        Some(v1::NodeWait {
            cause: v1::WaitCause::Host.into(),
            text,
            until: Some(until.into()),
        })
    }
}
