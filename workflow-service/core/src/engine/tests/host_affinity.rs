//! Runs that are bound to one host.

use super::prelude::*;

fn start_same_host_run(paths: &str) -> EngineFixture {
    EngineFixture::with_started_run(
        WorkflowBuilder::new(paths).modify_workflow(|workflow| workflow.same_host = true),
    )
}

#[test]
fn a_run_stays_on_the_host_that_took_its_first_step() {
    let mut fixture = start_same_host_run("a>c, b>c");
    fixture.offer_step_to(HOST);
    assert_eq!(
        fixture.take_steps_as("other"),
        "",
        "not even a parallel step"
    );
    fixture.complete_steps("a b");
    fixture.restart_service(SECOND);
    assert_eq!(
        (fixture.take_steps_as("other"), fixture.get_run().host_id),
        ("".into(), HOST.into())
    );

    let build_workflow_poll = |workflow: &str| v1::PollRequest {
        workflows: vec![workflow.into()],
        ..build_poll(HOST)
    };
    assert_eq!(
        fixture
            .send_poll(build_workflow_poll("weekly"))
            .unwrap()
            .steps,
        []
    );
    assert_eq!(
        format_node_ids(
            &fixture
                .send_poll(build_workflow_poll("flow"))
                .unwrap()
                .steps
        ),
        "c"
    );
}

#[test]
fn a_bound_step_blocks_no_other_run_and_keeps_its_queue_position() {
    let mut fixture = start_same_host_run("a>b");
    fixture.complete_steps("a");
    fixture.start_run("second");
    assert_eq!(fixture.clone().take_steps_as("other"), "a");
    assert_eq!(fixture.take_steps(), "b a");
}

#[test]
fn the_run_moves_when_its_host_is_lost_or_same_host_is_disabled() {
    let actions: [fn(&mut EngineFixture); 4] = [
        |fixture| fixture.disconnect_host(HOST),
        |fixture| fixture.advance_time(45 * MINUTE),
        |fixture| _ = fixture.update_workflow(|request| request.same_host = Some(false)),
        |fixture| {
            let heartbeat_request = v1::PollRequest {
                heartbeat_timeout: MINUTE.try_into().ok(),
                notices_only: true,
                ..build_poll(HOST)
            };
            fixture.send_poll(heartbeat_request).unwrap();
            fixture.advance_time(MINUTE);
        },
    ];
    for action in actions {
        let mut fixture = start_same_host_run("a>b");
        fixture.complete_steps("a");
        action(&mut fixture);
        assert_eq!(fixture.take_steps_as("other"), "b");
    }
}

#[test]
fn a_rejected_offer_unbinds_the_run_only_before_its_first_step() {
    for (is_first_step_done, expected) in [(false, "a"), (true, "")] {
        let mut fixture = start_same_host_run("a>b");
        if is_first_step_done {
            fixture.complete_steps("a");
        }
        let step = fixture.offer_step_to(HOST);
        fixture.report_step(&step, Kind::Refused(v1::StepRefused::default()));
        fixture.advance_time(SECOND);
        assert_eq!(fixture.take_steps_as("other"), expected);
    }
}

#[test]
fn a_paused_run_offers_nothing_even_to_its_own_host() {
    let mut fixture = start_same_host_run("a>b");
    fixture.complete_steps("a");
    fixture.pause_run().unwrap();
    assert_eq!(fixture.take_steps(), "");
    fixture.resume_run().unwrap();
    assert_eq!(
        (fixture.take_steps_as("other"), fixture.take_steps()),
        ("".into(), "b".into())
    );
}

/// Starts two runs of one workflow. The second is the current run, and is reserved for `HOST`.
fn start_reserved_run() -> EngineFixture {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    let task = crate::engine::Task::parse(Some(&build_task("mine"))).unwrap();
    let run = fixture.apply_infallible_command(|engine, cx| {
        let mut run = engine
            .start_run(cx, "flow", &task, "")
            .unwrap()
            .run
            .unwrap();
        engine.reserve_run(cx, &mut run, &HOST.into());
        run
    });
    fixture.select_run(&run.id.as_str().into());
    fixture
}

#[test]
fn a_reserved_run_is_delivered_only_to_its_host_which_can_poll_for_it_alone() {
    let mut fixture = start_reserved_run();
    fixture.restart_service(SECOND);
    let reserved_id = fixture.get_run().id;
    let reserved_poll = v1::PollRequest {
        run: reserved_id.clone(),
        ..build_poll(HOST)
    };
    let poll_reserved_flags = |mut fixture: EngineFixture, poll| {
        let steps = fixture.send_poll(poll).unwrap().steps;
        steps
            .iter()
            .map(|step| step.run_id == reserved_id)
            .collect::<Vec<_>>()
    };
    assert_eq!(poll_reserved_flags(fixture.clone(), reserved_poll), [true]);
    assert_eq!(
        poll_reserved_flags(fixture.clone(), build_poll("other")),
        [false]
    );

    fixture
        .update_workflow(|request| request.max_concurrent = Some(3))
        .unwrap();
    assert_eq!(
        poll_reserved_flags(fixture, build_poll("other")),
        [false],
        "after an edit too"
    );
}

#[test]
fn a_reserved_run_fails_instead_of_changing_hosts() {
    let mut fixture = start_reserved_run();
    fixture.complete_steps("a");
    let mut unresponsive_fixture = fixture.clone();
    fixture.disconnect_host(HOST);
    assert_eq!(fixture.get_failure_code(), FailureCode::HostLost);
    unresponsive_fixture.advance_time(45 * MINUTE);
    assert_eq!(
        unresponsive_fixture.get_failure_code(),
        FailureCode::StepTimedOut
    );
}
