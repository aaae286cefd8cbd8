//! Delegated tasks, turns, and nodes with an `assignee`.

use copse_core::Identity;
use copse_proto::v1::{SendReason, Verdict, activity::Kind as ActivityKind};

use super::prelude::*;
use crate::engine::{
    DelegationTarget, Editor,
    delegation::turns::{MAX_DELEGATIONS, MAX_TURNS},
};

/// Returns a fixture with a team of three levels, and the first turn of its root.
fn start_goal() -> (EngineFixture, v1::Step) {
    let mut fixture = EngineFixture::new();
    fixture.register_bots("chief/lead/dev");
    fixture.register_bots("chief/writer");
    fixture.delegate_as_owner("chief", "the goal");
    let step = fixture.take_turn("chief");
    (fixture, step)
}

#[test]
fn a_bot_gets_another_turn_with_each_result_and_failure() {
    let (mut fixture, first_turn) = start_goal();
    let prompt = &first_turn.bot.as_ref().unwrap().prompt;
    assert_eq!(prompt, "Prompt of chief.\n\nBlock of chief.");
    let (lead_run, _) = fixture
        .delegate_in_step(&first_turn, "lead", "build")
        .unwrap();
    let lead_turn = fixture.take_turn("lead");
    assert_eq!(lead_turn.base_origin_run_id, first_turn.origin_run_id);
    fixture
        .delegate_in_step(&first_turn, "writer", "document")
        .unwrap();
    fixture.reply_to_step(&first_turn, build_reply("my plan"));
    assert_eq!(fixture.format_nodes(), "task:waiting");
    for _ in 0..2 {
        let writer_turn = fixture.take_turn("writer");
        fixture.reply_to_step(&writer_turn, build_failed_reply("no ink"));
    }
    fixture.restart_service(MINUTE);
    assert_eq!(fixture.poll_steps(), []);
    fixture.reply_to_step(&lead_turn, build_reply("Result: built\nNotes: none"));

    let second_turn = fixture.take_turn("chief");
    assert_eq!(second_turn.turn, 2);
    assert_eq!(second_turn.merge_origin_run_ids, [lead_run.id]);
    for expected in [
        "the goal",
        "> my plan",
        "Result from \"LEAD\", for \"build\":\n> Result: built\n> Notes: none",
        "Failure of \"WRITER\", for \"document\":",
        "no ink",
    ] {
        assert!(second_turn.text.contains(expected), "{}", second_turn.text);
    }
    fixture.reply_to_step(&second_turn, build_reply("Result: built\nNotes: none"));
    let run = fixture.get_run();
    assert_eq!(run.outputs["result"], "Result: built\nNotes: none");
    assert_eq!((&*run.assignee_id, &*run.assignee_name), ("chief", "CHIEF"));
    fixture.assert_no_runs_remain();
}

#[test]
fn a_repeated_attempt_does_not_repeat_its_delegations() {
    let (mut fixture, lost_attempt) = start_goal();
    let (child, _) = fixture
        .delegate_in_step(&lost_attempt, "lead", "build")
        .unwrap();
    let lead_turn = fixture.take_turn("lead");
    fixture.reply_to_step(&lead_turn, build_reply("built"));
    fixture.disconnect_host(HOST);

    let attempt = fixture.take_turn("chief");
    assert_eq!((attempt.turn, attempt.attempt), (1, 2));
    assert!(attempt.text.contains("- \"LEAD\", for \"build\""));
    let error = fixture
        .delegate_in_step(&lost_attempt, "lead", "more")
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::WrongRunState);
    let (repeated_child, already) = fixture.delegate_in_step(&attempt, "lead", "build").unwrap();
    assert_eq!((repeated_child.id, already), (child.id, true));
    fixture.reply_to_step(&attempt, build_reply(""));
    assert!(fixture.take_turn("chief").text.contains("> built"));
    assert_eq!(fixture.list_children().len(), 1);
}

#[test]
fn the_last_turn_cannot_delegate() {
    let (mut fixture, mut step) = start_goal();
    for _ in 1..MAX_TURNS {
        fixture.delegate_in_step(&step, "lead", "again").unwrap();
        fixture.reply_to_step(&step, build_reply("waiting"));
        let lead_turn = fixture.take_turn("lead");
        fixture.reply_to_step(&lead_turn, build_reply("done"));
        step = fixture.take_turn("chief");
    }
    let error = fixture
        .delegate_in_step(&step, "lead", "again")
        .unwrap_err();
    assert_eq!(
        (step.turn, error.reason),
        (MAX_TURNS, ErrorReason::LimitReached)
    );
    fixture.reply_to_step(&step, build_reply("final"));
    assert_eq!(fixture.get_run().outputs["result"], "final");
}

#[test]
fn a_step_s_delegations_are_bounded_and_stop_with_it() {
    let (mut fixture, step) = start_goal();
    fixture.stop_tree();
    for index in 0..MAX_DELEGATIONS {
        fixture
            .delegate_in_step(&step, "lead", &format!("part {index}"))
            .unwrap();
    }
    let error = fixture
        .delegate_in_step(&step, "lead", "one more")
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::LimitReached);
    fixture.stop_run();
    fixture.start_tree();
    assert_eq!(fixture.list_children().len(), MAX_DELEGATIONS);
    fixture.assert_no_runs_remain();
}

