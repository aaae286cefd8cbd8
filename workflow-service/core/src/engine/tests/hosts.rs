//! `Poll`, `Report` and `Leave`.

use super::prelude::*;

const ACCEPTED: Kind = Kind::Accepted(v1::StepAccepted {});

fn poll_offer(fixture: &mut EngineFixture) -> Option<v1::Step> {
    let request = v1::PollRequest {
        confirm: true,
        ..build_poll(HOST)
    };
    fixture.send_poll(request).unwrap().steps.pop()
}

#[test]
fn a_poll_takes_the_oldest_steps_of_the_workflows_that_it_names() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a, b"));
    fixture.start_task("weekly", build_task("first")).unwrap();
    fixture.start_run("second");
    let mut poll_node_ids = |modify_fn: fn(&mut v1::PollRequest)| {
        let mut request = build_poll(HOST);
        modify_fn(&mut request);
        fixture
            .send_poll(request)
            .map(|response| format_node_ids(&response.steps))
    };
    assert_eq!(poll_node_ids(|poll| poll.notices_only = true).unwrap(), "");
    let unknown_workflow_result = poll_node_ids(|poll| poll.workflows = vec!["nope".into()]);
    assert_eq!(
        unknown_workflow_result.unwrap_err().reason,
        ErrorReason::WorkflowNotFound
    );
    let single_step_result =
        poll_node_ids(|poll| (poll.workflows, poll.max_steps) = (vec!["flow".into()], 0));
    assert_eq!(single_step_result.unwrap(), "a");
    assert_eq!(fixture.take_steps(), "researcher b");
}

#[test]
fn a_report_can_return_the_step_that_its_reply_made_ready() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    let mut report = build_report(&fixture.take_step("a"), Kind::Reply(build_reply("ok")));
    report.poll = Some(build_poll(""));
    let revision_before = fixture.store.revision();
    let response = fixture.send_report(report).unwrap();
    assert_eq!(format_node_ids(&response.poll.unwrap().steps), "b");
    assert_eq!(response.revision, revision_before + 1);
}

#[test]
fn an_attempt_accepts_one_result_even_after_its_run_has_ended() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    let step = fixture.take_step("a");
    for node in ["a", "b"] {
        fixture.complete_steps(node);
        let revision_before = fixture.store.revision();
        let repeated_status = fixture.report_step(&step, Kind::Reply(build_reply("ok")));
        assert_eq!(repeated_status, ReportStatus::Repeated);
        assert_eq!(fixture.store.revision(), revision_before);
        let run = fixture.get_run();
        let conflicting_status = fixture.report_step(&step, Kind::Reply(build_reply("other")));
        assert_eq!(
            (conflicting_status, fixture.get_run()),
            (ReportStatus::AlreadyAnswered, run)
        );
    }
}

#[test]
fn an_invalid_report_changes_nothing() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let mut step = fixture.take_step("a");
    let oversized_reply = Kind::Reply(build_reply(&"x".repeat((1 << 20) + 1)));
    for kind in [oversized_reply, Kind::Refused(Default::default())] {
        assert_eq!(fixture.report_step(&step, kind), ReportStatus::Invalid);
    }
    for token in ["".into(), "a.b.c".into(), format!("{}.2.a", fixture.run_id)] {
        step.token = token;
        assert_eq!(
            fixture.report_step(&step, ACCEPTED),
            ReportStatus::UnknownToken
        );
    }
    assert_eq!(fixture.format_nodes(), "a:running");
}

#[test]
fn an_offered_step_starts_only_when_it_is_accepted() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = poll_offer(&mut fixture).unwrap();
    assert_eq!(fixture.format_nodes(), "a:ready");
    assert_eq!(fixture.report_step(&step, ACCEPTED), ReportStatus::Recorded);
    assert_eq!(fixture.report_step(&step, ACCEPTED), ReportStatus::Repeated);
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.get_node("a").host_id, HOST);
}

