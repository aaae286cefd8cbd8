//! Tests of `CreateTeam`.

use copse_proto::v1::ErrorReason;

use super::fixture::{
    RosterFixture, assert_error, build_max_children_patch, build_max_depth_patch,
};
use crate::roster::state::Trigger;

fn list_triggers(fixture: &RosterFixture) -> Vec<Trigger> {
    fixture
        .get_roster()
        .list_reorgs()
        .map(|reorg| reorg.trigger)
        .collect()
}

#[test]
fn a_new_team_occupies_one_slot_and_a_retry_changes_nothing() {
    let mut fixture = RosterFixture::new("Chief");
    let members = ["Dev", "Test", "Maintenance", "Repo"];
    fixture.create_team("Chief", "FlyBot", &members).unwrap();
    let initial_roster = fixture.get_roster().clone();
    let retry_allocation = fixture.create_team("Chief", "flybot", &members).unwrap();
    assert!(retry_allocation.lead.unwrap().is_reused);
    assert!(
        retry_allocation
            .members
            .into_iter()
            .all(|member| member.unwrap().is_reused)
    );
    assert_eq!(*fixture.get_roster(), initial_roster);
    assert_eq!(
        fixture.format_tree(),
        "Chief{FlyBot Lead{Dev, Test, Maintenance, Repo}}"
    );
    assert_eq!(list_triggers(&fixture), []);
}

#[test]
fn every_name_conflict_is_reported_and_nothing_is_written() {
    let mut fixture = RosterFixture::new("Chief{Acme{Dev, Test}}; !FlyBot Lead")
        .with_roles(&["Dev: Builds Acme", "Test: Tests Acme"]);
    let initial_roster = fixture.get_roster().clone();
    let members = ["Dev: Builds FlyBot", "Docs", "Test: Tests FlyBot"];
    for existing_path in [
        "Chief > Acme > Dev",
        "Chief > Acme > Test",
        "by \"FlyBot Lead",
    ] {
        let result = fixture.create_team("", "FlyBot", &members);
        assert_error(result, ErrorReason::NameTaken, existing_path);
    }
    assert_eq!(*fixture.get_roster(), initial_roster);
}

#[test]
fn a_bot_that_is_named_for_the_team_or_coordinates_it_leads_it() {
    for (initial_tree, expected_tree) in [
        ("Chief{FlyBot}", "Chief{FlyBot{Dev, Test}}"),
        ("Chief{A{FlyBot Lead}}", "Chief{A{FlyBot Lead{Dev, Test}}}"),
        ("Chief{FlyBot Ops{B}}", "Chief{FlyBot Ops{B, Dev, Test}}"),
    ] {
        let mut fixture = RosterFixture::new(initial_tree);
        let lead = fixture
            .create_team("", "FlyBot", &["Dev", "Test"])
            .unwrap()
            .lead;
        assert_eq!(fixture.format_tree(), expected_tree);
        assert!(
            fixture
                .get_roster()
                .expect_bot(&lead.unwrap().id)
                .lead
                .is_some()
        );
    }
}

#[test]
fn teams_of_one_project_or_domain_keep_their_own_leads() {
    let mut fixture = RosterFixture::new("Chief");
    for (name, members) in [
        ("FlyBot Web", ["A", "B"]),
        ("FlyBot Mobile", ["C", "D"]),
        ("FlyBot", ["E", "F"]),
        ("Life", ["G", "H"]),
        ("Kitchen", ["I", "J"]),
        ("Night Desk", ["K", "L"]),
    ] {
        let lead = fixture.create_team("", name, &members).unwrap().lead;
        assert!(!lead.unwrap().is_reused, "{name}");
        assert!(
            fixture
                .create_team("", name, &members)
                .unwrap()
                .lead
                .unwrap()
                .is_reused
        );
    }
}

#[test]
fn a_reused_sibling_frees_its_slot_for_the_lead() {
    let mut fixture =
        RosterFixture::new("Chief{Dev, Other{Test}}").with_settings(build_max_children_patch(2));
    fixture.create_team("", "FlyBot", &["Dev", "Test"]).unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Other{Test}, FlyBot Lead{Dev}}"
    );
    assert_eq!(list_triggers(&fixture), [Trigger::Team]);
}

#[test]
fn a_reused_sibling_that_would_exceed_max_depth_is_not_moved() {
    let mut fixture =
        RosterFixture::new("Chief{Dev{Intern}}").with_settings(build_max_depth_patch(3));
    fixture.create_team("", "FlyBot", &["Dev", "Test"]).unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Dev{Intern}, FlyBot Lead{Test}}"
    );
}

#[test]
fn members_that_exceed_capacity_get_individual_errors() {
    let mut fixture =
        RosterFixture::new("Chief{FlyBot{Art}}").with_settings(build_max_children_patch(2));
    let mut members = fixture
        .create_team("", "FlyBot", &["Dev", "Test"])
        .unwrap()
        .members;
    assert_error(members.remove(1), ErrorReason::LevelFull, "\"Test\"");
    assert_eq!(fixture.format_tree(), "Chief{FlyBot{Art, Dev}}");
}

#[test]
fn a_new_lead_is_never_left_without_members() {
    let members = ["Dev", "Test"];
    let mut fixture = RosterFixture::new("Chief").with_settings(build_max_depth_patch(2));
    let result = fixture.create_team("", "FlyBot", &members);
    assert_error(result, ErrorReason::TooDeep, "max_depth is 2");

    let mut fixture = RosterFixture::new("Chief{Acme{Dev, Test}}");
    assert_eq!(
        fixture.create_team("", "FlyBot", &members).unwrap().lead,
        None
    );
    assert_eq!(fixture.format_tree(), "Chief{Acme{Dev, Test}}");
}

#[test]
fn a_team_needs_a_slot_and_must_fit_one_level() {
    let mut fixture = RosterFixture::new("Chief{A, B}").with_settings(build_max_children_patch(2));
    let result = fixture.create_team("", "FlyBot", &["Dev", "Test"]);
    assert_error(result, ErrorReason::LevelFull, "\"FlyBot Lead\" cannot go");
    let result = fixture.create_team("A", "FlyBot", &["Dev", "Test", "Docs"]);
    assert_error(result, ErrorReason::LevelFull, "has 3 members");
}
