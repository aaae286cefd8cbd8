//! A run's Git worktree and branch.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    git::{Checkout, parse_path, split_fields},
    storage::{FileLock, delete_directory},
};

/// The entries of a Git directory that show a merge, rebase or similar operation in progress.
const OPERATION_MARKERS: [&str; 5] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    /// Its `git_directory` is empty until [`Self::check_out`] has run.
    pub checkout: Checkout,
    pub branch: String,
    pub base_commit: String,
}

#[derive(Default)]
pub struct WorktreeStatus {
    head_commit: String,
    /// The branch that is checked out. Empty if HEAD is detached.
    pub head_branch: String,
    /// Whether a file is modified, staged or untracked.
    pub has_changes: bool,
    has_conflicts: bool,
    pub ignored_paths: Vec<PathBuf>,
    /// Whether a step has initialized a submodule, whose changes the other fields do not cover.
    pub has_submodules: bool,
}

/// The paths that differ between a worktree and its base commit.
pub struct WorktreeChanges {
    pub added_paths: Vec<PathBuf>,
    /// The modified and deleted paths.
    pub base_paths: Vec<PathBuf>,
}

pub fn format_branch_name(workspace_id: &str) -> String {
    format!("copse/{workspace_id}")
}

impl Worktree {
    /// Describes a worktree of the repository of `source` in `directory`, with an unused branch
    /// name. Creates nothing.
    pub fn new(source: &Checkout, directory: &Path, id: &str, base_commit: String) -> Result<Self> {
        let (default_name, flat_name) = (format_branch_name(id), format!("copse-{id}"));
        let output = source
            .build_repository_command(&["for-each-ref", "--format=%(refname:lstrip=2)"])
            .with_argument("refs/heads/cops[e]")
            .with_argument(format!("refs/heads/{default_name}*"))
            .with_argument(format!("refs/heads/{flat_name}*"))
            .read_line()?;
        let is_used = |name: &str| output.lines().any(|line| line == name);
        // A branch named `copse` prevents every name that starts with `copse/`.
        let stem = if is_used("copse") {
            flat_name
        } else {
            default_name
        };
        let mut branch = stem.clone();
        for number in 2.. {
            if !is_used(&branch) {
                break;
            }
            branch = format!("{stem}-{number}");
        }
        let checkout = Checkout {
            top_level: directory.into(),
            git_directory: PathBuf::new(),
            ..source.clone()
        };
        Ok(Self {
            checkout,
            branch,
            base_commit,
        })
    }

    pub fn path(&self) -> &Path {
        &self.checkout.top_level
    }

    /// Creates the worktree's directory, which must not exist. With `is_new_branch`, also creates
    /// the branch at `base_commit`.
    pub fn check_out(&mut self, is_new_branch: bool) -> Result<()> {
        // `--force` replaces the registration of a worktree whose directory was deleted.
        let arguments = ["worktree", "add", "--quiet", "--force", "--no-checkout"];
        let mut command = self.checkout.build_repository_command(&arguments);
        let mut start_point = &self.branch;
        if is_new_branch {
            command = command.with_argument("-b").with_argument(&self.branch);
            start_point = &self.base_commit;
        }
        let lock = self.lock_repository()?;
        command
            .with_argument(self.path())
            .with_argument(start_point)
            .run_checked()?;
        drop(lock);

        let link = fs::read(self.path().join(".git"))?;
        let link = link.trim_ascii_end().strip_prefix(b"gitdir: ");
        let link = link.context("the worktree's .git file has no gitdir line")?;
        self.checkout.git_directory = self.path().join(parse_path(link)).canonicalize()?;
        let arguments = [
            "read-tree",
            "-u",
            "--reset",
            "--no-recurse-submodules",
            "HEAD",
        ];
        self.checkout.build_command(&arguments).run_checked()?;
        Ok(())
    }

    pub fn has_branch(&self) -> Result<bool> {
        let arguments = ["show-ref", "--quiet", "--verify", &self.format_ref()];
        let mut command = self.checkout.build_repository_command(&arguments);
        Ok(command.run_unchecked()?.status.success())
    }

