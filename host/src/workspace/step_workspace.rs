//! One attempt's use of a workspace: locking it, preparing its files, and inspecting the result.

use std::{ffi::OsString, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use copse_proto::v1::{self, Step};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    Workspaces,
    cleanup::{CleanupLevel, clean_workspace, discard_workspace},
    delegation::{TreeOrigin, copy_run_directory, merge_child},
    file_tree::{ChangeTime, copy_tree, get_change_time, has_changed_since},
    get_origin_run_id,
    git::DEFAULT_IDENTITY,
    manifest::{Manifest, Tree},
    source::WorkspaceSource,
    storage::{FileLock, StepLock, WorkspacePaths},
    worktree::{Worktree, format_branch_name},
};

/// The interval between attempts to acquire a step's lock from an earlier attempt.
const STEP_LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A workspace that cannot be deleted while this value exists. Its tree may not exist yet.
pub struct StepWorkspace {
    workspaces: Arc<Workspaces>,
    paths: WorkspacePaths,
    /// The workspace's state when it was locked.
    pub initial_state: v1::Workspace,
    /// A directory that held the run's work and has been deleted. If set, the step must not run.
    pub lost_directory: Option<PathBuf>,
    run_id: String,
    node_id: String,
    /// Whether the step belongs to a child run that shares its ancestor's workspace.
    is_child_step: bool,
    base_origin_run_id: String,
    merge_origin_run_ids: Vec<String>,
    _usage_lock: FileLock,
}

/// A workspace in which a step can run. No other attempt of the step runs while this value exists.
pub struct PreparedWorkspace {
    pub working_directory: PathBuf,
    pub run_directory: PathBuf,
    pub state_directory: PathBuf,
    /// The directories outside the workspace that `git commit` writes to.
    pub git_directories: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
    /// What the bot must know about merged work, to be appended to the step's text. Usually empty.
    pub notice: String,
    started_at: ChangeTime,
    _step_lock: StepLock,
    workspace: Arc<StepWorkspace>,
}

impl StepWorkspace {
    /// Locks the workspace of `step`. Blocks.
    pub(super) fn acquire(workspaces: Arc<Workspaces>, step: &Step) -> Result<Self> {
        let paths = workspaces.directory.get_paths(get_origin_run_id(step))?;
        // A host with another source may have left an unchanged workspace for this run.
        if let Some(manifest) = paths.read_manifest()?
            && manifest.root_id != workspaces.get_root_id()
            && let Some(_lock) = paths.try_acquire_exclusive_lock()?
        {
            clean_workspace(&paths, CleanupLevel::Unchanged)?;
        }
        let usage_lock = paths.acquire_usage_lock()?;
        let manifest = paths.read_manifest()?;
        let mut lost_directory = None;
        let mut initial_state = match &manifest {
            Some(manifest) => {
                lost_directory = manifest.find_lost_directory(&paths)?.map(PathBuf::from);
                describe_workspace(&workspaces, &paths, manifest)
            }
            None => predict_workspace(&workspaces, &paths, step),
        };
        initial_state.has_work &= lost_directory.is_none();
        Ok(Self {
            workspaces,
            paths,
            initial_state,
            lost_directory,
            run_id: step.run_id.clone(),
            node_id: step.node_id.clone(),
            is_child_step: !step.workspace_run_id.is_empty(),
            base_origin_run_id: step.base_origin_run_id.clone(),
            merge_origin_run_ids: step.merge_origin_run_ids.clone(),
            _usage_lock: usage_lock,
        })
    }

    pub(super) fn paths(&self) -> &WorkspacePaths {
        &self.paths
    }

    /// Waits for the step's earlier attempts on any host with this work directory to exit. Then
    /// creates the tree if it is missing, and merges the work of delegated tasks into it.
    pub async fn prepare_files(self) -> Result<PreparedWorkspace> {
        let step_lock = loop {
            match self
                .paths
                .try_acquire_step_lock(&self.run_id, &self.node_id)?
            {
                Some(lock) => break lock,
                None => sleep(STEP_LOCK_RETRY_INTERVAL).await,
            }
        };
        let workspace = Arc::new(self);
        spawn_blocking(move || workspace.prepare_files_blocking(step_lock)).await?
    }

