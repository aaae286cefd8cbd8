use std::time::Duration;

use copse_core::usage::Usage;
use copse_proto::{
    v1,
    v1::{SendKind, UsageTotal, Verdict},
};

use super::fixture::RosterFixture;
use crate::roster::{
    activity::{ActivityKind, ActivityReport},
    caller::Caller,
    query::PageRequest,
    state::BotId,
};

const MINUTE: Duration = Duration::from_mins(1);
pub const FULL_PAGE: PageRequest = PageRequest { start: 0, size: 99 };

pub fn build_turn_start(turn_id: &str) -> ActivityKind {
    ActivityKind::Start((!turn_id.is_empty()).then(|| turn_id.into()))
}

pub fn build_turn_end(turn_id: &str, token_count: u64) -> ActivityKind {
    let usage = Usage {
        input_tokens: token_count,
        ..Usage::default()
    };
    ActivityKind::End((!turn_id.is_empty()).then(|| turn_id.into()), usage)
}

impl RosterFixture {
    /// Reports `kinds` for `bot` in one batch, and returns the unknown bot ids.
    pub fn report_activities(
        &mut self,
        bot: &str,
        kinds: impl IntoIterator<Item = ActivityKind>,
    ) -> Vec<BotId> {
        let build_report = |kind| ActivityReport {
            bot: bot.into(),
            kind,
        };
        let reports: Vec<_> = kinds.into_iter().map(build_report).collect();
        self.run_transaction(|transaction| Ok(transaction.record_activity(&reports)))
            .unwrap()
    }

    /// Returns the open turn count, the age of the oldest turn in minutes, and whether the bot is
    /// stalled.
    fn get_load(&self, bot: &str) -> (u32, Option<i64>, bool) {
        let mut view: v1::Bot = self.get_roster().build_bot_view(self.get_bot(bot));
        self.get_roster().fill_load_fields(&mut view, self.0.now());
        (
            view.load,
            view.open_for.map(|duration| duration.seconds / 60),
            view.stalled,
        )
    }

    /// Returns the turn count and input tokens of the bot's subtree.
    fn get_subtree_usage(&self, bot: &str) -> (u64, u64) {
        let usage = self
            .get_roster()
            .get_usage(&Caller::Owner, Some(bot), FULL_PAGE);
        let total: UsageTotal = usage.unwrap().bot.unwrap().subtree.unwrap();
        (total.turns, total.input_tokens)
    }

    fn may_send(&self, sender: &str, target: &str) -> bool {
        self.check_send(sender, target, SendKind::Message).verdict == Verdict::Allow
    }

    /// Moves `bot` as an automatic reorganization would, bypassing `MoveBot`.
    fn move_automatically(&mut self, bot: &str, parent: &str) {
        let (bot, parent) = (bot.into(), parent.into());
        let result =
            self.run_transaction(|transaction| Ok(transaction.move_under_parent(&bot, &parent)));
        result.unwrap().unwrap();
    }
}

#[test]
fn an_end_closes_the_matching_turn_and_open_for_is_the_age_of_the_oldest() {
    let mut fixture = RosterFixture::new("Chief{A}");
    assert_eq!(fixture.get_load("A"), (0, None, false));
    fixture.report_activities("A", [build_turn_start("1")]);
    fixture.0.advance_clock(10 * MINUTE);
    fixture.report_activities("A", [build_turn_start("2"), build_turn_start("3")]);
    fixture.0.advance_clock(2 * MINUTE);
    assert_eq!(fixture.get_load("A"), (3, Some(12), false));
    fixture.0.advance_clock(MINUTE);
    fixture.report_activities("A", [build_turn_end("2", 0)]);
    assert_eq!(fixture.get_load("A"), (2, Some(13), true));
    fixture.report_activities("A", [build_turn_end("1", 0)]);
    assert_eq!(fixture.get_load("A"), (1, Some(3), false));
}

#[test]
fn an_end_with_a_missing_or_unknown_id_closes_the_oldest_turn() {
    let mut fixture = RosterFixture::new("Chief{A}");
    for turn_id in ["", "", "3"] {
        fixture.report_activities("A", [build_turn_start(turn_id)]);
        fixture.0.advance_clock(MINUTE);
    }
    fixture.report_activities("A", [build_turn_end("", 0)]);
    assert_eq!(fixture.get_load("A"), (2, Some(2), false));
    fixture.report_activities("A", [build_turn_end("unseen", 0)]);
    assert_eq!(fixture.get_load("A"), (1, Some(1), false));
    fixture.report_activities("A", [build_turn_end("3", 0), build_turn_end("", 0)]);
    assert_eq!(fixture.get_load("A"), (0, None, false));
}

#[test]
fn a_repeated_batch_is_idempotent_for_any_turn_count() {
    let mut fixture = RosterFixture::new("Chief{A}");
    let turns = (0..500).flat_map(|index| {
        [
            build_turn_start(&index.to_string()),
            build_turn_end(&index.to_string(), 2),
        ]
    });
    let batch: Vec<_> = turns.chain([build_turn_start("open")]).collect();
    fixture.report_activities("A", batch.clone());
    let revision = fixture.0.revision();
    fixture.0.advance_clock(MINUTE);
    fixture.report_activities("A", batch);
    assert_eq!(fixture.0.revision(), revision);
    assert_eq!(
        (fixture.get_subtree_usage("A"), fixture.get_load("A").0),
        ((500, 1000), 1)
    );
}

