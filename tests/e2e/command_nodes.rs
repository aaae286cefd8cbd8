//! `command` nodes and `runs_on`, on a real host and in `copse run`.

use std::fs;

use copse_proto::v1::{Edge, Node, NodeInput, NodeOutput, WaitCause};
use copse_tests::{Deployment, Process, wait_until};

use crate::{
    api::ApiClient,
    command_probe::CommandProbe,
    workflow_files::{assert_exit_code, set_up_workspace},
};

fn build_command_node(id: &str, command: &str, inputs: &[&str], outputs: &[&str]) -> Node {
    let build_input = |name: &&str| NodeInput {
        name: (*name).into(),
        required: true,
    };
    let build_output = |name: &&str| NodeOutput {
        name: (*name).into(),
        ..NodeOutput::default()
    };
    Node {
        id: id.into(),
        command: command.into(),
        inputs: inputs.iter().map(build_input).collect(),
        outputs: outputs.iter().map(build_output).collect(),
        ..Node::default()
    }
}

#[tokio::test]
async fn inputs_of_any_size_arrive_as_data_on_a_host_that_allows_commands() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let produce = r#"yes 'a b' | head -n 100000; echo
        printf %s '{"outputs": {"nul-value": "a\u0000b"}}' >"$COPSE_RESULT_FILE""#;
    let consume = r#"printf %s "$COPSE_INPUT_STDOUT" | cmp - "$COPSE_INPUTS_DIR/stdout" &&
        wc -c <"$COPSE_INPUTS_DIR/stdout" | tr -d ' ' && tr '\0' 0 <"$COPSE_INPUTS_DIR/nul-value" &&
        printenv COPSE_INPUT_BRIEF"#;
    let mut nodes = vec![
        build_command_node("produce", produce, &[], &["stdout", "nul-value"]),
        build_command_node(
            "consume",
            consume,
            &["stdout", "nul-value", "brief"],
            &["stdout", "exit_code"],
        ),
        build_command_node("verbose", "yes | head -n 2000000", &[], &[]),
    ];
    nodes[0].runs_on = vec!["gpu".into()];
    let edge = Edge {
        source: "produce".into(),
        target: "consume".into(),
        ..Edge::default()
    };
    api.save_workflow("job", nodes, vec![edge]).await;
    let _other_host = probe.spawn_host_with_flags(&deployment, "log_line ran", &["--label", "gpu"]);
    let brief = r#"'$(touch "$STAGE/ran")' `touch "$STAGE/ran"`"#;
    let run_id = api.start_run("job", brief).await;

    let get_wait = async || api.get_run(&run_id).await.nodes.remove(0).wait;
    let wait = wait_until("the step to wait", get_wait).await.unwrap();
    assert_eq!(wait.cause(), WaitCause::Host);
    assert!(
        wait.text.ends_with("--allow-commands --label gpu"),
        "{wait:?}"
    );

    let host_spec =
        probe
            .build_host_spec(&deployment)
            .args(["--allow-commands", "--label", "linux,gpu"]);
    let _host = Process::spawn(&host_spec).unwrap();
    let outputs = api.wait_until_done(&run_id).await.nodes.remove(1).outputs;
    assert_eq!(outputs["stdout"], format!("400001\na0b{brief}\n"));
    assert_eq!(outputs["exit_code"], "0");
    assert!(!probe.get_path("ran").exists() && probe.read_journal().is_empty());
}

#[tokio::test]
async fn copse_run_executes_only_its_own_files_commands_and_never_waits_for_another_host() {
    let (runner, directory) = set_up_workspace().await;
    for (name, node) in [
        (
            "own",
            "command: 'test $COPSE_ATTEMPT = 2 && echo passed', retry: {initial_delay: 0.01s}, outputs: [stdout]",
        ),
        ("broken", "command: 'echo the cause >&2; exit 75'"),
        ("labelled", "command: touch ran, runs_on: [gpu]"),
        ("mixed", "command: touch ran}, {id: bot"),
    ] {
        let text = format!("id: {name}\nnodes: [{{id: step, {node}}}]");
        fs::write(directory.path().join(format!("{name}.yaml")), text).unwrap();
    }
    assert_eq!(
        runner
            .run_commands("copse run own.yaml task 2>progress")
            .await,
        "passed\n"
    );
    for (arguments, code, expected_text) in [
        ("broken.yaml task", 8, "the cause"),
        ("labelled.yaml task", 2, "--label gpu"),
        ("mixed.yaml task", 2, "the node bot needs --agent or --exec"),
        ("own task --exec true", 2, "--allow-commands"),
    ] {
        let output = assert_exit_code(&runner, code, &format!("copse run {arguments}")).await;
        assert!(output.contains(expected_text), "{arguments}\n{output}");
    }
    assert!(!directory.path().join("ran").exists());

    let output = runner
        .run_commands("copse runs retry --failed --since 1h")
        .await;
    assert!(
        output.contains("broken") && !output.contains("own "),
        "{output}"
    );
    let output = runner
        .run_commands("copse runs retry --failed --json")
        .await;
    assert!(!output.contains("broken"), "{output}");
}

#[tokio::test]
async fn the_example_in_the_manual_prints_its_documented_output() {
    let (mut runner, _directory) = set_up_workspace().await;
    let checked_output = runner.run_section("docs/commands.md", "Try it").await;
    assert!(checked_output.contains("3 words"), "{checked_output}");
}
