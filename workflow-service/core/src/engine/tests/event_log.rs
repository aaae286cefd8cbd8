//! The run's event log.

use v1::RunEventKind;

use super::prelude::*;
use crate::engine::state::archive;

#[test]
fn the_log_is_ordered_and_append_only() {
    let builder =
        WorkflowBuilder::new("z>b>j, z>c>j").modify_node("z", |node| node.name = "Planner".into());
    let mut fixture = EngineFixture::with_started_run(builder);
    let actions: [fn(&mut EngineFixture); 6] = [
        |fixture| fixture.reply_with_text("z", "A plan."),
        |fixture| fixture.complete_steps("c"),
        |fixture| fixture.pause_run().unwrap(),
        |fixture| fixture.complete_steps("b"),
        |fixture| fixture.resume_run().unwrap(),
        |fixture| fixture.complete_steps("j"),
    ];
    for action in actions {
        let events_before = fixture.list_events();
        action(&mut fixture);
        fixture.restart_service(SECOND);
        assert!(fixture.list_events().starts_with(&events_before));
    }
    assert_eq!(fixture.list_events()[0].text, "flow got a task: task");
    let expected = [
        "Planner started.",
        "Planner finished: A plan.",
        "b started.",
        "c started.",
        "c finished: ok",
        "The run was paused.",
        "b finished: ok",
        "The run was resumed.",
        "j started, where b and c join.",
        "j finished: ok",
        "The run is done.",
    ];
    assert_eq!(fixture.list_event_texts(), expected);
}

#[test]
fn a_join_names_only_the_steps_that_ran_and_each_of_them_once() {
    let build_fork = |paths| {
        WorkflowBuilder::new(paths)
            .with_when("a>l", "left")
            .with_otherwise("a>r")
    };
    let parallel_edges = WorkflowBuilder::new("a")
        .with_when("a>j", "left")
        .with_when("a>j", "right");
    for (builder, line) in [
        (build_fork("a, l>j, r>j"), "j started."),
        (
            build_fork("a, l>j, r>j, b>j"),
            "j started, where l and b join.",
        ),
        (parallel_edges, "j started."),
    ] {
        let mut fixture = EngineFixture::with_started_run(builder);
        fixture.run_with_replies("a=left");
        let texts = fixture.list_event_texts();
        assert!(texts.contains(&line.into()), "{texts:?}");
    }
}

#[test]
fn each_missed_offer_and_the_failure_are_logged_with_their_reason() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    for _ in 0..3 {
        let (step, reason) = (fixture.offer_step_to(HOST), "429".into());
        fixture.report_step(&step, Kind::Refused(v1::StepRefused { reason }));
        fixture.advance_time(2 * SECOND);
    }
    let texts = fixture.list_event_texts();
    assert_eq!(
        texts[..3],
        ["a was not taken for attempt 1: the host refused the step: 429"; 3]
    );
    assert!(
        texts[3].starts_with("The run failed at a: 3 offers"),
        "{texts:?}"
    );
}

#[test]
fn a_timeout_is_logged_once() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b"));
    fixture.take_steps();
    fixture.advance_time(DAY / 2);
    let expected = [
        "a timed out: host host did not answer in time",
        "b was withdrawn: the run failed at a",
        "The run failed at a: host host did not answer in time",
    ];
    assert_eq!(fixture.list_event_texts()[2..], expected);
}

#[test]
fn a_late_reply_is_logged_once_for_each_bot_and_run() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a, b").with_fail_once("a"));
    let steps = ["a", "b"].map(|node| fixture.take_step(node));
    let send_late_replies = |fixture: &mut EngineFixture, step| {
        for text in ["late", "later"] {
            assert_ne!(
                fixture.report_step(step, Kind::Reply(build_reply(text))),
                ReportStatus::Recorded
            );
        }
        let events = fixture.list_events().into_iter();
        let late_events = events.filter(|event| event.kind() == RunEventKind::LateReply);
        late_events.map(|event| event.node_id).collect::<Vec<_>>()
    };
    fixture.fail_step("a");
    assert_eq!(send_late_replies(&mut fixture, &steps[0]), ["a"]);
    fixture.stop_run();
    assert_eq!(send_late_replies(&mut fixture, &steps[0]), ["a"]);
    assert_eq!(send_late_replies(&mut fixture, &steps[1]), ["a", "b"]);
}

#[test]
fn a_run_that_never_started_has_no_start_event() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    fixture.start_run("second");
    fixture.stop_run();
    let kinds: Vec<_> = fixture
        .list_events()
        .iter()
        .map(v1::RunEvent::kind)
        .collect();
    assert_eq!(kinds, [RunEventKind::Received, RunEventKind::Failed]);
}

