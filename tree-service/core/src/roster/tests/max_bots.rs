//! Tests of `max_bots`, the limit on a namespace's bot count.

use copse_proto::v1::ErrorReason;

use super::fixture::{RosterFixture, assert_error, build_max_children_patch, build_registration};
use crate::roster::commands::SettingsPatch;

fn build_patch(max_bots: u32) -> SettingsPatch {
    SettingsPatch {
        max_bots: Some(max_bots),
        ..SettingsPatch::default()
    }
}

#[test]
fn max_bots_counts_archived_bots_and_cannot_be_set_below_the_count() {
    let mut fixture = RosterFixture::new("Chief{A}; ~Old");
    let update_result = fixture.update_settings(build_patch(2));
    assert_error(
        update_result,
        ErrorReason::LimitAlreadyExceeded,
        "has 3 bots",
    );
    fixture.update_settings(build_patch(3)).unwrap();
    let register_result = fixture.register_bot(build_registration("B"));
    assert_error(register_result, ErrorReason::LimitReached, "max_bots");
    let create_result = fixture.create_child("Chief", "B", "");
    assert_error(create_result, ErrorReason::LimitReached, "at most 3 bots");
    fixture.remove_bot("A");
    fixture.add_bot("B");
    assert_eq!(fixture.format_tree(), "Chief{B}; ~Old");
}

#[test]
fn at_max_bots_no_lead_is_created_and_the_rest_of_the_tidy_runs() {
    let mut fixture = RosterFixture::new_past_grace_period(
        "Chief{Cooking, Shopping, Grocery, Budget, Budget Bot}",
    )
    .with_settings(build_patch(6));
    assert_eq!(fixture.run_tidy(), r#"merged "Budget Bot" into "Budget""#);
    fixture.remove_bot("Budget Bot");
    fixture.run_tidy();
    let grouped_tree = "Chief{Budget, Life Lead{Cooking, Shopping, Grocery}}";
    assert_eq!(fixture.format_tree(), grouped_tree);
}

#[test]
fn at_max_bots_a_bot_waits_if_regrouping_would_need_a_new_lead() {
    let mut fixture = RosterFixture::new("Chief{Cooking, Shopping}")
        .with_settings(build_max_children_patch(2))
        .with_settings(build_patch(4));
    fixture.add_bot("Budget");
    assert_eq!(fixture.format_tree(), "Chief{Cooking, Shopping}; ?Budget");
    fixture.update_settings(build_patch(5)).unwrap();
    assert_eq!(
        fixture.format_tree(),
        "Chief{Budget, Life Lead{Cooking, Shopping}}"
    );
}
