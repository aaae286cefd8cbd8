//! The layout of the work directory, and the locks that let several processes share it.
//!
//! ```text
//! <root>/.root-id        identifies this work directory
//! <root>/<id>/           `$COPSE_RUN_DIR`; `<id>` is the origin run id
//! <root>/<id>.worktree/  the Git worktree, or a delegated task's copy of a shared directory
//! <root>/.<id>.json      the `RunRecord`; without one, the files never expire
//! <root>/.<id>.state/    the `Manifest`, the lock files, and the records of merges and executors
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const ROOT_ID_FILE: &str = ".root-id";

pub struct WorkDirectory {
    root: PathBuf,
}

impl WorkDirectory {
    /// Creates the `root` directory eagerly, so that a host without write access fails before it
    /// accepts a step.
    pub fn create(root: Option<PathBuf>) -> Result<Self> {
        let root = root
            .or_else(|| Some(dirs::data_local_dir()?.join("copse/runs")))
            .context("this user has no data directory; name a directory with --work-dir")?;
        let root = path::absolute(root)?;
        let is_new = !root.exists();
        create_private_directory(&root)?;
        let is_in_repository = || root.ancestors().any(|path| path.join(".git").exists());
        if is_new && is_in_repository() {
            write_atomically(&root.join(".gitignore"), b"*\n")?;
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the random id that is stored in the directory, and creates it if it is missing.
    pub fn load_id(&self) -> Result<String> {
        let path = self.root.join(ROOT_ID_FILE);
        let load_or_create = || -> io::Result<String> {
            if !path.exists() {
                create_private_directory(&self.root).map_err(io::Error::other)?;
                let mut file = NamedTempFile::new_in(&self.root)?;
                writeln!(file, "{:032x}", fastrand::u128(..))?;
                file.as_file().sync_all()?;
                match file.persist_noclobber(&path) {
                    Err(error) if error.error.kind() != ErrorKind::AlreadyExists => {
                        return Err(error.error);
                    }
                    _ => {}
                }
            }
            fs::read_to_string(&path)
        };
        load_or_create().with_context(|| format!("cannot write {}; see --work-dir", path.display()))
    }

    /// Returns the paths of `origin_run_id`. The id comes from the network and names directories
    /// that are later deleted, so it must be a plain file name.
    pub fn get_paths(&self, origin_run_id: &str) -> Result<WorkspacePaths> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        ensure!(
            !origin_run_id.is_empty() && origin_run_id.chars().all(is_plain),
            "the run id {origin_run_id:?} is not a valid directory name"
        );
        Ok(WorkspacePaths {
            id: origin_run_id.into(),
            run_directory: self.root.join(origin_run_id),
            tree_directory: self.root.join(format!("{origin_run_id}.worktree")),
            record_file: self.root.join(format!(".{origin_run_id}.json")),
            state_directory: self.root.join(format!(".{origin_run_id}.state")),
        })
    }

    /// Lists the workspaces that have a `RunRecord`.
    pub fn list_recorded_workspaces(&self) -> io::Result<Vec<WorkspacePaths>> {
        let mut workspaces = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let name = entry?.file_name();
            let id = name
                .to_str()
                .and_then(|name| name.strip_prefix('.')?.strip_suffix(".json"));
            workspaces.extend(id.and_then(|id| self.get_paths(id).ok()));
        }
        Ok(workspaces)
    }
}

/// The files of one workspace. None of them need exist.
#[derive(Clone)]
pub struct WorkspacePaths {
    /// The origin run id.
    pub id: String,
    pub run_directory: PathBuf,
    pub tree_directory: PathBuf,
    pub record_file: PathBuf,
    pub state_directory: PathBuf,
}

impl WorkspacePaths {
    /// Acquires the shared usage lock, which prevents the workspace's deletion.
    pub fn acquire_usage_lock(&self) -> Result<FileLock> {
        self.lock_state_directory(File::lock_shared)
    }

    /// Acquires the usage lock exclusively, after all steps have released it.
    pub fn acquire_exclusive_lock(&self) -> Result<FileLock> {
        self.lock_state_directory(File::lock)
    }

