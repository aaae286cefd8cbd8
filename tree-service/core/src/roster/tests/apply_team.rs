//! Tests of `ApplyTeam`, and of how the tidy and placement treat declared bots.

use copse_core::Result;
use copse_proto::v1::{ApplyTeamResponse, ErrorReason, TeamChangeKind};

use super::{
    fixture::{RosterFixture, assert_error, build_max_children_patch, build_max_depth_patch},
    tidy::DAY,
};
use crate::roster::{
    caller::Caller,
    commands::{BotPatch, TeamBot},
};

/// Parses one tree in the fixture's notation.
fn parse_team(notation: &str) -> Vec<TeamBot> {
    let (mut bots, mut parent_indexes) = (Vec::new(), Vec::new());
    for token in notation.split_inclusive(['{', '}', ',']) {
        let name = token.trim_end_matches(['{', '}', ',']).trim();
        if !name.is_empty() {
            bots.push(TeamBot {
                name: name.into(),
                parent_index: parent_indexes.last().copied(),
                ..TeamBot::default()
            });
        }
        if token.ends_with('{') {
            parent_indexes.push(bots.len() - 1);
        } else if token.ends_with('}') {
            parent_indexes.pop();
        }
    }
    bots
}

impl RosterFixture {
    pub fn declare_team(&mut self, bots: &[TeamBot]) -> Result<ApplyTeamResponse> {
        self.run_transaction(|transaction| {
            transaction.declare_team(&Caller::Owner, bots)?;
            Ok(transaction.build_team_diff())
        })
    }
}

#[test]
fn any_tree_becomes_the_declared_one_and_a_second_apply_changes_nothing() {
    for (initial, declared, expected) in [
        ("", "Chief{A{B}, C}", "Chief{A{B}, C}"),
        ("Chief{A{B}, C}", "B{A{Chief}, C}", "B{A{Chief}, C}"),
        (
            "Chief{A{X}, B}; !C; !D",
            "Chief{A{C}, B{D}}",
            "Chief{A{X, C}, B{D}}",
        ),
        ("Old{X}", "Chief{A}", "Chief{Old{X}, A}"),
        (
            "Chief{A{X, Y}, B{V, W}}",
            "Chief{A{X, V}, B{Y, W}}",
            "Chief{A{X, V}, B{Y, W}}",
        ),
    ] {
        let mut fixture = RosterFixture::new(initial).with_settings(build_max_children_patch(2));
        fixture.declare_team(&parse_team(declared)).unwrap();
        assert_eq!(fixture.format_tree(), expected);
        let roster = fixture.get_roster().clone();
        let diff = fixture.declare_team(&parse_team(declared)).unwrap();
        assert_eq!(diff, ApplyTeamResponse::default());
        assert!(*fixture.get_roster() == roster);
    }
}

#[test]
fn a_team_that_exceeds_a_limit_is_rejected() {
    let mut fixture = RosterFixture::new("Chief{X}")
        .with_settings(build_max_children_patch(2))
        .with_settings(build_max_depth_patch(2));
    for (declared, reason, expected_text) in [
        (
            "Chief{A, B, C}",
            ErrorReason::LevelFull,
            "bots[3]: \"Chief\" would have more",
        ),
        ("Chief{A{B}}", ErrorReason::TooDeep, "bots[2]: "),
        ("Chief{A, B}", ErrorReason::LevelFull, "existing bot \"X\""),
    ] {
        assert_error(
            fixture.declare_team(&parse_team(declared)),
            reason,
            expected_text,
        );
        assert_eq!(fixture.format_tree(), "Chief{X}");
    }
}

#[test]
fn a_generated_root_is_renamed_and_an_emptied_lead_is_archived() {
    let mut fixture = RosterFixture::new_past_grace_period("");
    for name in ["Cooking", "Shopping", "Grocery", "Budget"] {
        fixture.add_bot(name);
    }
    fixture.run_tidy();
    fixture
        .declare_team(&parse_team("Chief{Cooking{Shopping, Grocery}}"))
        .unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Cooking{Shopping, Grocery}, Budget}; ~Life Lead"
    );
}

