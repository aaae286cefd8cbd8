use std::{sync::Arc, time::Duration};

use super::fixture::RosterFixture;
use crate::roster::{
    policy::RELEASE_RETENTION,
    state::{Lease, LeasedBot},
};

impl RosterFixture {
    pub fn grant_lease(&mut self, run_id: &str, version: u64, nodes: &[&str]) {
        let bots = nodes.iter().map(|&node| LeasedBot {
            node: node.into(),
            connectors: Vec::new(),
        });
        let lease = Arc::new(Lease::new(version, bots.collect(), Vec::new()));
        let result = self.0.write(|roster, cx| {
            roster.grant_lease(cx, &run_id.into(), &lease);
            Ok(())
        });
        result.unwrap();
    }

    pub fn release_lease(&mut self, run_id: &str) {
        let result = self.0.write(|roster, cx| {
            roster.release_lease(cx, &run_id.into());
            Ok(())
        });
        result.unwrap();
    }
}

#[test]
fn only_a_newer_version_replaces_a_lease() {
    let mut fixture = RosterFixture::new("");
    fixture.grant_lease("r", 1, &["z", "a"]);
    assert!(fixture.get_roster().is_leased("r", "z") && fixture.get_roster().is_leased("r", "a"));
    fixture.grant_lease("r", 3, &["b"]);
    fixture.grant_lease("r", 2, &["a"]);
    assert!(fixture.get_roster().is_leased("r", "b") && !fixture.get_roster().is_leased("r", "a"));
}

#[test]
fn a_lease_that_arrives_after_the_release_is_ignored() {
    let mut fixture = RosterFixture::new("");
    fixture.grant_lease("ended", 1, &["a"]);
    fixture.release_lease("ended");
    fixture.release_lease("never-leased");
    fixture
        .0
        .advance_clock(RELEASE_RETENTION - Duration::from_secs(1));
    fixture.grant_lease("ended", 2, &["a"]);
    fixture.grant_lease("never-leased", 1, &["a"]);
    assert!(fixture.get_roster().leases().is_empty());
}
