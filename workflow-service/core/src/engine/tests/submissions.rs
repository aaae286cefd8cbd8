//! `SubmitOutputs`, and the lifetime of an attempt's credential.

use copse_core::Result;
use serde_json::json;

use super::prelude::*;
use crate::engine::Token;

fn start_review() -> (EngineFixture, v1::Step) {
    let builder = WorkflowBuilder::new("review")
        .with_when("review>ship", "pass")
        .with_otherwise("review>fix")
        .with_schema(
            "review",
            "score",
            &json!({"type": "integer", "maximum": 10}),
        );
    let mut fixture = EngineFixture::with_started_run(builder);
    let step = fixture.take_step("review");
    (fixture, step)
}

fn submit_outputs(
    fixture: &mut EngineFixture,
    step: &v1::Step,
    values: &[(&str, &str)],
) -> Result<v1::SubmitOutputsResponse> {
    let token = Token::parse(&step.token).unwrap();
    let values = values
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    fixture.apply_command(|engine, cx| engine.submit_outputs(cx, &token, &values))
}

#[test]
fn submitted_values_survive_a_restart_and_take_precedence_over_the_text() {
    let (mut fixture, step) = start_review();
    let response = submit_outputs(&mut fixture, &step, &[("Verdict", "fail")]).unwrap();
    assert_eq!(
        (response.submitted, response.missing),
        (vec!["verdict".to_owned()], vec!["score".to_owned()])
    );
    submit_outputs(
        &mut fixture,
        &step,
        &[("verdict", "pass"), ("score", " 9 ")],
    )
    .unwrap();
    fixture.restart_service(SECOND);

    let reply = Kind::Reply(build_reply(
        "The tests failed at first.\nOUTPUT verdict: fail",
    ));
    assert_eq!(
        fixture.report_step(&step, reply.clone()),
        ReportStatus::Recorded
    );
    assert_eq!(fixture.report_step(&step, reply), ReportStatus::Repeated);
    assert_eq!(fixture.take_steps(), "ship");
    let outputs = fixture.get_node("review").outputs;
    assert_eq!((&*outputs["verdict"], &*outputs["score"]), ("pass", "9"));
    assert_eq!(fixture.list_attempts()[0].submitted_outputs, outputs);
}

#[test]
fn the_reply_supplies_the_other_outputs_and_a_hosts_value_takes_precedence() {
    let (mut fixture, step) = start_review();
    submit_outputs(&mut fixture, &step, &[("verdict", "pass")]).unwrap();
    let mut reply = build_reply("OUTPUT score: 3");
    reply.outputs.insert("VERDICT".into(), "fail".into());
    fixture.report_step(&step, Kind::Reply(reply));
    assert_eq!(fixture.take_steps(), "fix");
    assert_eq!(fixture.get_node("review").outputs["score"], "3");
}

#[test]
fn an_invalid_submission_says_what_to_give_and_stores_nothing() {
    let (mut fixture, step) = start_review();
    let long_text = "x".repeat((1 << 20) + 1);
    for (name, value, expected) in [
        (
            "notes",
            "a",
            r#""notes" is not an output: the step declares verdict, score"#,
        ),
        ("verdict", "passed", r#"give exactly "pass""#),
        ("verdict", " ", "verdict is empty"),
        ("verdict", &long_text, "the limit is 1048576"),
        ("SCORE", "2", "score is given twice"),
    ] {
        let error =
            submit_outputs(&mut fixture, &step, &[("score", "1"), (name, value)]).unwrap_err();
        assert_eq!(error.reason, ErrorReason::InvalidRequest);
        assert!(error.message.contains(expected), "{error}");
    }
    let error = submit_outputs(&mut fixture, &step, &[("score", "11")]).unwrap_err();
    assert!(error.message.contains("maximum of 10"), "{error}");
    assert!(
        submit_outputs(&mut fixture, &step, &[])
            .unwrap()
            .submitted
            .is_empty()
    );
}

#[test]
fn a_repair_attempt_keeps_the_submitted_data_but_not_the_credential() {
    let (mut fixture, step) = start_review();
    submit_outputs(&mut fixture, &step, &[("score", "7")]).unwrap();
    fixture.reply_with_text("review", "Done.");
    let repair_step = fixture.take_step("review");
    let error = submit_outputs(&mut fixture, &step, &[("verdict", "pass")]).unwrap_err();
    assert_eq!(error.reason, ErrorReason::TokenExpired);

    submit_outputs(&mut fixture, &repair_step, &[("verdict", "pass")]).unwrap();
    fixture.reply_with_text("review", "");
    assert_eq!(fixture.take_steps(), "ship");
    assert_eq!(fixture.get_node("review").outputs["score"], "7");
}

#[test]
fn a_failed_reply_fails_the_step_despite_submitted_values() {
    let (mut fixture, step) = start_review();
    submit_outputs(&mut fixture, &step, &[("verdict", "pass"), ("score", "7")]).unwrap();
    fixture.fail_step("review");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
}

#[test]
fn an_attempt_is_in_progress_through_a_pause_and_not_after_its_timeout() {
    let (mut fixture, step) = start_review();
    fixture.pause_run().unwrap();
    fixture.advance_time(SECOND * 86_400);
    submit_outputs(&mut fixture, &step, &[("score", "1")]).unwrap();
    fixture.resume_run().unwrap();
    submit_outputs(&mut fixture, &step, &[("score", "2")]).unwrap();
    fixture.advance_time(SECOND * 3600);
    let error = submit_outputs(&mut fixture, &step, &[("score", "3")]).unwrap_err();
    assert_eq!(error.reason, ErrorReason::TokenExpired);
}
