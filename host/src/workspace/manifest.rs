//! The stored description of one workspace: what it consists of, and whether it holds work.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    file_tree::{copy_tree, has_entries, list_changed_paths},
    storage::{WorkspacePaths, create_private_directory, read_json, write_json},
    worktree::Worktree,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// The root id of the host that created the workspace.
    pub root_id: String,
    pub tree: Tree,
    /// Whether the creation is unfinished, so that no step has run and the files can be discarded.
    pub is_incomplete: bool,
    /// Whether the workspace is a delegated task's copy of another.
    pub is_delegated: bool,
    /// Whether the run directory held work when it was last inspected.
    pub has_run_work: bool,
    /// Whether the tree held work when it was last inspected.
    pub has_tree_work: bool,
    /// Whether all of the worktree's work was then on its branch.
    pub is_tree_committed: bool,
    /// The branch that was then checked out.
    pub head_branch: String,
    /// Whether the final commit was made, so that the user's later edits are not committed.
    pub is_finished: bool,
}

/// The steps' working directory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Tree {
    #[default]
    RunDirectory,
    /// The host's directory, which is never deleted.
    Shared(PathBuf),
    Worktree(Worktree),
    /// A delegated task's copy of a shared directory that is in no repository.
    Copy,
}

impl WorkspacePaths {
    pub fn read_manifest(&self) -> Result<Option<Manifest>> {
        read_json(&self.state_directory.join("manifest.json"))
    }

    /// The caller must hold the manifest lock or the exclusive lock.
    pub fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        write_json(&self.state_directory.join("manifest.json"), manifest)
    }

    /// Returns the directory with the initial contents of a delegated task's run directory.
    pub fn get_run_base_directory(&self) -> PathBuf {
        self.state_directory.join("run-base")
    }

    /// Returns the directory with the initial contents of a `Tree::Copy`.
    pub fn get_tree_base_directory(&self) -> PathBuf {
        self.state_directory.join("tree-base")
    }
}

impl Manifest {
    pub fn get_tree_directory<'a>(&'a self, paths: &'a WorkspacePaths) -> &'a Path {
        match &self.tree {
            Tree::RunDirectory => &paths.run_directory,
            Tree::Shared(directory) => directory,
            Tree::Worktree(_) | Tree::Copy => &paths.tree_directory,
        }
    }

    pub fn has_work(&self) -> bool {
        self.has_run_work || self.has_tree_work
    }

    /// Returns the directory that held work and has been deleted, unless a branch has that work.
    pub fn find_lost_directory<'a>(
        &'a self,
        paths: &'a WorkspacePaths,
    ) -> Result<Option<&'a Path>> {
        if self.has_run_work && !paths.run_directory.exists() {
            return Ok(Some(&paths.run_directory));
        }
        let tree_directory = self.get_tree_directory(paths);
        if !self.has_tree_work || tree_directory.exists() {
            return Ok(None);
        }
        Ok(match &self.tree {
            Tree::Worktree(worktree) if self.is_tree_committed && worktree.has_branch()? => None,
            _ => Some(tree_directory),
        })
    }

    /// Creates the directories that were deleted again, from their branch or their base.
    pub fn restore_directories(&mut self, paths: &WorkspacePaths) -> Result<()> {
        if self.is_delegated && !paths.run_directory.exists() {
            copy_tree(&paths.get_run_base_directory(), &paths.run_directory, None)?;
        }
        create_private_directory(&paths.run_directory)?;
        if self.tree == Tree::Copy && !paths.tree_directory.exists() {
            copy_tree(
                &paths.get_tree_base_directory(),
                &paths.tree_directory,
                None,
            )?;
        }
        if let Tree::Worktree(worktree) = &mut self.tree
            && !worktree.path().exists()
        {
            let is_new_branch = !worktree.has_branch()?;
            worktree.check_out(is_new_branch)?;
        }
        Ok(())
    }

    /// Updates `has_run_work`, unless the directory has been deleted.
    pub fn inspect_run_directory(&mut self, paths: &WorkspacePaths) -> Result<()> {
        let directory = &paths.run_directory;
        if directory.exists() {
            self.has_run_work = if self.is_delegated {
                !list_changed_paths(&paths.get_run_base_directory(), directory)?.is_empty()
            } else {
                has_entries(directory)
            };
        }
        Ok(())
    }

    /// Updates the fields that describe a worktree or a copy. Fails if it has been deleted.
    pub fn inspect_tree(&mut self, paths: &WorkspacePaths) -> Result<()> {
        let directory = &paths.tree_directory;
        match &self.tree {
            Tree::RunDirectory | Tree::Shared(_) => {}
            Tree::Worktree(worktree) => {
                let status = worktree.read_status()?;
                self.has_tree_work = worktree.has_work(&status);
                self.is_tree_committed =
                    !status.has_changes && status.head_branch == worktree.branch;
                self.head_branch = status.head_branch;
            }
            Tree::Copy => {
                ensure!(directory.exists(), "{} was deleted", directory.display());
                let changed_paths =
                    list_changed_paths(&paths.get_tree_base_directory(), directory)?;
                self.has_tree_work = !changed_paths.is_empty();
            }
        }
        Ok(())
    }
}
