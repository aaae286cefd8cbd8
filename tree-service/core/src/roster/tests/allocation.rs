//! Tests of bot reuse, placement under a lead, and bursts.

use copse_core::Result;
use copse_proto::v1::ErrorReason;

use super::fixture::{
    RosterFixture, assert_error, build_max_children_patch, build_max_depth_patch, parse_caller,
};
use crate::roster::commands::{
    Allocation, BotPatch, Burst, NewChild, NewTeam, SettingsPatch, TeamAllocation,
};

/// Parses "Name: role". A `line` without a colon is both the name and the role.
pub fn parse_child(line: &str) -> NewChild {
    let (name, role) = line.split_once(": ").unwrap_or((line, line));
    NewChild {
        name: name.into(),
        role: role.into(),
        ..NewChild::default()
    }
}

impl RosterFixture {
    pub fn with_roles(mut self, roles: &[&str]) -> Self {
        for NewChild { name, role, .. } in roles.iter().copied().map(parse_child) {
            let patch = BotPatch {
                role: Some(role),
                ..BotPatch::default()
            };
            self.update_profile(&name, patch).unwrap();
        }
        self
    }

    pub fn request_child(&mut self, caller: &str, line: &str) -> Result<Allocation> {
        self.run_transaction(|transaction| {
            transaction.create_child(&parse_caller(caller), &parse_child(line))
        })
    }

    pub fn create_burst(&mut self, caller: &str, lines: &[&str]) -> Result<Burst> {
        let children: Vec<_> = lines.iter().copied().map(parse_child).collect();
        self.run_transaction(|transaction| {
            transaction.create_burst(&parse_caller(caller), &children)
        })
    }

    pub fn create_team(
        &mut self,
        caller: &str,
        name: &str,
        members: &[&str],
    ) -> Result<TeamAllocation> {
        let team = NewTeam {
            name: name.into(),
            members: members.iter().copied().map(parse_child).collect(),
            parent: None,
        };
        self.run_transaction(|transaction| transaction.create_team(&parse_caller(caller), &team))
    }
}

#[test]
fn a_bot_with_the_same_role_is_reused_at_any_depth() {
    let mut fixture = RosterFixture::new("Chief{Engineering{Tester}}")
        .with_settings(build_max_children_patch(1))
        .with_roles(&["Tester: Runs the tests and reports bugs"]);
    let initial_roster = fixture.get_roster().clone();
    let result = fixture.request_child("Chief", "tester bot: runs tests and reports any bugs");
    let Allocation { id, is_reused } = result.unwrap();
    let view = fixture
        .get_roster()
        .build_view_for_caller(&parse_caller("Chief"), &id);
    assert!(is_reused);
    assert_eq!((&*view.name, &*view.via), ("Tester", "Engineering"));
    assert_eq!(*fixture.get_roster(), initial_roster);
}

#[test]
fn a_name_with_a_different_number_creates_a_new_bot() {
    let mut fixture = RosterFixture::new("Chief{Worker 1}").with_roles(&["Worker 1: Does chores"]);
    assert!(
        !fixture
            .request_child("Chief", "Worker 2: Does chores")
            .unwrap()
            .is_reused
    );
    assert_eq!(fixture.format_tree(), "Chief{Worker 1, Worker 2}");
}

#[test]
fn only_descendants_of_the_caller_are_reused() {
    let mut fixture = RosterFixture::new("Chief{Tester, Cook}; !Editor");
    for (caller, name) in [
        ("Cook", "Tester Bot"),
        ("Cook", "Cook Bot"),
        ("", "Editor Bot"),
    ] {
        assert!(
            !fixture.request_child(caller, name).unwrap().is_reused,
            "{name}"
        );
    }
}

#[test]
fn an_existing_name_with_a_different_role_is_rejected() {
    let mut fixture =
        RosterFixture::new("Chief{Support}").with_roles(&["Support: Answers billing questions"]);
    let result = fixture.request_child("", "Ｓupport: Answers shipping questions");
    assert_error(result, ErrorReason::NameTaken, "Chief > Support");
}

#[test]
fn a_new_bot_is_placed_under_its_groups_lead() {
    let mut fixture = RosterFixture::new("Chief{Cooking}");
    fixture
        .create_team("Chief", "FlyBot", &["Dev", "Test"])
        .unwrap();
    fixture.request_child("Chief", "FlyBot Docs").unwrap();
    fixture.request_child("Chief", "Translator").unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Cooking, FlyBot Lead{Dev, Test, FlyBot Docs}, Translator}"
    );
}

#[test]
fn a_lead_is_skipped_for_a_peer_an_explicit_parent_or_another_branch() {
    let mut fixture = RosterFixture::new("Chief{Cooking}");
    fixture.create_team("", "FlyBot", &["Dev", "Test"]).unwrap();
    fixture.request_child("", "FlyBot Manager").unwrap();
    fixture.create_child("", "FlyBot Docs", "Chief").unwrap();
    fixture.request_child("Cooking", "FlyBot Snacks").unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Cooking{FlyBot Snacks}, FlyBot Lead{Dev, Test}, FlyBot Manager, FlyBot Docs}"
    );
}

