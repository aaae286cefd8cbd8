//! The `--workspace` flag, and what a host with that flag creates its workspaces from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::{git::Checkout, storage::hash_parts};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum WorkspaceMode {
    /// A Git worktree and a branch for each run
    Worktree,
    /// The run's own directory, $COPSE_RUN_DIR
    Directory,
    /// The current directory, for all runs
    Shared,
}

pub enum WorkspaceSource {
    /// Each run gets a worktree of `checkout`.
    Repository {
        checkout: Checkout,
        has_identity: bool,
    },
    /// Each run starts with its empty run directory.
    Empty,
    /// All runs work in this directory.
    Shared(PathBuf),
}

impl WorkspaceSource {
    /// Resolves `mode` for a host in `directory`. `None` selects `Worktree` in a repository, and
    /// otherwise `Directory`.
    pub fn resolve(mode: Option<WorkspaceMode>, directory: &Path) -> Result<Self> {
        let checkout = match mode {
            Some(WorkspaceMode::Directory) => return Ok(Self::Empty),
            Some(WorkspaceMode::Shared) => return Ok(Self::Shared(directory.into())),
            Some(WorkspaceMode::Worktree) | None => Checkout::discover(directory).context(
                "cannot read the Git repository; correct that, or use --workspace directory or \
                 --workspace shared",
            )?,
        };
        match checkout {
            Some(checkout) => Ok(Self::Repository {
                has_identity: checkout.has_identity()?,
                checkout,
            }),
            None if mode.is_none() => Ok(Self::Empty),
            None => bail!(
                "--workspace worktree needs a Git repository, and {} is not in one or is ignored \
                 by it",
                directory.display()
            ),
        }
    }

    /// Returns the `Poll.workspace_root_id` of a host with this source. Hosts that share a work
    /// directory but not a source have different ids, so that neither continues the other's runs.
    pub fn build_root_id(&self, work_directory_id: &str) -> String {
        let (mode_name, path) = match self {
            Self::Repository { checkout, .. } => ("worktree", checkout.common_directory.as_path()),
            Self::Empty => ("directory", Path::new("")),
            Self::Shared(directory) => ("shared", directory.as_path()),
        };
        let parts = [
            work_directory_id.as_bytes(),
            path.as_os_str().as_encoded_bytes(),
        ];
        format!("{mode_name}-{}", hash_parts(&parts))
    }

    /// Describes where steps run, for the host's first line of output.
    pub fn describe_location(&self) -> String {
        match self {
            Self::Repository { checkout, .. } => format!(
                "each run works in its own worktree of {}, which starts at HEAD without \
                 uncommitted changes",
                checkout.top_level.display()
            ),
            Self::Empty => "each run works in its own directory".into(),
            Self::Shared(directory) => format!("all runs work in {}", directory.display()),
        }
    }
}
