//! Runs that are bound to the workspace root that holds their files.

use super::prelude::*;

/// A host named `a1` has the workspace root `a`.
fn build_root_poll(host: &str) -> v1::PollRequest {
    v1::PollRequest {
        workspace_root_id: host[..1].into(),
        heartbeat_timeout: (60 * MINUTE).try_into().ok(),
        max_steps: 1,
        ..build_poll(host)
    }
}

fn poll_step(fixture: &mut EngineFixture, host: &str) -> Option<v1::Step> {
    fixture
        .send_poll(build_root_poll(host))
        .unwrap()
        .steps
        .pop()
}

fn offer_step(fixture: &mut EngineFixture, host: &str) -> v1::Step {
    let poll = v1::PollRequest {
        confirm: true,
        ..build_root_poll(host)
    };
    fixture.send_poll(poll).unwrap().steps.remove(0)
}

fn build_state(root_id: &str, has_work: bool) -> v1::Workspace {
    v1::Workspace {
        root_id: root_id.into(),
        path: "/runs/1".into(),
        branch: "copse/1".into(),
        has_work,
    }
}

fn report_state(
    fixture: &mut EngineFixture,
    step: &v1::Step,
    kind: Kind,
    state: v1::Workspace,
) -> ReportStatus {
    let mut request = build_report(step, kind);
    request.reports[0].workspace = Some(state);
    fixture.send_report(request).unwrap().outcomes[0].status()
}

/// Polls one step as `host`, and reports `kind` for it.
fn execute_step(fixture: &mut EngineFixture, host: &str, kind: Kind, has_work: bool) -> v1::Step {
    let step = poll_step(fixture, host).expect("the host is offered a step");
    let status = report_state(fixture, &step, kind, build_state(&host[..1], has_work));
    assert_eq!(status, ReportStatus::Recorded);
    step
}

fn build_success() -> Kind {
    Kind::Reply(build_reply("ok"))
}

fn start_run(paths: &str) -> EngineFixture {
    EngineFixture::with_started_run(WorkflowBuilder::new(paths))
}

/// Asserts that only a host of root `a` is offered the next step.
fn assert_bound(fixture: &mut EngineFixture) {
    assert_eq!(poll_step(fixture, "b1"), None);
    assert_eq!(fixture.take_steps(), "", "a host without a workspace root");
    assert!(poll_step(&mut fixture.clone(), "a9").is_some());
}

#[test]
fn a_run_moves_until_it_leaves_work_and_then_says_where_that_is() {
    let mut fixture = start_run("a>b>c>d");
    execute_step(&mut fixture, "b1", build_success(), false);
    assert_eq!(fixture.get_run().workspace, None);
    execute_step(&mut fixture, "a1", build_success(), true);
    fixture.restart_service(SECOND);
    assert_bound(&mut fixture);

    execute_step(&mut fixture, "a2", build_success(), false);
    assert_bound(&mut fixture);
    execute_step(&mut fixture, "a1", build_success(), true);
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(fixture.get_run().workspace, Some(build_state("a", true)));
    assert_eq!(fixture.store.state().get_workspace(&fixture.run_id), None);
}

#[test]
fn parallel_steps_go_to_one_root_until_all_have_left_no_work() {
    let mut fixture = start_run("a>j, b>j, c>j");
    let steps = ["a1", "a2"].map(|host| poll_step(&mut fixture, host).unwrap());
    for step in &steps {
        assert_bound(&mut fixture);
        report_state(&mut fixture, step, build_success(), build_state("a", false));
    }
    assert_eq!(poll_step(&mut fixture, "b1").unwrap().node_id, "c");
}

#[test]
fn a_bound_run_blocks_no_other_run() {
    let mut fixture = start_run("a>b");
    execute_step(&mut fixture, "a1", build_success(), true);
    let second_run_id = fixture.start_run("second");
    assert_eq!(
        poll_step(&mut fixture, "b1").unwrap().run_id,
        second_run_id.as_str()
    );
    assert_eq!(poll_step(&mut fixture, "a1").unwrap().node_id, "b");
}

#[test]
fn a_retry_continues_in_the_workspace_of_a_host_that_died_before_reporting() {
    let mut fixture = start_run("a>b");
    let step = offer_step(&mut fixture, "a1");
    let accepted = Kind::Accepted(v1::StepAccepted {});
    report_state(&mut fixture, &step, accepted, build_state("a", false));
    fixture.disconnect_host("a1");
    assert_eq!(fixture.get_failure_code(), FailureCode::HostLost);
    assert_eq!(fixture.get_run().workspace, Some(build_state("a", true)));

    let retry_id = fixture.retry_run().unwrap().run.unwrap().id;
    fixture.select_run(&retry_id.as_str().into());
    assert_bound(&mut fixture);
    let retry_step = execute_step(&mut fixture, "a2", build_success(), true);
    assert_eq!(retry_step.origin_run_id, step.run_id);
}

#[test]
fn a_deferred_step_moves_only_if_it_left_no_work() {
    for has_work in [false, true] {
        let mut fixture = start_run("a>b");
        let retry_later = Kind::RetryLater(v1::StepRetryLater::default());
        execute_step(&mut fixture, "a1", retry_later, has_work);
        fixture.advance_time(MINUTE);
        assert!(poll_step(&mut fixture.clone(), "a1").is_some());
        assert_eq!(poll_step(&mut fixture, "b1").is_none(), has_work);
    }
}

