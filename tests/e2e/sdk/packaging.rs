//! Installs each SDK in an empty project, from its built package and from a Git URL, and runs the
//! examples of its page there.

use std::{fs, os::unix::fs::symlink};

use copse_tests::{Sdk, Token, copy_source_files, get_workspace_root};
use tempfile::TempDir;

use crate::doc_runner::DocRunner;

#[tokio::test]
#[ignore = "needs Python, uv and PyPI"]
async fn the_python_examples_run_on_the_wheel() {
    let mut project = Project::new(Sdk::Python).await;
    link_built_package(Sdk::Python, &project.runner).await;
    project.run_examples().await;
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn the_typescript_examples_run_on_the_tarball() {
    let mut project = Project::new(Sdk::TypeScript).await;
    link_built_package(Sdk::TypeScript, &project.runner).await;
    project.run_examples().await;
}

#[tokio::test]
#[ignore = "needs Python, uv and PyPI"]
async fn the_python_examples_run_on_an_installation_from_git() {
    let mut project = Project::new(Sdk::Python).await;
    let commands = "uv venv --seed --python python3 .venv; . .venv/bin/activate; PIP_COMPILE=false";
    project.runner.run_commands(commands).await;
    project.install_from_git().await;
    project.run_examples().await;
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn the_typescript_examples_run_on_an_installation_from_git() {
    let mut project = Project::new(Sdk::TypeScript).await;
    let commands = "npm_config_audit=false npm_config_prefer_offline=true";
    project.runner.run_commands(commands).await;
    project.install_from_git().await;
    project.run_examples().await;
}

/// Makes the shared installation of `sdk`'s built package available to `runner`'s commands.
pub async fn link_built_package(sdk: Sdk, runner: &DocRunner) {
    let name = match sdk {
        Sdk::Python => ".venv",
        Sdk::TypeScript => "node_modules",
    };
    let target_path = sdk.ensure_project().unwrap().join(name);
    symlink(target_path, runner.working_directory.join(name)).unwrap();
    if sdk == Sdk::Python {
        runner.run_commands(". .venv/bin/activate").await;
    }
}

/// An empty project, and a server with a key.
struct Project {
    sdk: Sdk,
    runner: DocRunner,
    page_path: &'static str,
    directory: TempDir,
}

impl Project {
    async fn new(sdk: Sdk) -> Self {
        let (mut runner, directory) = (DocRunner::with_key().await, tempfile::tempdir().unwrap());
        runner.working_directory = directory.path().into();
        runner.run_commands("unset COPSE_KEY PYTHONPATH").await;
        runner.export_variable("COPSE_TOKEN", Token::new_owner().as_str());
        let page_path = match sdk {
            Sdk::Python => "docs/python.md",
            Sdk::TypeScript => {
                let manifest = r#"{"private": true, "type": "module"}"#;
                fs::write(directory.path().join("package.json"), manifest).unwrap();
                "docs/typescript.md"
            }
        };
        Self {
            sdk,
            runner,
            page_path,
            directory,
        }
    }

    /// Runs the page's installation command, on a repository with the working tree's SDK.
    async fn install_from_git(&mut self) {
        let repository = tempfile::tempdir().unwrap();
        let source_paths = [self.sdk.get_source_path(), "package.json", ".gitignore"];
        copy_source_files(&source_paths, repository.path()).unwrap();
        let path = repository.path().display();
        let commands = format!(
            "cd '{path}'; git init --quiet; git add --all
            git -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm SDK"
        );
        self.runner.run_commands(&commands).await;
        self.runner
            .set_placeholder("GIT_URL", format!("file://{path}"));
        self.runner.run_section(self.page_path, "Install").await;
    }

    /// Runs each code block in the SDK's language as a program, and checks its documented output.
    async fn run_examples(&mut self) {
        let (language, extension, interpreter) = match self.sdk {
            Sdk::Python => ("python", "py", "python3"),
            Sdk::TypeScript => ("ts", "ts", "node"),
        };
        let page = fs::read_to_string(get_workspace_root().join(self.page_path)).unwrap();
        let mut shell_blocks = String::new();
        for (index, block) in page.split("```").skip(1).step_by(2).enumerate() {
            let (kind, content) = block.split_once('\n').unwrap();
            if let Some(kind_suffix) = kind.strip_prefix(language) {
                let file_name = format!("example_{index}.{extension}");
                fs::write(self.directory.path().join(&file_name), content).unwrap();
                shell_blocks += &format!("```sh{kind_suffix}\n{interpreter} {file_name}\n```\n");
            } else if kind == "text" {
                shell_blocks += &format!("```{block}```\n");
            }
        }
        let checked_output = self.runner.run_markdown(&shell_blocks).await;
        for expected in ["ALLOW", "DONE", "BOT_NOT_FOUND"] {
            assert!(checked_output.contains(expected), "{checked_output}");
        }
        let host = self.runner.background_processes.last_mut().unwrap();
        assert!(host.terminate().await.unwrap().success(), "{host}");
    }
}
