//! Tests of the journal, undo, dismissal and pins.

use copse_proto::v1::ErrorReason;

use super::{
    fixture::{RosterFixture, assert_error, build_max_children_patch, build_rename_patch},
    tidy::build_notes,
};
use crate::roster::{
    caller::Caller,
    state::{
        Trigger,
        UndoConflict::{self, *},
    },
};

impl RosterFixture {
    /// Undoes the journal entry at `index` (0 is the newest), and returns the actions that it could
    /// not reverse.
    fn undo_reorg(&mut self, index: usize) -> Vec<(String, UndoConflict)> {
        let id = self
            .get_roster()
            .list_reorgs()
            .nth(index)
            .unwrap()
            .id
            .clone();
        let undo_result = self.run_transaction(|transaction| {
            transaction.undo_reorg(&Caller::Owner, Some(id.as_str()))
        });
        let kept_actions = undo_result
            .unwrap()
            .into_finished()
            .unwrap()
            .kept_actions
            .into_iter();
        kept_actions
            .map(|(action, conflict)| (action.bot.name.into(), conflict))
            .collect()
    }
}

#[test]
fn an_undone_grouping_archives_its_lead_and_stays_undone() {
    let flat_tree = "Chief{Cooking, Shopping, Grocery, Budget}";
    // The level is full, so the members fit only after the lead has been archived.
    let mut fixture =
        RosterFixture::new_past_grace_period(flat_tree).with_settings(build_max_children_patch(4));
    fixture.run_tidy();
    let grouped_tree = "Chief{Budget, Life Lead{Cooking, Shopping, Grocery}}";
    assert_eq!(fixture.format_tree(), grouped_tree);
    assert_eq!(fixture.undo_reorg(0), []);
    assert_eq!(fixture.format_tree(), format!("{flat_tree}; ~Life Lead"));
    assert_eq!(fixture.run_tidy_after_days(13), "");
    fixture.run_tidy_after_days(1);
    assert_eq!(fixture.format_tree(), format!("{grouped_tree}; ~Life Lead"));
}

#[test]
fn undo_keeps_a_lead_with_members_and_unmarks_a_marked_lead() {
    let mut fixture =
        RosterFixture::new_past_grace_period("Chief{Cooking, Shopping, Grocery, Budget}");
    fixture.run_tidy();
    fixture.create_child("", "Garden", "Life Lead").unwrap();
    assert_eq!(fixture.undo_reorg(0), [("Life Lead".into(), HasChildren)]);
    let expected = "Chief{Cooking, Shopping, Grocery, Budget, Life Lead{Garden}}";
    assert_eq!(fixture.format_tree(), expected);

    let flat_tree = "Chief{Kitchen Manager, Cooking, Budget}";
    let mut fixture = RosterFixture::new_past_grace_period(flat_tree);
    fixture.run_tidy();
    assert!(fixture.get_bot("Kitchen Manager").lead.is_some());
    assert_eq!(fixture.undo_reorg(0), []);
    assert_eq!(fixture.format_tree(), flat_tree);
    assert_eq!(fixture.get_bot("Kitchen Manager").lead, None);
}

#[test]
fn undo_reverses_a_merge_a_rename_and_an_idle_mark() {
    let initial_tree = "Chief{Editor, Editor Bot{A}, Archive-Tutor}";
    let mut fixture = RosterFixture::new_past_grace_period(initial_tree);
    fixture.add_memory("Editor Bot", build_notes(1..3, ""));
    fixture.complete_turn("Chief");
    fixture.run_tidy_after_days(14);
    assert_eq!(
        fixture.format_tree(),
        "Chief{Editor{A}, Tutor}; ~Editor Bot"
    );
    assert!(fixture.is_idle("A"));
    assert_eq!(fixture.undo_reorg(0), []);
    assert_eq!(fixture.format_tree(), initial_tree);
    assert!(!fixture.is_idle("A"));
    assert!(fixture.list_memory("Editor").is_empty());
    assert_eq!(fixture.get_bot("Editor").tidy_state.merged_from, []);
}

#[test]
fn undo_restores_a_bot_whose_parent_was_removed_but_not_one_whose_name_is_in_use() {
    let build_merged_fixture = || {
        let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, X{Editor Bot}, Y}");
        fixture.run_tidy();
        fixture
    };
    let mut fixture = build_merged_fixture();
    fixture.remove_bot("X");
    assert_eq!(
        fixture.undo_reorg(0),
        [("Editor Bot".into(), ParentNotInTree)]
    );
    assert!(fixture.get_bot("Editor Bot").get_root().is_some());

    let mut fixture = build_merged_fixture();
    fixture
        .update_profile("Y", build_rename_patch("Editor Bot"))
        .unwrap();
    assert_eq!(fixture.undo_reorg(0), [("Editor Bot".into(), NameTaken)]);
    assert!(fixture.get_bot("Editor Bot").is_archived());
}

