//! CLI tests, which run shell commands against a server that requires tokens.

mod bots;
mod errors;
mod outcomes;
mod output;
mod runs;
mod teams;
mod transcripts;

use std::fs;

use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, Storage, Token, Topology, get_workspace_root,
    wait_until,
};
use serde_json::Value;

use crate::doc_runner::DocRunner;

/// Runs shell commands against a dedicated `deployment`. `token` is initially an owner token.
struct CliFixture {
    deployment: Deployment,
    token: Token,
}

/// The exit code and output of a finished shell.
#[derive(Debug)]
struct CommandOutput {
    exit_code: i32,
    stdout: String,
    stderr: String,
}

impl CliFixture {
    async fn new() -> Self {
        let deployment =
            Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
        Self {
            deployment: deployment.await.unwrap(),
            token: Token::new_owner(),
        }
    }

    /// Creates a fixture with the tree `Chief{Engineering{Tester}}`.
    async fn with_team() -> Self {
        let cli = Self::new().await;
        let commands = "copse bot register Chief --main --id chief
            copse bot create Engineering --role 'Builds the product' --id eng
            copse bot create Tester --role 'Tests each release' --id qa --parent engineering";
        cli.run_successfully(commands).await;
        cli
    }

    /// Starts shell `commands` in a new directory. The process's log is their standard output.
    fn spawn_shell(&self, commands: &str) -> Process {
        let script = format!("exec 2>stderr; PATH=\"${{1%/*}}:$PATH\"\n{commands}");
        let spec = ProcessSpec::from_program("sh")
            .args(["-ec", &script, "sh"])
            .arg(Binary::Copse.get_path().unwrap())
            .env(
                "COPSE_ADDRESS",
                self.deployment.get_gateway().address.to_string(),
            )
            .env("COPSE_TOKEN", self.token.as_str())
            .env("COPSE_TIMEOUT", "60")
            .env("COPSE_WORK_DIR", "runs");
        Process::spawn(&spec).unwrap()
    }

    async fn run_commands(&self, commands: &str) -> CommandOutput {
        CommandOutput::from_process(self.spawn_shell(commands)).await
    }

    /// Runs `commands`, asserts that they succeed, and returns their standard output.
    async fn run_successfully(&self, commands: &str) -> String {
        let output = self.run_commands(commands).await;
        assert_eq!(output.exit_code, 0, "{commands}\n{output:#?}");
        output.stdout
    }

    /// Runs `command` with `--json`, and returns its parsed output.
    async fn run_json(&self, command: &str) -> Value {
        serde_json::from_str(&self.run_successfully(&format!("{command} --json")).await).unwrap()
    }

    /// Asserts that `commands` exit with `exit_code`, print nothing to stdout, and print each of
    /// `expected_texts` to stderr.
    async fn assert_failure(&self, commands: &str, exit_code: i32, expected_texts: &[&str]) {
        let output = self.run_commands(commands).await;
        assert_eq!(
            (output.exit_code, &*output.stdout),
            (exit_code, ""),
            "{commands}\n{output:#?}"
        );
        assert_contains_all(&output.stderr, expected_texts);
    }

    /// Repeats `command` until it prints `expected_text`.
    async fn wait_for_output(&self, command: &str, expected_text: &str) {
        let check_output = async || {
            self.run_successfully(command)
                .await
                .contains(expected_text)
                .then_some(())
        };
        wait_until(expected_text, check_output).await.unwrap();
    }
}

impl CommandOutput {
    async fn from_process(mut shell: Process) -> Self {
        Self {
            exit_code: shell.wait_for_exit().await.unwrap().code().unwrap(),
            stdout: shell.read_log(),
            stderr: read_stderr(&shell),
        }
    }
}

fn read_stderr(shell: &Process) -> String {
    fs::read_to_string(shell.directory().join("stderr")).unwrap_or_default()
}

#[track_caller]
fn assert_contains_all(text: &str, expected_texts: &[&str]) {
    for expected in expected_texts {
        assert!(
            text.contains(expected),
            "{text}\ndoes not contain {expected:?}"
        );
    }
}

#[tokio::test]
async fn every_command_in_the_manual_prints_its_documented_output() {
    let page = fs::read_to_string(get_workspace_root().join("docs/cli.md")).unwrap();
    let checked_output = DocRunner::with_key().await.run_markdown(&page).await;
    assert_contains_all(
        &checked_output,
        &["Docs Lead", "writer read", "Gather the data"],
    );
}
