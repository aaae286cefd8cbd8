//! Tests the example hosts, started as in `examples/hosts/README.md`, against a server with a key.
//!
//! Each check reads the host's log, so all hosts must print the same lines. The SDKs implement the
//! protocol for two of them, and `sdk::host_scenarios` tests that. Only the shell host's is tested here.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use copse_proto::v1::{
    FailureCode, Node, RemoveBotRequest, RunStatus, StopRunRequest, WaitRunRequest,
};
use copse_tests::{
    AuthorizedChannel, Binary, Process, Sdk, Token, copy_source_files, get_workspace_root,
    wait_until,
};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{api::ApiClient, doc_runner::DocRunner, sdk::link_built_package};

/// The `THINK_SECONDS` of a model that does not finish during a test.
const ONE_HOUR: &str = "3600";

/// Replaces `sleep` for the shell host. Its model's hour ends when the file `gate` exists.
const SLEEP_SCRIPT: &str = r#"#!/bin/sh
[ "$1" = 3600 ] || exec /bin/sleep "$1"
while [ -e input ] && [ ! -e gate ]; do /bin/sleep 0.1; done
"#;

#[tokio::test]
#[ignore = "needs Python, uv and PyPI"]
async fn the_python_host_behaves_as_documented() {
    check_example(ExampleHost::set_up(Some(Sdk::Python)).await).await;
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn the_typescript_host_behaves_as_documented() {
    check_example(ExampleHost::set_up(Some(Sdk::TypeScript)).await).await;
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn the_shell_host_behaves_as_documented() {
    check_example(ExampleHost::set_up(None).await).await;
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn the_shell_host_finishes_its_step_after_an_outage_and_sigterm() {
    let mut example = ExampleHost::set_up(None).await;
    example.start_host(ONE_HOUR).await;
    let run_id = example.get_api().start_run("job", "Work").await;
    example.wait_for_output("started job").await;

    example.runner.deployment.kill().unwrap();
    example.wait_for_output("UNAVAILABLE").await;
    example.get_host_process().send_sigterm().unwrap();
    example.wait_for_output("a second signal").await;
    fs::write(example.checkout_copy.path().join("gate"), "").unwrap();
    example.runner.deployment.restart().await.unwrap();

    let status = example.get_host_process().wait_for_exit().await.unwrap();
    assert!(status.success());
    let run = example.get_api().wait_until_done(&run_id).await;
    assert_eq!(run.nodes[0].attempts, 1);
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn the_shell_host_sends_heartbeats_until_it_is_killed() {
    let mut example = ExampleHost::set_up(None).await;
    example
        .runner
        .export_variable("COPSE_HEARTBEAT_TIMEOUT", "5");
    example.start_host(ONE_HOUR).await;
    let api = example.get_api();
    let run_id = api.start_run("job", "Work").await;
    example.wait_for_output("started job").await;

    let request = WaitRunRequest {
        run: run_id.clone(),
        wait: Duration::from_secs(6).try_into().ok(),
    };
    api.get_workflow_client().wait_run(request).await.unwrap();
    assert_eq!(api.get_run(&run_id).await.status(), RunStatus::Running);

    example.get_host_process().kill().unwrap();
    let failure = api.wait_until_failed(&run_id).await;
    assert_eq!(failure.code(), FailureCode::HostLost);
}

async fn check_example(mut example: ExampleHost) {
    example.start_host("0").await;
    check_tree_watch(&mut example).await;
    check_send_policy(&mut example).await;
    check_model_replies(&mut example).await;
    check_outage(&mut example).await;

    example.get_host_process().kill().unwrap();
    example.start_host(ONE_HOUR).await;
    check_step_withdrawal(&mut example).await;
    check_cursor_expiry(&mut example).await;
    // The host would not exit if it were still running the withdrawn step.
    let status = example.get_host_process().terminate().await.unwrap();
    assert!(status.success());

    check_token_rejection(&mut example).await;
}

async fn check_tree_watch(example: &mut ExampleHost) {
    example.wait_for_output("the tree has 3 bots").await;
    let api = example.get_api();
    api.create_child("Tester", "dev").await;
    example
        .wait_for_output("tree: Chief > Developer > Tester")
        .await;
    let request = RemoveBotRequest {
        bot: "Tester".into(),
    };
    api.get_tree_client().remove_bot(request).await.unwrap();
    example.wait_for_output("the tree has 3 bots").await;
}

async fn check_send_policy(example: &mut ExampleHost) {
    for (line, expected) in [
        (
            "chief dev Fix the build",
            "delivered chief -> dev: Fix the build",
        ),
        ("dev travel Book me a flight", "refused dev -> travel"),
        ("nobody chief Hello", "refused nobody -> chief"),
        // Copse abstains on the next two sends, so the host's own policy decides.
        ("dev owner The build is fixed", "delivered dev -> owner"),
        (
            "dev @ana/translator Hello",
            "refused dev -> @ana/translator",
        ),
    ] {
        example.write_input(line);
        example.wait_for_output(expected).await;
    }
    assert_eq!(example.count_output("delivered"), 2);
}

async fn check_model_replies(example: &mut ExampleHost) {
    let api = example.get_api();
    let run_id = api.start_run("delivery", "Pretend to approve").await;
    let run = api.wait_until_done(&run_id).await;
    assert!(run.nodes.iter().all(|node| node.attempts == 1));
    example.wait_for_output(&format!("released {run_id}")).await;

    let run_id = api.start_run("job", "Pretend to fail").await;
    let failure = api.wait_until_failed(&run_id).await;
    assert!(failure.text.contains("out of order"), "{failure:?}");
    example.wait_for_output(&format!("released {run_id}")).await;
}

async fn check_outage(example: &mut ExampleHost) {
    // Simulates a server that accepts the call and never responds.
    let server = example.runner.deployment.get_server_mut(Binary::Copse);
    server.process.send_signal(Signal::STOP).unwrap();
    example.write_input("chief dev Are you there?");
    example
        .wait_for_output("refused chief -> dev: no verdict (DEADLINE_EXCEEDED)")
        .await;

    example.runner.deployment.restart().await.unwrap();
    example.get_api().create_child("Writer", "dev").await;
    example
        .wait_for_output("tree: Chief > Developer > Writer")
        .await;
    assert_eq!(
        example.count_output("tree: Chief\n"),
        1,
        "the watch did not resume from its cursor"
    );
    example.write_input("chief dev And now?");
    example
        .wait_for_output("delivered chief -> dev: And now?")
        .await;
}

async fn check_step_withdrawal(example: &mut ExampleHost) {
    let api = example.get_api();
    let run_id = api.start_run("job", "Work").await;
    example.wait_for_output("started job").await;
    let request = StopRunRequest {
        run: run_id.clone(),
    };
    api.get_workflow_client().stop_run(request).await.unwrap();
    example.wait_for_output("dropped job").await;
    example.wait_for_output(&format!("released {run_id}")).await;
}

async fn check_cursor_expiry(example: &mut ExampleHost) {
    let deployment = &mut example.runner.deployment;
    deployment.kill().unwrap();
    fs::remove_dir_all(deployment.storage.to_args().last().unwrap()).unwrap();
    deployment.restart().await.unwrap();
    example.wait_for_output("the tree has 0 bots").await;
}

async fn check_token_rejection(example: &mut ExampleHost) {
    example
        .runner
        .export_variable("COPSE_KEY", "another-key-of-at-least-32-characters");
    example.spawn_host("0").await;
    let status = example.get_host_process().wait_for_exit().await.unwrap();
    assert!(!status.success());
    example.wait_for_output("UNAUTHENTICATED").await;
}

/// An example host in a copy of the checkout, with a pipe for its standard input.
struct ExampleHost {
    runner: DocRunner,
    /// The README's block that starts the host.
    start_commands: String,
    input: File,
    /// The offset in the host's log up to which output has been matched.
    log_offset: usize,
    checkout_copy: TempDir,
}

impl ExampleHost {
    /// Prepares the host that uses `sdk`, or the shell host for `None`. The shared installation of
    /// the SDK replaces the README's.
    async fn set_up(sdk: Option<Sdk>) -> Self {
        let mut runner = DocRunner::with_key().await;
        let checkout_copy = tempfile::tempdir().unwrap();
        let directory = checkout_copy.path();
        copy_source_files(&["examples/hosts"], directory).unwrap();
        runner.working_directory = directory.into();
        runner.run_commands("mkfifo input; mkdir bin").await;
        let mut options = File::options();
        let input = options.read(true).write(true).open(directory.join("input"));

        let heading = if let Some(sdk) = sdk {
            link_built_package(sdk, &runner).await;
            format!("\n## A host in {sdk:?}\n")
        } else {
            let script_path = directory.join("bin/sleep");
            fs::write(&script_path, SLEEP_SCRIPT).unwrap();
            fs::set_permissions(script_path, fs::Permissions::from_mode(0o755)).unwrap();
            runner.run_commands("PATH=$PWD/bin:$PATH").await;
            "\n## A host in shell\n".into()
        };
        let page_path = get_workspace_root().join("examples/hosts/README.md");
        let page = fs::read_to_string(page_path).unwrap();
        let (_, section) = page.split_once(&heading).unwrap();
        let (_, rest) = section.split_once("```sh background\n").unwrap();
        let example = Self {
            runner,
            start_commands: rest.split_once("```").unwrap().0.to_owned(),
            input: input.unwrap(),
            log_offset: 0,
            checkout_copy,
        };
        let api = example.get_api();
        api.save_one_step_workflow("job", Node::default()).await;
        example
    }

    async fn spawn_host(&mut self, think_seconds: &str) {
        self.runner.export_variable("THINK_SECONDS", think_seconds);
        let block = format!("```sh background\nexec <input\n{}```", self.start_commands);
        self.runner.run_markdown(&block).await;
        self.log_offset = 0;
    }

    /// Spawns the host, and waits for the first snapshot of its watch.
    async fn start_host(&mut self, think_seconds: &str) {
        self.spawn_host(think_seconds).await;
        let host = self.get_host_process();
        host.wait_for_output("the tree has").await.unwrap();
    }

    fn get_host_process(&mut self) -> &mut Process {
        self.runner.background_processes.last_mut().unwrap()
    }

    /// Returns a client on a new connection, which a restart of the server has not broken.
    fn get_api(&self) -> ApiClient<AuthorizedChannel> {
        ApiClient::from_deployment_as(&self.runner.deployment, &Token::new_owner())
    }

    fn write_input(&mut self, line: &str) {
        writeln!(self.input, "{line}").unwrap();
    }

    fn count_output(&mut self, text: &str) -> usize {
        self.get_host_process().read_log().matches(text).count()
    }

    /// Waits until the log contains `text` after the previous match.
    async fn wait_for_output(&mut self, text: &str) {
        let offset = self.log_offset;
        let host = self.get_host_process();
        let match_offset = wait_until(text, async || host.read_log()[offset..].find(text)).await;
        self.log_offset += match_offset.unwrap() + text.len();
    }
}