#[test]
fn a_missed_offer_is_retried_with_backoff_and_the_third_miss_fails_the_run() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_fail_once("a"));
    let expired_offer = poll_offer(&mut fixture).unwrap();
    fixture.advance_time(10 * SECOND);
    assert_eq!(
        fixture.report_step(&expired_offer, ACCEPTED),
        ReportStatus::OfferLapsed
    );
    for _ in 0..2 {
        assert_eq!(poll_offer(&mut fixture), None);
        fixture.advance_time(SECOND);
        if let Some(step) = poll_offer(&mut fixture) {
            assert_eq!(step.attempt, 1);
            fixture.report_step(&step, Kind::Refused(Default::default()));
        }
    }
    fixture.advance_time(SECOND);
    poll_offer(&mut fixture).unwrap();
    fixture.advance_time(10 * SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::DispatchFailed);
}

#[test]
fn a_host_that_leaves_fails_its_steps_and_releases_its_offers() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    poll_offer(&mut fixture).unwrap();
    fixture.disconnect_host(HOST);
    fixture.advance_time(SECOND);
    assert_eq!(fixture.take_steps(), "a");
    fixture.disconnect_host(HOST);
    assert_eq!(fixture.get_failure_code(), FailureCode::HostLost);
}

#[test]
fn a_host_is_lost_when_it_misses_its_heartbeat_but_not_for_an_outage() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let request = v1::PollRequest {
        heartbeat_timeout: (30 * SECOND).try_into().ok(),
        ..build_poll(HOST)
    };
    let step = fixture.send_poll(request).unwrap().steps.remove(0);
    fixture.advance_time(29 * SECOND);
    fixture.report_step(&step, Kind::Progress(v1::StepProgress::default()));
    fixture.advance_time(29 * SECOND);
    fixture.restart_service(10 * MINUTE);
    fixture.advance_time(29 * SECOND);
    assert_eq!(fixture.format_nodes(), "a:running");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::HostLost);
    assert_eq!(fixture.report_step(&step, ACCEPTED), ReportStatus::HostLost);
}

#[test]
fn attempts_are_recorded_and_their_usage_is_summed() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.run_with_bot(|_| v1::StepReply {
        usage: Some(v1::Usage {
            input_tokens: 7,
            ..Default::default()
        }),
        ..build_reply("done")
    });
    assert_eq!(fixture.get_run().usage.unwrap().input_tokens, 14);
    let first_attempt = fixture.list_attempts().remove(0);
    assert_eq!(first_attempt.text, fixture.steps[0].text);
    assert_eq!(
        [first_attempt.host_id, first_attempt.reply.unwrap().text],
        [HOST, "done"]
    );
}

fn build_workflow_poll(workflows: &[&str]) -> v1::PollRequest {
    v1::PollRequest {
        workflows: workflows.iter().map(|&name| name.into()).collect(),
        ..build_poll(HOST)
    }
}

#[test]
fn an_unknown_workflow_in_a_poll_affects_no_reply_and_no_other_workflow() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    let mut report = build_report(&fixture.take_step("a"), Kind::Reply(build_reply("ok")));
    report.poll = Some(build_workflow_poll(&["gone"]));
    let response = fixture.send_report(report.clone()).unwrap();
    assert_eq!(response.poll.unwrap().unknown_workflows, ["gone"]);
    assert_eq!(fixture.format_nodes(), "a:done b:ready");

    report.reports.clear();
    let error = fixture.send_report(report).unwrap_err();
    assert_eq!(error.reason, ErrorReason::WorkflowNotFound);
    let response = fixture
        .send_poll(build_workflow_poll(&["gone", "flow"]))
        .unwrap();
    assert_eq!(format_node_ids(&response.steps), "b");
    assert_eq!(response.unknown_workflows, ["gone"]);
}

#[test]
fn the_host_of_a_deleted_workflow_still_receives_its_notices() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.take_steps();
    fixture.clear_lane("flow", crate::engine::ClearMode::Delete);
    let mut poll = build_workflow_poll(&["flow"]);
    assert_eq!(fixture.send_poll(poll.clone()).unwrap().withdrawn.len(), 1);
    assert!(fixture.send_poll(poll.clone()).is_err());
    poll.notices_only = true;
    assert_eq!(fixture.send_poll(poll).unwrap().releases.len(), 1);
}
