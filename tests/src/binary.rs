//! The product's executables, built on first use.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, ensure};

/// Environment variable that names a directory of prebuilt executables. If it is set, nothing is
/// built.
const BIN_DIR_VARIABLE: &str = "COPSE_TEST_BIN_DIR";

/// The executable of `examples/hosts/rust`. A debug build puts it beside the product's executables.
pub const RUST_EXAMPLE_NAME: &str = "copse-example-host";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Copse,
    Tree,
    Workflow,
}

impl Binary {
    pub const ALL: [Self; 3] = [Self::Copse, Self::Tree, Self::Workflow];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Copse => "copse",
            Self::Tree => "copse-tree",
            Self::Workflow => "copse-workflow",
        }
    }

    /// Returns the executable's path. The first call builds all three executables, in the caller's
    /// cargo profile.
    pub fn get_path(self) -> Result<PathBuf> {
        static BIN_DIRECTORY: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
            env::var_os(BIN_DIR_VARIABLE)
                .map_or_else(build_executables, |directory| Ok(directory.into()))
        });
        let directory = BIN_DIRECTORY
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))?;
        Ok(directory.join(self.get_name()))
    }
}

/// Returns the root directory of the cargo workspace.
pub fn get_workspace_root() -> &'static Path {
    let package_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    package_directory.parent().unwrap_or(package_directory)
}

/// Builds the executables and returns their directory. Cargo does not build them for the tests of
/// another package.
fn build_executables() -> Result<PathBuf> {
    let directory = get_profile_directory()?;
    let (target_directory, profile_name) = directory
        .parent()
        .zip(directory.file_name())
        .context("the current executable is not in a cargo target directory")?;
    let profile = if profile_name == "debug" {
        "dev".as_ref()
    } else {
        profile_name
    };

    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(get_workspace_root())
        .args(["build", "--quiet", "--workspace"])
        .args(
            Binary::ALL
                .iter()
                .flat_map(|binary| ["--bin", binary.get_name()]),
        )
        .args(["--profile".as_ref(), profile])
        .args(["--target-dir".as_ref(), target_directory.as_os_str()]);
    if profile == "dev" {
        // Selecting a test enables the features of dev-dependencies, as `cargo test` does. Without
        // it, cargo compiles the workspace a second time.
        cargo.args(["--test", "e2e"]);
        cargo.args(["--bin", RUST_EXAMPLE_NAME]);
    }
    // Build scripts that depend on these variables would rerun if cargo inherited this package's
    // values.
    for prefix in ["CARGO_PKG_", "CARGO_MANIFEST_"] {
        crate::process_spec::remove_variables(&mut cargo, prefix);
    }
    let status = cargo.status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo could not build the executables");
    Ok(directory)
}

/// Returns `target/<profile>`, which contains the current executable directly or, for a test, in
/// `build/<package>/<hash>/out`.
pub(crate) fn get_profile_directory() -> Result<PathBuf> {
    let mut directory = env::current_exe()?;
    let level_count = if directory.pop() && directory.ends_with("out") {
        4
    } else {
        0
    };
    let profile_directory = directory.ancestors().nth(level_count);
    Ok(profile_directory
        .context("the current executable is not in a cargo target directory")?
        .into())
}
