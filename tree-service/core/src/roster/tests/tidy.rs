//! Tests of the tidy: idle marks, merging, grouping, the prefix repair and the daily schedule.

use std::time::Duration;

use copse_core::usage::Usage;
use copse_proto::v1::{ErrorReason, SendKind, SendReason, tree_event::Change};

use super::fixture::{RosterFixture, assert_error, build_max_children_patch};
use crate::roster::{
    activity::{ActivityKind, ActivityReport},
    caller::Caller,
    commands::{BotPatch, SettingsPatch},
    query::PageRequest,
    state::SLICE_BUDGET,
};

pub const DAY: Duration = Duration::from_hours(24);

impl RosterFixture {
    /// Builds a roster whose bots are past the merge grace period, with the daily tidy disabled.
    pub fn new_past_grace_period(notation: &str) -> Self {
        let mut fixture = Self::new(notation).with_settings(SettingsPatch {
            daily_tidy: Some(false),
            ..SettingsPatch::default()
        });
        fixture.0.advance_clock(DAY);
        fixture
    }

    /// Runs a tidy to completion. Returns its summary, which is empty if it changed nothing.
    pub fn run_tidy(&mut self) -> String {
        self.finish_job();
        let mut progress =
            self.run_transaction(|transaction| transaction.request_tidy(&Caller::Owner));
        loop {
            match progress.unwrap().into_finished() {
                Some(reorg) => {
                    return reorg
                        .map(|reorg| reorg.format_summary())
                        .unwrap_or_default();
                }
                None => {
                    progress = self.run_transaction(|transaction| Ok(transaction.continue_tidy()))
                }
            }
        }
    }

    /// Like `run_tidy`, but visits every bot, changed or not.
    pub fn run_full_tidy(&mut self) -> String {
        self.finish_job();
        let result = self.run_transaction(|transaction| {
            transaction.mark_all_changed();
            Ok(())
        });
        result.unwrap();
        self.run_tidy()
    }

    /// Runs the next slice of the job with `budget` work units, and returns the units that it
    /// spent.
    pub fn run_slice(&mut self, budget: usize) -> usize {
        let spent_units = self.run_transaction(|transaction| {
            transaction.work.budget = budget;
            transaction.continue_job();
            Ok(transaction.work.get_spent_units())
        });
        spent_units.unwrap()
    }

    pub fn finish_job(&mut self) {
        while self.get_roster().get_job_id().is_some() {
            self.run_slice(SLICE_BUDGET);
        }
    }

    /// Runs the first slice of a tidy with `budget` work units, and returns the units that it
    /// spent.
    pub fn start_tidy(&mut self, budget: usize) -> usize {
        let spent_units = self.run_transaction(|transaction| {
            transaction.work.budget = budget;
            transaction.request_tidy(&Caller::Owner)?;
            Ok(transaction.work.get_spent_units())
        });
        spent_units.unwrap()
    }

    pub fn run_tidy_after_days(&mut self, days: u32) -> String {
        self.0.advance_clock(DAY * days);
        self.run_tidy()
    }

    pub fn restore_bot(&mut self, bot: &str) -> copse_core::Result<()> {
        self.run_transaction(|transaction| {
            transaction.restore_bot(&Caller::Owner, bot, None).map(drop)
        })
    }

    pub fn report_activity(&mut self, bot: &str, kind: ActivityKind) {
        let reports = [ActivityReport {
            bot: bot.into(),
            kind,
        }];
        self.run_transaction(|transaction| Ok(transaction.record_activity(&reports)))
            .unwrap();
    }

    pub fn complete_turn(&mut self, bot: &str) {
        self.report_activity(bot, ActivityKind::End(None, Usage::default()));
    }

    pub fn add_memory(&mut self, bot: &str, entries: impl IntoIterator<Item = String>) {
        let patch = BotPatch {
            memory: entries.into_iter().map(Into::into).collect(),
            ..BotPatch::default()
        };
        self.update_profile(bot, patch).unwrap();
    }

    /// Returns the bot's memory texts. An entry that came from a merge has the prefix `+`.
    pub fn list_memory(&self, bot: &str) -> Vec<String> {
        let entries = self
            .get_roster()
            .build_bot_view(self.get_bot(bot))
            .memory
            .into_iter();
        let texts =
            entries.map(|entry| format!("{}{}", if entry.merged { "+" } else { "" }, entry.text));
        texts.collect()
    }

    pub fn is_idle(&self, bot: &str) -> bool {
        self.get_roster().build_bot_view(self.get_bot(bot)).idle
    }
}

