//! A three-way merge of files into a directory. It needs no repository, and is idempotent.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    file_tree::{are_entries_equal, copy_entry, is_executable},
    git::GitCommand,
    storage::ignore_not_found,
};

/// The maximum size of a file whose lines are merged. Two changes to a larger file conflict.
const MAX_LINE_MERGE_BYTES: u64 = 16 << 20;

/// Applies the differences between `base_directory` and `source_directory` to `target_directory`.
pub struct DirectoryMerge<'a> {
    pub base_directory: &'a Path,
    pub source_directory: &'a Path,
    pub target_directory: &'a Path,
    /// Receives the source's version of each conflicting file. The target's version is unchanged.
    pub conflict_directory: &'a Path,
}

pub struct Conflict {
    /// The file in the target directory.
    pub target_path: PathBuf,
    /// The copy of the source's version, or `None` if the source deleted the file.
    pub saved_path: Option<PathBuf>,
}

enum Entry {
    Missing,
    /// A file or a symbolic link.
    Leaf(PathBuf, Metadata),
    /// The path is a directory or a special file, or one of its ancestors is not a directory.
    Obstructed,
}

impl DirectoryMerge<'_> {
    /// Merges the files and symbolic links at the relative `paths`, and returns the conflicts.
    pub fn merge_paths(&self, mut paths: Vec<PathBuf>) -> Result<Vec<Conflict>> {
        paths.sort();
        paths.dedup();
        // Deletions come first, so that a file can replace a directory, and the reverse.
        paths.sort_by_cached_key(|path| {
            matches!(read_entry(self.source_directory, path), Ok(Entry::Leaf(..)))
        });
        let mut conflicts = Vec::new();
        for path in &paths {
            let describe_error = || {
                format!(
                    "cannot merge {}",
                    self.target_directory.join(path).display()
                )
            };
            if !self.merge_path(path).with_context(describe_error)? {
                conflicts.push(self.save_conflict(path).with_context(describe_error)?);
            }
        }
        Ok(conflicts)
    }

    /// Returns `false`, having changed nothing, if the two versions of `path` conflict.
    fn merge_path(&self, path: &Path) -> io::Result<bool> {
        let base = read_entry(self.base_directory, path)?;
        let source = read_entry(self.source_directory, path)?;
        let target = read_entry(self.target_directory, path)?;
        if are_versions_equal(&source, &base)? || are_versions_equal(&source, &target)? {
            return Ok(true);
        }
        let target_path = self.target_directory.join(path);
        match (&base, &source, &target) {
            (_, _, Entry::Obstructed) => return Ok(false),
            (_, Entry::Leaf(source_path, _), _) if are_versions_equal(&target, &base)? => {
                replace_entry(&target_path, |new_path| copy_entry(source_path, new_path))?;
            }
            _ if are_versions_equal(&target, &base)? => self.delete_entry(path)?,
            (
                Entry::Leaf(base_path, base_metadata),
                Entry::Leaf(source_path, source_metadata),
                Entry::Leaf(_, target_metadata),
            ) => {
                let is_mergeable =
                    |file: &&Metadata| file.is_file() && file.len() <= MAX_LINE_MERGE_BYTES;
                if ![base_metadata, source_metadata, target_metadata]
                    .iter()
                    .all(is_mergeable)
                {
                    return Ok(false);
                }
                let Some(bytes) = merge_lines(&target_path, base_path, source_path) else {
                    return Ok(false);
                };
                let mode = if is_executable(source_metadata) == is_executable(base_metadata) {
                    target_metadata.permissions().mode()
                } else {
                    source_metadata.permissions().mode()
                };
                replace_entry(&target_path, |new_path| {
                    fs::write(new_path, bytes)?;
                    fs::set_permissions(new_path, PermissionsExt::from_mode(mode))
                })?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Deletes `path`, and its ancestors that become empty and are missing from the source.
    fn delete_entry(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(self.target_directory.join(path))?;
        for ancestor in path.ancestors().skip(1) {
            if self.source_directory.join(ancestor).is_dir()
                || fs::remove_dir(self.target_directory.join(ancestor)).is_err()
            {
                break;
            }
        }
        Ok(())
    }

    fn save_conflict(&self, path: &Path) -> io::Result<Conflict> {
        let mut saved_path = None;
        if let Entry::Leaf(source_path, _) = read_entry(self.source_directory, path)? {
            let saved_path = saved_path.insert(self.conflict_directory.join(path));
            replace_entry(saved_path, |new_path| copy_entry(&source_path, new_path))?;
        }
        Ok(Conflict {
            target_path: self.target_directory.join(path),
            saved_path,
        })
    }
}

/// Reads the entry at `path` without following a symbolic link out of `root`.
fn read_entry(root: &Path, path: &Path) -> io::Result<Entry> {
    let mut full_path = root.to_owned();
    let mut components = path.components().peekable();
    while let Some(component) = components.next() {
        full_path.push(component);
        let Some(metadata) = ignore_not_found(fs::symlink_metadata(&full_path))? else {
            return Ok(Entry::Missing);
        };
        if components.peek().is_none() && (metadata.is_file() || metadata.is_symlink()) {
            return Ok(Entry::Leaf(full_path, metadata));
        }
        if !metadata.is_dir() {
            break;
        }
    }
    Ok(Entry::Obstructed)
}

fn are_versions_equal(first: &Entry, second: &Entry) -> io::Result<bool> {
    match (first, second) {
        (Entry::Leaf(first_path, _), Entry::Leaf(second_path, _)) => {
            are_entries_equal(first_path, second_path)
        }
        (Entry::Leaf(..), _) | (_, Entry::Leaf(..)) => Ok(false),
        _ => Ok(true),
    }
}

/// Atomically replaces `path` with the entry that `create_entry` creates at its argument.
fn replace_entry(
    path: &Path,
    create_entry: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let new_path = path.with_file_name(format!(".copse-{:016x}.tmp", fastrand::u64(..)));
    let result = create_entry(&new_path).and_then(|()| fs::rename(&new_path, path));
    if result.is_err() {
        let _ = fs::remove_file(&new_path);
    }
    result
}

/// Returns the merged text, or `None` if the changes overlap, a file is binary or Git is not
/// installed.
fn merge_lines(target_path: &Path, base_path: &Path, source_path: &Path) -> Option<Vec<u8>> {
    GitCommand::new(Path::new("/"), &["merge-file", "--stdout", "--quiet"])
        .with_argument(target_path)
        .with_argument(base_path)
        .with_argument(source_path)
        .run_checked()
        .ok()
}
