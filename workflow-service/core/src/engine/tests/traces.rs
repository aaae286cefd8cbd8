//! The spans and metrics that runs emit.

use std::time::Duration;

use copse_core::telemetry::{self, Span, SpanStatus};

use super::prelude::*;
use crate::engine::telemetry::STEP_TIMEOUTS;

fn start_traced_run(builder: WorkflowBuilder) -> EngineFixture {
    let mut fixture = EngineFixture::with_workflow(builder);
    fixture.store.enable_tracing();
    fixture.start_run("the task");
    fixture
}

fn get_root_span(fixture: &EngineFixture) -> &Span {
    let mut roots = fixture
        .store
        .spans()
        .iter()
        .filter(|span| span.parent.is_none());
    let root = roots.next().unwrap();
    assert_eq!(roots.next(), None);
    root
}

fn list_attempt_spans(fixture: &EngineFixture) -> Vec<&Span> {
    let spans = fixture.store.spans().iter();
    spans
        .filter(|span| span.kind == telemetry::SpanKind::Agent)
        .collect()
}

#[test]
fn a_loop_across_a_restart_is_one_complete_trace() {
    let builder = WorkflowBuilder::new("code>review>ship");
    let mut fixture = start_traced_run(builder.with_loop("review>code", 3).with_until("ok"));
    fixture.complete_steps("code");
    fixture.restart_service(Duration::from_secs(5));
    fixture.run_with_replies("review=no");

    let (spans, root) = (fixture.store.spans(), get_root_span(&fixture));
    let names: Vec<_> = list_attempt_spans(&fixture)
        .iter()
        .map(|span| &span.name)
        .collect();
    let expected = "code; review; code, attempt 2; review, attempt 2; ship";
    assert_eq!(names, expected.split("; ").collect::<Vec<_>>());
    for span in spans {
        let count_with_id = |id| {
            spans
                .iter()
                .filter(|other_span| other_span.id == id)
                .count()
        };
        assert_eq!((count_with_id(span.id), span.id.trace), (1, root.id.trace));
        assert!(span.parent.is_none_or(|parent| count_with_id(parent) == 1));
    }
    let traceparents = fixture.steps.iter().map(|step| step.traceparent.clone());
    assert!(
        traceparents.eq(list_attempt_spans(&fixture)
            .iter()
            .map(|span| span.id.format_traceparent(true)))
    );
}

#[test]
fn a_run_emits_spans_before_any_step_ends() {
    let mut fixture = start_traced_run(WorkflowBuilder::new("a>b"));
    fixture.take_steps();
    let names: Vec<_> = fixture
        .store
        .spans()
        .iter()
        .map(|span| &span.name)
        .collect();
    assert!(names[0].ends_with(" started"));
    assert_eq!(names[1..], ["a sent to a host"]);
}

#[test]
fn a_failed_reply_appears_only_in_span_content() {
    let mut fixture = start_traced_run(WorkflowBuilder::new("a>b"));
    fixture.send_reply("a", build_failed_reply("a secret"));
    assert_eq!(
        get_root_span(&fixture).outcome,
        SpanStatus::Error("step_failed".into())
    );
    assert!(format!("{:?}", get_root_span(&fixture).content).contains("a secret"));
    for span in fixture.store.spans() {
        let span_metadata = format!("{:?}", (&span.name, &span.outcome, &span.attributes));
        assert!(!span_metadata.contains("secret"));
    }
}

#[test]
fn a_timeout_is_counted_and_ends_its_attempt() {
    let mut fixture = start_traced_run(WorkflowBuilder::new("a>b"));
    fixture.take_steps();
    fixture.advance_time(Duration::from_hours(24));
    assert_eq!(fixture.store.get_counter_value(&STEP_TIMEOUTS), 1);
    let timeout_status = SpanStatus::Error("timed_out".into());
    assert_eq!(list_attempt_spans(&fixture)[0].outcome, timeout_status);
}

#[test]
fn a_rejected_command_emits_no_span_and_no_metric() {
    let mut fixture = start_traced_run(WorkflowBuilder::new("a>b"));
    let (run_id, initial_span_count) = (fixture.run_id.clone(), fixture.store.spans().len());
    let result = fixture.apply_command(|engine, cx| {
        engine.stop_run(cx, &run_id);
        cx.increment_counter(&STEP_TIMEOUTS);
        Err::<(), _>(copse_core::Error::invalid_field("run", "is refused"))
    });
    assert!(result.is_err());
    assert_eq!(fixture.store.spans().len(), initial_span_count);
    assert_eq!(fixture.store.get_counter_value(&STEP_TIMEOUTS), 0);
}

#[test]
fn with_tracing_off_a_step_has_no_traceparent() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    assert_eq!(fixture.take_step("a").traceparent, "");
    assert_eq!(fixture.store.spans(), []);
}