pub fn build_notes(numbers: impl Iterator<Item = u32>, prefix: &str) -> Vec<String> {
    numbers
        .map(|number| format!("{prefix}note {number}"))
        .collect()
}

#[test]
fn an_inactive_leaf_is_idle_after_14_days_and_archived_after_30_more() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Parent{Leaf}, Shared}; !Solo");
    fixture.grant_bot("Shared");
    fixture.complete_turn("Chief");
    assert_eq!(fixture.run_tidy_after_days(12), "");
    assert_eq!(fixture.run_tidy_after_days(1), r#"marked "Leaf" idle"#);
    assert_eq!(fixture.run_tidy_after_days(29), "");
    assert_eq!(
        fixture.run_tidy_after_days(1),
        r#"marked "Parent" idle; archived "Leaf""#
    );
    assert_eq!(fixture.format_tree(), "Chief{Parent, Shared}; !Solo; ~Leaf");
    assert!(!fixture.is_idle("Leaf"));
}

#[test]
fn no_bot_is_idle_until_the_host_reports_activity() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{A}");
    assert_eq!(fixture.run_tidy_after_days(100), "");
}

#[test]
fn a_turn_a_child_or_a_grant_clears_the_idle_mark() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{A, B, C, D}");
    fixture.complete_turn("Chief");
    fixture.run_tidy_after_days(14);
    fixture.complete_turn("A");
    fixture.create_child("", "Kid", "B").unwrap();
    fixture.grant_bot("C");
    let idle_flags = ["A", "B", "C", "D"].map(|bot| fixture.is_idle(bot));
    assert_eq!(idle_flags, [false, false, false, true]);
    fixture.run_tidy_after_days(30);
    assert_eq!(fixture.format_tree(), "Chief{A, B{Kid}, C}; ~D");
}

#[test]
fn a_merge_transfers_children_and_newest_memory_entries_to_the_older_bot() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{X{Editor}, Editor Bot{A, B}}");
    fixture.add_memory("Editor", build_notes(25..26, ""));
    fixture.add_memory("Editor Bot", build_notes(1..26, ""));
    fixture.0.take_events();
    fixture.run_tidy();
    assert_eq!(fixture.format_tree(), "Chief{X{Editor{A, B}}}; ~Editor Bot");
    let expected = [build_notes(25..26, ""), build_notes(5..25, "+")].concat();
    assert_eq!(fixture.list_memory("Editor"), expected);
    assert_eq!(fixture.list_memory("Editor Bot"), build_notes(1..26, ""));

    let merged_bot = fixture
        .get_roster()
        .build_bot_view(fixture.get_bot("Editor Bot"));
    assert_eq!(merged_bot.archival.unwrap().merged_into_name, "Editor");
    let merge_target = fixture
        .get_roster()
        .build_bot_view(fixture.get_bot("Editor"));
    assert_eq!(merge_target.merged_from, ["Editor Bot"]);
    let prompt = fixture
        .get_roster()
        .render_prompt(fixture.get_bot("Editor"));
    assert!(prompt.contains("Editor Bot"), "{prompt}");
    let expected_change = Some(Change::Bot(merge_target));
    assert!(
        fixture
            .0
            .take_events()
            .iter()
            .any(|event| event.change == expected_change)
    );
}

#[test]
fn duplicates_have_a_grace_period_of_one_day() {
    let mut fixture = RosterFixture::new("Chief{Editor, Editor Bot}");
    assert_eq!(fixture.run_tidy(), "");
    fixture.0.advance_clock(DAY);
    assert_eq!(fixture.format_tree(), "Chief{Editor}; ~Editor Bot");
}

#[test]
fn a_bot_that_is_granted_busy_or_configured_differently_is_not_merged() {
    let setups: [fn(&mut RosterFixture, &str); 3] = [
        RosterFixture::grant_bot,
        |fixture, bot| fixture.report_activity(bot, ActivityKind::Start(None)),
        |fixture, bot| {
            let patch = BotPatch {
                connectors: [("github".into(), false)].into(),
                ..BotPatch::default()
            };
            fixture.update_profile(bot, patch).unwrap();
        },
    ];
    for setup in setups {
        for bot in ["Editor", "Editor Bot"] {
            let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, Editor Bot}");
            setup(&mut fixture, bot);
            assert_eq!(fixture.run_tidy(), "");
        }
    }
}

