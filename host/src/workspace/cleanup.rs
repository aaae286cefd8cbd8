//! Deletes the parts of a workspace that hold no work. The caller must hold its exclusive lock.

use std::{fs, path::PathBuf};

use anyhow::Result;

use super::{
    file_tree::contains_repository,
    manifest::{Manifest, Tree},
    storage::{WorkspacePaths, delete_directory},
    worktree::Worktree,
};

/// What a workspace's run no longer needs. Each level includes the previous one. No level deletes
/// a change that Git reports as uncommitted, or an unmerged commit.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum CleanupLevel {
    /// The run may continue: only the parts that are unchanged since their creation.
    Unchanged,
    /// The run cannot continue: also a worktree whose commits are merged.
    Merged,
    /// The run has expired: also its run directory, and the ignored files of such a worktree.
    Expired,
}

/// The parts of a workspace that hold work.
#[derive(Debug, Default, PartialEq)]
pub struct KeptWork {
    pub run_directory: Option<PathBuf>,
    /// The worktree, or a delegated task's copy of a shared directory.
    pub tree_directory: Option<PathBuf>,
    pub branch: Option<String>,
    /// Whether the worktree has changes that are not on `branch`.
    pub is_uncommitted: bool,
}

impl KeptWork {
    /// Returns one sentence for each part. `subject` names the run.
    pub fn describe_parts(&self, subject: &str) -> Vec<String> {
        let tree_part = match (&self.branch, &self.tree_directory) {
            (Some(branch), Some(path)) if self.is_uncommitted => Some(format!(
                "uncommitted in {}, the worktree of branch {branch}",
                path.display()
            )),
            (Some(branch), Some(path)) => {
                Some(format!("on branch {branch}, in {}", path.display()))
            }
            (Some(branch), None) => Some(format!("on branch {branch}")),
            (None, path) => path.as_ref().map(|path| format!("in {}", path.display())),
        };
        let tree_part = tree_part.map(|part| format!("{subject}'s work is {part}"));
        let run_part = self
            .run_directory
            .iter()
            .map(|path| format!("{subject}'s files are kept in {}", path.display()));
        tree_part.into_iter().chain(run_part).collect()
    }
}

/// Deletes what `level` allows, and the workspace's state if nothing remains.
pub fn clean_workspace(paths: &WorkspacePaths, level: CleanupLevel) -> Result<KeptWork> {
    let mut manifest = paths.read_manifest()?.unwrap_or_default();
    if manifest.is_incomplete {
        discard_workspace(paths, &manifest)?;
        paths.delete_state()?;
        return Ok(KeptWork::default());
    }
    // The manifest of a lost workspace is kept, so that a retry fails instead of starting empty.
    let is_lost =
        level == CleanupLevel::Unchanged && manifest.find_lost_directory(paths)?.is_some();
    let mut kept_work = KeptWork::default();
    manifest.inspect_run_directory(paths)?;
    if paths.tree_directory.exists() {
        manifest.inspect_tree(paths)?;
    }
    // A delegated task's workspace stays whole until it is merged.
    let keeps_all_parts =
        is_lost || (manifest.is_delegated && manifest.has_work() && level < CleanupLevel::Expired);

    match &manifest.tree {
        Tree::Worktree(worktree) => {
            if keeps_all_parts || !is_worktree_disposable(worktree, &manifest, level)? {
                let exists = worktree.path().exists();
                kept_work.is_uncommitted = exists && !manifest.is_tree_committed;
                kept_work.tree_directory = exists.then(|| worktree.path().into());
                let branch = if exists {
                    &manifest.head_branch
                } else {
                    &worktree.branch
                };
                kept_work.branch = Some(branch.clone()).filter(|branch| !branch.is_empty());
            } else {
                worktree.delete_if_clean()?;
                manifest.has_tree_work = false;
            }
        }
        Tree::Copy if keeps_all_parts || manifest.has_tree_work => {
            let directory = &paths.tree_directory;
            kept_work.tree_directory = directory.exists().then(|| directory.clone());
        }
        Tree::Copy => delete_directory(&paths.tree_directory)?,
        Tree::RunDirectory | Tree::Shared(_) => {}
    }

    // A repository that a step created or cloned may have the only copy of its commits.
    if level == CleanupLevel::Expired && !contains_repository(&paths.run_directory)? {
        delete_directory(&paths.run_directory)?;
        manifest.has_run_work = false;
    } else if manifest.has_run_work {
        let directory = &paths.run_directory;
        kept_work.run_directory = directory.exists().then(|| directory.clone());
    } else if !manifest.is_delegated {
        // This fails if a daemon has since created a file, which is then kept.
        let _ = fs::remove_dir(&paths.run_directory);
    } else if kept_work == KeptWork::default() {
        delete_directory(&paths.run_directory)?;
    }

    if kept_work == KeptWork::default() && !is_lost {
        paths.delete_state()?;
    } else {
        paths.write_manifest(&manifest)?;
    }
    Ok(kept_work)
}

fn is_worktree_disposable(
    worktree: &Worktree,
    manifest: &Manifest,
    level: CleanupLevel,
) -> Result<bool> {
    let exists = worktree.path().exists();
    if exists && !manifest.has_tree_work {
        return Ok(true);
    }
    if level == CleanupLevel::Unchanged && manifest.has_tree_work {
        return Ok(false);
    }
    if exists {
        let status = worktree.read_status()?;
        let keeps_ignored_files = level < CleanupLevel::Expired && !status.ignored_paths.is_empty();
        if status.has_changes || status.has_submodules || keeps_ignored_files {
            return Ok(false);
        }
    }
    Ok(!worktree.has_unmerged_commits()?)
}

/// Deletes the directories and the branch of a workspace that is incomplete or has been merged.
pub fn discard_workspace(paths: &WorkspacePaths, manifest: &Manifest) -> Result<()> {
    match &manifest.tree {
        Tree::Worktree(worktree) => worktree.delete_with_changes()?,
        Tree::Copy => delete_directory(&paths.tree_directory)?,
        Tree::RunDirectory | Tree::Shared(_) => {}
    }
    if manifest.is_delegated {
        delete_directory(&paths.run_directory)?;
        delete_directory(&paths.get_run_base_directory())?;
        delete_directory(&paths.get_tree_base_directory())?;
    }
    Ok(())
}

/// Commits the uncommitted changes of a finished run's worktree, at most once.
pub fn commit_final_changes(paths: &WorkspacePaths, message: &str) -> Result<()> {
    let Some(mut manifest) = paths.read_manifest()? else {
        return Ok(());
    };
    if let Tree::Worktree(worktree) = &manifest.tree
        && !manifest.is_finished
        && worktree.path().exists()
    {
        worktree.commit_changes(message)?;
        manifest.is_finished = true;
        manifest.inspect_tree(paths)?;
        paths.write_manifest(&manifest)?;
    }
    Ok(())
}
