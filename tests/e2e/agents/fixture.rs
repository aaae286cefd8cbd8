//! A server, a Git repository and a host for a test of `--agent`.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use copse_proto::v1::{GetTranscriptRequest, Run, RunStatus, TranscriptEntry, TranscriptEntryKind};
use copse_tests::get_workspace_root;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{api::ApiClient, doc_runner::DocRunner};

/// A real agent needs seconds of CPU time for each step.
const AGENT_TIMEOUT: Duration = Duration::from_mins(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct AgentFixture {
    /// Runs commands in the repository. `$TEST_DIR` is `directory`.
    pub runner: DocRunner,
    pub api: ApiClient,
    directory: TempDir,
}

impl AgentFixture {
    /// Saves `workflow`, whose id must be `job`.
    pub async fn new(workflow: &str) -> Self {
        Self::with_runner(DocRunner::new().await, workflow).await
    }

    pub async fn with_runner(mut runner: DocRunner, workflow: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        runner.export_variable("TEST_DIR", directory.path());
        runner.working_directory = directory.path().join("repository");
        fs::create_dir(&runner.working_directory).unwrap();
        fs::write(directory.path().join("job.yaml"), workflow).unwrap();
        let commands = "git init -q
            git -c user.name=Test -c user.email=test@localhost commit -q --allow-empty -m Start
            copse workflow apply ../job.yaml";
        runner.run_commands(commands).await;
        Self {
            api: ApiClient::from_deployment(&runner.deployment),
            runner,
            directory,
        }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap_or_default()
    }

    pub fn write_file(&self, name: &str, content: impl ToString) {
        // The rename keeps a concurrent reader from seeing a partial file.
        fs::write(self.get_path("partial"), content.to_string()).unwrap();
        fs::rename(self.get_path("partial"), self.get_path(name)).unwrap();
    }

    pub fn spawn_host(&mut self, flags: &str) {
        let host = self.runner.spawn_shell(&format!("exec copse host {flags}"));
        self.runner.background_processes.push(host);
    }

    pub async fn wait_for_run(&self, run_id: &str, predicate: impl Fn(&Run) -> bool) -> Run {
        let polling = async {
            loop {
                let run = self.api.get_run(run_id).await;
                if predicate(&run) {
                    return run;
                }
                assert!(run.ended_at.is_none(), "the run ended: {run:#?}");
                for host in &self.runner.background_processes {
                    assert!(!host.read_log().starts_with("error:"), "{host}");
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(AGENT_TIMEOUT, polling).await.unwrap()
    }

    pub async fn wait_for_status(&self, run_id: &str, status: RunStatus) -> Run {
        self.wait_for_run(run_id, |run| run.status() == status)
            .await
    }

    /// Starts a run of `job`, and waits for it to end with `status`.
    pub async fn run_task(&self, brief: &str, status: RunStatus) -> Run {
        let run_id = self.api.start_run("job", brief).await;
        self.wait_for_status(&run_id, status).await
    }

    /// Returns the entries of `kind` in the transcript of the node's last attempt.
    pub async fn list_entries(
        &self,
        run: &Run,
        node: &str,
        kind: TranscriptEntryKind,
    ) -> Vec<TranscriptEntry> {
        let request = GetTranscriptRequest {
            run: run.id.clone(),
            node: node.into(),
            ..GetTranscriptRequest::default()
        };
        let response = self.api.get_workflow_client().get_transcript(request).await;
        let mut entries = response.unwrap().into_inner().entries;
        entries.retain(|entry| entry.kind() == kind);
        entries
    }
}

/// Puts `tests/agents/fake_agent.sh` on the runner's `PATH` as Claude Code's adapter, with
/// `turn_script` as its response to each prompt. It exists until the returned directory is dropped.
pub async fn install_fake_agent(runner: &DocRunner, turn_script: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let program = get_workspace_root().join("tests/agents/fake_agent.sh");
    symlink(program, directory.path().join("claude-agent-acp")).unwrap();
    fs::write(directory.path().join("turn"), turn_script).unwrap();
    let path = directory.path().display();
    runner
        .run_commands(&format!("PATH='{path}':$PATH FAKE_TURN='{path}/turn'"))
        .await;
    directory
}
