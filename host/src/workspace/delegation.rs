//! Copies a workspace for a delegated task, and merges the task's changes back.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    cleanup::discard_workspace,
    file_tree::{copy_tree, list_changed_paths},
    git::Checkout,
    manifest::{Manifest, Tree},
    merge::{Conflict, DirectoryMerge},
    source::WorkspaceSource,
    storage::{WorkspacePaths, create_private_directory, read_json, write_json},
    worktree::Worktree,
};

/// The subdirectory of the run directory with the delegated tasks' files that were not merged.
const UNMERGED_DIRECTORY: &str = ".copse-unmerged";
/// The maximum number of conflicts of one delegated task that a notice lists.
const MAX_LISTED_CONFLICTS: usize = 50;

/// What a new workspace's tree is created from.
pub enum TreeOrigin {
    /// The tree needs no files.
    Existing(Tree),
    /// A commit of the repository of a checkout.
    Commit(Checkout, String),
    Directory(PathBuf),
}

impl TreeOrigin {
    pub fn from_source(source: &WorkspaceSource) -> Result<Self> {
        Ok(match source {
            WorkspaceSource::Repository { checkout, .. } => {
                Self::Commit(checkout.clone(), checkout.resolve_head()?)
            }
            WorkspaceSource::Empty => Self::Existing(Tree::RunDirectory),
            WorkspaceSource::Shared(directory) => Self::Existing(Tree::Shared(directory.clone())),
        })
    }

    /// Returns the current state of `parent`, whose usage lock the caller holds.
    pub fn from_parent(parent: &WorkspacePaths, source: &WorkspaceSource) -> Result<Self> {
        let snapshot_checkout = |checkout: Checkout| -> Result<Self> {
            let commit = checkout.create_snapshot()?;
            Ok(Self::Commit(checkout, commit))
        };
        let _lock = parent.acquire_manifest_lock()?;
        let manifest = parent.read_manifest()?;
        let tree = match manifest.filter(|manifest| !manifest.is_incomplete) {
            Some(mut manifest) => {
                if let Some(path) = manifest.find_lost_directory(parent)? {
                    bail!(
                        "{}, which held the delegating run's work, was deleted",
                        path.display()
                    );
                }
                manifest.restore_directories(parent)?;
                parent.write_manifest(&manifest)?;
                manifest.tree
            }
            // A workspace without work is deleted when its host exits.
            None => match Self::from_source(source)? {
                Self::Existing(tree) => tree,
                origin => return Ok(origin),
            },
        };
        match tree {
            Tree::RunDirectory => Ok(Self::Existing(tree)),
            Tree::Worktree(worktree) => snapshot_checkout(worktree.checkout),
            Tree::Copy => Ok(Self::Directory(parent.tree_directory.clone())),
            Tree::Shared(directory) => match Checkout::discover(&directory)? {
                Some(checkout) => snapshot_checkout(checkout),
                None => Ok(Self::Directory(directory)),
            },
        }
    }
}

/// Copies the run directory of `parent` for `child`.
pub fn copy_run_directory(parent: &WorkspacePaths, child: &WorkspacePaths) -> Result<()> {
    let base_directory = child.get_run_base_directory();
    let unmerged_directory = parent.run_directory.join(UNMERGED_DIRECTORY);
    copy_tree(
        &parent.run_directory,
        &base_directory,
        Some(&unmerged_directory),
    )?;
    copy_tree(&base_directory, &child.run_directory, None)
}

/// Merges the work of `child` into `parent`, whose manifest lock the caller holds, and deletes
/// `child` if nothing remains in it. Returns a notice for the bot, which is empty if all was merged.
/// A repeated call changes nothing, and returns the same notice.
pub fn merge_child(
    parent: &WorkspacePaths,
    parent_manifest: &Manifest,
    child: &WorkspacePaths,
) -> Result<String> {
    let marker_directory = parent.state_directory.join("merged");
    let marker_file = marker_directory.join(&child.id);
    if let Some(notice) = read_json(&marker_file)? {
        return Ok(notice);
    }
    let _lock = child.acquire_exclusive_lock()?;
    let Some(mut manifest) = child.read_manifest()? else {
        // A workspace without work is deleted when its run ends.
        child.delete_state()?;
        return Ok(String::new());
    };
    if !manifest.is_delegated || manifest.is_incomplete {
        bail!("run {} has no workspace of a delegated task", child.id);
    }
    let mut merge = ChildMerge {
        child,
        unmerged_directory: parent
            .run_directory
            .join(UNMERGED_DIRECTORY)
            .join(&child.id),
        conflicts: Vec::new(),
        notice: String::new(),
        has_remaining_work: false,
    };
    if let Some(path) = manifest.find_lost_directory(child)? {
        writeln!(
            merge.notice,
            "- None of its work was merged, because {path:?} was deleted."
        )?;
        merge.has_remaining_work = true;
    } else {
        manifest.restore_directories(child)?;
        child.write_manifest(&manifest)?;
        merge.merge_tree(
            &manifest,
            parent_manifest.get_tree_directory(parent),
            parent_manifest,
        )?;
        let base_directory = child.get_run_base_directory();
        merge.merge_copy(
            &base_directory,
            &child.run_directory,
            &parent.run_directory,
            "run",
        )?;
        merge.describe_conflicts()?;
    }
    let notice = match merge.notice.as_str() {
        "" => String::new(),
        lines => format!("Delegated run {}:\n{lines}", child.id),
    };
    create_private_directory(&marker_directory)?;
    write_json(&marker_file, &notice)?;
    if !merge.has_remaining_work
        && let Err(error) = discard_workspace(child, &manifest).and_then(|()| child.delete_state())
    {
        tracing::warn!(
            "cannot delete the merged workspace of run {}: {error:#}",
            child.id
        );
    }
    Ok(notice)
}

