//! Confines `prompt_file` and symbolic links to a repository, so that files from an untrusted
//! checkout cannot put the user's other files into a workflow.

use std::path::{Path, PathBuf};

use copse_core::text::quote_text;
use copse_workflow_core::graph::MAX_PROMPT_LENGTH;

use crate::cli::input;

/// The size of the longest prompt in UTF-8 or UTF-16, with a byte order mark.
const MAX_PROMPT_FILE_BYTES: u64 = 4 * (MAX_PROMPT_LENGTH as u64 + 1);

/// Returns the root of the Git repository that contains the canonical path `directory`.
pub fn find_repository(directory: &Path) -> Option<&Path> {
    let mut ancestors = directory.ancestors();
    ancestors.find(|ancestor| ancestor.join(".git").exists())
}

/// Reads the `prompt_file` values of one workflow file.
pub struct PromptReader {
    /// The canonical directory of the workflow file.
    directory: PathBuf,
    /// The canonical directory that must contain every prompt file.
    root: PathBuf,
}

impl PromptReader {
    /// Returns `None` unless `workflow_path` is a regular file. `searched_directory` is the canonical
    /// directory argument under which it was found.
    pub fn new(workflow_path: &Path, searched_directory: Option<&Path>) -> Option<Self> {
        let path = workflow_path.canonicalize().ok();
        let path = path.filter(|path| workflow_path != "-" && path.is_file())?;
        let directory = path.parent()?;
        let searched_directory = searched_directory.filter(|root| directory.starts_with(root));
        let root = find_repository(directory).or(searched_directory);
        Some(Self {
            directory: directory.into(),
            root: root.unwrap_or(directory).into(),
        })
    }

    pub fn read_prompt(&self, relative_path: &str) -> Result<String, String> {
        let name = quote_text(relative_path);
        if relative_path.is_empty() || Path::new(relative_path).is_absolute() {
            return Err(format!(
                "is {name}, and must be a path relative to the workflow file"
            ));
        }
        let describe_error = |cause| format!("cannot read {name}: {cause}");
        let path = self.directory.join(relative_path);
        let path = path.canonicalize().map_err(describe_error)?;
        if !path.starts_with(&self.root) {
            return Err(format!(
                "{name} is outside {}; a prompt must be in the workflow's Git repository or, \
                 without one, in its directory",
                self.root.display()
            ));
        }
        if self.is_hidden(&path) {
            return Err(format!(
                "{name} is a hidden file or is in a hidden directory, which may hold secrets; \
                 move the prompt"
            ));
        }
        let metadata = path.metadata().map_err(describe_error)?;
        if !metadata.is_file() {
            return Err(format!("{name} is not a regular file"));
        }
        let describe_limit =
            || format!("{name} is over the limit of {MAX_PROMPT_LENGTH} characters");
        if metadata.len() > MAX_PROMPT_FILE_BYTES {
            return Err(describe_limit());
        }
        let text = input::read_text(&path).map_err(|status| status.message().to_owned())?;
        // YAML normalizes line endings too, so a checkout with CRLF makes no new version.
        match text.replace("\r\n", "\n") {
            text if text.trim().is_empty() => Err(format!("{name} is empty")),
            text if text.chars().count() > MAX_PROMPT_LENGTH => Err(describe_limit()),
            text => Ok(text),
        }
    }

    /// Whether `path` has a hidden component, such as `.git` or `.env`, apart from the directories
    /// that also contain the workflow file.
    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors()
            .take_while(|ancestor| !self.directory.starts_with(ancestor))
            .filter_map(Path::file_name)
            .any(|name| name.as_encoded_bytes().starts_with(b"."))
    }
}
