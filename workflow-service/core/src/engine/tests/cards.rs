use copse_core::{Error, Result};
use v1::{Card, RouteRule};

use super::prelude::*;
use crate::{
    engine::{
        CardBotLookups, ClearMode, Target,
        state::archive::{self, StoredMessage},
    },
    graph::template_definitions,
    routing::RoutingHints,
};

fn build_card(title: &str) -> Card {
    Card {
        id: "card".into(),
        title: title.into(),
        ..Card::default()
    }
}

fn build_bot_target(id: &str) -> Target {
    Target::Bot(id.into())
}

fn build_workflow_target(id: &str) -> Target {
    Target::Workflow(id.into())
}

/// Returns the bot lookups for `card` in a tree whose bots are `dev` and `ops`.
fn resolve_bots(card: &Card) -> CardBotLookups {
    let is_bot = |name: &String| name == "dev" || name == "ops";
    CardBotLookups {
        by_token: Ok(RoutingHints::from_card(card)
            .bots
            .into_iter()
            .find(is_bot)
            .map(|id| id.as_str().into())),
        by_assignee: Ok(Some(card.assignee.clone())
            .filter(is_bot)
            .map(|id| id.as_str().into())),
        removed_claimant: Ok(None),
    }
}

impl EngineFixture {
    fn ingest_card_with_bots(
        &mut self,
        card: &Card,
        bots: &CardBotLookups,
    ) -> Result<v1::IngestCardResponse> {
        let hints = RoutingHints::from_card(card);
        self.apply_command(|engine, cx| engine.ingest_card(cx, (card, &hints), bots, &"".into()))
    }

    fn ingest_card(&mut self, card: &Card) -> v1::IngestCardResponse {
        self.ingest_card_with_bots(card, &resolve_bots(card))
            .unwrap()
    }

    /// Ingests `card` and returns its target, followed by `=` if it was already routed there.
    fn route_card(&mut self, card: &Card) -> String {
        let response = self.ingest_card(card);
        response.workflow_id + &response.bot_id + if response.already { "=" } else { "" }
    }

    fn assign_card(&mut self, card: &Card, target: Target) -> Result<v1::AssignCardResponse> {
        self.apply_command(|engine, cx| engine.assign_card(cx, card, &target, &"".into()))
    }

    fn count_open_cards(&self) -> usize {
        let rows = self
            .store
            .scan_archive::<StoredMessage<v1::SavedCard>>(&archive::get_open_cards_prefix());
        rows.len()
    }
}

/// Creates a fixture whose built-in workflows have one trigger each.
fn create_fixture_with_triggers() -> EngineFixture {
    let mut fixture = EngineFixture::new();
    for (mut workflow, trigger) in template_definitions().into_iter().zip(["notice", "周报"]) {
        workflow.triggers = vec![trigger.into()];
        fixture.save_workflow(WorkflowBuilder(workflow)).unwrap();
    }
    fixture
}

fn create_fixture_with_workflows(ids: &[&str]) -> EngineFixture {
    let mut fixture = create_fixture_with_triggers();
    for id in ids {
        fixture
            .save_workflow(WorkflowBuilder::new("a").with_id(id))
            .unwrap();
    }
    fixture
}

#[test]
fn each_rule_takes_precedence_over_later_rules() {
    let fixture = create_fixture_with_workflows(&["w1", "w2", "w3", "w4"]);
    let mut card = Card {
        note: "bot:nobody bot:dev".into(),
        tags: vec!["workflow:none".into(), "Workflow: W1".into()],
        workflow_id: "w2".into(),
        workflow: "w3".into(),
        assignee: "w4".into(),
        ..build_card("notice")
    };
    let assert_route = |card: &Card, target: &str, rule| {
        let response = fixture.clone().ingest_card(card);
        assert_eq!(response.rule(), rule);
        assert_eq!(response.workflow_id + &response.bot_id, target);
    };
    assert_route(&card, "w1", RouteRule::WorkflowToken);
    card.tags.pop();
    assert_route(&card, "w2", RouteRule::WorkflowField);
    card.workflow_id.clear();
    assert_route(&card, "w3", RouteRule::WorkflowField);
    card.workflow.clear();
    assert_route(&card, "w4", RouteRule::WorkflowAssignee);
    card.assignee = "ops".into();
    assert_route(&card, "dev", RouteRule::BotToken);
    card.note.clear();
    assert_route(&card, "ops", RouteRule::BotAssignee);
    card.assignee.clear();
    assert_route(&card, "delivery", RouteRule::Trigger);
    card.title = "Nothing".into();
    assert_route(&card, "", RouteRule::Unspecified);
}

