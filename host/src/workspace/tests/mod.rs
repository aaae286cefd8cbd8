//! Tests workspaces on real directories and repositories, with constructed steps.

mod delegation;
mod worktrees;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use clap::{Args, FromArgMatches};
use copse_client::ClientArgs;
use copse_proto::v1::{self, Step};
use copse_runtime::Routes;
use tempfile::TempDir;

use super::{
    KeptWork, RunServer, WorkspaceMode, WorkspaceOptions, Workspaces,
    cleanup::{CleanupLevel, clean_workspace, commit_final_changes},
    git::DEFAULT_IDENTITY,
    step_workspace::PreparedWorkspace,
};

const CREATE_REPOSITORY_SCRIPT: &str = "
    git init -q -b main; mkdir src; seq 1 20 >src/numbers; echo old >old; echo 'build/' >.gitignore
    git add .; git commit -qm initial";

/// A project directory, a work directory, and a host that has no server.
struct WorkspaceFixture {
    workspaces: Arc<Workspaces>,
    project_directory: PathBuf,
    _directory: TempDir,
}

impl WorkspaceFixture {
    /// Runs `setup_script` in the project directory, and starts a host in its `subdirectory`.
    fn new(mode: Option<WorkspaceMode>, setup_script: &str, subdirectory: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let project_directory = root.join("my project");
        fs::create_dir(&project_directory).unwrap();
        run_script(&project_directory, setup_script);
        let host_directory = project_directory.join(subdirectory).canonicalize().unwrap();
        Self {
            workspaces: create_workspaces(mode, &root.join("runs"), &host_directory),
            project_directory,
            _directory: directory,
        }
    }

    fn with_repository(mode: Option<WorkspaceMode>) -> Self {
        Self::new(mode, CREATE_REPOSITORY_SCRIPT, ".")
    }

    async fn prepare_step(&self, step: &Step) -> PreparedWorkspace {
        let workspace = self.workspaces.acquire_workspace(step).await.unwrap();
        assert_eq!(workspace.lost_directory, None);
        workspace.prepare_files().await.unwrap()
    }

    /// Runs `script` as `step`. Returns its output followed by the notice, and the final state.
    async fn execute_step(&self, step: &Step, script: &str) -> (String, v1::Workspace) {
        let workspace = self.prepare_step(step).await;
        let script = format!("RUN_DIR='{}'; {script}", workspace.run_directory.display());
        let output = run_script(&workspace.working_directory, &script) + &workspace.notice;
        (output, workspace.inspect_files().await)
    }

    fn clean_workspace(&self, id: &str, level: CleanupLevel) -> KeptWork {
        let paths = self.workspaces.directory.get_paths(id).unwrap();
        let _lock = paths.acquire_exclusive_lock().unwrap();
        clean_workspace(&paths, level).unwrap()
    }

    /// Does what the release of a done run does.
    fn finish_run(&self, id: &str) -> KeptWork {
        let paths = self.workspaces.directory.get_paths(id).unwrap();
        commit_final_changes(&paths, "Final commit").unwrap();
        self.clean_workspace(id, CleanupLevel::Unchanged)
    }

    fn run_in_project(&self, script: &str) -> String {
        run_script(&self.project_directory, script)
    }

    fn list_branches(&self) -> String {
        self.run_in_project("git for-each-ref --format='%(refname:short)' refs/heads | xargs")
    }

    fn list_work_directory(&self) -> String {
        run_script(self.workspaces.root(), "LC_ALL=C ls -A | xargs")
    }
}

fn create_workspaces(
    mode: Option<WorkspaceMode>,
    work_directory: &Path,
    host_directory: &Path,
) -> Arc<Workspaces> {
    let matches = ClientArgs::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
    let client_args = ClientArgs::from_arg_matches(&matches).unwrap();
    let options = WorkspaceOptions {
        mode,
        work_directory: Some(work_directory.into()),
        host_directory: host_directory.into(),
        is_single_run: false,
    };
    let server = RunServer::new(Routes::default(), client_args, false);
    Arc::new(Workspaces::new(options, server).unwrap())
}

fn build_step(run_id: &str) -> Step {
    Step {
        run_id: run_id.into(),
        origin_run_id: run_id.into(),
        node_id: "node".into(),
        ..Step::default()
    }
}

/// Runs `script` with `sh -e`, and returns its trimmed standard output.
fn run_script(directory: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(directory)
        .envs(DEFAULT_IDENTITY)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}: {stderr}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}