#[test]
fn a_merge_is_atomic_and_limited_to_one_tree() {
    let mut full_fixture =
        RosterFixture::new_past_grace_period("Chief{X{Editor{A}}, Editor Bot{B, C}}")
            .with_settings(build_max_children_patch(2));
    assert_eq!(full_fixture.run_tidy(), "");
    let mut separate_trees_fixture =
        RosterFixture::new_past_grace_period("Chief{Editor}; Other{Editor Bot}");
    assert_eq!(separate_trees_fixture.run_tidy(), "");
    let mut nested_fixture =
        RosterFixture::new_past_grace_period("Chief{Editor{A, Editor Bot{B}}}")
            .with_settings(build_max_children_patch(2));
    nested_fixture.run_tidy();
    assert_eq!(
        nested_fixture.format_tree(),
        "Chief{Editor{A, B}}; ~Editor Bot"
    );
}

#[test]
fn two_different_roles_are_not_merged_into_a_bot_without_a_role() {
    let mut fixture =
        RosterFixture::new_past_grace_period("Chief{Editor, X{Editor Bot}, Y{Editor Helper}}");
    for (bot, role) in [
        ("Editor Bot", "Cuts video"),
        ("Editor Helper", "Fixes commas"),
    ] {
        let patch = BotPatch {
            role: Some(role.into()),
            ..BotPatch::default()
        };
        fixture.update_profile(bot, patch).unwrap();
    }
    fixture.run_tidy();
    fixture.run_tidy_after_days(1);
    assert_eq!(
        fixture.format_tree(),
        "Chief{Editor, X, Y{Editor Helper}}; ~Editor Bot"
    );
}

#[test]
fn the_merge_target_of_an_active_duplicate_is_not_archived_as_idle() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor}");
    fixture.complete_turn("Chief");
    fixture.run_tidy_after_days(14);
    fixture.add_bot("Editor Bot");
    fixture.0.advance_clock(DAY * 30);
    fixture.complete_turn("Editor Bot");
    assert_eq!(fixture.run_tidy(), r#"merged "Editor Bot" into "Editor""#);
    assert_eq!(fixture.run_tidy_after_days(13), "");
}

#[test]
fn a_prefixed_bot_is_archived_or_renamed_once() {
    let mut fixture =
        RosterFixture::new_past_grace_period("Chief{归档-Editor{A}, Editor, archive-Tutor}");
    fixture.run_tidy();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Editor{A}, Tutor}; ~归档-Editor"
    );
    fixture.add_bot("Archive-Keeper");
    assert_eq!(fixture.run_tidy(), "");

    let mut no_conflict_fixture = RosterFixture::new_past_grace_period("Chief{归档-Editor}");
    assert_eq!(
        no_conflict_fixture.run_tidy(),
        r#"renamed "归档-Editor" to "Editor""#
    );
}

#[test]
fn the_daily_tidy_runs_a_day_after_the_first_bot_and_once_after_an_outage() {
    assert_eq!(RosterFixture::new("").0.get_next_deadline(), None);
    let mut fixture = RosterFixture::new("Chief{Editor, Editor Bot}");
    fixture.0.advance_clock(DAY - Duration::from_millis(1));
    assert_eq!(fixture.0.revision(), 1);
    fixture.0.advance_clock(Duration::from_millis(1));
    let line = r#"reorganized (daily tidy): merged "Editor Bot" into "Editor""#;
    assert_eq!(fixture.0.get_log_lines(), [line]);

    fixture.0.simulate_outage(DAY * 10);
    fixture.0.advance_clock(Duration::ZERO);
    assert_eq!(fixture.0.revision(), 3);
    assert_eq!(fixture.0.get_next_deadline(), Some(fixture.0.now() + DAY));
    assert_eq!(
        fixture.0.get_log_lines(),
        [line],
        "a no-op tidy must log nothing"
    );
    assert_eq!(
        RosterFixture::new_past_grace_period("Chief{A}")
            .0
            .get_next_deadline(),
        None
    );
}