#[test]
fn no_word_in_a_card_starts_a_built_in_workflow() {
    for title in [
        "Update the copyright notice",
        "交付 delivery",
        "本周周报 weekly",
    ] {
        assert_eq!(EngineFixture::new().route_card(&build_card(title)), "");
    }
}

#[test]
fn triggers_match_whole_words_and_chinese() {
    for (title, expected) in [
        ("noticeable lag", ""),
        ("本周周报", "weekly"),
        ("notice workflow:weekly, thanks", "weekly"),
    ] {
        assert_eq!(
            create_fixture_with_triggers().route_card(&build_card(title)),
            expected
        );
    }
}

#[test]
fn the_longest_trigger_wins_from_any_field() {
    let triggers = vec!["x".into(), "Legal notice".into()];
    let fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("a").modify_workflow(|workflow| workflow.triggers = triggers),
    );
    let build_text = || "a legal notice".to_owned();
    let mut cards = [(); 4].map(|()| build_card("notice"));
    cards[0].title = build_text();
    cards[1].note = build_text();
    cards[2].criteria.push(build_text());
    cards[3].tags.push(build_text());
    for card in cards {
        assert_eq!(fixture.clone().route_card(&card), "flow");
    }
}

#[test]
fn a_cards_run_has_its_id_title_note_and_criteria() {
    let mut fixture = create_fixture_with_triggers();
    let response = fixture.ingest_card(&Card {
        note: "By Friday.".into(),
        criteria: vec!["Short".into()],
        ..build_card("notice")
    });
    let task = fixture
        .select_run(&response.run_id.as_str().into())
        .get_run()
        .task
        .unwrap();
    assert_eq!((task.id.as_str(), task.title.as_str()), ("card", "notice"));
    assert_eq!(task.brief, "By Friday.\n\nCriteria:\n- Short");
}

#[test]
fn only_an_open_card_is_routed_or_listed_and_reopening_starts_nothing() {
    let mut fixture = create_fixture_with_triggers();
    let build_card_with_status = |status: &str| Card {
        status: status.into(),
        ..build_card("周报")
    };
    let revision = fixture.store.revision();
    assert_eq!(fixture.route_card(&build_card_with_status("done")), "");
    assert_eq!(fixture.store.revision(), revision);
    assert_eq!(
        fixture.route_card(&build_card_with_status(" Open")),
        "weekly"
    );
    assert_eq!(fixture.count_open_cards(), 1);
    fixture.run_to_completion();
    assert_eq!(
        fixture.route_card(&build_card_with_status("in_progress")),
        ""
    );
    assert_eq!(fixture.count_open_cards(), 0);
    let error = fixture
        .assign_card(&build_card(""), build_bot_target("dev"))
        .unwrap_err();
    assert!(error.message.contains("only an open card"));
    assert_eq!(
        fixture.route_card(&build_card_with_status("open")),
        "weekly="
    );
    assert_eq!(fixture.take_steps(), "");
}

#[test]
fn a_second_ingest_changes_nothing_during_the_run_or_after_it() {
    let mut fixture = create_fixture_with_workflows(&["flow"]);
    let card = build_card("workflow:flow");
    let first_response = fixture.ingest_card(&card);
    let second_response = fixture.ingest_card(&card);
    assert!(second_response.already && second_response.run_id == first_response.run_id);
    assert_eq!(fixture.run_to_completion(), "a");
    fixture.restart_service(MINUTE);
    let revision_before = fixture.store.revision();
    assert_eq!(fixture.route_card(&card), "flow=");
    assert_eq!(fixture.store.revision(), revision_before);
}

#[test]
fn an_unfinished_run_of_the_task_prevents_rerouting() {
    let mut fixture = create_fixture_with_workflows(&["flow", "other"]);
    fixture.start_run("card");
    assert_eq!(fixture.route_card(&build_card("workflow:other")), "flow=");
    assert_eq!(fixture.route_card(&build_card("workflow:flow")), "flow=");
    assert_eq!(fixture.run_to_completion(), "a");
    assert_eq!(fixture.route_card(&build_card("workflow:other")), "other");
}