struct ChildMerge<'a> {
    child: &'a WorkspacePaths,
    unmerged_directory: PathBuf,
    conflicts: Vec<Conflict>,
    notice: String,
    /// Whether the child's workspace has work that the parent's lacks, and so must be kept.
    has_remaining_work: bool,
}

impl ChildMerge<'_> {
    fn merge_tree(
        &mut self,
        manifest: &Manifest,
        parent_directory: &Path,
        parent_manifest: &Manifest,
    ) -> Result<()> {
        match (&manifest.tree, &parent_manifest.tree) {
            (Tree::RunDirectory | Tree::Shared(_), _) => Ok(()),
            (Tree::Worktree(worktree), Tree::Shared(_)) => {
                let prefix_length = worktree.checkout.prefix.components().count();
                let top_level = parent_directory.ancestors().nth(prefix_length);
                self.merge_worktree(worktree, top_level.unwrap_or(parent_directory))
            }
            (Tree::Worktree(worktree), _) => self.merge_worktree(worktree, parent_directory),
            (Tree::Copy, _) => {
                let child = self.child;
                let base_directory = child.get_tree_base_directory();
                self.merge_copy(
                    &base_directory,
                    &child.tree_directory,
                    parent_directory,
                    "conflicts",
                )
            }
        }
    }

    fn merge_copy(
        &mut self,
        base_directory: &Path,
        source_directory: &Path,
        target_directory: &Path,
        conflict_directory_name: &str,
    ) -> Result<()> {
        let merge = DirectoryMerge {
            base_directory,
            source_directory,
            target_directory,
            conflict_directory: &self.unmerged_directory.join(conflict_directory_name),
        };
        let changed_paths = list_changed_paths(base_directory, source_directory)?;
        self.conflicts.extend(merge.merge_paths(changed_paths)?);
        Ok(())
    }

    fn merge_worktree(&mut self, worktree: &Worktree, target_directory: &Path) -> Result<()> {
        let (status, changes) = (worktree.read_status()?, worktree.list_changes()?);
        let base_directory = tempfile::tempdir_in(&self.child.state_directory)?;
        worktree.export_base_files(&changes.base_paths, base_directory.path())?;
        let (repository_paths, changed_paths): (Vec<_>, Vec<_>) = changes
            .added_paths
            .into_iter()
            .chain(changes.base_paths)
            .partition(|path| worktree.path().join(path).join(".git").exists());
        let merge = DirectoryMerge {
            base_directory: base_directory.path(),
            source_directory: worktree.path(),
            target_directory,
            conflict_directory: &self.unmerged_directory.join("conflicts"),
        };
        self.conflicts.extend(merge.merge_paths(changed_paths)?);

        if status.has_submodules || status.head_branch != worktree.branch {
            self.has_remaining_work = true;
            return Ok(writeln!(
                self.notice,
                "- It changed branches or used submodules. Only its checked-out files were merged; \
                 the rest is in {:?}.",
                worktree.path()
            )?);
        }
        // Ignored files, such as a virtual environment, are often valid only where they were built.
        let ignored_directory = self.unmerged_directory.join("ignored");
        for path in status.ignored_paths.iter().chain(&repository_paths) {
            let (old_path, new_path) = (worktree.path().join(path), ignored_directory.join(path));
            fs::create_dir_all(new_path.with_file_name(""))
                .and_then(|()| fs::rename(&old_path, &new_path))
                .with_context(|| format!("cannot move {}", old_path.display()))?;
        }
        if ignored_directory.exists() {
            writeln!(
                self.notice,
                "- Its files that Git ignores, and any nested repository, are in {ignored_directory:?}."
            )?;
        }
        Ok(())
    }

    fn describe_conflicts(&mut self) -> Result<()> {
        self.has_remaining_work |= !self.conflicts.is_empty();
        for conflict in self.conflicts.iter().take(MAX_LISTED_CONFLICTS) {
            let target_path = &conflict.target_path;
            write!(
                self.notice,
                "- Conflict in {target_path:?}, which is unchanged. "
            )?;
            match &conflict.saved_path {
                Some(path) => writeln!(self.notice, "Merge that run's version from {path:?}.")?,
                None => writeln!(self.notice, "That run deleted the file.")?,
            }
        }
        if self.conflicts.len() > MAX_LISTED_CONFLICTS {
            writeln!(
                self.notice,
                "- {} more conflicts. That run's versions are in {:?}.",
                self.conflicts.len() - MAX_LISTED_CONFLICTS,
                self.unmerged_directory
            )?;
        }
        Ok(())
    }
}
