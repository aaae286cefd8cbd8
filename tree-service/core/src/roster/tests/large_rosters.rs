//! Tests the work units that each commit spends on rosters that exceed the work budget.

use std::time::Duration;

use copse_core::state::StateMachine;
use copse_proto::v1::ErrorReason;

use super::{
    fixture::{RosterFixture, assert_error, build_max_children_patch, build_registration},
    tidy::DAY,
};
use crate::roster::{
    caller::Caller,
    commands::{NewChild, SettingsPatch},
    state::{MAX_MOVED_BOTS, ParentlessPosition, SLICE_BUDGET, Trigger, WRITE_COST},
};

/// The maximum work units of one slice, which ends after the step that exhausts the budget.
const MAX_SLICE_WORK_UNITS: usize = SLICE_BUDGET + 2 * MAX_MOVED_BOTS * WRITE_COST;

/// Returns a word that is not in the vocabulary, and is therefore treated as a project name.
fn build_project_name(index: usize) -> String {
    let letters = (0..4).rev().map(|digit| index / 26_usize.pow(digit) % 26);
    let letters: String = letters
        .map(|letter| char::from(b'a' + letter as u8))
        .collect();
    format!("Z{letters}q")
}

/// Returns names for projects of four bots each, interleaved so that a project's members have
/// distant serials.
fn list_varied_names(bot_count: usize) -> impl Iterator<Item = String> {
    let job_titles = ["Developer", "Designer", "Accountant", "Writer"].into_iter();
    job_titles.flat_map(move |job_title| {
        (0..bot_count / 4).map(move |index| format!("{} {job_title}", build_project_name(index)))
    })
}

fn list_plain_names(bot_count: usize) -> impl Iterator<Item = String> {
    (0..bot_count).map(|index| format!("Bot {index}"))
}

fn build_flat_team(names: impl Iterator<Item = String>) -> RosterFixture {
    let mut fixture = RosterFixture::new_past_grace_period("Chief")
        .with_settings(build_max_children_patch(100_000));
    fixture.add_bots(names, Some("Chief"));
    fixture
}

impl RosterFixture {
    /// Adds a bot for each of `names` in one commit, without placement. If `parent` is `None`, the
    /// bots are `Waiting`.
    fn add_bots(&mut self, names: impl Iterator<Item = String>, parent: Option<&str>) {
        let names: Vec<String> = names.collect();
        let result = self.run_transaction(|transaction| {
            for name in &names {
                let id = transaction.create_unplaced_bot(&NewChild {
                    id: Some(name.as_str().into()),
                    name: name.into(),
                    ..NewChild::default()
                })?;
                match parent {
                    Some(parent) => transaction.move_under_parent(&id, &parent.into()).unwrap(),
                    None => transaction.detach_bot(&id, ParentlessPosition::Waiting),
                }
            }
            Ok(())
        });
        result.unwrap();
    }

    /// Runs a tidy to completion, checks each slice against `MAX_SLICE_WORK_UNITS`, and returns the
    /// total work units.
    fn measure_tidy(&mut self) -> usize {
        let mut slice_costs = vec![self.start_tidy(SLICE_BUDGET)];
        while self.get_roster().get_job_id().is_some() {
            slice_costs.push(self.run_slice(SLICE_BUDGET));
        }
        assert!(
            slice_costs
                .iter()
                .all(|work_units| *work_units <= MAX_SLICE_WORK_UNITS),
            "{slice_costs:?}"
        );
        slice_costs.iter().sum()
    }

    fn count_children(&self, parent: &str) -> usize {
        self.get_roster()
            .index()
            .count_children(&self.get_bot(parent).id)
    }
}

#[test]
fn the_work_of_tidying_a_wide_level_is_linear_and_then_independent_of_its_size() {
    let [small_roster_work, large_roster_work] = [500, 2_000].map(|bot_count| {
        let mut fixture = build_flat_team(list_varied_names(bot_count));
        let work_units = fixture.measure_tidy();
        for index in 0..bot_count / 4 {
            let lead = format!("{} Lead", build_project_name(index));
            assert_eq!(fixture.count_children(&lead), 4, "{lead}");
        }
        let revision = fixture.0.revision();
        assert!(fixture.measure_tidy() < 10);
        assert_eq!(fixture.0.revision(), revision);
        assert_eq!(fixture.run_full_tidy(), "");
        work_units
    });
    assert!(
        large_roster_work < 5 * small_roster_work,
        "{small_roster_work} and {large_roster_work}"
    );
}

#[test]
fn a_tidy_visits_only_the_branch_that_changed() {
    let mut fixture = build_flat_team(["Large", "Small"].map(String::from).into_iter());
    fixture.add_bots(list_varied_names(400), Some("Large"));
    fixture.run_tidy();
    for name in ["Cooking", "Shopping", "Grocery", "Budget"] {
        fixture.create_child("", name, "Small").unwrap();
    }
    let work_units = fixture.measure_tidy();
    assert_eq!(fixture.count_children("Life Lead"), 3);
    assert!(work_units < 15 * WRITE_COST, "{work_units}");
}

#[test]
fn one_group_larger_than_a_batch_gets_one_lead_unless_it_is_the_whole_level() {
    let mut fixture = build_flat_team((0..1_200).map(|index| format!("Cooking {index}")));
    assert_eq!(fixture.run_tidy(), "");
    fixture.add_bot("Budget");
    fixture.measure_tidy();
    assert_eq!(fixture.count_children("Chief"), 2);
    assert_eq!(fixture.count_children("Life Lead"), 1_200);
}