#[test]
fn open_turns_survive_a_restart_and_expire_after_a_day() {
    let mut fixture = RosterFixture::new("Chief{A}");
    fixture.report_activities("A", [build_turn_start("1")]);
    fixture.0.simulate_outage(60 * MINUTE);
    fixture.report_activities("A", [build_turn_start("2")]);
    fixture.0.advance_clock(23 * 60 * MINUTE);
    assert_eq!(fixture.get_load("A"), (1, Some(23 * 60), true));
    fixture.0.advance_clock(60 * MINUTE);
    assert!(!fixture.get_roster().has_open_turn(fixture.get_bot("A")));
    assert_eq!(fixture.0.follower(), fixture.get_roster());
}

#[test]
fn a_turn_neither_changes_the_bot_record_nor_emits_events() {
    let mut fixture = RosterFixture::new("Chief{A}");
    let original_bot = fixture.get_bot("A").clone();
    assert!(!fixture.get_roster().has_reported_activity());
    fixture.0.take_events();
    fixture.0.advance_clock(MINUTE);
    fixture.report_activities("A", [build_turn_start("1"), build_turn_end("1", 5)]);
    assert_eq!(
        (fixture.0.take_events(), fixture.get_bot("A")),
        (vec![], &original_bot)
    );
    assert_eq!(
        fixture
            .get_roster()
            .get_last_active_time(fixture.get_bot("A")),
        fixture.0.now()
    );
    assert!(fixture.get_roster().has_reported_activity());
}

#[test]
fn a_new_bot_with_a_removed_bots_id_inherits_no_activity() {
    let mut fixture = RosterFixture::new("Chief{A, B}");
    fixture.report_activities("A", [build_turn_end("1", 5), build_turn_start("2")]);
    fixture.report_activities("B", [build_turn_start("2")]);
    fixture.remove_bot("A");
    assert_eq!(
        fixture.report_activities("A", [build_turn_end("2", 1)]),
        ["A".into()]
    );
    fixture.add_bot("A");
    assert_eq!((fixture.get_load("A").0, fixture.get_load("B").0), (0, 1));
    fixture.report_activities("A", [build_turn_end("1", 7)]);
    assert_eq!(fixture.get_subtree_usage("A"), (1, 7));
}

#[test]
fn subtree_usage_is_aggregated_and_reflects_moves() {
    let mut fixture = RosterFixture::new("Chief{A{B{C}}, D}");
    for (bot, token_count) in [("Chief", 1), ("A", 10), ("B", 100), ("C", 1000)] {
        fixture.report_activities(bot, [build_turn_end("", token_count)]);
    }
    let get_usage =
        |fixture: &RosterFixture| ["Chief", "A", "D"].map(|bot| fixture.get_subtree_usage(bot));
    assert_eq!(get_usage(&fixture), [(4, 1111), (3, 1110), (0, 0)]);
    fixture.move_bot("", "B", "D").unwrap();
    assert_eq!(get_usage(&fixture), [(4, 1111), (1, 10), (2, 1100)]);
    fixture.report_activities("C", [build_turn_end("", u64::MAX)]);
    assert_eq!(fixture.get_subtree_usage("Chief"), (5, u64::MAX));
}

#[test]
fn a_bot_moved_during_a_turn_may_reply_to_its_former_parent_until_the_turn_ends() {
    let mut fixture = RosterFixture::new("Chief{A, Idle, B, C}");
    fixture.report_activities("A", [build_turn_start("1")]);
    fixture.move_automatically("Idle", "B");
    fixture.move_automatically("A", "B");
    fixture.report_activities("A", [build_turn_start("2")]);
    fixture.move_automatically("A", "C");
    assert!(fixture.may_send("A", "Chief") && fixture.may_send("A", "B"));
    assert!(!fixture.may_send("Chief", "A") && !fixture.may_send("Idle", "Chief"));
    fixture.report_activities("A", [build_turn_end("1", 0)]);
    assert!(!fixture.may_send("A", "Chief") && fixture.may_send("A", "B"));
    fixture.remove_bot("B");
    fixture.add_bot("B");
    assert!(!fixture.may_send("A", "B"));
}

#[test]
fn an_explicit_move_takes_effect_immediately() {
    let mut fixture = RosterFixture::new("Chief{A, B}");
    fixture.report_activities("A", [build_turn_start("1")]);
    fixture.move_bot("", "A", "B").unwrap();
    assert!(!fixture.may_send("A", "Chief"));
}

#[test]
fn recent_tools_imply_a_domain_and_are_evicted_only_when_stale() {
    let mut fixture = RosterFixture::new("Chief{Xyzzy}");
    let build_tool_call = |name: &str| ActivityKind::Tool(name.into());
    fixture.report_activities(
        "Xyzzy",
        ["message_bot", "mcp__copse__find_bots", "git_commit"].map(build_tool_call),
    );
    assert_eq!(fixture.get_bot("Xyzzy").recent_tools, ["git_commit"]);
    let domain = fixture
        .get_roster()
        .get_role_profile(fixture.get_bot("Xyzzy"))
        .domain();
    assert_eq!(domain, Some(crate::roles::Domain::Dev));

    fixture.0.take_events();
    let build_tool_calls = || (0..40).map(|index| build_tool_call(&format!("t{index}")));
    fixture.report_activities("Xyzzy", build_tool_calls());
    let original_bot = fixture.get_bot("Xyzzy").clone();
    fixture.0.advance_clock(23 * 60 * MINUTE);
    fixture.report_activities("Xyzzy", build_tool_calls());
    assert_eq!(
        (fixture.get_bot("Xyzzy"), fixture.0.state()),
        (&original_bot, fixture.0.follower())
    );
    assert_eq!(fixture.0.take_events(), []);

    fixture.0.advance_clock(60 * MINUTE);
    fixture.report_activities("Xyzzy", build_tool_calls());
    assert_eq!(fixture.get_bot("Xyzzy").recent_tools[..2], ["t15", "t0"]);
}
