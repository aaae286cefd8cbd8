//! The stored record of one run's lease.

use std::sync::Arc;

use copse_core::Identity;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Context, Roster, ids::RunId, keys};

/// The lease of one run: all of its bots, stored in one row.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    #[serde(rename = "version")]
    pub(crate) version: u64,
    /// The leased bots, sorted by node.
    #[serde(rename = "bots")]
    bots: Vec<LeasedBot>,
    /// The run's caller and its graph's authors. A connector that any of them has disabled is
    /// denied to every leased bot.
    #[serde(rename = "capped_by")]
    pub(crate) capped_by: Vec<Identity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeasedBot {
    #[serde(rename = "node")]
    pub node: SmolStr,
    #[serde(rename = "connectors")]
    pub connectors: Vec<SmolStr>,
}

impl Lease {
    pub fn new(version: u64, mut bots: Vec<LeasedBot>, capped_by: Vec<Identity>) -> Self {
        bots.sort_unstable_by(|a, b| a.node.cmp(&b.node));
        Self {
            version,
            bots,
            capped_by,
        }
    }

    pub(crate) fn find_bot(&self, node: &str) -> Option<&LeasedBot> {
        let index = self.bots.binary_search_by(|bot| (*bot.node).cmp(node));
        index.ok().map(|index| &self.bots[index])
    }

    pub(crate) fn list_connectors(&self) -> impl Iterator<Item = &str> {
        self.bots
            .iter()
            .flat_map(|bot| &bot.connectors)
            .map(SmolStr::as_str)
    }
}

impl Roster {
    pub(crate) fn save_lease(&mut self, cx: &mut Context, run_id: &RunId, lease: &Arc<Lease>) {
        cx.save_row(keys::build_lease_key(run_id), lease);
        self.leases.insert(run_id.clone(), lease.clone());
    }

    /// Deletes the lease of `run_id`, and returns whether it existed.
    pub(crate) fn delete_lease(&mut self, cx: &mut Context, run_id: &RunId) -> bool {
        let had_lease = self.leases.remove(run_id).is_some();
        if had_lease {
            cx.delete_row(keys::build_lease_key(run_id));
        }
        had_lease
    }
}
