//! The published builds of Cerbos, Restate, DBOS and LangGraph. Their policies and services are in
//! `tests/peers`. The servers listen on loopback, and telemetry is disabled.

mod cerbos;
mod engines;
pub mod langgraph;

use std::{env, path::PathBuf, process::Command, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use copse_tests::get_workspace_root;

pub use self::{cerbos::Cerbos, engines::Engine};

/// Resolves `path` in `tests/peers`. The first call installs the npm packages there.
fn get_installed_path(path: &str) -> Result<PathBuf> {
    static INSTALLED: OnceLock<()> = OnceLock::new();
    let directory = get_workspace_root().join("tests/peers");
    if INSTALLED.get().is_none() {
        let args = ["ci", "--silent", "--ignore-scripts"];
        run_command(Command::new("npm").args(args).current_dir(&directory))?;
        INSTALLED.get_or_init(|| ());
    }
    Ok(directory.join(path))
}

/// Builds the service that Restate calls, in the benchmark's cargo profile, and returns the
/// executable's path.
fn build_restate_service() -> Result<PathBuf> {
    let (profile, profile_directory) = if cfg!(debug_assertions) {
        ("dev", "debug")
    } else {
        ("release", "release")
    };
    let target_directory = env::current_exe()?.with_file_name("../peers");
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--quiet", "--locked", "--profile", profile]);
    cargo.arg("--target-dir").arg(&target_directory);
    run_command(cargo.current_dir(get_installed_path("restate")?))?;
    Ok(target_directory
        .join(profile_directory)
        .join("restate-chain"))
}

fn run_command(command: &mut Command) -> Result<()> {
    let message = format!("{command:?} failed; --no-peers measures Copse alone");
    let status = command.status().context(message.clone())?;
    ensure!(status.success(), message);
    Ok(())
}
