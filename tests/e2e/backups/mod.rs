//! `copse backup`, `copse restore`, `copse namespace`, and the deletion of workflows.

mod deletion;
mod restores;
mod under_load;

use std::path::PathBuf;

use copse_tests::{Binary, Deployment, Process, ProcessSpec, Storage, Token, Topology};
use tempfile::TempDir;

use crate::doc_runner::DocRunner;

/// Runs shell commands in one directory, so that they share their backup files.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Starts `commands` with an owner token for all namespaces, which a server without a key ignores.
    fn spawn_commands(&self, deployment: &Deployment, commands: &str) -> Process {
        let script = format!("PATH=\"${{1%/*}}:$PATH\"; cd \"$2\"\n{commands}");
        let spec = ProcessSpec::from_program("sh")
            .args(["-ec", &script, "sh"])
            .arg(Binary::Copse.get_path().unwrap())
            .arg(self.0.path())
            .env(
                "COPSE_ADDRESS",
                deployment.get_gateway().address.to_string(),
            )
            .env(
                "COPSE_TOKEN",
                Token::new_owner().with_namespace(None).as_str(),
            )
            .env("COPSE_TIMEOUT", "120");
        Process::spawn(&spec).unwrap()
    }

    /// Asserts that `commands` succeed, and returns their output.
    async fn run_commands(&self, deployment: &Deployment, commands: &str) -> String {
        let mut process = self.spawn_commands(deployment, commands);
        assert!(
            process.wait_for_exit().await.unwrap().success(),
            "{process}"
        );
        process.read_log()
    }

    async fn assert_failure(&self, deployment: &Deployment, commands: &str, expected_text: &str) {
        let mut process = self.spawn_commands(deployment, commands);
        assert!(
            !process.wait_for_exit().await.unwrap().success(),
            "{process}"
        );
        assert!(process.read_log().contains(expected_text), "{process}");
    }
}

async fn start_with_key(topology: Topology) -> Deployment {
    let storage = Storage::create_sqlite().unwrap();
    Deployment::start_with_key(topology, storage).await.unwrap()
}

#[tokio::test]
async fn every_command_in_the_manual_prints_its_documented_output() {
    let (mut runner, directory) = (DocRunner::new().await, tempfile::tempdir().unwrap());
    let page = std::fs::read_to_string(runner.working_directory.join("docs/backup.md")).unwrap();
    runner.working_directory = directory.path().into();
    let new_deployment = Deployment::start_on_sqlite().await.unwrap();
    runner.set_placeholder(
        "new.example.com:7070",
        new_deployment.get_gateway().address.to_string(),
    );
    runner
        .run_commands("copse bot register Chief; copse bot register Chief --namespace staging")
        .await;
    assert!(
        runner
            .run_markdown(&page)
            .await
            .contains("Deleted namespace staging")
    );
}
