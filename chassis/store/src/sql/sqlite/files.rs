//! The files of a SQLite database: locked by one process, and accessible only to their owner.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

const OWNER_BITS: u32 = 0o700;
const GROUP_AND_OTHER_BITS: u32 = 0o077;
const NEW_FILE_MODE: u32 = 0o600;

/// Locks the database at `path` until the returned file is closed, and creates it if it is missing.
/// Removes other users' permissions from its files, but not from an existing directory.
pub(crate) fn lock_and_restrict(path: &Path) -> Result<File> {
    let directory = create_parent_directory(path)?;

    // A separate file, because closing a second handle on the database would drop SQLite's locks.
    let lock_path = path.with_extension("lock");
    let lock = open_or_create(&lock_path).with_context(|| describe_write_failure(directory))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!(
            "{} is in use by another Copse process. Stop that one, choose another folder with \
             --data, or use --database-url to share PostgreSQL",
            path.display()
        ),
        Err(TryLockError::Error(cause)) => return Err(cause).context("cannot lock the data file"),
    }

    // SQLite creates its `-wal` and `-shm` files next to the canonical path, with the database
    // file's mode.
    let database_path = open_or_create(path)
        .and_then(|_| path.canonicalize())
        .with_context(|| format!("cannot open {}", path.display()))?;
    let database_files =
        ["", "-wal", "-shm", "-journal"].map(|suffix| append_suffix(&database_path, suffix));
    for file in database_files.iter().chain([&lock_path]) {
        restrict_to_owner(file).with_context(|| {
            format!(
                "cannot make {} private to its owner; run Copse as that user, or chown the file",
                file.display()
            )
        })?;
    }
    Ok(lock)
}

/// Creates an empty file at `path`. It is durable before any file that is created later.
pub(crate) fn create_marker(path: &Path) -> Result<()> {
    let directory = create_parent_directory(path)?;
    open_or_create(path)
        .and_then(|_| File::open(directory)?.sync_all())
        .with_context(|| describe_write_failure(directory))
}

pub(crate) fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn create_parent_directory(path: &Path) -> Result<&Path> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_BITS)
        .create(directory)
        .with_context(|| describe_write_failure(directory))?;
    Ok(directory)
}

fn describe_write_failure(directory: &Path) -> String {
    format!("cannot write to the data folder {}", directory.display())
}

fn open_or_create(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(NEW_FILE_MODE)
        .open(path)
}

fn restrict_to_owner(path: &Path) -> io::Result<()> {
    let mode = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        metadata => metadata?.permissions().mode(),
    };
    if mode & GROUP_AND_OTHER_BITS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & OWNER_BITS))
}
