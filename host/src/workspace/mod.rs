//! The directories in which steps run. `docs/workspaces.md` is the manual.
//!
//! A workspace belongs to an origin run id. It consists of the run directory and, unless steps run
//! in that, a tree: a Git worktree, the host's own directory, or a copy of it.
//!
//! ```text
//! step_workspace   locks, prepares and inspects a workspace for one attempt
//!   delegation     copies a workspace for a delegated task, and merges it back
//!     merge        the three-way merge of files
//! retention        decides when a workspace is committed and cleaned up
//!   run_server     the state of a workspace's run
//!   cleanup        deletes the parts that hold no work
//! manifest         the stored description of a workspace
//! source           `--workspace`, and what workspaces are created from
//! storage          the work directory's layout and locks
//! worktree, git    a run's worktree and branch; Git commands and snapshots
//! file_tree        copies and compares directories
//! script_paths     keeps the scripts in `--exec` reachable from a workspace
//! ```

mod cleanup;
mod delegation;
mod file_tree;
mod git;
mod manifest;
mod merge;
mod retention;
mod run_server;
mod script_paths;
mod source;
mod step_workspace;
mod storage;
#[cfg(test)]
mod tests;
mod worktree;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use copse_proto::v1::Step;
use tokio::task::spawn_blocking;

pub use self::{
    cleanup::KeptWork, run_server::RunServer, script_paths::resolve_script_paths,
    source::WorkspaceMode, step_workspace::StepWorkspace,
};
use self::{
    source::WorkspaceSource,
    storage::{WorkDirectory, WorkspacePaths},
};

pub struct WorkspaceOptions {
    /// `None` isolates runs in the way that suits `host_directory`.
    pub mode: Option<WorkspaceMode>,
    pub work_directory: Option<PathBuf>,
    /// The directory in which the host was started.
    pub host_directory: PathBuf,
    /// Whether the host serves one run and its descendants, and then calls
    /// [`Workspaces::release_single_run`].
    pub is_single_run: bool,
}

/// The workspaces of one host.
pub struct Workspaces {
    directory: WorkDirectory,
    source: WorkspaceSource,
    host_directory: PathBuf,
    /// The `Poll.workspace_root_id`. It changes if the work directory is deleted.
    root_id: Mutex<String>,
    is_single_run: bool,
    server: RunServer,
    /// The workspaces that this host has used and not yet released, by the id of the owning run.
    open_workspaces: Mutex<HashMap<String, WorkspacePaths>>,
}

impl Workspaces {
    pub fn new(options: WorkspaceOptions, server: RunServer) -> Result<Self> {
        let source = WorkspaceSource::resolve(options.mode, &options.host_directory)?;
        let directory = WorkDirectory::create(options.work_directory)?;
        let workspaces = Self {
            root_id: Mutex::default(),
            directory,
            source,
            host_directory: options.host_directory,
            is_single_run: options.is_single_run,
            server,
            open_workspaces: Mutex::default(),
        };
        workspaces.reload_root_id()?;
        Ok(workspaces)
    }

    fn reload_root_id(&self) -> Result<()> {
        // The runs of in-process services end with this process, so no later host needs the id.
        let directory_id = if self.server.is_persistent() {
            self.directory.load_id()?
        } else {
            String::new()
        };
        *self.root_id.lock().unwrap_or_else(PoisonError::into_inner) =
            self.source.build_root_id(directory_id.trim());
        Ok(())
    }

    pub fn root(&self) -> &Path {
        self.directory.root()
    }

    /// Returns the host's `Poll.workspace_root_id`.
    pub fn get_root_id(&self) -> String {
        self.root_id
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn describe_location(&self) -> String {
        self.source.describe_location()
    }

    /// Locks the workspace of `step`. This is quick enough to precede the step's acceptance.
    pub async fn acquire_workspace(self: &Arc<Self>, step: &Step) -> Result<StepWorkspace> {
        let workspaces = self.clone();
        let step = Step {
            run_id: step.run_id.clone(),
            node_id: step.node_id.clone(),
            origin_run_id: step.origin_run_id.clone(),
            workspace_run_id: step.workspace_run_id.clone(),
            base_origin_run_id: step.base_origin_run_id.clone(),
            merge_origin_run_ids: step.merge_origin_run_ids.clone(),
            ..Step::default()
        };
        let acquire_and_record = move || -> Result<StepWorkspace> {
            workspaces.reload_root_id()?;
            let workspace = StepWorkspace::acquire(workspaces.clone(), &step)?;
            let owner_run_id = match step.workspace_run_id.as_str() {
                "" => &step.run_id,
                owner_run_id => owner_run_id,
            };
            workspaces
                .server
                .record_run(workspace.paths(), owner_run_id)?;
            let paths = workspace.paths().clone();
            workspaces
                .lock_open_workspaces()
                .insert(owner_run_id.into(), paths);
            Ok(workspace)
        };
        spawn_blocking(acquire_and_record).await?
    }

    fn lock_open_workspaces(&self) -> MutexGuard<'_, HashMap<String, WorkspacePaths>> {
        self.open_workspaces
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns the step's `origin_run_id`, or its `run_id` if that is empty, as it is from a 0.1.0
/// server.
pub fn get_origin_run_id(step: &Step) -> &str {
    match step.origin_run_id.as_str() {
        "" => &step.run_id,
        origin => origin,
    }
}
