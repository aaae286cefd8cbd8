//! Tracks each host's liveness, and withdraws its steps when it times out or leaves.

use std::time::Duration;

use copse_core::{Result, limit};
use copse_proto::v1::{AttemptEnd, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Heartbeat, NodeState},
    },
    ids::HostId,
};

pub(crate) const MAX_HEARTBEATS: usize = 20_000;

impl Engine {
    /// Records a contact from `host`. If `timeout` is set, it becomes the host's heartbeat timeout.
    pub(crate) fn record_heartbeat(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let stored_heartbeat = self.heartbeats().get(host).map(AsRef::as_ref);
        let Some(timeout) =
            timeout.or(stored_heartbeat.map(|stored_heartbeat| stored_heartbeat.timeout))
        else {
            return Ok(());
        };
        if stored_heartbeat.is_none() {
            let (host_count, hint) = (
                self.heartbeats().len() + 1,
                "call Leave for those that are gone",
            );
            limit::check_stored_count("hosts with a heartbeat", host_count, MAX_HEARTBEATS, hint)?;
        }
        let last_contact_at = cx.now();
        let heartbeat = Heartbeat {
            timeout,
            last_contact_at,
        };
        if stored_heartbeat != Some(&heartbeat) {
            self.put_heartbeat(cx, host, Some(heartbeat));
        }
        Ok(())
    }

    pub fn remove_host(&mut self, cx: &mut Cx, host: &HostId) {
        self.handle_host_loss(cx, host, "left");
        for subject in self.notices().clone_keys(host) {
            self.put_notice(cx, host, subject, None);
        }
    }

    /// Ends the attempts of a lost host. A dispatched step may have had side effects, so it fails
    /// instead of being reassigned.
    pub(crate) fn handle_host_loss(&mut self, cx: &mut Cx, host: &HostId, cause: &str) {
        let reason = format!("host {host} {cause}");
        self.release_bound_runs(cx, host, &reason);
        for step in self.indexes().assigned_steps.clone_keys(host) {
            // Failing an earlier step can end its run, which withdraws that run's other steps from
            // `host`.
            if self.indexes().assigned_steps.get(host, &step).is_none() {
                continue;
            }
            self.contain_run_panic(cx, &step.run, |engine, cx| {
                if let NodeState::Offered(_) = engine.get_node_state(&step) {
                    engine.record_missed_offer(cx, &step, AttemptEnd::Lapsed, &reason);
                } else {
                    engine.withdraw_step(cx, &step, AttemptEnd::HostLost, &reason);
                    engine.fail_step(cx, &step, FailureCode::HostLost, reason.clone(), &reason);
                }
            });
        }
        if let Some(profile) = self.host_profiles().get(host).cloned() {
            self.put_host_profile(cx, host, None);
            if let Some(root_id) = &profile.filter.workspace_root_id {
                self.record_workspace_host_loss(cx, root_id);
            }
        }
        if self.heartbeats().contains_key(host) {
            self.put_heartbeat(cx, host, None);
        }
    }
}