#[test]
fn a_daily_tidy_survives_a_restart_after_every_slice_and_is_fully_undone() {
    let mut fixture = build_flat_team(list_varied_names(1_200));
    let flat_tree = fixture.format_tree();
    let daily_tidy_patch = SettingsPatch {
        daily_tidy: Some(true),
        ..SettingsPatch::default()
    };
    fixture.update_settings(daily_tidy_patch).unwrap();
    let mut slice_count = 0;
    while fixture.get_roster().list_reorgs().next().is_none() {
        let result = fixture.0.write(|roster, cx| {
            roster.fire_deadlines(cx);
            Ok(())
        });
        result.unwrap();
        assert_eq!(fixture.0.load_state(), *fixture.get_roster());
        fixture.0.simulate_outage(Duration::from_secs(1));
        slice_count += 1;
    }
    assert!(slice_count > 3, "{slice_count}");
    assert_eq!(fixture.0.follower(), fixture.get_roster());

    let reorg = fixture.get_roster().list_reorgs().next().unwrap().clone();
    assert_eq!(reorg.trigger, Trigger::DailyTidy);
    let action_count = reorg.count_actions();
    assert!(action_count >= 1_500, "{action_count}");
    assert_eq!(
        fixture.get_roster().list_actions(&reorg).count(),
        action_count
    );
    assert_eq!(fixture.0.get_log_lines().len(), 1);
    let prompt = fixture.get_roster().render_prompt(fixture.get_bot("Chief"));
    assert!(
        prompt.contains(&(action_count - 12).to_string()),
        "{prompt}"
    );

    fixture
        .run_transaction(|transaction| transaction.undo_reorg(&Caller::Owner, None))
        .unwrap();
    let second_job =
        fixture.run_transaction(|transaction| transaction.request_tidy(&Caller::Owner));
    assert_error(second_job, ErrorReason::Overloaded, "still running");
    // These moves add enough journal entries to evict the entry that is being undone, unless it is
    // exempt from eviction.
    let move_repeatedly = |fixture: &mut RosterFixture| {
        for parent in ["Left", "Right"].repeat(3) {
            fixture.move_bot("", "Guest", parent).unwrap();
        }
    };
    fixture.add_bots(
        ["Left", "Right", "Guest"].map(String::from).into_iter(),
        Some("Chief"),
    );
    move_repeatedly(&mut fixture);
    fixture.0.advance_clock(Duration::ZERO);
    let restored_tree = flat_tree.replace('}', ", Left, Right{Guest}}; ~");
    assert!(fixture.format_tree().starts_with(&restored_tree));

    move_repeatedly(&mut fixture);
    assert_eq!(fixture.get_roster().list_reorgs().count(), 5);
    assert!(fixture.0.load_state().parts().is_empty());
}

#[test]
fn waiting_bots_are_retried_in_slices_and_only_after_a_change() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief");
    for name in list_plain_names(2_000) {
        fixture.add_bot(&name);
    }
    let waiting_count = fixture.get_roster().index().waiting_bots.len();
    assert!(waiting_count > 1_000, "{waiting_count}");
    assert!(fixture.measure_tidy() > SLICE_BUDGET);
    fixture.0.advance_clock(DAY);
    assert!(fixture.measure_tidy() < 10);
}

#[test]
fn a_settings_change_admits_and_classifies_many_bots_over_several_commits() {
    let mut fixture =
        RosterFixture::new_past_grace_period("Chief{A}").with_settings(build_max_children_patch(1));
    fixture.add_bots(list_plain_names(2_500), None);
    fixture
        .update_settings(build_max_children_patch(100_000))
        .unwrap();
    assert!((100..1_000).contains(&fixture.count_children("Chief")));
    fixture.0.simulate_outage(Duration::from_secs(1));
    fixture.0.advance_clock(Duration::ZERO);
    assert_eq!(fixture.count_children("Chief"), 2_501);

    let count_tasks = |fixture: &RosterFixture| {
        let keys = fixture.0.iter_resident_keys();
        keys.filter(|key| key.iter_parts().next().as_deref() == Some("question"))
            .count()
    };
    fixture.set_model_classify(true);
    assert!((100..2_501).contains(&count_tasks(&fixture)));
    fixture.0.advance_clock(Duration::ZERO);
    assert_eq!(count_tasks(&fixture), 2_501);
    assert_eq!(fixture.get_roster().get_backlog_deadline(), None);
}

#[test]
fn a_full_wide_level_is_regrouped_for_a_new_bot_with_bounded_work() {
    let mut fixture =
        build_flat_team(list_varied_names(2_000)).with_settings(build_max_children_patch(2_000));
    let project = build_project_name(250);
    let registration = build_registration(&format!("{project} Translator"));
    let work_result = fixture.run_transaction(|transaction| {
        transaction.register_bot(&registration)?;
        Ok(transaction.work.get_spent_units())
    });
    assert!(work_result.unwrap() < SLICE_BUDGET);
    assert_eq!(fixture.count_children(&format!("{project} Lead")), 5);
}

#[test]
fn the_tidy_does_not_move_a_branch_that_exceeds_a_slice() {
    let names = ["Life Lead", "Shopping", "Grocery", "Budget"];
    let mut fixture = build_flat_team(names.map(String::from).into_iter());
    fixture.add_bots(list_plain_names(MAX_MOVED_BOTS), Some("Shopping"));
    fixture.run_tidy();
    let parents =
        ["Shopping", "Grocery"].map(|name| fixture.get_bot(name).get_parent().unwrap().as_str());
    assert_eq!(parents, ["Chief", "Life Lead"]);
}
