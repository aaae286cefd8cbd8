//! The lines that `--log debug` writes for a run.

use copse_core::telemetry::SpanId;

use super::prelude::*;

/// Returns each debug line about the current run as `event` or `event @node`, after checking its
/// run id, workflow and trace id.
fn get_debug_events(fixture: &EngineFixture) -> Vec<String> {
    let ids = format!(": run={} workflow=flow", fixture.run_id);
    let trace_id = format!(
        " trace_id={:032x}",
        SpanId::from_root_id(fixture.run_id.as_str()).trace
    );
    let lines = fixture.store.get_log_lines().iter();
    lines
        .filter_map(|line| line.strip_suffix(&trace_id))
        .map(|line| {
            let (event, node) = line.split_once(&ids).expect("the line names its run");
            format!("{event}{}", node.replace("node=", "@"))
        })
        .collect()
}

#[test]
fn the_debug_log_has_each_event_of_a_run_and_no_user_text() {
    let workflow = WorkflowBuilder::new("a, left, right").with_when("a>left", "secret");
    let mut fixture =
        EngineFixture::with_workflow(workflow.with_otherwise("a>right").with_approval("left"));
    fixture.store.enable_debug_log();
    fixture.start_run("secret");
    fixture.reply_with_text("a", "OUTPUT verdict: secret");
    fixture.pause_run().unwrap();
    fixture.resume_run().unwrap();
    fixture.answer_approval("left", "", "yes").unwrap();

    let expected = [
        "run queued",
        "run started",
        "lease confirmed",
        "step ready @a",
        "step dispatched to host host, attempt 1 @a",
        "attempt 1 reported with ATTEMPT_END_DONE @a",
        "approval asked, branch taken from a @left",
        "step skipped @right",
        "run paused",
        "run resumed",
        "attempt 1 reported with ATTEMPT_END_DONE @left",
        "run ended, done",
    ];
    assert_eq!(get_debug_events(&fixture), expected);
    let log = fixture.store.get_log_lines();
    assert!(log.iter().all(|line| !line.contains("secret")), "{log:?}");
}

#[test]
fn the_debug_log_names_the_timer_that_fails_a_run() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.take_steps();
    assert!(get_debug_events(&fixture).is_empty());
    fixture.store.enable_debug_log();
    fixture.advance_time(DAY);

    let expected = [
        "step timer fired @a",
        "attempt 1 ended with ATTEMPT_END_TIMED_OUT @a",
        "run ended with FAILURE_CODE_STEP_TIMED_OUT",
    ];
    assert_eq!(get_debug_events(&fixture), expected);
}
