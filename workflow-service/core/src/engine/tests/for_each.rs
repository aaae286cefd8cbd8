//! `for_each` nodes.

use prost_types::Struct;

use super::prelude::*;
use crate::engine::{Poll, Report};

fn build_workflow(max_parallel: u32) -> WorkflowBuilder {
    WorkflowBuilder::new("a>each>z")
        .with_max_concurrent(1)
        .with_output("a", "list")
        .with_for_each("each", max_parallel)
        .with_output("each", "note")
        .with_required_input("z", "note")
}

fn start_items(workflow: WorkflowBuilder, list: &str) -> EngineFixture {
    let mut fixture = EngineFixture::with_started_run(workflow);
    let reply = v1::StepReply {
        outputs: [("list".into(), list.into())].into(),
        ..v1::StepReply::default()
    };
    fixture.send_reply("a", reply);
    fixture
}

fn format_items(steps: &[v1::Step]) -> String {
    let items = steps.iter().filter_map(|step| step.inputs.get("item"));
    items.cloned().collect::<Vec<_>>().join(" ")
}

fn echo_item(step: &v1::Step) -> v1::StepReply {
    build_reply(step.inputs.get("item").map_or("ok", String::as_str))
}

#[test]
fn items_run_up_to_max_parallel_and_their_outputs_are_in_item_order() {
    let workflow = build_workflow(2)
        .with_param("style", Some("brief"))
        .with_required_input("each", "style");
    let mut fixture = start_items(workflow, "- p\n- q\n- r");
    let steps = fixture.poll_steps();
    assert_eq!(format_items(&steps), "p q");
    assert_eq!(
        format!("{:?}", steps[0].inputs),
        r#"{"item": "p", "style": "brief"}"#
    );
    assert_eq!(steps[0].origin_run_id, fixture.run_id.as_str());
    assert_eq!(fixture.get_lane().running_count, 1);

    fixture.reply_to_step(&steps[1], build_reply("say \"q\""));
    fixture.restart_service(SECOND);
    let counts = fixture.get_node("each").children.unwrap();
    assert_eq!((counts.total, counts.done, counts.failed), (3, 1, 0));
    assert_eq!(fixture.run_with_bot(echo_item), "each");
    fixture.reply_to_step(&steps[0], build_reply("1"));
    assert_eq!(
        fixture.report_step(&steps[0], Kind::Reply(build_reply("1"))),
        ReportStatus::Repeated
    );
    assert_eq!(
        fixture.take_step("z").inputs["note"],
        r#"["1","say \"q\"","r"]"#
    );
    fixture.complete_steps("z");
    let indexes: Vec<_> = fixture
        .list_children()
        .iter()
        .map(v1::Run::item_index)
        .collect();
    assert_eq!(indexes, [0, 1, 2]);
    assert_eq!(fixture.list_history().len(), 1);
    fixture.assert_no_runs_remain();
}