#[test]
fn an_archived_bot_releases_its_name_and_is_not_a_member() {
    let mut fixture = RosterFixture::new("Chief{A}; !Solo; ~Old");
    let get_reason = |target| fixture.check_send("Old", target, SendKind::Message).reason;
    assert_eq!(get_reason("Solo"), SendReason::NeitherIsMember);
    assert_eq!(get_reason("A"), SendReason::CrossesTree);
    let count_listed_bots = |is_archived| {
        let page = PageRequest { start: 0, size: 9 };
        fixture.get_roster().list_bots(is_archived, page).bots.len()
    };
    assert_eq!((count_listed_bots(false), count_listed_bots(true)), (3, 1));

    let archived_reason = ErrorReason::BotArchived;
    assert_error(
        fixture.move_bot("", "Old", "A"),
        archived_reason,
        "restore it",
    );
    assert_error(
        fixture.run_transaction(|transaction| transaction.set_main("Old")),
        archived_reason,
        "restore it",
    );
    let not_a_member_reason = ErrorReason::NotAMember;
    assert_error(
        fixture.create_child("Old", "Kid", ""),
        not_a_member_reason,
        "not in a tree",
    );

    fixture
        .update_profile("A", super::fixture::build_rename_patch("old"))
        .unwrap();
    fixture.add_bot("Old");
    assert_eq!(fixture.format_tree(), "Chief{old}; !Solo; ~Old");
    assert_error(
        fixture.restore_bot("Old"),
        ErrorReason::NameTaken,
        "Chief > old",
    );
    let name = "Older".into();
    fixture
        .run_transaction(|transaction| transaction.restore_bot(&Caller::Owner, "Old", Some(&name)))
        .unwrap();
    assert_eq!(fixture.format_tree(), "Chief{old, Older}; !Solo");
}

#[test]
fn a_restored_bot_returns_to_its_parent_and_is_pinned_for_14_days() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, X{Editor Bot}}");
    fixture.add_memory("Editor Bot", build_notes(1..3, ""));
    fixture.run_tidy();
    fixture.restore_bot("editor bot").unwrap();
    fixture.restore_bot("Editor Bot").unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Editor, X{Editor Bot}}");
    assert!(fixture.list_memory("Editor").is_empty());
    assert_eq!(fixture.list_memory("Editor Bot"), build_notes(1..3, ""));
    assert_eq!(fixture.run_tidy_after_days(13), "");
    assert_eq!(
        fixture.run_tidy_after_days(1),
        r#"merged "Editor Bot" into "Editor""#
    );
}

#[test]
fn memory_has_a_limit_that_a_merge_respects() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, Editor Bot}");
    fixture.add_memory("Editor", build_notes(0..199, ""));
    fixture.add_memory("Editor", build_notes(0..199, ""));
    fixture.add_memory("Editor Bot", build_notes(500..503, ""));
    fixture.run_tidy();
    assert_eq!(
        fixture.list_memory("Editor")[199..],
        build_notes(502..503, "+")
    );
    let extra_entry_patch = BotPatch {
        memory: vec!["more".into()],
        ..BotPatch::default()
    };
    let result = fixture.update_profile("Editor", extra_entry_patch);
    assert_error(result, ErrorReason::InvalidRequest, "at most 200");
}

#[test]
fn the_tidy_groups_three_or_two_with_a_lead_but_never_a_whole_level() {
    for (initial_tree, expected_tree) in [
        ("Chief{Cooking, Shopping, Budget}", None),
        ("Chief{Cooking, Shopping, Grocery}", None),
        (
            "Chief{Kitchen Manager, Cooking, Budget}",
            Some("Chief{Kitchen Manager{Cooking}, Budget}"),
        ),
        (
            "Chief{X{Cooking, Shopping, Grocery, Budget}}",
            Some("Chief{X{Budget, Life Lead{Cooking, Shopping, Grocery}}}"),
        ),
    ] {
        let mut fixture = RosterFixture::new_past_grace_period(initial_tree);
        fixture.run_tidy();
        assert_eq!(fixture.format_tree(), expected_tree.unwrap_or(initial_tree));
        assert_eq!(fixture.run_tidy(), "");
    }
}

#[test]
fn one_tidy_reaches_a_fixed_point() {
    for (initial_tree, expected_tree) in [
        // The lead that is created under `X` also receives `Garden` from the parent level.
        (
            "Chief{X{Cooking, Shopping, Grocery, Budget}, Garden}",
            "Chief{X{Budget, Life Lead{Cooking, Shopping, Grocery, Garden}}}",
        ),
        // Admitting a waiting bot completes a group.
        (
            "Chief{Cooking, Shopping, Budget}; ?Grocery",
            "Chief{Budget, Life Lead{Cooking, Shopping, Grocery}}",
        ),
    ] {
        let mut fixture = RosterFixture::new(initial_tree);
        fixture.run_tidy();
        assert_eq!(fixture.format_tree(), expected_tree);
        assert_eq!(fixture.run_tidy(), "");
    }
}

#[test]
fn a_bot_whose_child_has_an_open_turn_is_not_merged() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, Editor Bot{A}}");
    fixture.report_activity("A", ActivityKind::Start(None));
    assert_eq!(fixture.run_tidy(), "");
    fixture.complete_turn("A");
    fixture.run_tidy();
    assert_eq!(fixture.format_tree(), "Chief{Editor{A}}; ~Editor Bot");
}