    pub fn read_status(&self) -> Result<WorktreeStatus> {
        let arguments = [
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--untracked-files=normal",
            "--ignored=matching",
            "--ignore-submodules=dirty",
        ];
        let output = self.checkout.build_command(&arguments).run_checked()?;
        let mut status = WorktreeStatus {
            has_submodules: self.checkout.git_directory.join("modules").exists(),
            ..WorktreeStatus::default()
        };
        for field in split_fields(&output) {
            if let Some(commit) = field.strip_prefix(b"# branch.oid ") {
                status.head_commit = String::from_utf8_lossy(commit).into();
            } else if let Some(branch) = field.strip_prefix(b"# branch.head ") {
                if branch != b"(detached)" {
                    status.head_branch = String::from_utf8_lossy(branch).into();
                }
            } else if let Some(path) = field.strip_prefix(b"! ") {
                status.ignored_paths.push(parse_path(path));
            } else if !field.starts_with(b"#") {
                status.has_changes = true;
                status.has_conflicts |= field.starts_with(b"u ");
            }
        }
        Ok(status)
    }

    /// Returns whether `status` differs in any way from that of the new worktree.
    pub fn has_work(&self, status: &WorktreeStatus) -> bool {
        status.has_changes
            || status.has_submodules
            || !status.ignored_paths.is_empty()
            || status.head_branch != self.branch
            || status.head_commit != self.base_commit
    }

    /// Returns whether the branch or the worktree's HEAD has a commit that is neither an ancestor
    /// of `base_commit` nor on a branch other than the runs' own.
    pub fn has_unmerged_commits(&self) -> Result<bool> {
        let mut head_ref = OsString::from("worktrees/");
        head_ref.push(self.checkout.git_directory.file_name().unwrap_or_default());
        head_ref.push("/HEAD");
        let arguments = [
            "rev-list",
            "--max-count=1",
            "--ignore-missing",
            &self.format_ref(),
        ];
        let mut command = self.checkout.build_repository_command(&arguments);
        command = command.with_argument(head_ref);
        for argument in [
            "--not",
            &self.base_commit,
            "--exclude=copse[/-]*",
            "--branches",
            "--exclude=*/copse[/-]*",
            "--remotes",
            "--",
        ] {
            command = command.with_argument(argument);
        }
        Ok(!command.run_checked()?.is_empty())
    }

    /// Commits all changes to the branch. Does nothing if a step has checked out another branch, or
    /// left a merge or rebase unfinished.
    pub fn commit_changes(&self, message: &str) -> Result<()> {
        let (status, checkout) = (self.read_status()?, &self.checkout);
        let is_marked = |name: &&str| checkout.git_directory.join(name).exists();
        if !status.has_changes
            || status.has_conflicts
            || status.head_branch != self.branch
            || OPERATION_MARKERS.iter().any(is_marked)
        {
            return Ok(());
        }
        checkout.build_command(&["add", "--all"]).run_checked()?;
        let arguments = [
            "commit",
            "--quiet",
            "--no-gpg-sign",
            "--cleanup=whitespace",
            "--file=-",
        ];
        let mut command = checkout.build_command(&arguments);
        if !checkout.has_identity()? {
            command = command.with_default_identity();
        }
        command.with_input(message.as_bytes())?.run_checked()?;
        Ok(())
    }

    /// Lists the changes since `base_commit`, committed or not, except those of ignored files.
    pub fn list_changes(&self) -> Result<WorktreeChanges> {
        let arguments = ["ls-files", "-z", "--others", "--exclude-standard"];
        let output = self.checkout.build_command(&arguments).run_checked()?;
        let mut changes = WorktreeChanges {
            added_paths: split_fields(&output).map(parse_path).collect(),
            base_paths: Vec::new(),
        };
        let arguments = [
            "diff",
            "-z",
            "--name-status",
            "--no-renames",
            "--ignore-submodules=dirty",
            &self.base_commit,
            "--",
        ];
        let output = self.checkout.build_command(&arguments).run_checked()?;
        let mut fields = split_fields(&output);
        while let (Some(status), Some(path)) = (fields.next(), fields.next()) {
            match status {
                b"A" => changes.added_paths.push(parse_path(path)),
                _ => changes.base_paths.push(parse_path(path)),
            }
        }
        Ok(changes)
    }

