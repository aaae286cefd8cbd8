use copse_proto::v1::ErrorReason::{
    InvalidMove, LevelFull, LimitAlreadyExceeded, NotAMember, NotPermitted, TooDeep,
};

use super::fixture::{
    RosterFixture, assert_error, build_max_children_patch, build_max_depth_patch,
};

#[test]
fn a_move_includes_all_descendants() {
    let mut fixture = RosterFixture::new("Chief{A{B}, C}; Lab; !Solo");
    fixture.move_bot("Chief", "A", "C").unwrap();
    assert_eq!(fixture.get_bot("B").get_depth(), 4);
    fixture.move_bot("", "C", "Lab").unwrap();
    fixture.move_bot("", "Solo", "Chief").unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Solo}; Lab{C{A{B}}}");
    assert_eq!(fixture.get_bot("B").get_root(), Some(&"Lab".into()));
}

#[test]
fn an_invalid_or_no_op_move_is_rejected() {
    let mut fixture = RosterFixture::new("Chief{A{B, C}, D{E}}; Lab; !Solo")
        .with_settings(build_max_children_patch(2))
        .with_settings(build_max_depth_patch(3));
    for (bot, parent, reason, expected_text) in [
        ("A", "B", InvalidMove, "its own branch"),
        ("A", "A", InvalidMove, "its own branch"),
        ("B", "A", InvalidMove, "already a child"),
        ("Lab", "D", InvalidMove, "is a root"),
        ("E", "A", LevelFull, "Chief > A"),
        ("A", "D", TooDeep, "depth 4"),
        ("E", "Solo", NotAMember, "not in a tree"),
    ] {
        assert_error(fixture.move_bot("", bot, parent), reason, expected_text);
    }
}

#[test]
fn only_a_root_moves_bots_and_only_in_its_own_tree() {
    let mut fixture = RosterFixture::new("Chief{A{B{C}}}; Lab{D}; ?Late; !Solo")
        .with_settings(build_max_children_patch(1));
    assert_error(fixture.move_bot("A", "C", "A"), NotPermitted, "only a root");
    for (root, bot, parent) in [
        ("Chief", "D", "C"),
        ("Chief", "C", "D"),
        ("Chief", "Solo", "C"),
        ("Lab", "Late", "D"),
    ] {
        assert_error(
            fixture.move_bot(root, bot, parent),
            NotPermitted,
            "own tree",
        );
    }
    fixture.move_bot("Chief", "Late", "C").unwrap();
}

#[test]
fn a_move_that_frees_a_slot_admits_a_waiting_bot() {
    let mut fixture =
        RosterFixture::new("Chief{Tax, Garden}").with_settings(build_max_children_patch(2));
    fixture.add_bot("Late");
    fixture.move_bot("", "Garden", "Tax").unwrap();
    assert_eq!(fixture.format_tree(), "Chief{Tax{Garden}, Late}");
}

#[test]
fn the_children_of_a_removed_bot_move_to_its_parent() {
    let mut fixture = RosterFixture::new("Chief{A{B{C{D}, E}}}");
    fixture.remove_bot("B");
    assert_eq!(fixture.format_tree(), "Chief{A{C{D}, E}}");
}

#[test]
fn overflowing_children_without_a_group_move_to_the_root_or_wait_with_their_branch() {
    let mut fixture = RosterFixture::new("Chief{A{B{Tax, Garden{Leaf}}, C}, Poet}")
        .with_settings(build_max_children_patch(2));
    fixture.remove_bot("B");
    assert_eq!(
        fixture.format_tree(),
        "Chief{A{Tax, C}, Poet}; ?Garden{Leaf}"
    );
    assert_eq!(fixture.get_bot("Leaf").get_depth(), 0);
    fixture.remove_bot("Poet");
    assert_eq!(fixture.format_tree(), "Chief{A{Tax, C}, Garden{Leaf}}");
}

#[test]
fn a_limit_that_the_tree_exceeds_is_rejected_with_the_violating_path() {
    let mut fixture = RosterFixture::new("Chief{A{B, C}}");
    let (children_patch, depth_patch) = (build_max_children_patch(1), build_max_depth_patch(2));
    assert_error(
        fixture.update_settings(children_patch),
        LimitAlreadyExceeded,
        "\"Chief > A\" has 2 children",
    );
    assert_error(
        fixture.update_settings(depth_patch),
        LimitAlreadyExceeded,
        "\"Chief > A > B\" is 3 deep",
    );
}