#[test]
fn a_manual_move_is_journaled_and_pins_the_bot() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{Editor, X, Editor Bot}; !Solo");
    fixture.move_bot("", "Editor Bot", "X").unwrap();
    let line = r#"reorganized (move): moved "Editor Bot" under "X""#;
    assert_eq!(fixture.0.get_log_lines(), [line]);
    assert_eq!(fixture.run_tidy(), "");
    fixture.move_bot("", "Solo", "X").unwrap();
    assert_eq!(
        (fixture.undo_reorg(1), fixture.undo_reorg(0)),
        (vec![], vec![])
    );
    assert_eq!(fixture.format_tree(), "Chief{Editor, X, Editor Bot}; !Solo");
}

#[test]
fn undo_keeps_a_move_that_conflicts_with_a_later_change_and_reports_the_reason() {
    let cases: [(fn(&mut RosterFixture), _); 4] = [
        (
            |fixture| drop(fixture.move_bot("", "A", "Chief")),
            ChangedSince,
        ),
        (|fixture| fixture.remove_bot("A"), Removed),
        (|fixture| fixture.remove_bot("X"), ParentNotInTree),
        (
            |fixture| {
                ["B", "C", "D"]
                    .iter()
                    .for_each(|name| drop(fixture.create_child("", name, "X")))
            },
            NoCapacity,
        ),
    ];
    for (apply_change, conflict) in cases {
        let mut fixture = RosterFixture::new_past_grace_period("Chief{X{A}, Y}")
            .with_settings(build_max_children_patch(3));
        fixture.move_bot("", "A", "Y").unwrap();
        apply_change(&mut fixture);
        let (tree, index) = (
            fixture.format_tree(),
            fixture.get_roster().list_reorgs().count() - 1,
        );
        assert_eq!(fixture.undo_reorg(index), [("A".into(), conflict)]);
        assert_eq!(fixture.format_tree(), tree);
    }
}

#[test]
fn the_journal_keeps_five_entries_and_only_the_owner_or_root_undoes_each_once() {
    let mut fixture = RosterFixture::new_past_grace_period("Chief{X, Y, A}");
    let undo_newest_reorg = |fixture: &mut RosterFixture, caller: Caller| {
        fixture.run_transaction(|transaction| transaction.undo_reorg(&caller, None).map(drop))
    };
    let empty_journal_result = undo_newest_reorg(&mut fixture, Caller::Owner);
    assert_error(
        empty_journal_result,
        ErrorReason::ReorgNotFound,
        "nothing has been",
    );
    for parent in ["X", "Y"].repeat(4) {
        fixture.move_bot("", "A", parent).unwrap();
    }
    let numbers: Vec<_> = fixture
        .0
        .load_state()
        .list_reorgs()
        .map(|reorg| reorg.number)
        .collect();
    assert_eq!(numbers, [8, 7, 6, 5, 4]);

    let dismiss_result =
        fixture.run_transaction(|transaction| transaction.dismiss_reorg(&Caller::Owner, None));
    assert!(dismiss_result.unwrap().is_dismissed);
    let child_undo_result = undo_newest_reorg(&mut fixture, Caller::Bot("X".into()));
    assert_error(child_undo_result, ErrorReason::NotPermitted, "team's root");
    undo_newest_reorg(&mut fixture, Caller::Bot("Chief".into())).unwrap();
    let retry_result = undo_newest_reorg(&mut fixture, Caller::Owner);
    assert_error(retry_result, ErrorReason::AlreadyUndone, "earlier one");
    assert_eq!(fixture.format_tree(), "Chief{X{A}, Y}");
}

#[test]
fn undo_does_not_make_a_bot_with_a_remote_link_standalone() {
    let mut fixture = RosterFixture::new("Chief; !Solo");
    fixture.move_bot("", "Solo", "Chief").unwrap();
    fixture.link_remote("Solo", "@far", "Translates").unwrap();
    let undo_progress = fixture
        .run_transaction(|transaction| transaction.undo_reorg(&Caller::Owner, None))
        .unwrap();
    assert_eq!(
        undo_progress.into_finished().unwrap().kept_actions[0].1,
        UndoConflict::ChangedSince
    );
    assert_eq!(fixture.format_tree(), "Chief{Solo}");
}

#[test]
fn a_change_of_main_is_one_journal_entry_and_is_irreversible() {
    let mut fixture = RosterFixture::new("");
    fixture.add_main("Chief");
    assert_eq!(fixture.get_roster().list_reorgs().count(), 0);

    let mut fixture = RosterFixture::new("Chief{A{B{C{D}}}, E}");
    fixture.add_main("New");
    let triggers: Vec<_> = fixture
        .get_roster()
        .list_reorgs()
        .map(|reorg| reorg.trigger)
        .collect();
    assert_eq!(triggers, [Trigger::NewMain]);
    let kept_actions = [("Chief".into(), RootIsMain), ("A".into(), RootIsMain)];
    assert_eq!(fixture.undo_reorg(0), kept_actions);
    assert_eq!(fixture.format_tree(), "New{Chief{E}, A{B{C{D}}}}");
}
