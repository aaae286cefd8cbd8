//! Copies and compares directory trees. No function follows a symbolic link.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader},
    ops::ControlFlow,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::storage::{create_private_directory, ignore_not_found};

/// The maximum number of files and directories that are copied for a delegated task.
const MAX_COPIED_ENTRIES: usize = 200_000;
/// The maximum total size of the files that are copied for a delegated task.
const MAX_COPIED_BYTES: u64 = 4 << 30;
/// The maximum number of entries that are checked for changes in a shared directory.
const MAX_SCANNED_ENTRIES: usize = 10_000;

/// An inode's change time: seconds and nanoseconds on the file system's clock.
pub type ChangeTime = (i64, i64);

pub fn get_change_time(metadata: &Metadata) -> ChangeTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

pub fn has_entries(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some())
}

/// Calls `visit` with the relative path of each entry below `root`, parents first. Skips
/// `excluded_directory`, and the entries that are deleted meanwhile.
fn walk_tree(
    root: &Path,
    excluded_directory: Option<&Path>,
    mut visit: impl FnMut(&Path, &Metadata) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    let get_inode = |metadata: &Metadata| (metadata.dev(), metadata.ino());
    let excluded_inode = excluded_directory
        .and_then(|path| fs::metadata(path).ok())
        .map(|metadata| get_inode(&metadata));
    let mut pending_directories = vec![PathBuf::new()];
    while let Some(directory) = pending_directories.pop() {
        let describe_error = || format!("cannot list {}", root.join(&directory).display());
        let entries = ignore_not_found(fs::read_dir(root.join(&directory)));
        for entry in entries.with_context(describe_error)?.into_iter().flatten() {
            let entry = entry.with_context(describe_error)?;
            let metadata = ignore_not_found(entry.metadata()).with_context(describe_error)?;
            let Some(metadata) =
                metadata.filter(|metadata| Some(get_inode(metadata)) != excluded_inode)
            else {
                continue;
            };
            let path = directory.join(entry.file_name());
            if visit(&path, &metadata).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            if metadata.is_dir() {
                pending_directories.push(path);
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Returns whether an entry of `root` may have changed at or after `time`. A tree that is
/// unreadable or has more than `MAX_SCANNED_ENTRIES` entries counts as changed.
pub fn has_changed_since(root: &Path, excluded_directory: &Path, time: ChangeTime) -> bool {
    let is_changed = |metadata: &Metadata| get_change_time(metadata) >= time;
    let mut entry_count = 0;
    let visit = |_: &Path, metadata: &Metadata| {
        entry_count += 1;
        if entry_count > MAX_SCANNED_ENTRIES || is_changed(metadata) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    !fs::metadata(root).is_ok_and(|metadata| !is_changed(&metadata))
        || !walk_tree(root, Some(excluded_directory), visit).is_ok_and(|flow| flow.is_continue())
}

pub fn contains_repository(root: &Path) -> Result<bool> {
    let flow = walk_tree(root, None, |path, _| {
        if path.ends_with(".git") {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    Ok(flow.is_break())
}

/// Copies the files, directories and symbolic links of `source` into the empty `target`. Copies
/// nothing if they exceed a limit.
pub fn copy_tree(source: &Path, target: &Path, excluded_directory: Option<&Path>) -> Result<()> {
    let (mut entries, mut total_bytes) = (Vec::new(), 0);
    let flow = walk_tree(source, excluded_directory, |path, metadata| {
        entries.push((path.to_owned(), metadata.is_dir()));
        total_bytes += metadata.len();
        if entries.len() > MAX_COPIED_ENTRIES || total_bytes > MAX_COPIED_BYTES {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    if flow.is_break() {
        bail!(
            "{} is too large to copy for a delegated task: the limits are {MAX_COPIED_ENTRIES} \
             entries and {MAX_COPIED_BYTES} bytes; start the host in a Git repository or a smaller \
             directory",
            source.display()
        );
    }
    create_private_directory(target)?;
    for (path, is_directory) in entries {
        let result = if is_directory {
            fs::create_dir(target.join(&path))
        } else {
            copy_entry(&source.join(&path), &target.join(&path))
        };
        ignore_not_found(result)
            .with_context(|| format!("cannot copy {}", source.join(&path).display()))?;
    }
    Ok(())
}

/// Copies a symbolic link, or a file with its mode and modification time. Skips any other entry.
pub fn copy_entry(source: &Path, target: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    if metadata.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
    } else if metadata.is_file() {
        fs::copy(source, target)?;
        File::open(target)?.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Lists the files and symbolic links that differ between `base` and its modified `copy`.
pub fn list_changed_paths(base: &Path, copy: &Path) -> Result<Vec<PathBuf>> {
    let mut base_entries = list_leaf_entries(base)?;
    let mut changed_paths = Vec::new();
    for (path, metadata) in list_leaf_entries(copy)? {
        let is_unchanged = match base_entries.remove(&path) {
            Some(base_metadata) => {
                has_same_attributes(&base_metadata, &metadata)
                    || are_entries_equal(&base.join(&path), &copy.join(&path))?
            }
            None => false,
        };
        if !is_unchanged {
            changed_paths.push(path);
        }
    }
    changed_paths.extend(base_entries.into_keys());
    Ok(changed_paths)
}

fn list_leaf_entries(root: &Path) -> Result<BTreeMap<PathBuf, Metadata>> {
    let mut entries = BTreeMap::new();
    let _ = walk_tree(root, None, |path, metadata| {
        if metadata.is_file() || metadata.is_symlink() {
            entries.insert(path.to_owned(), metadata.clone());
        }
        ControlFlow::Continue(())
    })?;
    Ok(entries)
}

/// Returns whether the attributes prove that `copy` was not written. They cannot if the file was
/// copied soon after its last write, because a later write may have the same modification time.
fn has_same_attributes(base: &Metadata, copy: &Metadata) -> bool {
    let get_attributes =
        |file: &Metadata| (file.mode(), file.len(), file.mtime(), file.mtime_nsec());
    get_attributes(base) == get_attributes(copy) && base.ctime() > base.mtime() + 2
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Compares two files or symbolic links by type, content and executable bit.
pub fn are_entries_equal(first_path: &Path, second_path: &Path) -> io::Result<bool> {
    let (first, second) = (
        fs::symlink_metadata(first_path)?,
        fs::symlink_metadata(second_path)?,
    );
    if first.is_symlink() && second.is_symlink() {
        return Ok(fs::read_link(first_path)? == fs::read_link(second_path)?);
    }
    if !(first.is_file() && second.is_file())
        || first.len() != second.len()
        || is_executable(&first) != is_executable(&second)
    {
        return Ok(false);
    }
    let mut first_reader = BufReader::new(File::open(first_path)?);
    let mut second_reader = BufReader::new(File::open(second_path)?);
    loop {
        let (first_bytes, second_bytes) = (first_reader.fill_buf()?, second_reader.fill_buf()?);
        let byte_count = first_bytes.len().min(second_bytes.len());
        if byte_count == 0 || first_bytes[..byte_count] != second_bytes[..byte_count] {
            return Ok(first_bytes.is_empty() && second_bytes.is_empty());
        }
        first_reader.consume(byte_count);
        second_reader.consume(byte_count);
    }
}