#[test]
fn a_bot_that_is_removed_replaced_or_merged_fails_its_next_turn() {
    type BotChange = fn(&mut v1::ResolvedBot);
    let changes: [(BotChange, &str); 3] = [
        (|bot| bot.identity = None, "the bot \"CHIEF\" was removed"),
        (
            |bot| bot.identity = Some((&Identity::new("chief", "2")).into()),
            "the bot \"CHIEF\" was removed",
        ),
        (
            |bot| bot.archived = true,
            "the bot \"CHIEF\" was archived or merged",
        ),
    ];
    for (change_bot, expected) in changes {
        let (mut fixture, step) = start_goal();
        fixture.delegate_in_step(&step, "lead", "build").unwrap();
        fixture.reply_to_step(&step, build_reply("waiting"));
        change_bot(fixture.tree.bots.0.get_mut("chief").unwrap());
        let lead_turn = fixture.take_turn("lead");
        fixture.reply_to_step(&lead_turn, build_reply("built"));
        assert_eq!(fixture.get_run().failure.unwrap().text, expected);
        fixture.assert_no_runs_remain();
    }
}

#[test]
fn a_retry_of_the_run_has_the_results_that_had_arrived() {
    let (mut fixture, step) = start_goal();
    fixture.delegate_in_step(&step, "lead", "build").unwrap();
    let lead_turn = fixture.take_turn("lead");
    fixture.reply_to_step(&lead_turn, build_reply("built"));
    fixture
        .delegate_in_step(&step, "writer", "document")
        .unwrap();
    fixture.stop_run();
    fixture.retry_run().unwrap();
    let retry_turn = fixture.take_turn("chief");
    assert_eq!(retry_turn.origin_run_id, step.origin_run_id);
    assert!(retry_turn.text.contains("> built"), "{}", retry_turn.text);
    assert!(retry_turn.text.contains("Failure of \"WRITER\""));
    fixture.reply_to_step(&retry_turn, build_reply("final"));
    fixture.assert_no_runs_remain();
}

#[test]
fn each_turn_is_reported_once_as_activity() {
    let (mut fixture, step) = start_goal();
    fixture.stop_tree();
    let usage = Some(v1::Usage {
        cost_micros: 7,
        ..Default::default()
    });
    fixture.reply_to_step(
        &step,
        v1::StepReply {
            usage,
            ..build_reply("done")
        },
    );
    fixture.restart_service(MINUTE);
    fixture.start_tree();
    let events: Vec<_> = fixture
        .tree
        .activity
        .iter()
        .map(|event| (&*event.bot_id, event.kind.clone().unwrap()))
        .collect();
    let [
        ("chief", ActivityKind::TurnStart(start)),
        ("chief", ActivityKind::TurnEnd(end)),
    ] = &events[..]
    else {
        panic!("unexpected events {events:?}");
    };
    assert_eq!((&start.turn_id, usage), (&end.turn_id, end.usage));
}

#[test]
fn an_assignee_executes_a_workflow_step_in_turns_with_no_lease() {
    let mut fixture = EngineFixture::new();
    fixture.register_bots("lead/dev");
    let builder = WorkflowBuilder::new("a>b>c")
        .with_max_concurrent(1)
        .with_assignee("b", "lead")
        .with_output("b", "change");
    fixture.submit_as(Editor::Owner, builder).unwrap();
    let run_id = fixture.start_run("task");
    let leased_bots = fixture.tree.leases[&run_id].bots.iter();
    assert_eq!(
        leased_bots.map(|bot| &*bot.node_id).collect::<Vec<_>>(),
        ["a", "c"]
    );
    fixture.complete_steps("a");
    let step = fixture.take_turn("lead");
    fixture.delegate_in_step(&step, "dev", "code").unwrap();
    fixture.reply_to_step(&step, build_reply("waiting"));
    assert!(fixture.get_run().parked);
    fixture.tree.bots.0.get_mut("lead").unwrap().tree_block = "New block.".into();
    let dev_turn = fixture.take_turn("dev");
    fixture.reply_to_step(&dev_turn, build_reply("coded"));
    let step = fixture.take_turn("lead");
    assert!(step.bot.as_ref().unwrap().prompt.contains("New block."));
    fixture.reply_to_step(&step, build_reply("OUTPUT change:\nthe change"));
    assert_eq!(fixture.get_node("b").outputs["change"], "the change");
    fixture.complete_steps("c");
    fixture.assert_no_runs_remain();
}

#[test]
fn a_bot_may_delegate_only_to_its_direct_children() {
    let (mut fixture, _) = start_goal();
    let lead = Identity::new("lead", "1");
    let chief = Identity::new("chief", "1");
    for (caller, target, verdict, expected) in [
        (&lead, "dev", Verdict::Allow, Ok(())),
        (
            &lead,
            "chief",
            Verdict::Allow,
            Err("Choose one from `list_children`"),
        ),
        (
            &lead,
            "writer",
            Verdict::Deny,
            Err("Choose one from `list_children`"),
        ),
        (
            &chief,
            "dev",
            Verdict::Deny,
            Err("Delegate to your child \"lead\""),
        ),
        (&chief, "nobody", Verdict::Deny, Err("no registered bot")),
    ] {
        if let Some(bot) = fixture.tree.bots.0.get_mut(target) {
            let send = bot.send.insert(Default::default());
            send.set_verdict(verdict);
            send.set_reason(SendReason::ParentAndChild);
        }
        match (
            DelegationTarget::authorize(target, Some(caller), &fixture.tree.bots),
            expected,
        ) {
            (Ok(_), Ok(())) => {}
            (Err(error), Err(text)) => assert!(error.message.contains(text), "{}", error.message),
            (result, _) => panic!("{caller:?} to {target}: {result:?}"),
        }
    }
}
