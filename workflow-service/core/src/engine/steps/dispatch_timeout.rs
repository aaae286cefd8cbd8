//! Times out a ready step that no host takes.

use copse_proto::v1::{FailureCode, WaitCause};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState},
    },
    ids::StepId,
    requirements::Requirements,
};

impl Engine {
    /// Extends the deadline of a ready step while a host can be expected to take it, and otherwise
    /// fails the run. The deadline is extended only here, so that a host's activity does not update
    /// every ready step.
    pub(crate) fn handle_dispatch_timeout(&mut self, cx: &mut Cx, step: &StepId) {
        let NodeState::Ready {
            requirements,
            had_capable_host,
            ..
        } = self.get_node_state(step).clone()
        else {
            unreachable!("only a ready step has a dispatch timeout");
        };
        let (requirements, graph) = (requirements.as_deref(), self.get_run_graph(&step.run));
        let pause_end = self
            .list_host_pauses(&step.run, requirements)
            .map(|(until, _)| until)
            .max();
        let has_capable_host =
            requirements.is_some() && self.has_capable_host(&step.run, requirements);
        let workspace = self
            .get_bound_workspace(&step.run)
            .map(|(_, workspace)| workspace);
        let mut served_at = match requirements {
            // The hosts that serve the workflow may all be in other workspace roots.
            _ if workspace.is_some() && self.has_capable_host(&step.run, requirements) => {
                Some(cx.now())
            }
            _ if workspace.is_some() => workspace.and_then(|workspace| workspace.host_lost_at),
            None => self.get_served_time(&step.run),
            // The hosts that serve the workflow may all lack the requirements. `had_capable_host`
            // covers a host that is restarting at this instant.
            Some(_) => (has_capable_host || had_capable_host).then(|| cx.now()),
        };
        // This timeout is the only way to detect the loss of a host that has no heartbeat.
        if self.is_bound_without_heartbeat(&step.run) && pause_end <= Some(cx.now()) {
            if self.runs()[&step.run].constraint.is_reserved {
                let text = "the host that the run is reserved for did not take the step";
                return self.fail_with_timeout(cx, step, text.into());
            }
            self.unbind_lineage(cx, &step.run);
            served_at = Some(cx.now());
        }
        let extended_deadline = served_at
            .max(pause_end)
            .map(|time| time + graph.step_timeout());
        let Some(extended_deadline) = extended_deadline.filter(|&deadline| deadline > cx.now())
        else {
            let wait = self.build_host_wait(&step.run, self.get_node_run(&step.run, &step.node));
            let text = match (wait, requirements) {
                (Some(wait), _) if wait.cause() == WaitCause::Workspace => {
                    let failure =
                        Failure::at_node(&step.node, FailureCode::WorkspaceLost, wait.text);
                    return self.fail_run_at(cx, step, failure);
                }
                (Some(wait), _) => wait.text,
                (None, None) => format!("no host took the step; start one that polls {}", graph.id),
                (None, Some(_)) => format!(
                    "no host with {} took the step",
                    Requirements::format_flags(requirements)
                ),
            };
            return self.fail_with_timeout(cx, step, text);
        };
        self.update_node(cx, step, |node| {
            if let NodeState::Ready {
                deadline,
                had_capable_host,
                ..
            } = &mut node.state
            {
                (*deadline, *had_capable_host) = (extended_deadline, has_capable_host);
            }
        });
    }
}
