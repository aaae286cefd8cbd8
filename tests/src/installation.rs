//! Installs packages once for all tests and the benchmark, in `target/installations`.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{binary::get_profile_directory, get_workspace_root};

/// Returns the directory in which the shell `script` has run. The script runs again, in an empty
/// directory, only if it or a file under `source_paths` has changed. `$SOURCE` has a copy of those
/// files, so that a build writes nothing to the checkout.
pub fn ensure_installation(name: &str, source_paths: &[&str], script: &str) -> Result<PathBuf> {
    let parent_directory = get_profile_directory()?.with_file_name("installations");
    fs::create_dir_all(&parent_directory)?;
    let directory = parent_directory.join(name);
    let lock_file = File::create(directory.with_extension("lock"))?;
    lock_file.lock()?;

    let files = list_source_files(source_paths)?;
    let mut hasher = DefaultHasher::new();
    (&directory, script, &files).hash(&mut hasher);
    for file in &files {
        fs::read(get_workspace_root().join(file))?.hash(&mut hasher);
    }
    let stamp_path = directory.join(format!(".installed-{:016x}", hasher.finish()));
    if stamp_path.exists() {
        return Ok(directory);
    }

    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir(&directory)?;
    let source_directory = tempfile::tempdir()?;
    copy_source_files(source_paths, source_directory.path())?;
    // A download may exceed `WAIT_TIMEOUT`, so this uses `Command` instead of `Process`.
    let output = Command::new("sh")
        .args(["-ec", &format!("exec 2>&1\n{script}")])
        .env("SOURCE", source_directory.path())
        .env("UV_PYTHON_DOWNLOADS", "never")
        .current_dir(&directory)
        .output()?;
    ensure!(
        output.status.success(),
        "the installation {name} failed with {}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stdout)
    );
    File::create(stamp_path)?;
    Ok(directory)
}

/// Copies the checkout's files under `source_paths`, except those that Git ignores, to the same
/// relative paths in `output_directory`.
pub fn copy_source_files(source_paths: &[&str], output_directory: &Path) -> Result<()> {
    for file in list_source_files(source_paths)? {
        let output_path = output_directory.join(&file);
        fs::create_dir_all(output_path.parent().context("a file has no directory")?)?;
        fs::copy(get_workspace_root().join(file), output_path)?;
    }
    Ok(())
}

fn list_source_files(source_paths: &[&str]) -> Result<Vec<PathBuf>> {
    let output = Command::new("git")
        .args(["ls-files", "-z", "--cached", "--others"])
        .args(["--exclude-standard", "--"])
        .args(source_paths)
        .current_dir(get_workspace_root())
        .output()
        .context("cannot run git")?;
    ensure!(
        output.status.success(),
        "git ls-files failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut files: Vec<_> = str::from_utf8(&output.stdout)?
        .split_terminator('\0')
        .map(PathBuf::from)
        .filter(|file| get_workspace_root().join(file).is_file())
        .collect();
    files.sort_unstable();
    Ok(files)
}
