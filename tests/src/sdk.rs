//! The SDKs, built as a wheel and an npm tarball, and each installed in an otherwise empty project.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::{ProcessSpec, Server, Token, ensure_installation, get_workspace_root};

/// `uv build` builds the wheel from the source distribution, so it verifies both.
const INSTALL_WHEEL: &str = r#"
uv build --python python3 --out-dir dist "$SOURCE/sdk/python"
uv venv --python python3 .venv
uv pip install --python .venv dist/*.whl"#;

const INSTALL_TARBALL: &str = r#"
export npm_config_audit=false npm_config_fund=false npm_config_prefer_offline=true
project=$PWD
(cd "$SOURCE/sdk/typescript" && npm ci --ignore-scripts && npm pack --pack-destination "$project")
echo '{"private": true, "type": "module"}' >package.json
npm install ./*.tgz"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    Python,
    TypeScript,
}

impl Sdk {
    pub const ALL: [Self; 2] = [Self::Python, Self::TypeScript];

    /// Returns the SDK's directory, relative to the workspace root.
    pub fn get_source_path(self) -> &'static str {
        match self {
            Self::Python => "sdk/python",
            Self::TypeScript => "sdk/typescript",
        }
    }

    /// Returns the directory of the project, which has a `.venv` or a `node_modules` with the
    /// package of the current source.
    pub fn ensure_project(self) -> Result<PathBuf> {
        let (name, script) = match self {
            Self::Python => ("python-sdk", INSTALL_WHEEL),
            Self::TypeScript => ("typescript-sdk", INSTALL_TARBALL),
        };
        ensure_installation(name, &[self.get_source_path()], script)
    }

    /// Returns the spec of the program `path_stem`, with the extension `py` or `ts`, as a host of
    /// `server`. `path_stem` is relative to the workspace root.
    pub fn build_program_spec(self, path_stem: &str, server: &Server) -> Result<ProcessSpec> {
        let project_directory = self.ensure_project()?;
        let source_stem = get_workspace_root().join(path_stem);
        let spec = match self {
            Self::Python => ProcessSpec::from_program(project_directory.join(".venv/bin/python"))
                .arg("-u")
                .arg(source_stem.with_extension("py")),
            Self::TypeScript => {
                // Node.js resolves packages from the program's directory. The rename is atomic,
                // because another test may be starting the same program.
                let program_path = project_directory.join(path_stem).with_extension("ts");
                fs::create_dir_all(program_path.parent().context("path_stem is empty")?)?;
                let program_copy = NamedTempFile::new_in(&project_directory)?;
                fs::copy(source_stem.with_extension("ts"), &program_copy)?;
                program_copy.persist(&program_path)?;
                ProcessSpec::from_program("node").arg(program_path)
            }
        };
        Ok(spec
            .env("COPSE_ADDRESS", server.address.to_string())
            .env("COPSE_TOKEN", Token::new_host().as_str()))
    }
}