#[test]
fn an_offer_that_is_not_accepted_leaves_the_run_unbound() {
    let mut fixture = start_run("a>b");
    offer_step(&mut fixture, "a1");
    let mut stopped_fixture = fixture.clone();
    stopped_fixture.stop_run();
    assert_eq!(stopped_fixture.get_run().workspace, None);

    fixture.advance_time(MINUTE);
    assert!(poll_step(&mut fixture, "b1").is_some());
}

#[test]
fn a_run_waits_visibly_for_one_step_timeout_after_its_host_leaves() {
    for same_host in [false, true] {
        let builder =
            WorkflowBuilder::new("a>b").modify_workflow(|workflow| workflow.same_host = same_host);
        let mut fixture = EngineFixture::with_started_run(builder);
        execute_step(&mut fixture, "a1", build_success(), true);
        fixture.advance_time(50 * MINUTE);
        assert_eq!(
            fixture.get_node("b").wait,
            None,
            "the host is live, and busy"
        );

        fixture.disconnect_host("a1");
        let expected_deadline = fixture.store.now() + 45 * MINUTE;
        let wait = fixture.get_node("b").wait.unwrap();
        assert_eq!(wait.cause(), v1::WaitCause::Workspace);
        assert_eq!(wait.until, Some(expected_deadline.into()));
        assert!(wait.text.contains("/runs/1"), "{}", wait.text);

        fixture.advance_time(44 * MINUTE);
        assert_bound(&mut fixture);
        fixture.advance_time(MINUTE);
        assert_eq!(fixture.get_failure_code(), FailureCode::WorkspaceLost);
    }
}

#[test]
fn a_host_that_finds_the_workspace_deleted_fails_the_run() {
    let reason = "it was deleted".into();
    for (kind, state) in [
        (
            Kind::Refused(v1::StepRefused { reason }),
            build_state("a", false),
        ),
        (
            Kind::Accepted(v1::StepAccepted {}),
            build_state("new", false),
        ),
    ] {
        let mut fixture = start_run("a>b");
        execute_step(&mut fixture, "a1", build_success(), true);
        let step = offer_step(&mut fixture, "a1");
        assert_eq!(
            report_state(&mut fixture, &step, kind, state),
            ReportStatus::Withdrawn
        );
        assert_eq!(fixture.get_failure_code(), FailureCode::WorkspaceLost);
    }
}

#[test]
fn an_invalid_workspace_changes_nothing() {
    let mut fixture = start_run("a>b");
    let step = poll_step(&mut fixture, "a1").unwrap();
    let long_path_state = v1::Workspace {
        path: "x".repeat(4097),
        ..build_state("a", true)
    };
    for state in [build_state("", true), long_path_state] {
        let status = report_state(&mut fixture, &step, build_success(), state);
        assert_eq!(status, ReportStatus::Invalid);
    }
    assert_eq!(fixture.format_nodes(), "a:running b:queued");
}

/// Hosts of three roots take, complete and drop steps at random.
#[test]
fn no_step_runs_outside_a_root_that_may_hold_work() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut builder = WorkflowBuilder::new("a>d>f, b>d, c>e>f");
        builder
            .0
            .nodes
            .iter_mut()
            .for_each(|node| node.fail_once = true);
        let mut fixture = EngineFixture::with_started_run(builder);
        let (mut work_root, mut active_steps) = (None, Vec::<(&str, v1::Step)>::new());
        let mut has_lost_host = false;
        for _ in 0..500 {
            let host = ["a1", "b1", "c1"][random.usize(..3)];
            if fixture.get_run().is_finished() {
                break;
            } else if random.bool() {
                if let Some(step) = poll_step(&mut fixture, host) {
                    assert!(work_root.is_none_or(|root| root == host), "seed {seed}");
                    assert!(
                        active_steps.iter().all(|(other, _)| *other == host),
                        "seed {seed}"
                    );
                    active_steps.push((host, step));
                }
            } else if let Some((host, step)) = active_steps.pop() {
                if !has_lost_host && random.u8(..10) == 0 {
                    (has_lost_host, work_root) = (true, Some(host));
                    active_steps.clear();
                    fixture.disconnect_host(host);
                    continue;
                }
                work_root = work_root.or((random.u8(..5) == 0).then_some(host));
                let state = build_state(&host[..1], work_root.is_some());
                report_state(&mut fixture, &step, build_success(), state);
            }
        }
        assert_eq!(fixture.get_status(), RunStatus::Done, "seed {seed}");
        assert_eq!(
            fixture.get_run().workspace.is_some(),
            work_root.is_some(),
            "seed {seed}"
        );
    }
}

#[test]
fn the_items_of_a_fan_out_share_their_parents_binding_and_release() {
    let builder = WorkflowBuilder::new("a>each")
        .with_output("a", "list")
        .with_for_each("each", 3);
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.reply_with_text("a", "OUTPUT list: [1, 2, 3]");
    let first_step = poll_step(&mut fixture, "a1").unwrap();
    assert_eq!(first_step.workspace_run_id, fixture.run_id.as_str());
    assert_bound(&mut fixture);
    report_state(
        &mut fixture,
        &first_step,
        build_success(),
        build_state("a", false),
    );
    assert!(poll_step(&mut fixture.clone(), "b1").is_some());

    execute_step(&mut fixture, "a1", build_success(), true);
    assert_bound(&mut fixture);
    execute_step(&mut fixture, "a2", build_success(), true);
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(fixture.get_run().workspace, Some(build_state("a", true)));
    for host in ["a1", "a2"] {
        let releases = fixture.send_poll(build_root_poll(host)).unwrap().releases;
        assert!(
            releases
                .iter()
                .any(|release| release.run_id == fixture.run_id.as_str())
        );
    }
}
