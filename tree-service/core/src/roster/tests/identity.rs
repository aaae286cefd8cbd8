use std::time::Duration;

use copse_core::Identity;
use copse_proto::v1::ResolveBotsRequest;

use super::fixture::RosterFixture;
use crate::roster::{caller::Caller, state::ArchiveReason};

#[test]
fn each_registration_after_a_removal_is_a_new_incarnation_even_at_the_same_time() {
    let mut fixture = RosterFixture::new("Chief{Dev}");
    let first_identity = fixture.get_roster().get_identity("Dev");
    fixture.add_bot("Dev");
    assert_eq!(fixture.get_roster().get_identity("Dev"), first_identity);
    fixture.remove_bot("Dev");
    fixture.add_bot("Dev");
    for stale_identity in [first_identity, Identity::from("Dev")] {
        assert!(
            fixture
                .get_roster()
                .get_bot_by_identity(&stale_identity)
                .is_none()
        );
    }
}

#[test]
fn resolve_bots_returns_ancestors_and_suggests_only_within_its_scope() {
    let fixture = RosterFixture::new("Chief{Lead{Tester}, Painter}");
    let resolve_reference = |reference: &str, scope: &str| {
        let request = ResolveBotsRequest {
            bots: vec![reference.into()],
            suggestion_scope: Some(scope.into()),
            ..Default::default()
        };
        fixture.get_roster().resolve_bots(&request).remove(0)
    };
    let ancestors = ["Lead", "Chief"].map(|id| (&fixture.get_roster().get_identity(id)).into());
    assert_eq!(resolve_reference("tester", "").ancestors, ancestors);
    for (scope, expected) in [("", "Tester"), ("Lead", "Tester"), ("Painter", "")] {
        assert_eq!(resolve_reference("Testr", scope).suggestion, expected);
    }
}

#[test]
fn a_restored_bot_is_not_placed_under_a_new_bot_with_its_former_parents_id() {
    let mut fixture = RosterFixture::new("Chief{Lead{Tester}}");
    let archive_result = fixture.run_transaction(|transaction| {
        transaction.archive_bot(&"Tester".into(), ArchiveReason::Idle);
        Ok(())
    });
    archive_result.unwrap();
    fixture.remove_bot("Lead");
    fixture.0.advance_clock(Duration::from_secs(1));
    fixture.add_bot("Lead");
    fixture
        .run_transaction(|transaction| transaction.restore_bot(&Caller::Owner, "Tester", None))
        .unwrap();
    assert_eq!(
        fixture.get_bot("Tester").get_parent().unwrap().as_str(),
        "Chief"
    );
}