    /// Writes the versions of `paths` in `base_commit` to `output_directory`.
    pub fn export_base_files(&self, paths: &[PathBuf], output_directory: &Path) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let index_directory = tempfile::tempdir()?;
        let build_command = |arguments: &[&str]| {
            self.checkout
                .build_command(arguments)
                .with_variable("GIT_INDEX_FILE", index_directory.path().join("index"))
        };
        build_command(&["read-tree", &self.base_commit]).run_checked()?;
        let mut prefix = OsString::from("--prefix=");
        prefix.push(output_directory.join(""));
        let paths: Vec<_> = paths
            .iter()
            .map(|path| path.as_os_str().as_bytes())
            .collect();
        build_command(&["checkout-index", "-z", "--force"])
            .with_argument(prefix)
            .with_argument("--stdin")
            .with_input(&paths.join(&0))?
            .run_checked()?;
        Ok(())
    }

    /// Lists the directories outside the worktree that a commit to the branch writes to. They
    /// exclude the repository's hooks and configuration.
    pub fn list_commit_directories(&self) -> Vec<PathBuf> {
        let common_directory = &self.checkout.common_directory;
        let branch_ref = PathBuf::from(self.format_ref());
        let ref_directory = branch_ref.parent().unwrap_or(&branch_ref);
        let mut directories = vec![
            self.checkout.git_directory.clone(),
            common_directory.join("objects"),
            common_directory.join("lfs"),
            common_directory.join("reftable"),
            common_directory.join(ref_directory),
            common_directory.join("logs").join(ref_directory),
        ];
        // `git pack-refs` deletes this directory. Creating it fails if the refs are in a reftable.
        let _ = fs::create_dir(common_directory.join(ref_directory));
        directories.retain(|directory| directory.is_dir());
        directories
    }

    /// Deletes the worktree and its branch. Fails if Git finds an uncommitted change, a nested
    /// repository or a `git worktree lock`.
    pub fn delete_if_clean(&self) -> Result<()> {
        let _lock = self.lock_repository()?;
        let git_directory = &self.checkout.git_directory;
        if git_directory.exists() {
            // `git worktree remove` reads the configuration that this file points to.
            let link = fs::read(git_directory.join("commondir"))?;
            let common_directory = git_directory.join(parse_path(link.trim_ascii_end()));
            ensure!(
                common_directory.canonicalize()?
                    == self.checkout.common_directory.canonicalize()?,
                "{}/commondir points to another repository",
                git_directory.display()
            );
            self.checkout
                .build_repository_command(&["worktree", "remove"])
                .with_argument(self.path())
                .run_checked()?;
        }
        self.delete_branch()
    }

    /// Deletes the worktree and its branch, whatever they contain.
    pub fn delete_with_changes(&self) -> Result<()> {
        delete_directory(self.path())?;
        let _lock = self.lock_repository()?;
        // This fails if the worktree was never registered.
        self.checkout
            .build_repository_command(&["worktree", "remove", "--force", "--force"])
            .with_argument(self.path())
            .run_unchecked()?;
        self.delete_branch()
    }

    fn delete_branch(&self) -> Result<()> {
        let arguments = ["branch", "--quiet", "-D", &self.branch];
        match self
            .checkout
            .build_repository_command(&arguments)
            .run_checked()
        {
            Err(error) if self.has_branch()? => Err(error),
            _ => Ok(()),
        }
    }

    fn format_ref(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Serializes the hosts' changes to the list of worktrees. A Git command that reads a partly
    /// written entry fails.
    fn lock_repository(&self) -> Result<FileLock> {
        let path = &self.checkout.common_directory;
        FileLock::acquire(path, File::lock)
            .with_context(|| format!("cannot lock {}", path.display()))
    }
}