#[test]
fn a_long_reply_is_truncated() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.reply_with_text("a", &"周".repeat(501));
    assert_eq!(
        fixture.list_event_texts()[1],
        format!("a finished: {}…", "周".repeat(500))
    );
}

#[test]
fn the_log_is_stored_in_one_row() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>c>d"));
    fixture.run_to_completion();
    let rows = fixture
        .store
        .scan_archive::<serde::de::IgnoredAny>(&archive::get_run_key(&fixture.run_id));
    assert_eq!(rows.len(), 1 + 4 + 1, "the run, its attempts and its log");
}

/// Returns the event texts without the start and finish events of steps.
fn list_notable_events(fixture: &EngineFixture) -> Vec<String> {
    let is_routine = |line: &String| line.contains(" started") || line.contains(" finished");

    fixture
        .list_event_texts()
        .into_iter()
        .filter(|line| !is_routine(line))
        .collect::<Vec<_>>()
}

#[test]
fn skips_and_iterations_are_logged() {
    let builder = WorkflowBuilder::new("pick")
        .with_when("pick>l", "left")
        .with_when("pick>r", "right");
    let mut fixture = EngineFixture::with_started_run(builder.with_loop("l>pick", 3));
    fixture.run_with_replies("pick=left pick=right");
    let texts = list_notable_events(&fixture);
    let expected = [
        "pick was sent back.",
        "l was sent back.",
        "l was skipped.",
        "The run is done.",
    ];
    assert!(texts.ends_with(&expected.map(String::from)), "{texts:?}");
    assert!(
        fixture
            .list_event_texts()
            .contains(&"pick started attempt 2.".into())
    );
}

#[test]
fn a_recovery_and_an_exhausted_loop_are_logged() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>b")
            .with_on_fail("b>a", 1)
            .with_loop("b>a", 1)
            .with_until("yes")
            .with_continue_at_max(),
    );
    fixture.run_with_replies("b=! b=no");
    let expected = [
        "b failed: it broke",
        "a was sent back.",
        "b was sent back.",
        "The loop from b is out of passes, with its condition unmet.",
        "The run is done.",
    ];
    assert_eq!(list_notable_events(&fixture), expected);
}

#[test]
fn an_early_end_is_logged_with_the_skipped_and_withdrawn_steps() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b, c"));
    fixture.reply_with_text("a", "EARLY-END needs-human");
    let expected = [
        "b was skipped.",
        "c was withdrawn: a ended the run early: needs-human",
        "c was skipped.",
        "The run ended early: needs-human.",
    ];
    assert_eq!(list_notable_events(&fixture), expected);
}

#[test]
fn an_edit_logs_no_repeated_skip_and_no_restart_of_a_removed_node() {
    let build_workflow = |paths| WorkflowBuilder::new(paths).with_when("a>b", "yes");
    let mut fixture = EngineFixture::with_started_run(build_workflow("a, gone, slow"));
    fixture.reply_with_text("a", "OUTPUT verdict: no");
    fixture.complete_steps("gone");
    fixture.save_workflow(build_workflow("a, slow")).unwrap();
    assert_eq!(list_notable_events(&fixture), ["b was skipped."]);
}

#[test]
fn a_question_is_logged_and_a_pause_does_not_change_its_start_time() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("gate").with_approval("gate"));
    fixture.pause_run().unwrap();
    fixture.advance_time(30 * DAY);
    fixture.resume_run().unwrap();
    fixture.advance_time(7 * DAY - SECOND);
    assert_eq!(fixture.format_nodes(), "gate:awaiting_answer");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
    let question_event = &fixture.list_events()[2];
    assert_eq!(
        (question_event.kind(), question_event.at),
        (
            RunEventKind::AnswerNeeded,
            fixture.list_attempts()[0].started_at
        )
    );
}

#[test]
fn the_log_of_a_queued_retry_is_append_only() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>c")
            .with_when("a>b", "yes")
            .with_max_concurrent(1),
    );
    let failed_run_id = fixture.run_id.clone();
    fixture.run_with_replies("a=no c=!");
    let other_run_id = fixture.start_run("other");
    let retry_result = fixture
        .apply_command(|engine, cx| engine.retry_run(cx, &failed_run_id, None, Default::default()));
    let retry_id = retry_result.unwrap().run.unwrap().id.as_str().into();
    let events_before = fixture.select_run(&retry_id).list_events();
    assert!(events_before[0].text.contains(failed_run_id.as_str()));
    fixture.select_run(&other_run_id).stop_run();
    assert!(
        fixture
            .select_run(&retry_id)
            .list_events()
            .starts_with(&events_before)
    );
}
