//! Which ready steps a poll may take, and what happens to a step that no host can take.

use super::prelude::*;

fn build_gpu_workflow() -> WorkflowBuilder {
    WorkflowBuilder::new("train").modify_node("train", |node| node.runs_on = vec!["gpu".into()])
}

/// Builds a poll of a host that has a heartbeat and the space-separated `labels`.
fn build_labelled_poll(host: &str, labels: &str) -> v1::PollRequest {
    v1::PollRequest {
        labels: labels.split_whitespace().map(String::from).collect(),
        heartbeat_timeout: (MINUTE * 60).try_into().ok(),
        ..build_poll(host)
    }
}

fn take_with(fixture: &mut EngineFixture, poll: v1::PollRequest) -> String {
    format_node_ids(&fixture.send_poll(poll).unwrap().steps)
}

#[test]
fn a_poll_takes_exactly_the_steps_whose_requirements_it_satisfies_oldest_first() {
    let builder = WorkflowBuilder::new("both, plain, codex, shell, gpu")
        .modify_node("both", |node| {
            node.runs_on = vec!["linux".into(), "gpu".into()]
        })
        .modify_node("codex", |node| node.agent = "codex".into())
        .modify_node("shell", |node| node.command = "true".into())
        .modify_node("gpu", |node| node.runs_on = vec!["gpu".into()]);
    let initial_fixture = EngineFixture::with_started_run(builder);
    for workflows in [vec![], vec!["flow".to_owned()]] {
        for (labels, agent, no_default_agent, allow_commands, expected) in [
            ("", "claude", false, false, "plain"),
            ("gpu", "claude", false, false, "plain gpu"),
            ("linux", "codex", false, false, "plain codex"),
            (
                "gpu linux arm",
                "codex",
                false,
                true,
                "both plain codex shell gpu",
            ),
            ("gpu linux", "codex", true, false, "codex"),
            ("gpu", "claude", true, true, "shell"),
        ] {
            let poll = v1::PollRequest {
                workflows: workflows.clone(),
                agents: vec![agent.into()],
                no_default_agent,
                allow_commands,
                ..build_labelled_poll(HOST, labels)
            };
            assert_eq!(take_with(&mut initial_fixture.clone(), poll), expected);
        }
    }
}

#[test]
fn steps_that_a_poll_cannot_take_share_one_queue() {
    let mut fixture = EngineFixture::with_workflow(build_gpu_workflow().with_max_concurrent(8));
    for index in 0..8 {
        fixture.start_run(&format!("task{index}"));
    }
    let ready = &fixture.store.state().indexes().ready;
    assert_eq!(ready.count_steps(), 8);
    let binding = crate::engine::state::records::Binding::AnyHost;
    assert_eq!(ready.list_queues(binding, None).count(), 1);
}

#[test]
fn a_step_names_the_missing_host_until_one_is_live() {
    let mut fixture = EngineFixture::with_workflow(build_gpu_workflow());
    take_with(&mut fixture, build_labelled_poll("cpu", ""));
    take_with(&mut fixture, build_labelled_poll("gpu", "gpu"));
    let other_workflow = fixture
        .save_workflow(WorkflowBuilder::new("a").with_id("other"))
        .unwrap();
    let other_poll = v1::PollRequest {
        workflows: vec![other_workflow.id],
        ..build_labelled_poll("other", "gpu")
    };
    take_with(&mut fixture, other_poll);
    fixture.start_run("task");
    assert_eq!(fixture.get_node("train").wait, None);

    fixture.disconnect_host("gpu");
    let wait = fixture.get_node("train").wait.unwrap();
    assert_eq!(wait.cause(), v1::WaitCause::Host);
    assert_eq!(
        wait.text,
        "no live host can take the step; start one that polls flow with --label gpu"
    );
    assert_eq!(
        take_with(&mut fixture, build_labelled_poll("gpu", "gpu")),
        "train"
    );
    assert_eq!(fixture.get_node("train").wait, None);
}

#[test]
fn a_host_without_a_heartbeat_is_live_for_some_minutes_after_its_poll() {
    let mut fixture = EngineFixture::with_workflow(build_gpu_workflow());
    let poll = v1::PollRequest {
        heartbeat_timeout: None,
        ..build_labelled_poll(HOST, "gpu")
    };
    take_with(&mut fixture, poll);
    fixture.start_run("task");
    fixture.advance_time(MINUTE * 2);
    assert_eq!(fixture.get_node("train").wait, None);
    fixture.advance_time(MINUTE * 4);
    assert!(fixture.get_node("train").wait.is_some());
    assert!(fixture.store.state().host_profiles().is_empty());
}

#[test]
fn a_step_that_no_host_can_take_times_out_although_its_workflow_is_served() {
    let builder = WorkflowBuilder::new("train, a>b")
        .modify_node("train", |node| node.runs_on = vec!["gpu".into()]);
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.advance_time(MINUTE * 40);
    fixture.complete_steps("a b");
    fixture.advance_time(MINUTE * 6);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
    assert!(
        fixture
            .get_run()
            .failure
            .unwrap()
            .text
            .ends_with("--label gpu")
    );
}

