//! Tests of `FindBots`.

use super::fixture::{RosterFixture, parse_caller};
use crate::roster::query::{PageRequest, SearchResult};

fn search_bots(
    fixture: &RosterFixture,
    caller: &str,
    query: &str,
    start: u64,
    size: usize,
) -> SearchResult {
    let (roster, page) = (fixture.get_roster(), PageRequest { start, size });
    roster
        .find_bots(&parse_caller(caller), None, query, page)
        .unwrap()
}

fn search_names(fixture: &RosterFixture, caller: &str, query: &str) -> Vec<String> {
    let bots = search_bots(fixture, caller, query, 0, 100).page.bots;
    bots.into_iter().map(|bot| bot.name).collect()
}

#[test]
fn matches_rank_by_tier_then_by_score_and_then_by_depth() {
    let notation =
        "Chief{Garden, Deploy{FlyBot Docs, Tester, Old FlyBot Test}, QA{FlyBot Test}, Ada}";
    let fixture = RosterFixture::new(notation).with_roles(&["Ada: Reads the FlyBot test logs"]);
    assert_eq!(
        search_names(&fixture, "Chief", "flybot test").join(", "),
        "FlyBot Test, Old FlyBot Test, Ada, FlyBot Docs, QA, Tester, Deploy"
    );
}

#[test]
fn a_rare_word_outweighs_common_ones_and_weights_follow_updates() {
    let mut fixture = RosterFixture::new("Chief{A, B, C, Grant Writer}").with_roles(&[
        "A: Builds the application",
        "B: Deploys the application",
        "C: Monitors the application",
    ]);
    assert_eq!(
        search_names(&fixture, "", "grant application")[0],
        "Grant Writer"
    );
    fixture = fixture.with_roles(&["B: Reviews each grant", "C: Renews each grant"]);
    assert_eq!(search_names(&fixture, "", "grant application")[0], "A");
    assert_eq!(fixture.0.load_state(), *fixture.get_roster());
}

#[test]
fn a_query_matches_whole_words_regardless_of_case_and_width() {
    let fixture = RosterFixture::new("Chief{Report, Repo, Homework, 周报助手, Ada}")
        .with_roles(&["Ada: 整理本周周报并发送"]);
    assert_eq!(search_names(&fixture, "", "  ＲＥＰＯ"), ["Repo"]);
    assert_eq!(search_names(&fixture, "", "home"), [""; 0]);
    assert_eq!(search_names(&fixture, "", "周报"), ["周报助手", "Ada"]);
}

#[test]
fn results_are_limited_to_the_callers_branch_and_include_via() {
    let fixture = RosterFixture::new("Chief{A{B{C}}, D}; Other{E}; ?F{G}; !H");
    assert_eq!(search_names(&fixture, "", ""), ["A", "D", "B", "C"]);
    let bots = search_bots(&fixture, "A", "", 0, 100).page.bots;
    let actual = bots
        .iter()
        .map(|bot| (&*bot.name, &*bot.via, bot.child_count));
    assert_eq!(actual.collect::<Vec<_>>(), [("B", "B", 1), ("C", "B", 0)]);
}

#[test]
fn pages_are_contiguous_and_each_has_the_match_count() {
    let fixture = RosterFixture::new("Chief{A{B, C}, D, E}");
    let (mut start, mut actual) = (Some(0), Vec::new());
    while let Some(offset) = start {
        let result = search_bots(&fixture, "", "", offset, 2);
        assert_eq!(result.match_count, 5);
        actual.extend(result.page.bots.into_iter().map(|bot| bot.name));
        start = result.page.next;
    }
    assert_eq!(actual, ["A", "D", "E", "B", "C"]);
    assert_eq!(search_bots(&fixture, "", "", u64::MAX, 2).page.bots, []);
}

#[test]
fn a_branch_search_returns_the_same_results_in_a_large_roster() {
    let notation = "Chief{Dev{Tester{Test Writer}, Docs, Old Test}, QA{Load Test}}";
    let extra_bots: String = (0..80).map(|index| format!("; !Test {index}")).collect();
    let (small_fixture, large_fixture) = (
        RosterFixture::new(notation),
        RosterFixture::new(&format!("{notation}{extra_bots}")),
    );
    assert_eq!(search_names(&large_fixture, "Dev", "test").len(), 3);
    for query in ["", "test", "docs", "load"] {
        assert_eq!(
            search_names(&large_fixture, "Dev", query),
            search_names(&small_fixture, "Dev", query)
        );
    }
}