    fn prepare_files_blocking(self: Arc<Self>, step_lock: StepLock) -> Result<PreparedWorkspace> {
        let paths = &self.paths;
        let started_at = get_change_time(&fs::metadata(&paths.state_directory)?);
        let manifest_lock = paths.acquire_manifest_lock()?;
        let stored_manifest = paths.read_manifest()?;
        let mut manifest = match &stored_manifest {
            Some(manifest) if !manifest.is_incomplete => manifest.clone(),
            incomplete_manifest => {
                if let Some(manifest) = incomplete_manifest {
                    discard_workspace(paths, manifest)?;
                }
                self.create_workspace()?
            }
        };
        manifest.restore_directories(paths)?;
        manifest.is_finished = false;
        if stored_manifest.as_ref() != Some(&manifest) {
            paths.write_manifest(&manifest)?;
        }
        let notice = self.merge_children(&manifest)?;
        drop(manifest_lock);

        let mut working_directory = manifest.get_tree_directory(paths).to_owned();
        let (mut git_directories, mut variables) = (Vec::new(), Vec::new());
        variables.push((
            "COPSE_HOST_DIR",
            self.workspaces.host_directory.clone().into(),
        ));
        if let Tree::Worktree(worktree) = &manifest.tree {
            // The subdirectory is missing if it has no tracked file.
            working_directory.extend(&worktree.checkout.prefix);
            fs::create_dir_all(&working_directory)
                .with_context(|| format!("cannot create {}", working_directory.display()))?;
            git_directories = worktree.list_commit_directories();
            let has_identity = match &self.workspaces.source {
                WorkspaceSource::Repository { has_identity, .. } => *has_identity,
                _ => worktree.checkout.has_identity()?,
            };
            if !has_identity {
                variables.extend(DEFAULT_IDENTITY.map(|(name, value)| (name, value.into())));
            }
        }
        Ok(PreparedWorkspace {
            working_directory,
            run_directory: paths.run_directory.clone(),
            state_directory: paths.state_directory.join("executor"),
            git_directories,
            variables,
            notice,
            started_at,
            _step_lock: step_lock,
            workspace: self.clone(),
        })
    }

    /// Creates the workspace's files. The stored manifest is incomplete until the caller writes the
    /// returned one.
    fn create_workspace(&self) -> Result<Manifest> {
        let (paths, workspaces) = (&self.paths, &self.workspaces);
        ensure!(
            !paths.tree_directory.exists(),
            "{} exists, but its manifest in {} was deleted; move the directory away",
            paths.tree_directory.display(),
            paths.state_directory.display()
        );
        let mut manifest = Manifest {
            root_id: workspaces.get_root_id(),
            is_incomplete: true,
            is_delegated: !self.base_origin_run_id.is_empty(),
            ..Manifest::default()
        };
        let mut _parent_lock = None;
        let origin = if manifest.is_delegated {
            let parent = workspaces.directory.get_paths(&self.base_origin_run_id)?;
            ensure!(
                parent.id != paths.id,
                "base_origin_run_id equals origin_run_id"
            );
            _parent_lock = Some(parent.acquire_usage_lock()?);
            paths.write_manifest(&manifest)?;
            let origin = TreeOrigin::from_parent(&parent, &workspaces.source)?;
            copy_run_directory(&parent, paths)?;
            origin
        } else {
            TreeOrigin::from_source(&workspaces.source)?
        };
        match origin {
            TreeOrigin::Existing(tree) => manifest.tree = tree,
            TreeOrigin::Commit(checkout, commit) => {
                let mut worktree =
                    Worktree::new(&checkout, &paths.tree_directory, &paths.id, commit)?;
                manifest.tree = Tree::Worktree(worktree.clone());
                manifest.head_branch = worktree.branch.clone();
                paths.write_manifest(&manifest)?;
                worktree.check_out(true)?;
                manifest.tree = Tree::Worktree(worktree);
            }
            TreeOrigin::Directory(directory) => {
                manifest.tree = Tree::Copy;
                paths.write_manifest(&manifest)?;
                let base_directory = paths.get_tree_base_directory();
                copy_tree(
                    &directory,
                    &base_directory,
                    Some(workspaces.directory.root()),
                )?;
                copy_tree(&base_directory, &paths.tree_directory, None)?;
            }
        }
        manifest.is_incomplete = false;
        Ok(manifest)
    }

