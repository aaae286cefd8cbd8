//! Runs Git, and reads the state of a checkout without changing its index, HEAD or stash.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Seek, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::storage::ignore_not_found;
use crate::process_tree::{GIT_LOCATION_VARIABLES, remove_secret_variables};

/// The settings that keep the host's Git commands from running the repository's hooks, starting
/// background processes, or depending on the user's preferences.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
];
/// The author and committer of the host's snapshots, and of any commit if the user has no identity.
pub const DEFAULT_IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "Copse"),
    ("GIT_AUTHOR_EMAIL", "copse@localhost"),
    ("GIT_COMMITTER_NAME", "Copse"),
    ("GIT_COMMITTER_EMAIL", "copse@localhost"),
];
/// The number of attempts to read a checkout whose files a running step is deleting.
const MAX_SNAPSHOT_ATTEMPTS: u32 = 5;

/// A Git command that inherits neither the host's secrets nor its terminal's signals.
pub struct GitCommand {
    command: Command,
    subcommand: String,
}

impl GitCommand {
    /// `arguments` starts with the subcommand.
    pub fn new(directory: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new("git");
        remove_secret_variables(&mut command);
        for name in GIT_LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(arguments)
            .current_dir(directory)
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0")
            .stdin(Stdio::null())
            .process_group(0);
        let subcommand = arguments.first().copied().unwrap_or_default().into();
        Self {
            command,
            subcommand,
        }
    }

    pub fn with_argument(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn with_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn with_default_identity(mut self) -> Self {
        self.command.envs(DEFAULT_IDENTITY);
        self
    }

    pub fn with_input(mut self, bytes: &[u8]) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind()?;
        self.command.stdin(file);
        Ok(self)
    }

    /// Runs the command, and returns its output whatever its exit status.
    pub fn run_unchecked(&mut self) -> Result<Output> {
        self.command.output().with_context(|| {
            let directory = self.command.get_current_dir().unwrap_or(Path::new("."));
            format!("cannot run git in {}", directory.display())
        })
    }

    /// Runs the command, and returns its standard output. Fails unless it exits with 0.
    pub fn run_checked(mut self) -> Result<Vec<u8>> {
        let output = self.run_unchecked()?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let (subcommand, status) = (self.subcommand, output.status);
            bail!("git {subcommand} failed ({status}): {}", stderr.trim());
        }
        Ok(output.stdout)
    }

    /// Like [`Self::run_checked`], for a command that prints one line.
    pub fn read_line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run_checked()?).trim().into())
    }
}

/// Splits the output of a command with `-z`.
pub fn split_fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

pub fn parse_path(field: &[u8]) -> PathBuf {
    OsStr::from_bytes(field.strip_suffix(b"/").unwrap_or(field)).into()
}

/// One working tree of a repository: the user's, or a run's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub top_level: PathBuf,
    /// The directory with this working tree's HEAD and index.
    pub git_directory: PathBuf,
    /// The directory with the repository's objects and branches.
    pub common_directory: PathBuf,
    /// The host's directory relative to `top_level`. Steps run in that subdirectory.
    pub prefix: PathBuf,
}

impl Checkout {
    /// Returns the checkout that contains `directory`, or `None` if there is none or it ignores
    /// `directory`.
    pub fn discover(directory: &Path) -> Result<Option<Self>> {
        if !directory.ancestors().any(|path| path.join(".git").exists()) {
            return Ok(None);
        }
        let arguments = [
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
            "--show-prefix",
        ];
        let output = GitCommand::new(directory, &arguments)
            .with_variable("LC_ALL", "C")
            .run_checked();
        let output = match output {
            Err(error) if error.to_string().contains("not a git repository") => return Ok(None),
            output => output?,
        };
        let lines: Vec<_> = output.split(|byte| *byte == b'\n').collect();
        let [top_level, git_directory, common_directory, prefix, _] = lines[..] else {
            bail!("unexpected output of git rev-parse; Git 2.31 or later is required");
        };
        let checkout = Self {
            top_level: parse_path(top_level),
            git_directory: parse_path(git_directory),
            common_directory: parse_path(common_directory),
            prefix: parse_path(prefix),
        };
        let is_ignored = !prefix.is_empty() && {
            let mut command = GitCommand::new(directory, &["check-ignore", "--quiet", "."]);
            command.run_unchecked()?.status.success()
        };
        Ok((!is_ignored).then_some(checkout))
    }