#[test]
fn a_step_waits_for_a_busy_host_and_survives_its_restart() {
    let mut fixture = EngineFixture::with_workflow(build_gpu_workflow());
    take_with(&mut fixture, build_labelled_poll(HOST, "gpu"));
    fixture.start_run("task");
    let busy_poll = v1::PollRequest {
        notices_only: true,
        ..build_labelled_poll(HOST, "")
    };
    for _ in 0..4 {
        fixture.advance_time(MINUTE * 44);
        take_with(&mut fixture, busy_poll.clone());
    }
    fixture.disconnect_host(HOST);
    fixture.advance_time(MINUTE * 10);
    assert_eq!(
        take_with(&mut fixture, build_labelled_poll("restarted", "gpu")),
        "train"
    );
}

#[test]
fn a_save_that_changes_the_requirements_applies_to_a_ready_step() {
    let mut fixture = EngineFixture::with_started_run(build_gpu_workflow());
    assert_eq!(fixture.take_steps(), "");
    fixture
        .save_workflow(WorkflowBuilder::new("train"))
        .unwrap();
    assert_eq!(fixture.take_steps(), "train");
}

#[test]
fn a_reserved_run_fails_at_once_if_its_host_cannot_take_a_step() {
    let mut fixture = EngineFixture::with_started_run(build_gpu_workflow());
    let run = fixture.get_run();
    fixture.apply_infallible_command(|engine, cx| {
        engine.reserve_run(cx, &mut run.clone(), &HOST.into())
    });
    assert_eq!(fixture.get_node("train").wait, None);
    let build_run_poll = |labels| v1::PollRequest {
        run: run.id.clone(),
        ..build_labelled_poll(HOST, labels)
    };
    assert_eq!(
        take_with(&mut fixture.clone(), build_run_poll("gpu")),
        "train"
    );
    assert_eq!(take_with(&mut fixture, build_run_poll("")), "");
    assert_eq!(fixture.get_failure_code(), FailureCode::DispatchFailed);
    assert!(
        fixture
            .get_run()
            .failure
            .unwrap()
            .text
            .ends_with("--label gpu")
    );
}

#[test]
fn invalid_labels_are_rejected() {
    let mut fixture = EngineFixture::new();
    let error = fixture
        .send_poll(build_labelled_poll(HOST, &"x".repeat(65)))
        .unwrap_err();
    assert_eq!(error.violations[0].field, "labels");
    for builder in [
        build_gpu_workflow().with_approval("train"),
        build_gpu_workflow().modify_node("train", |node| node.runs_on[0] = "gpu,linux".into()),
        build_gpu_workflow().modify_node("train", |node| node.runs_on[0].clear()),
    ] {
        let error = fixture.save_workflow(builder).unwrap_err();
        assert!(
            error.violations[0]
                .field
                .starts_with("workflow.nodes[0].runs_on")
        );
    }
}

#[test]
fn random_polls_take_the_same_steps_as_a_linear_scan() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let choose_names = |rng: &mut fastrand::Rng, names: [&str; 2]| -> Vec<String> {
            names
                .into_iter()
                .filter(|_| rng.bool())
                .map(String::from)
                .collect()
        };
        let mut fixture = EngineFixture::new();
        let mut ready_steps = Vec::new();
        for index in 0..12 {
            let id = format!("flow{index}");
            let builder = WorkflowBuilder::new("a")
                .with_id(&id)
                .modify_node("a", |node| {
                    node.runs_on = choose_names(&mut rng, ["gpu", "arm"]);
                    match rng.u8(..4) {
                        0 => node.command = "true".into(),
                        1 => node.agent = "codex".into(),
                        _ => {}
                    }
                });
            let node = fixture.save_workflow(builder).unwrap().nodes.remove(0);
            fixture.start_task(&id, build_task("task")).unwrap();
            ready_steps.push((id, node));
        }
        let mut taken_count = 0;
        for _ in 0..24 {
            let poll = v1::PollRequest {
                labels: choose_names(&mut rng, ["gpu", "arm"]),
                agents: choose_names(&mut rng, ["codex", "claude"]),
                workflows: choose_names(&mut rng, ["flow3", "flow7"]),
                no_default_agent: rng.bool(),
                allow_commands: rng.bool(),
                max_steps: 1,
                ..build_poll(HOST)
            };
            let expected_index = ready_steps.iter().position(|(id, node)| {
                let has_executor = match (node.command.as_str(), node.agent.as_str()) {
                    ("", "") => !poll.no_default_agent,
                    ("", _) => poll.agents.contains(&node.agent),
                    _ => poll.allow_commands,
                };
                has_executor
                    && node.runs_on.iter().all(|label| poll.labels.contains(label))
                    && (poll.workflows.is_empty() || poll.workflows.contains(id))
            });
            let expected_id = expected_index.map(|index| ready_steps.remove(index).0);
            let step = fixture.send_poll(poll).unwrap().steps.pop();
            taken_count += usize::from(step.is_some());
            assert_eq!(
                step.map(|step| step.workflow_id),
                expected_id,
                "seed {seed}"
            );
        }
        assert!(taken_count > 0, "seed {seed}");
    }
}
