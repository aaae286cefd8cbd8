use copse_proto::v1::ErrorReason::{
    BotNotFound, IdTaken, InvalidRequest, LevelFull, NameTaken, NotAMember, NotPermitted, TooDeep,
};

use super::fixture::{
    RosterFixture, assert_error, build_max_children_patch, build_max_depth_patch,
    build_registration, build_rename_patch,
};
use crate::roster::commands::{BotPatch, InitialPlacement, Registration};

#[test]
fn a_member_creates_under_itself_or_a_descendant() {
    let mut fixture = RosterFixture::new("Chief{A{B}, C}");
    fixture.create_child("A", "X", "").unwrap();
    fixture.create_child("A", "Y", "b").unwrap();
    assert_eq!(fixture.format_tree(), "Chief{A{B{Y}, X}, C}");
}

#[test]
fn a_member_cannot_create_outside_its_branch() {
    let mut fixture = RosterFixture::new("Chief{A, B}; Lab; !Solo");
    for parent in ["Chief", "B", "Lab", "Solo"] {
        assert_error(
            fixture.create_child("A", "X", parent),
            NotPermitted,
            "descendants",
        );
    }
    assert_error(
        fixture.create_child("A", "X", "Ghost"),
        BotNotFound,
        "Ghost",
    );
    assert_error(
        fixture.create_child("Ghost", "X", ""),
        BotNotFound,
        "caller",
    );
}

#[test]
fn nothing_is_created_outside_a_tree() {
    let mut fixture =
        RosterFixture::new("Chief{A}; ?Late{B}; !Solo").with_settings(build_max_children_patch(1));
    assert_eq!(fixture.format_tree(), "Chief{A}; ?Late{B}; !Solo");
    assert_error(
        fixture.create_child("Solo", "X", ""),
        NotAMember,
        "not in a tree",
    );
    assert_error(
        fixture.create_child("", "X", "B"),
        NotAMember,
        "not in a tree",
    );
}

#[test]
fn a_run_bot_or_remote_caller_gets_not_a_member_instead_of_not_found() {
    let mut fixture = RosterFixture::new("Chief{A, B}");
    for caller in ["run:1:coder", "@far"] {
        assert_error(
            fixture.create_child(caller, "X", ""),
            NotAMember,
            "no place",
        );
        assert_error(fixture.move_bot(caller, "A", "B"), NotAMember, "no place");
    }
}

#[test]
fn limits_are_checked_at_the_parent_and_named_in_the_error() {
    let mut fixture = RosterFixture::new("Chief{A{B}, C}")
        .with_settings(build_max_children_patch(2))
        .with_settings(build_max_depth_patch(3));
    assert_error(
        fixture.create_child("", "X", ""),
        LevelFull,
        "max_children is 2",
    );
    assert_error(
        fixture.create_child("", "X", "B"),
        TooDeep,
        "max_depth is 3",
    );
    fixture.create_child("", "X", "A").unwrap();
}

#[test]
fn a_child_inherits_no_grant() {
    let mut fixture = RosterFixture::new("Chief");
    fixture.grant_bot("Chief");
    fixture.create_child("Chief", "A", "").unwrap();
    assert!(!fixture.get_bot("A").profile.is_granted);
}

#[test]
fn names_conflict_regardless_of_case_or_unicode_normalization() {
    let mut fixture = RosterFixture::new("Chief{Café{Straße, ΟΔΟΣ}}; !Solo");
    for (name, existing_path) in [
        ("CAFE\u{301}", "Chief > Café"),
        ("STRASSE", "Café > Straße"),
        ("οδοσ", "ΟΔΟΣ"),
        ("solo", "Solo"),
    ] {
        assert_error(
            fixture.register_bot(build_registration(name)),
            NameTaken,
            existing_path,
        );
        assert_error(
            fixture.update_profile("Chief", build_rename_patch(name)),
            NameTaken,
            "taken",
        );
    }
    assert_error(fixture.create_child("", "Solo", ""), IdTaken, "Solo");
}

#[test]
fn a_rename_frees_the_old_name_and_may_change_only_the_case() {
    let mut fixture = RosterFixture::new("Chief{A, B}");
    fixture
        .update_profile("A", build_rename_patch("Ann"))
        .unwrap();
    fixture
        .update_profile("Ann", build_rename_patch("ANN"))
        .unwrap();
    fixture
        .update_profile("B", build_rename_patch("a"))
        .unwrap();
    assert_eq!(fixture.format_tree(), "Chief{ANN, a}");
    assert_eq!(
        fixture.get_bot("A").get_name(),
        "ANN",
        "an id takes precedence over a name"
    );
}

#[test]
fn reregistration_updates_the_specified_fields_and_keeps_the_position() {
    let mut fixture = RosterFixture::new("Chief{A{B}}");
    let reregistration = Registration {
        patch: BotPatch {
            role: Some("tester".into()),
            ..BotPatch::default()
        },
        placement: InitialPlacement::Standalone,
        ..build_registration("B")
    };
    fixture.register_bot(reregistration.clone()).unwrap();
    assert_eq!(fixture.format_tree(), "Chief{A{B}}");
    assert_eq!(fixture.get_bot("B").profile.role, "tester");

    let nameless_registration = Registration {
        id: None,
        ..reregistration
    };
    assert_error(
        fixture.register_bot(nameless_registration),
        InvalidRequest,
        "name",
    );
}

#[test]
fn a_bot_waits_outside_the_tree_until_there_is_capacity() {
    let mut fixture = RosterFixture::new("Chief{A}").with_settings(build_max_children_patch(1));
    fixture.add_bot("Wanderer");
    fixture.add_bot("Later");
    assert_eq!(fixture.format_tree(), "Chief{A}; ?Wanderer; ?Later");
    fixture.remove_bot("A");
    assert_eq!(fixture.format_tree(), "Chief{Wanderer}; ?Later");
    fixture
        .update_settings(build_max_children_patch(2))
        .unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Wanderer, Later}");
}

#[test]
fn a_name_in_use_gets_the_next_numeric_suffix() {
    let mut fixture = RosterFixture::new("Chief{A}");
    for number in 2..20 {
        let name = fixture.get_roster().generate_unique_name("A");
        assert_eq!(name, format!("A {number}"));
        fixture.add_bot(&name);
    }
}