#[test]
fn placement_falls_back_to_the_caller_when_the_lead_is_full() {
    let mut fixture = RosterFixture::new("Chief").with_settings(build_max_children_patch(2));
    fixture.create_team("", "FlyBot", &["Dev", "Test"]).unwrap();
    fixture.request_child("", "FlyBot Docs").unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{FlyBot Lead{Dev, Test}, FlyBot Docs}"
    );
    let result = fixture.request_child("", "FlyBot Repo");
    assert_error(result, ErrorReason::LevelFull, "limit reached");
}

#[test]
fn a_lead_inside_a_project_gets_no_bots_of_other_projects() {
    let mut fixture = RosterFixture::new("Chief");
    fixture
        .create_team("", "FlyBot", &["Docs", "Budget"])
        .unwrap();
    let lead = fixture.get_bot("FlyBot Lead").id.to_string();
    fixture
        .create_team(&lead, "Dev", &["Frontend", "Backend"])
        .unwrap();
    let id = fixture.request_child("", "Acme Deploy").unwrap().id;
    assert_eq!(fixture.get_roster().expect_bot(&id).get_depth(), 2);
}

#[test]
fn a_burst_gives_each_group_one_lead() {
    let mut fixture = RosterFixture::new("Chief");
    fixture
        .create_team("", "Dev", &["Frontend", "Backend"])
        .unwrap();
    let lines = [
        "FlyBot Test",
        "Garden",
        "FlyBot Repo",
        "Worker 1",
        "Worker 2",
    ];
    assert_eq!(
        fixture
            .create_burst("Chief", &lines)
            .unwrap()
            .new_leads
            .len(),
        1
    );
    let second_burst = fixture.create_burst("Chief", &["FlyBot Docs", "FlyBot Art"]);
    assert_eq!(second_burst.unwrap().new_leads, []);
    assert_eq!(
        fixture.format_tree(),
        "Chief{Dev Lead{Frontend, Backend}, Garden, Worker 1, Worker 2, \
         FlyBot Lead{FlyBot Test, FlyBot Repo, FlyBot Docs, FlyBot Art}}"
    );
    assert_eq!(fixture.get_roster().list_reorgs().count(), 0);
}

#[test]
fn a_member_of_a_burst_may_be_its_lead() {
    let mut fixture = RosterFixture::new("Chief");
    fixture
        .create_burst("", &["FlyBot Dev", "FlyBot Lead"])
        .unwrap();
    assert_eq!(fixture.format_tree(), "Chief{FlyBot Lead{FlyBot Dev}}");
}

#[test]
fn a_reused_bot_or_a_duplicate_request_does_not_count_toward_a_burst_group() {
    let mut fixture = RosterFixture::new("Chief{FlyBot Dev}");
    let lines = ["FlyBot Dev", "FlyBot Test", "FlyBot Test"];
    let outcomes = fixture
        .create_burst("", &lines)
        .unwrap()
        .outcomes
        .into_iter();
    let reuse_flags: Vec<_> = outcomes.map(|outcome| outcome.unwrap().is_reused).collect();
    assert_eq!(reuse_flags, [true, false, true]);
    assert_eq!(fixture.format_tree(), "Chief{FlyBot Dev, FlyBot Test}");

    fixture
        .create_burst("", &["Acme Dev", "Acme Dev", "Acme Art"])
        .unwrap();
    let role = &fixture.get_bot("Acme Lead").profile.role;
    assert!(role.ends_with("as Acme Dev, Acme Art"), "{role}");
}

#[test]
fn a_rejected_request_does_not_roll_back_the_rest_of_a_burst() {
    let mut fixture =
        RosterFixture::new("Chief; !Taken").with_settings(build_max_children_patch(2));
    let lines = ["Taken", "Acme Dev", "Acme Art", "Acme Tax", "Acme Tax"];
    let outcomes = fixture
        .create_burst("", &lines)
        .unwrap()
        .outcomes
        .into_iter();
    let reasons: Vec<_> = outcomes
        .map(|outcome| Some(outcome.err()?.reason))
        .collect();
    let (name_taken_reason, level_full_reason) =
        (Some(ErrorReason::NameTaken), Some(ErrorReason::LevelFull));
    assert_eq!(
        reasons,
        [
            name_taken_reason,
            None,
            None,
            level_full_reason,
            level_full_reason
        ]
    );
    assert_eq!(
        fixture.format_tree(),
        "Chief{Acme Lead{Acme Dev, Acme Art}}; !Taken"
    );
}

#[test]
fn a_burst_is_not_grouped_if_disabled_too_deep_or_given_a_parent() {
    let no_grouping_patch = SettingsPatch {
        burst_grouping: Some(false),
        ..SettingsPatch::default()
    };
    let cases = [
        (no_grouping_patch, None),
        (build_max_depth_patch(2), None),
        (build_max_depth_patch(5), Some("Chief")),
    ];
    for (settings, parent) in cases {
        let mut fixture = RosterFixture::new("Chief").with_settings(settings);
        let children = ["Acme Dev", "Acme Art"].map(|name| NewChild {
            parent: parent.map(Into::into),
            ..parse_child(name)
        });
        let burst = fixture
            .run_transaction(|transaction| transaction.create_burst(&parse_caller(""), &children));
        assert_eq!(burst.unwrap().new_leads, []);
        assert_eq!(fixture.format_tree(), "Chief{Acme Dev, Acme Art}");
    }
}