#[test]
fn values_that_have_a_schema_are_embedded_as_json() {
    let workflow = build_workflow(2).modify_node("each", |node| {
        node.outputs[0].schema = Some(Struct::default())
    });
    let mut fixture = start_items(workflow, r#"[{"a":1}, [2]]"#);
    fixture.run_with_bot(echo_item);
    assert_eq!(fixture.get_node("each").outputs["note"], r#"[{"a":1},[2]]"#);
}

#[test]
fn an_empty_list_is_done_at_once_and_a_malformed_one_fails() {
    let mut fixture = start_items(build_workflow(2), "[]");
    assert_eq!(fixture.take_step("z").inputs["note"], "[]");
    let fixture = start_items(build_workflow(2), "[\"a\", \"b");
    let text = fixture.get_run().failure.unwrap().text;
    assert_eq!(
        text,
        "the list in the input list starts like JSON, but is not a complete array"
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn a_failed_item_fails_the_node_and_a_retry_repeats_only_unfinished_items() {
    let mut fixture = start_items(build_workflow(3), "p\nq\nr\ns\nt");
    let steps = fixture.poll_steps();
    fixture.reply_to_step(&steps[1], build_reply("Q"));
    fixture.reply_to_step(&steps[0], build_failed_reply("it broke"));
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    let text = fixture.get_run().failure.unwrap().text;
    assert!(
        text.starts_with("item 0 (\"p\"): run ") && text.ends_with("it broke"),
        "{text}"
    );
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.withdrawals[0].token, steps[2].token);
    fixture.assert_no_runs_remain();

    fixture.retry_run().unwrap();
    fixture.steps.clear();
    fixture.run_with_bot(echo_item);
    assert_eq!(format_items(&fixture.steps), "p r s t");
    assert_eq!(
        fixture.get_node("each").outputs["note"],
        r#"["p","Q","r","s","t"]"#
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn the_node_s_retry_applies_to_each_item_and_not_again_to_the_node() {
    let mut fixture = start_items(build_workflow(1).with_fail_once("each"), "p\nq");
    fixture.run_with_bot(|step| match (&*step.inputs["item"], step.attempt) {
        ("p", 2) => build_reply("ok"),
        _ => build_failed_reply("it broke"),
    });
    assert_eq!(format_items(&fixture.steps), "p p q q");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
}

#[test]
fn a_loop_runs_every_item_again() {
    let mut fixture = start_items(build_workflow(2).with_loop("z>each", 2), "p\nq");
    assert_eq!(fixture.run_with_bot(echo_item), "each each z each each z");
    fixture.assert_no_runs_remain();
}

#[test]
fn an_item_s_unread_rejection_halts_the_run_after_all_items() {
    let mut fixture = start_items(
        build_workflow(1).with_output("each", "verdict"),
        "reject\napprove",
    );
    let order = fixture.run_with_bot(|step| {
        build_reply(&format!(
            "OUTPUT note: x\nOUTPUT verdict: {}",
            step.inputs["item"]
        ))
    });
    assert_eq!(order, "each each");
    assert_eq!(fixture.get_run().outcome(), v1::RunOutcome::Halted);
    assert_eq!(
        fixture.get_node("each").outputs["verdict"],
        r#"["reject","approve"]"#
    );
}

#[test]
fn each_item_can_call_a_workflow() {
    let mut fixture = start_items(build_workflow(3), "[]");
    fixture.stop_run();
    let callee = WorkflowBuilder::new("x")
        .with_id("callee")
        .with_max_concurrent(1)
        .with_param("item", None)
        .with_required_input("x", "item")
        .with_output("x", "note");
    fixture.save_workflow(callee).unwrap();
    fixture
        .submit_as(
            crate::engine::Editor::Owner,
            build_workflow(3).with_call("each", "callee"),
        )
        .unwrap();
    fixture.start_run("task");
    fixture.reply_with_text("a", "p\nq\nr");
    assert_eq!(fixture.run_with_bot(echo_item), "x x x z");
    assert_eq!(fixture.get_node("each").outputs["note"], r#"["p","q","r"]"#);
    fixture.assert_no_runs_remain();
}

#[test]
fn a_save_applies_to_the_items_that_have_not_started() {
    let mut fixture = start_items(build_workflow(1), "p\nq\nr");
    let edited_workflow = build_workflow(3).modify_node("each", |node| node.prompt = "New.".into());
    fixture.save_workflow(edited_workflow).unwrap();
    let steps = fixture.poll_steps();
    let prompts: Vec<_> = steps
        .iter()
        .map(|step| &step.bot.as_ref().unwrap().prompt)
        .collect();
    assert_eq!(prompts, ["", "New.", "New."]);

    // Without `for_each`, the items are stopped and the node runs once.
    fixture
        .save_workflow(build_workflow(1).modify_node("each", |node| node.for_each = None))
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "each z");
    assert_eq!(fixture.withdrawals.len(), 3);
    fixture.assert_no_runs_remain();

    let mut fixture = start_items(build_workflow(1), "p");
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    assert_eq!(fixture.get_failure_code(), FailureCode::NodeRemoved);
    fixture.assert_no_runs_remain();
}

#[test]
fn the_first_item_binds_a_same_host_run_and_the_other_items() {
    let workflow = WorkflowBuilder::new("each>z")
        .with_param("list", Some("p\nq\nr"))
        .with_for_each("each", 2)
        .modify_workflow(|workflow| workflow.same_host = true);
    let mut fixture = EngineFixture::with_started_run(workflow);
    let step = fixture.offer_step_to(HOST);
    assert_eq!(fixture.take_steps_as("other"), "");
    fixture.reply_to_step(&step, build_reply("ok"));
    assert_eq!(fixture.take_steps_as("other"), "");
    assert_eq!(fixture.run_to_completion(), "each each z");
}

/// Drives the store directly, because the fixture reloads the whole state after every command.
#[test]
fn ten_thousand_items_complete_with_a_bounded_number_in_memory() {
    let list: Vec<_> = (0..10_000).map(|index| index.to_string()).collect();
    let mut fixture = start_items(build_workflow(100), &list.join("\n"));
    let poll = Poll::parse(build_poll(HOST)).unwrap();
    for _ in 0..100 {
        let write_result = fixture.store.write(|engine, cx| {
            for step in engine.handle_poll(cx, &poll)?.steps {
                engine.handle_report(
                    cx,
                    &Report::parse(build_report(&step, Kind::Reply(echo_item(&step))))?,
                )?;
            }
            assert!(engine.runs().len() <= 201);
            let batch = engine.build_lease_batch();
            engine.confirm_lease_batch(cx, &batch);
            Ok(())
        });
        write_result.unwrap();
    }
    fixture.advance_time(SECOND);
    assert_eq!(
        fixture.get_node("each").outputs["note"],
        serde_json::to_string(&list).unwrap()
    );
}

#[test]
fn each_item_can_wait() {
    let workflow = WorkflowBuilder::new("each>z")
        .with_param("list", Some("p\nq\nr"))
        .with_for_each("each", 2)
        .modify_node("each", |node| {
            node.wait.get_or_insert_default().duration = MINUTE.try_into().ok();
        });
    let mut fixture = EngineFixture::with_started_run(workflow);
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.get_node("each").children.unwrap().done, 2);
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.run_to_completion(), "z");
    fixture.assert_no_runs_remain();
}
