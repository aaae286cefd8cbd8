//! Loads workflow files, and finds them in directories.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Error, Result};
use copse_client::workflow_file::{
    self, WorkflowFile,
    detect::{FileContent, detect_content},
};
use tonic::Status;

use super::file_root::{PromptReader, find_repository};
use crate::cli::{input, output};

/// The maximum number of files and directories that are visited under one directory argument.
const MAX_DIRECTORY_ENTRIES: usize = 100_000;

/// The files that a command's `FILE|DIR` arguments name.
#[derive(Default)]
pub struct FileSet {
    pub results: Vec<Result<WorkflowFile>>,
    pub skipped_files: Vec<SkippedFile>,
}

/// A YAML or JSON file in a directory that holds something other than a workflow.
pub struct SkippedFile {
    pub path: PathBuf,
    /// The values of its top-level `id` and `name`.
    pub names: Vec<String>,
}

impl FileSet {
    pub fn load(paths: &[PathBuf], concurrency_limit: u32) -> Result<Self> {
        let mut file_set = Self::default();
        for path in paths {
            if is_directory_argument(path) {
                file_set.load_directory(path, concurrency_limit)?;
            } else {
                file_set.results.push(load_file(path, concurrency_limit));
            }
        }
        Ok(file_set)
    }

    fn load_directory(&mut self, directory: &Path, concurrency_limit: u32) -> Result<()> {
        let canonical_directory = canonicalize_path(directory)?;
        let initial_count = self.results.len();
        for path in list_candidate_files(directory, &canonical_directory)? {
            let text = input::read_text(&path)?;
            match detect_content(&path.to_string_lossy(), &text) {
                FileContent::Workflow => {
                    let root = Some(canonical_directory.as_path());
                    self.results
                        .push(parse_text(&path, text, root, concurrency_limit));
                }
                FileContent::Other(names) => self.skipped_files.push(SkippedFile { path, names }),
            }
        }
        if self.results.len() == initial_count {
            let message = format!(
                "{} has no workflow files; expected .yaml, .yml or .json files with `nodes`",
                directory.display()
            );
            return Err(Status::invalid_argument(message).into());
        }
        Ok(())
    }

    pub fn print_skipped_files(&self) {
        for SkippedFile { path, .. } in &self.skipped_files {
            output::print_stderr(format!("{}: skipped, not a workflow file", path.display()));
        }
    }
}

pub fn is_directory_argument(path: &Path) -> bool {
    path != "-" && path.is_dir()
}

/// Reads and validates the workflow file at `path`, or standard input for `-`.
pub fn load_file(path: &Path, concurrency_limit: u32) -> Result<WorkflowFile> {
    parse_text(path, input::read_text(path)?, None, concurrency_limit)
}

fn parse_text(
    path: &Path,
    text: String,
    searched_directory: Option<&Path>,
    concurrency_limit: u32,
) -> Result<WorkflowFile> {
    let name = if path == "-" {
        "<stdin>".into()
    } else {
        path.display().to_string()
    };
    let prompt_reader = PromptReader::new(path, searched_directory);
    let read_prompt = |relative_path: &str| match &prompt_reader {
        Some(reader) => reader.read_prompt(relative_path),
        None => Err(
            "is relative to the workflow file, and a pipe has no directory; pass the \
                     file's path"
                .to_owned(),
        ),
    };
    Ok(WorkflowFile::parse(
        name,
        text,
        concurrency_limit,
        read_prompt,
    )?)
}

/// Returns the sorted paths of the YAML and JSON files under `directory`, without hidden entries.
/// A file that symbolic links give several paths is listed once.
fn list_candidate_files(directory: &Path, canonical_directory: &Path) -> Result<Vec<PathBuf>> {
    let root = find_repository(canonical_directory).unwrap_or(canonical_directory);
    let mut visited_paths = HashSet::from([canonical_directory.to_owned()]);
    let (mut pending_directories, mut files) = (vec![directory.to_owned()], Vec::new());
    let mut entry_count = 0;
    while let Some(parent) = pending_directories.pop() {
        let mut paths = Vec::new();
        let convert_error = |cause| create_read_error(&parent, &cause);
        for entry in fs::read_dir(&parent).map_err(convert_error)? {
            entry_count += 1;
            if entry_count > MAX_DIRECTORY_ENTRIES {
                let message = format!(
                    "{} has more than {MAX_DIRECTORY_ENTRIES} entries; pass the directory that \
                     holds the workflows",
                    directory.display()
                );
                return Err(Status::invalid_argument(message).into());
            }
            paths.push(entry.map_err(convert_error)?.path());
        }
        paths.sort_unstable();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_directory = path.is_dir();
            if name.starts_with('.')
                || name == "node_modules"
                || !(is_directory || workflow_file::has_file_extension(&name))
            {
                continue;
            }
            let target = canonicalize_path(&path)?;
            if !target.starts_with(root) {
                // Build tools leave such links to directories, which hold no workflows.
                if is_directory {
                    continue;
                }
                let message = format!(
                    "{} is a symbolic link to a file outside {}; copy that file, or remove the link",
                    path.display(),
                    root.display()
                );
                return Err(Status::invalid_argument(message).into());
            }
            // A link to an ancestor would add every workflow of the repository.
            if canonical_directory.starts_with(&target) || !visited_paths.insert(target) {
                continue;
            }
            if is_directory {
                pending_directories.push(path);
            } else if path.is_file() {
                files.push(path);
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

pub fn canonicalize_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize()
        .map_err(|cause| create_read_error(path, &cause))
}

fn create_read_error(path: &Path, cause: &io::Error) -> Error {
    Status::invalid_argument(format!("cannot read {}: {cause}", path.display())).into()
}
