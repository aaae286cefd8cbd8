//! Golden tests of sample teams, registered in order under the default limits. `<team>.txt` has one
//! `Name: role` line for each bot, and `<team>.tree` is the expected tree.

use std::iter;

use super::fixture::RosterFixture;
use crate::roster::state::Bot;

macro_rules! golden_tests {
    ($($team:ident)*) => {$(
        #[test]
        fn $team() {
            assert_golden_tree(
                include_str!(concat!("rosters/", stringify!($team), ".txt")),
                include_str!(concat!("rosters/", stringify!($team), ".tree")),
            );
        }
    )*};
}

golden_tests!(software household newsroom shop chinese lab lettings);

fn assert_golden_tree(roster_text: &str, expected_trees: &str) {
    let bots = parse_bots(roster_text);
    let mut fixture = register_bots(&bots);
    let initial_tree = format_outline(&fixture, fixture.get_bot("Chief"));
    fixture.run_tidy_after_days(2);
    let tidied_tree = format_outline(&fixture, fixture.get_bot("Chief"));
    let actual_trees = if tidied_tree == initial_tree {
        initial_tree
    } else {
        format!("{initial_tree}After a tidy:\n{tidied_tree}")
    };
    assert!(
        actual_trees == expected_trees,
        "the tree differs from the golden file; actual:\n{actual_trees}"
    );
    assert_eq!(fixture.run_tidy(), "", "a second tidy must be a no-op");
    for (name, _) in &bots {
        let (roster, bot) = (fixture.get_roster(), fixture.get_bot(name));
        assert!(
            bot.lead.is_some() || roster.index().count_children(&bot.id) == 0,
            "the worker {name} has children"
        );
        assert!(
            bot.get_depth() > 1,
            "{name} is outside the tree, or was merged"
        );
        assert_eq!(
            roster.find_by_role(roster.get_role_profile(bot)),
            [bot],
            "no other bot may have the role of {name}"
        );
    }
}

#[test]
fn every_bot_is_placed_in_any_registration_order() {
    let roster_text = [
        include_str!("rosters/software.txt"),
        include_str!("rosters/household.txt"),
    ]
    .concat();
    for seed in 0..20 {
        let mut bots = parse_bots(&roster_text);
        fastrand::Rng::with_seed(seed).shuffle(&mut bots);
        let fixture = register_bots(&bots);
        assert!(
            fixture.get_roster().index().waiting_bots.is_empty(),
            "seed {seed}: {}",
            fixture.format_tree()
        );
    }
}

fn parse_bots(roster_text: &str) -> Vec<(&str, &str)> {
    roster_text
        .lines()
        .map(|line| line.split_once(": ").unwrap())
        .collect()
}

fn register_bots(bots: &[(&str, &str)]) -> RosterFixture {
    let mut fixture = RosterFixture::new_past_grace_period("Chief");
    for (name, role) in bots {
        fixture.add_bot_with_role(name, role);
    }
    fixture
}

fn format_outline(fixture: &RosterFixture, bot: &Bot) -> String {
    let indent = "  ".repeat(bot.get_level() as usize - 1);
    let children = fixture.get_roster().iter_children(&bot.id);
    iter::once(format!("{indent}{}\n", bot.get_name()))
        .chain(children.map(|child| format_outline(fixture, child)))
        .collect()
}