#[test]
fn a_claim_overrides_a_trigger_until_its_bot_is_removed() {
    let mut fixture = create_fixture_with_triggers();
    assert_eq!(fixture.route_card(&build_card("notice bot:dev")), "dev");
    assert_eq!(fixture.route_card(&build_card("notice")), "dev=");
    assert_eq!(fixture.route_card(&build_card("notice bot:ops")), "ops");
    assert_eq!(fixture.take_steps(), "");
    let removed_bot_lookups = CardBotLookups {
        removed_claimant: Ok(Some("ops".into())),
        ..CardBotLookups::default()
    };
    let response = fixture
        .ingest_card_with_bots(&build_card("notice"), &removed_bot_lookups)
        .unwrap();
    assert_eq!(response.workflow_id, "delivery");
}

#[test]
fn assigning_a_bot_queues_nothing_and_overrides_every_rule() {
    let mut fixture = create_fixture_with_triggers();
    let row_count = fixture.store.iter_resident_keys().count();
    assert!(
        !fixture
            .assign_card(&build_card("Fix"), build_bot_target("dev"))
            .unwrap()
            .already
    );
    assert!(
        fixture
            .assign_card(&build_card("Fix"), build_bot_target("dev"))
            .unwrap()
            .already
    );
    assert_eq!(
        fixture.route_card(&build_card("notice workflow:weekly")),
        "dev="
    );
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.store.iter_resident_keys().count(), row_count);
}

#[test]
fn assigning_a_workflow_queues_a_run_and_can_rerun_a_card() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    let queued_run_id = fixture.start_run("earlier");
    assert_eq!(fixture.route_card(&build_card("Fix")), "");
    let first_response = fixture
        .assign_card(&build_card(""), build_workflow_target("flow"))
        .unwrap();
    assert!(
        fixture
            .assign_card(&build_card(""), build_workflow_target("flow"))
            .unwrap()
            .already
    );
    assert_eq!(fixture.run_to_completion(), "a a a");
    assert_eq!(fixture.steps[1].run_id, queued_run_id.as_str());
    assert_eq!(fixture.steps[2].run_id, first_response.run_id);
    assert_eq!(fixture.route_card(&build_card("notice")), "flow=");
    let rerun_response = fixture
        .assign_card(&build_card(""), build_workflow_target("flow"))
        .unwrap();
    assert!(!rerun_response.already && rerun_response.run_id != first_response.run_id);
}

#[test]
fn a_card_is_retained_for_180_days_after_its_last_ingest() {
    let mut fixture = create_fixture_with_triggers();
    fixture.ingest_card(&build_card("bot:dev"));
    for _ in 0..2 {
        fixture.advance_time(DAY * 180);
        assert_eq!(fixture.route_card(&build_card("bot:dev")), "dev=");
    }
    fixture.advance_time(DAY * 181);
    let error = fixture
        .assign_card(&build_card(""), build_bot_target("dev"))
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::CardNotFound);
}

#[test]
fn an_unavailable_tree_fails_only_the_cards_that_depend_on_it() {
    let mut fixture = create_fixture_with_triggers();
    let revision = fixture.store.revision();
    let failed_lookups = CardBotLookups {
        by_assignee: Err(Error::new(ErrorReason::ServiceUnavailable, "down")),
        ..CardBotLookups::default()
    };
    assert!(
        fixture
            .ingest_card_with_bots(&build_card("notice"), &failed_lookups)
            .is_err()
    );
    assert_eq!(fixture.store.revision(), revision);
    let response = fixture.ingest_card_with_bots(&build_card("workflow:weekly"), &failed_lookups);
    assert_eq!(response.unwrap().workflow_id, "weekly");
}

#[test]
fn deleting_a_workflow_removes_its_routes() {
    let mut fixture = create_fixture_with_workflows(&["flow"]);
    let card = build_card("workflow:flow");
    fixture
        .assign_card(&card, build_workflow_target("flow"))
        .unwrap();
    fixture
        .apply_command(|engine, cx| engine.clear_lane(cx, "flow", ClearMode::Delete))
        .unwrap();
    assert_eq!(fixture.route_card(&card), "");
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    assert_eq!(fixture.route_card(&card), "flow");
}

#[test]
fn a_new_bot_with_the_claimants_id_does_not_inherit_the_card() {
    let mut fixture = EngineFixture::new();
    let card = build_card("notice");
    for (incarnation, expected) in [("1", false), ("1", true), ("2", false)] {
        let target = Target::Bot(copse_core::Identity::new("ops", incarnation));
        let response =
            fixture.apply_command(|engine, cx| engine.assign_card(cx, &card, &target, &"".into()));
        let response = response.unwrap();
        assert_eq!((&*response.bot_id, response.already), ("ops", expected));
    }
}