    /// Merges `merge_origin_run_ids`, and returns the notice for the bot.
    fn merge_children(&self, manifest: &Manifest) -> Result<String> {
        let mut notices = String::new();
        for id in &self.merge_origin_run_ids {
            ensure!(
                *id != self.paths.id,
                "merge_origin_run_ids contains origin_run_id"
            );
            let child = self.workspaces.directory.get_paths(id)?;
            notices += &merge_child(&self.paths, manifest, &child)
                .with_context(|| format!("cannot merge the work of delegated run {id}"))?;
        }
        if !notices.is_empty() {
            let heading = "The files of your delegated tasks were merged into your workspace, \
                with these exceptions.";
            notices = format!("\n\n{heading}\n{}", notices.trim_end());
        }
        Ok(notices)
    }

    fn inspect_files_blocking(&self, started_at: ChangeTime) -> Result<v1::Workspace> {
        let paths = &self.paths;
        let _lock = paths.acquire_manifest_lock()?;
        let stored_manifest = paths.read_manifest()?.context("the manifest was deleted")?;
        let mut manifest = stored_manifest.clone();
        if !(self.is_child_step && manifest.has_run_work) {
            manifest.inspect_run_directory(paths)?;
        }
        if let Tree::Shared(directory) = &manifest.tree {
            let work_directory = self.workspaces.directory.root();
            manifest.has_tree_work =
                manifest.has_tree_work || has_changed_since(directory, work_directory, started_at);
        } else if self.is_child_step && manifest.has_tree_work {
            // An inspection after each item would make a fan-out's cost quadratic.
            manifest.is_tree_committed = false;
        } else if let Err(error) = manifest.inspect_tree(paths) {
            tracing::warn!("cannot inspect the workspace, which may hold work: {error:#}");
            (manifest.has_tree_work, manifest.is_tree_committed) = (true, false);
        }
        if manifest != stored_manifest {
            paths.write_manifest(&manifest)?;
        }
        Ok(describe_workspace(&self.workspaces, paths, &manifest))
    }
}

impl PreparedWorkspace {
    /// Returns the workspace's state after the step's processes have exited, and releases the locks.
    pub async fn inspect_files(self) -> v1::Workspace {
        let fallback_state = v1::Workspace {
            has_work: true,
            ..self.workspace.initial_state.clone()
        };
        let task = spawn_blocking(move || {
            let result = self.workspace.inspect_files_blocking(self.started_at);
            drop(self);
            result
        });
        let result = task.await.unwrap_or_else(|error| Err(error.into()));
        result.unwrap_or_else(|error| {
            tracing::warn!("cannot inspect the workspace, which may hold work: {error:#}");
            fallback_state
        })
    }
}

fn describe_workspace(
    workspaces: &Workspaces,
    paths: &WorkspacePaths,
    manifest: &Manifest,
) -> v1::Workspace {
    // An unchanged tree is deleted when the run ends.
    let (path, branch) = if manifest.has_run_work && !manifest.has_tree_work {
        (paths.run_directory.as_path(), String::new())
    } else {
        (
            manifest.get_tree_directory(paths),
            manifest.head_branch.clone(),
        )
    };
    v1::Workspace {
        root_id: workspaces.get_root_id(),
        path: path.to_string_lossy().into(),
        branch,
        has_work: manifest.has_work(),
    }
}

/// Describes the workspace that `step` will create, so that the run has its location even if the
/// host dies during the step.
fn predict_workspace(
    workspaces: &Workspaces,
    paths: &WorkspacePaths,
    step: &Step,
) -> v1::Workspace {
    let (path, branch) = match &workspaces.source {
        WorkspaceSource::Repository { .. } => {
            (&paths.tree_directory, format_branch_name(&paths.id))
        }
        WorkspaceSource::Empty => (&paths.run_directory, String::new()),
        WorkspaceSource::Shared(path) if step.base_origin_run_id.is_empty() => {
            (path, String::new())
        }
        WorkspaceSource::Shared(_) => (&paths.tree_directory, String::new()),
    };
    v1::Workspace {
        root_id: workspaces.get_root_id(),
        path: path.to_string_lossy().into(),
        branch,
        has_work: false,
    }
}