#[test]
fn an_omitted_field_is_cleared_only_if_it_was_declared() {
    let mut fixture = RosterFixture::new("Chief");
    let patch = BotPatch {
        prompt: Some("Be brief".into()),
        ..BotPatch::default()
    };
    fixture.update_profile("Chief", patch).unwrap();
    let mut bots = parse_team("Chief");
    bots[0].model = Some("opus".into());
    fixture.declare_team(&bots).unwrap();
    assert_eq!(fixture.get_bot("Chief").profile.model, "opus");

    let diff = fixture.declare_team(&parse_team("Chief")).unwrap();
    let fields = diff.changes[0].fields.iter();
    let fields: Vec<_> = fields
        .map(|field| [&field.field, &field.old_value, &field.new_value])
        .collect();
    assert_eq!(fields, [["model", "opus", ""]]);
    assert_eq!(fixture.get_bot("Chief").profile.prompt, "Be brief");
}

#[test]
fn declared_bots_are_not_regrouped_merged_or_archived_until_the_file_omits_them() {
    let notation = "Chief{Cooking, Shopping, Grocery, Editor, Editor Bot}";
    let mut fixture =
        RosterFixture::new_past_grace_period(notation).with_settings(build_max_children_patch(5));
    assert_eq!(
        fixture
            .declare_team(&parse_team(notation))
            .unwrap()
            .newly_declared_count,
        6
    );
    fixture.complete_turn("Chief");
    for _ in 0..2 {
        fixture.0.advance_clock(DAY * 100);
        assert_eq!(fixture.run_full_tidy(), "");
    }
    fixture.add_bot("Garden");
    assert_eq!(fixture.format_tree(), format!("{notation}; ?Garden"));

    let diff = fixture.declare_team(&parse_team("Chief")).unwrap();
    assert_eq!(diff.changes[0].kind(), TeamChangeKind::Undeclared);
    assert!(fixture.run_tidy().contains("merged \"Editor Bot\""));
    assert!(fixture.format_tree().contains("Life Lead{Cooking"));
}

#[test]
fn an_unknown_name_gets_suggestions_only_from_the_callers_branch() {
    let mut fixture = RosterFixture::new("Chief{Dev{Tester}, Writer}");
    let result = fixture.move_bot("", "Testr", "Chief");
    assert_error(result, ErrorReason::BotNotFound, "Did you mean \"Tester\"?");
    let result = fixture.create_child("Dev", "A", "Testr");
    assert_error(result, ErrorReason::BotNotFound, "Did you mean \"Tester\"?");
    let result = fixture.create_child("Writer", "A", "Testr");
    assert_error(result, ErrorReason::BotNotFound, "list the bots");
}

#[test]
fn random_teams_are_applied_exactly_and_survive_placement_and_the_tidy() {
    let mut applied_count = 0;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture =
            RosterFixture::new_past_grace_period("").with_settings(build_max_children_patch(3));
        let mut names = [
            "Cooking",
            "Garden",
            "Travel",
            "Tester",
            "Tester Bot",
            "Tax",
            "Budget",
            "Poet",
        ];
        for round in 0..8 {
            rng.shuffle(&mut names);
            let bots: Vec<_> = (0..rng.usize(1..=names.len()))
                .map(|index| TeamBot {
                    name: names[index].into(),
                    parent_index: (index > 0).then(|| rng.usize(..index)),
                    ..TeamBot::default()
                })
                .collect();
            let previous_tree = fixture.format_tree();
            if fixture.declare_team(&bots).is_err() {
                assert_eq!(fixture.format_tree(), previous_tree, "seed {seed}");
                continue;
            }
            applied_count += 1;
            fixture.add_bot(&format!("Shopping {round}"));
            fixture.run_tidy_after_days(2);
            for bot in &bots {
                let expected_parent = bot
                    .parent_index
                    .map(|index| &fixture.get_bot(names[index]).id);
                assert_eq!(
                    fixture.get_bot(&bot.name).get_parent(),
                    expected_parent,
                    "seed {seed}"
                );
            }
            assert_eq!(
                fixture.declare_team(&bots).unwrap().changes,
                [],
                "seed {seed}"
            );
            assert!(
                fixture.0.load_state() == *fixture.get_roster(),
                "seed {seed}"
            );
        }
    }
    assert!(applied_count > 60, "{applied_count}");
}
