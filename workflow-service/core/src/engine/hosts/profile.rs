//! Records which steps each live host can take, so that a step which none can take says so, and a
//! step whose hosts are paused does not time out.

use std::{sync::Arc, time::Duration};

use copse_core::Timestamp;

use super::{heartbeat::MAX_HEARTBEATS, poll::Poll};
use crate::{
    engine::{Cx, Engine, state::records::HostProfile},
    ids::HostId,
    requirements::Capabilities,
};

/// How long a host without a heartbeat counts as live after a poll. A poll renews the profile only
/// after half of this, so that most polls write no row.
const PROFILE_LIFETIME: Duration = Duration::from_mins(5);
/// The maximum number of profiles of hosts without a heartbeat, in addition to one for each
/// heartbeat. A host beyond it still takes steps.
const MAX_EXPIRING_PROFILES: usize = MAX_HEARTBEATS;

impl Poll {
    /// Returns whether the poll may write its host's heartbeat or profile.
    pub fn registers_host(&self) -> bool {
        self.heartbeat_timeout.is_some()
            || self.filter.workspace_root_id.is_some()
            || self.filter.capabilities != Capabilities::default()
    }
}

impl Engine {
    pub(super) fn record_host_profile(&mut self, cx: &mut Cx, poll: &Poll) {
        let old_profile = self.host_profiles().get(&poll.host);
        let filter = match old_profile {
            // A poll for notices need not repeat the filter.
            Some(profile) if poll.max_steps == 0 || *profile.filter == poll.filter => None,
            None if poll.max_steps == 0 || !poll.registers_host() => return,
            _ => Some(Arc::new(poll.filter.clone())),
        };
        let renewal_time = cx.now() + PROFILE_LIFETIME / 2;
        let expires_at = old_profile.and_then(|profile| profile.expires_at);
        if filter.is_some() || expires_at.is_some_and(|expires_at| expires_at < renewal_time) {
            self.update_host_profile(cx, &poll.host, |profile| {
                if let Some(filter) = filter {
                    profile.filter = filter;
                }
            });
        }
    }

    /// Records that `host` takes no step for one of its agents before `until`.
    pub(crate) fn pause_host(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        until: Timestamp,
        reason: &str,
    ) {
        self.update_host_profile(cx, host, |profile| {
            if profile.paused_until < Some(until) {
                (profile.paused_until, profile.pause_reason) = (Some(until), Some(reason.into()));
            }
        });
    }

    pub(super) fn is_host_paused(&self, host: &HostId) -> bool {
        let profile = self.host_profiles().get(host);
        profile.is_some_and(|profile| profile.pause_reason.is_some())
    }

    /// Ends the pause of `host`, or else deletes its expired profile. A host that is executing a
    /// step need not poll, so its profile is renewed.
    pub(crate) fn handle_profile_deadline(&mut self, cx: &mut Cx, host: &HostId) {
        if self.is_host_paused(host)
            || self.indexes().assigned_steps.count(host) > 0
            || self.heartbeats().contains_key(host)
        {
            self.update_host_profile(cx, host, |profile| profile.pause_reason = None);
        } else {
            self.put_host_profile(cx, host, None);
        }
    }

    /// Applies `update_fn` to the profile of `host`, and renews the profile.
    fn update_host_profile(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        update_fn: impl FnOnce(&mut HostProfile),
    ) {
        let has_heartbeat = self.heartbeats().contains_key(host);
        let is_full = self.host_profiles().len() >= self.heartbeats().len() + MAX_EXPIRING_PROFILES;
        let mut profile = match self.host_profiles().get(host) {
            Some(profile) => HostProfile::clone(profile),
            None if is_full && !has_heartbeat => return,
            None => HostProfile::default(),
        };
        update_fn(&mut profile);
        let active_at = profile.paused_until.unwrap_or_default().max(cx.now());
        profile.expires_at = (!has_heartbeat).then(|| active_at + PROFILE_LIFETIME);
        self.put_host_profile(cx, host, Some(profile));
    }
}