    /// Like [`Self::acquire_exclusive_lock`], and returns `None` if the lock is held.
    pub fn try_acquire_exclusive_lock(&self) -> Result<Option<FileLock>> {
        match self.lock_state_directory(|file| Ok(file.try_lock()?)) {
            Err(error) if is_would_block(&error) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Acquires the lock that serializes changes to the manifest among the holders of the usage
    /// lock.
    pub fn acquire_manifest_lock(&self) -> Result<FileLock> {
        let path = self.state_directory.join("manifest.lock");
        File::create(&path)
            .and_then(|file| file.lock().map(|()| FileLock(file)))
            .with_context(|| format!("cannot lock {}", path.display()))
    }

    /// Acquires the lock that each attempt of one step holds until its processes have exited.
    /// Returns `None` if it is held. The caller must hold the usage lock.
    pub fn try_acquire_step_lock(&self, run_id: &str, node_id: &str) -> Result<Option<StepLock>> {
        let name = hash_parts(&[run_id.as_bytes(), node_id.as_bytes()]);
        let path = self.state_directory.join(format!("step-{name}.lock"));
        let try_acquire = || -> io::Result<Option<StepLock>> {
            let file = File::create(&path)?;
            match file.try_lock() {
                Ok(()) if is_same_file(&file, &path)? => Ok(Some(StepLock {
                    path: path.clone(),
                    _lock: FileLock(file),
                })),
                Ok(()) | Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        try_acquire().with_context(|| format!("cannot lock {}", path.display()))
    }

    /// Deletes the record and the state directory. The caller must hold the exclusive lock.
    pub fn delete_state(&self) -> Result<()> {
        ignore_not_found(fs::remove_file(&self.record_file))
            .with_context(|| format!("cannot delete {}", self.record_file.display()))?;
        // The rename is atomic, so no other process can create the directory's files during the
        // deletion.
        let trash_directory = self.state_directory.with_extension("deleted");
        delete_directory(&trash_directory)?;
        fs::rename(&self.state_directory, &trash_directory)
            .with_context(|| format!("cannot delete {}", self.state_directory.display()))?;
        delete_directory(&trash_directory)
    }

    fn lock_state_directory(&self, lock: fn(&File) -> io::Result<()>) -> Result<FileLock> {
        let path = &self.state_directory;
        loop {
            create_private_directory(path)?;
            match FileLock::acquire(path, lock) {
                // Another process deleted the directory before the lock was granted.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => return result.with_context(|| format!("cannot lock {}", path.display())),
            }
        }
    }
}

/// An advisory lock on a file or directory, released on drop.
pub struct FileLock(File);

impl FileLock {
    /// Fails with `NotFound` if `path` was deleted or replaced before `lock` returned.
    pub fn acquire(path: &Path, lock: fn(&File) -> io::Result<()>) -> io::Result<Self> {
        let file = File::open(path)?;
        lock(&file)?;
        let lock = Self(file);
        if !is_same_file(&lock.0, path)? {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(lock)
    }
}

impl Drop for FileLock {
    /// Unlocks explicitly. Closing the file is insufficient, because a forked child holds a copy of
    /// the descriptor until its `exec`.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A lock whose file is deleted on drop.
pub struct StepLock {
    path: PathBuf,
    _lock: FileLock,
}

impl Drop for StepLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn is_would_block(error: &anyhow::Error) -> bool {
    let io_error = error.downcast_ref::<io::Error>();
    io_error.is_some_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn is_same_file(file: &File, path: &Path) -> io::Result<bool> {
    let metadata = ignore_not_found(fs::metadata(path))?;
    Ok(metadata.map(|metadata| metadata.ino()) == Some(file.metadata()?.ino()))
}

/// Returns a 64-bit hash of `parts` in hexadecimal, which is the same in every release.
pub fn hash_parts(parts: &[&[u8]]) -> String {
    let digest = Sha256::digest(parts.join(&0));
    digest[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn create_private_directory(directory: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .with_context(|| format!("cannot create {}; see --work-dir", directory.display()))
}

/// Deletes `directory` with its files, if it exists.
pub fn delete_directory(directory: &Path) -> Result<()> {
    ignore_not_found(fs::remove_dir_all(directory))
        .with_context(|| format!("cannot delete {}", directory.display()))?;
    Ok(())
}

/// Returns the JSON value in `path`, or `None` if the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read_value = || -> io::Result<_> {
        let bytes = ignore_not_found(fs::read(path))?;
        Ok(bytes
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?)
    };
    read_value().with_context(|| format!("cannot read {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, &serde_json::to_vec(value)?)
}

fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write_file = || -> io::Result<()> {
        let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))
}