    /// Returns a command for this working tree. It does not read the tree's `.git` file, which a
    /// sandboxed step could point at a configuration of its own.
    pub fn build_command(&self, arguments: &[&str]) -> GitCommand {
        GitCommand::new(&self.top_level, arguments)
            .with_variable("GIT_DIR", &self.git_directory)
            .with_variable("GIT_COMMON_DIR", &self.common_directory)
            .with_variable("GIT_WORK_TREE", &self.top_level)
    }

    /// Returns a command that needs no working tree.
    pub fn build_repository_command(&self, arguments: &[&str]) -> GitCommand {
        GitCommand::new(&self.common_directory, arguments)
            .with_variable("GIT_DIR", &self.common_directory)
    }

    /// Returns whether the user has set a name and an email address for commits.
    pub fn has_identity(&self) -> Result<bool> {
        let mut command = self.build_command(&["-c", "user.useConfigOnly=true", "var"]);
        command = command.with_argument("GIT_COMMITTER_IDENT");
        Ok(command.run_unchecked()?.status.success())
    }

    /// Returns the commit at HEAD. In a repository with no commit, returns an empty root commit
    /// that is the same for every run, so that their branches can be merged.
    pub fn resolve_head(&self) -> Result<String> {
        let arguments = ["rev-parse", "--quiet", "--verify", "HEAD^{commit}"];
        let output = self.build_command(&arguments).run_unchecked()?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().into());
        }
        let tree = self.build_command(&["mktree"]).read_line()?;
        self.build_command(&[
            "commit-tree",
            "--no-gpg-sign",
            "-m",
            "Empty root commit",
            &tree,
        ])
        .with_default_identity()
        .with_variable("GIT_AUTHOR_DATE", "2000-01-01T00:00:00Z")
        .with_variable("GIT_COMMITTER_DATE", "2000-01-01T00:00:00Z")
        .read_line()
    }

    /// Returns a commit with the current contents of all files that are not ignored: HEAD, or a new
    /// child of it. It works on a copy of the index, and changes no ref.
    pub fn create_snapshot(&self) -> Result<String> {
        let head = self.resolve_head()?;
        let directory = tempfile::tempdir()?;
        let (index_file, index_copy) = (
            self.git_directory.join("index"),
            directory.path().join("index"),
        );
        if let Some(metadata) = ignore_not_found(fs::metadata(&index_file))? {
            fs::copy(&index_file, &index_copy)?;
            // Git compares this time with the entries' to detect a file that changed in the same
            // clock tick as it was indexed.
            File::open(&index_copy)?.set_modified(metadata.modified()?)?;
        }
        let build_command = |arguments: &[&str]| {
            self.build_command(arguments)
                .with_variable("GIT_INDEX_FILE", &index_copy)
        };
        for attempt in 1.. {
            // Exit code 1 means that a path was skipped, such as a nested repository with no commit.
            let output = build_command(&["add", "--all", "--ignore-errors"]).run_unchecked()?;
            if matches!(output.status.code(), Some(0 | 1)) {
                break;
            }
            ensure!(
                attempt < MAX_SNAPSHOT_ATTEMPTS,
                "git add failed in {}: {}",
                self.top_level.display(),
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        let tree = build_command(&["write-tree"]).read_line()?;
        if tree
            == self
                .build_command(&["rev-parse", &format!("{head}^{{tree}}")])
                .read_line()?
        {
            return Ok(head);
        }
        let message = "Uncommitted work of the delegating run";
        self.build_command(&[
            "commit-tree",
            "--no-gpg-sign",
            "-m",
            message,
            "-p",
            &head,
            &tree,
        ])
        .with_default_identity()
        .read_line()
    }
}
