use copse_proto::v1::ErrorReason;

use super::fixture::{
    RosterFixture, assert_error, build_auto_root_patch, build_max_children_patch,
    build_max_depth_patch, build_registration,
};
use crate::roster::commands::{InitialPlacement, Registration, SettingsPatch};

fn build_registration_with_placement(name: &str, placement: InitialPlacement) -> Registration {
    Registration {
        placement,
        ..build_registration(name)
    }
}

#[test]
fn the_first_write_that_needs_a_root_creates_one() {
    let mut fixture = RosterFixture::new("");
    fixture
        .register_bot(build_registration_with_placement(
            "Solo",
            InitialPlacement::Standalone,
        ))
        .unwrap();
    assert_eq!(fixture.format_tree(), "!Solo");
    fixture.create_child("", "Dev", "root").unwrap();
    fixture.add_bot("Docs");
    fixture
        .run_transaction(|transaction| transaction.ensure_root())
        .unwrap();
    assert_eq!(fixture.format_tree(), "Root{Dev, Docs}; !Solo");
}

#[test]
fn a_main_that_is_registered_first_becomes_the_root() {
    let mut fixture = RosterFixture::new("");
    fixture.add_main("Chief");
    fixture.add_bot("Dev");
    assert_eq!(fixture.format_tree(), "Chief{Dev}");
}

#[test]
fn a_new_root_is_numbered_when_its_name_is_taken() {
    let long_name = "x".repeat(60);
    let mut fixture = RosterFixture::new("").with_settings(SettingsPatch {
        root_name: Some(long_name.as_str().into()),
        ..SettingsPatch::default()
    });
    fixture.add_bot(&long_name);
    assert_eq!(
        fixture.format_tree(),
        format!("{} 2{{{long_name}}}", &long_name[..58])
    );
}

#[test]
fn without_auto_root_bots_wait_until_a_root_is_requested() {
    let mut fixture = RosterFixture::new("").with_settings(build_auto_root_patch(false));
    fixture.add_bot("Dev");
    fixture.add_main("Chief");
    assert_eq!(fixture.format_tree(), "?Dev; ?Chief");
    assert_error(
        fixture.create_child("", "A", ""),
        ErrorReason::NoRoot,
        "as a root",
    );
    fixture
        .run_transaction(|transaction| transaction.ensure_root())
        .unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Dev}");
}

#[test]
fn the_main_becomes_the_root_only_with_auto_root() {
    let mut fixture =
        RosterFixture::new("Chief{A{B}, C}").with_settings(build_auto_root_patch(false));
    fixture.set_main("A");
    assert_eq!(fixture.format_tree(), "Chief{A{B}, C}");
    fixture
        .update_settings(build_auto_root_patch(true))
        .unwrap();
    assert_eq!(fixture.format_tree(), "A{Chief{C}, B}");
    assert!(fixture.get_bot("A").is_main && !fixture.get_bot("Chief").is_main);
}

#[test]
fn a_separate_root_is_the_default_until_a_main_registers_and_then_keeps_its_tree() {
    let mut fixture = RosterFixture::new("");
    fixture
        .register_bot(build_registration_with_placement(
            "Lab",
            InitialPlacement::SeparateRoot,
        ))
        .unwrap();
    fixture.add_bot("A");
    fixture.add_main("Chief");
    fixture.add_bot("B");
    assert_eq!(fixture.format_tree(), "Chief{B}; Lab{A}");
}

#[test]
fn a_new_main_over_a_tree_at_max_depth_keeps_every_bot_in_the_tree() {
    let mut fixture = RosterFixture::new("Chief{A{B{C{D}}}, E}");
    fixture.add_main("New");
    assert_eq!(fixture.format_tree(), "New{Chief{E}, A{B{C{D}}}}");
}

#[test]
fn a_former_root_waits_with_its_branch_while_the_new_root_is_full() {
    let mut fixture =
        RosterFixture::new("Chief{A{Tax, Garden}, D}").with_settings(build_max_children_patch(2));
    fixture.set_main("A");
    assert_eq!(fixture.format_tree(), "A{Tax, Garden}; ?Chief{D}");
    fixture.remove_bot("Tax");
    assert_eq!(fixture.format_tree(), "A{Chief{D}, Garden}");
}

#[test]
fn a_bot_that_cannot_be_placed_is_logged_once() {
    let mut fixture =
        RosterFixture::new("Chief{A{Tax, Garden}, D}").with_settings(build_max_children_patch(2));
    fixture.set_main("A");
    fixture.grant_bot("Chief");
    fixture.remove_bot("D");
    fixture.update_settings(build_max_depth_patch(2)).unwrap();
    fixture.add_bot("Late");
    assert_eq!(fixture.format_tree(), "A{Tax, Garden}; ?Chief; ?Late");
    let warnings = fixture
        .0
        .get_log_lines()
        .iter()
        .filter(|line| line.contains("no place"));
    assert_eq!(
        warnings.collect::<Vec<_>>(),
        [
            r#"found no place for "Chief", which waits outside the tree"#,
            r#"found no place for "Late", which waits outside the tree"#,
        ]
    );
}

#[test]
fn removing_the_teams_root_gives_its_children_a_new_one() {
    let mut fixture = RosterFixture::new("Chief{A{B}, C}; Lab");
    fixture.remove_bot("Chief");
    assert_eq!(fixture.format_tree(), "Root{A{B}, C}; Lab");
}

#[test]
fn removing_a_separate_root_moves_its_children_to_the_teams_tree() {
    let mut fixture =
        RosterFixture::new("Chief; Lab{A{B}}").with_settings(build_max_depth_patch(3));
    fixture.remove_bot("Lab");
    assert_eq!(fixture.format_tree(), "Chief{A{B}}");
}

#[test]
fn removing_the_last_bot_leaves_an_empty_roster() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.remove_bot("Chief");
    assert_eq!(fixture.format_tree(), "");
}
