//! Runs the commands in a documentation page, and checks their documented output.
//!
//! | Block | Meaning |
//! |---|---|
//! | `sh` | Runs in the workspace root, and must succeed. Its variables persist for later blocks |
//! | `sh fails` | Like `sh`, but must exit non-zero |
//! | `sh background` | Its last command keeps running in the background. A `copse host` block also runs in the background |
//! | `json` | A subset of the last JSON value that the previous block printed |
//! | `text` | Lines that the previous block printed, in order. `…` is a wildcard |
//! | any other | Ignored |

use std::{env, ffi::OsStr, fs, path::PathBuf};

use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, SIGNING_KEY, Storage, Topology, get_workspace_root,
};
use serde_json::Value;
use tempfile::TempDir;

/// The address in the docs. Tests replace it with their server's address.
const DOCUMENTED_ADDRESS: &str = "127.0.0.1:7070";

/// Runs a page's commands in order, substituting placeholders with values from earlier output.
pub struct DocRunner {
    /// The background processes, oldest first.
    pub background_processes: Vec<Process>,
    pub deployment: Deployment,
    /// The directory in which each block starts.
    pub working_directory: PathBuf,
    placeholders: Vec<(&'static str, String)>,
    /// Holds the shell's variables between blocks, and the hosts' run directories.
    temp_directory: TempDir,
}

impl DocRunner {
    pub async fn new() -> Self {
        Self::from_deployment(Deployment::start_on_sqlite().await.unwrap())
    }

    /// Starts a server that requires tokens, and exports its key to the shell.
    pub async fn with_key() -> Self {
        let deployment =
            Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
        let mut runner = Self::from_deployment(deployment.await.unwrap());
        runner.export_variable("COPSE_KEY", SIGNING_KEY);
        runner
    }

    pub fn from_deployment(deployment: Deployment) -> Self {
        let address = deployment.get_gateway().address.to_string();
        let mut runner = Self {
            background_processes: Vec::new(),
            deployment,
            working_directory: get_workspace_root().into(),
            placeholders: Vec::new(),
            temp_directory: tempfile::tempdir().unwrap(),
        };

        let mut binary_directory = Binary::Copse.get_path().unwrap();
        binary_directory.pop();
        let inherited_path = env::var_os("PATH").unwrap();
        let path = env::join_paths(
            [binary_directory]
                .into_iter()
                .chain(env::split_paths(&inherited_path)),
        );
        runner.export_variable("PATH", path.unwrap());
        runner.export_variable("COPSE_ADDRESS", &address);
        runner.export_variable("COPSE_WORK_DIR", runner.temp_directory.path().join("runs"));
        runner.set_placeholder(DOCUMENTED_ADDRESS, address);
        runner
    }

    /// Sets the environment variable `name` to `value` for every later command.
    pub fn export_variable(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let quoted_value = value.as_ref().to_str().unwrap().replace('\'', r"'\''");
        let previous_script = fs::read_to_string(self.get_variables_path()).unwrap_or_default();
        let script = format!("{previous_script}export {name}='{quoted_value}'\n");
        fs::write(self.get_variables_path(), script).unwrap();
    }

    /// Replaces `placeholder` with `value` in every later command.
    pub fn set_placeholder(&mut self, placeholder: &'static str, value: impl Into<String>) {
        self.placeholders.push((placeholder, value.into()));
    }

    /// Runs the code blocks under the level-2 `heading` of `page_path`. Returns the expected output
    /// that was checked.
    pub async fn run_section(&mut self, page_path: &str, heading: &str) -> String {
        let markdown = fs::read_to_string(get_workspace_root().join(page_path)).unwrap();
        let (_, section) = markdown
            .split_once(&format!("\n## {heading}\n"))
            .unwrap_or_else(|| panic!("no heading {heading:?}"));
        self.run_markdown(section.split("\n## ").next().unwrap())
            .await
    }

    /// Like [`Self::run_section`], for any Markdown, such as a whole page.
    pub async fn run_markdown(&mut self, markdown: &str) -> String {
        let (mut output, mut checked_output) = (String::new(), String::new());
        for block in markdown.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", commands) if commands.starts_with("copse host") => {
                    self.spawn_background(commands)
                }
                ("sh background", commands) => self.spawn_background(commands),
                ("sh fails", commands) => output = self.run_failing_commands(commands).await,
                ("sh", commands) => {
                    output = self.run_commands(commands).await;
                    self.record_ids(&parse_last_json(&output));
                }
                ("json", expected_text) => {
                    let expected = serde_json::from_str(expected_text).unwrap();
                    let response = parse_last_json(&output);
                    assert!(
                        contains_json(&response, &expected),
                        "{output}\nlacks\n{expected_text}"
                    );
                    checked_output += expected_text;
                }
                ("text", expected_text) => {
                    let expected = self.substitute_placeholders(expected_text);
                    assert!(
                        contains_fragments(&output, &expected),
                        "{output}\nlacks\n{expected_text}"
                    );
                    checked_output += expected_text;
                }
                (kind, _) => assert!(!kind.starts_with("sh"), "unknown block type {kind:?}"),
            }
        }
        checked_output
    }

    /// Runs `commands`, asserts that they succeed, and returns their stdout and stderr.
    pub async fn run_commands(&self, commands: &str) -> String {
        let mut shell = self.spawn_shell(commands);
        assert!(shell.wait_for_exit().await.unwrap().success(), "{shell}");
        shell.read_log()
    }

    /// Runs `commands`, asserts that they fail, and returns their stdout and stderr.
    pub async fn run_failing_commands(&self, commands: &str) -> String {
        let mut shell = self.spawn_shell(commands);
        assert!(!shell.wait_for_exit().await.unwrap().success(), "{shell}");
        shell.read_log()
    }

    /// Starts `commands` in a shell, and returns without waiting for its exit.
    pub fn spawn_shell(&self, commands: &str) -> Process {
        let script = format!(
            ". \"$1\"; cd \"$2\"; trap 'export -p >\"$1\"' EXIT; set -a\n{}",
            self.substitute_placeholders(commands)
        );
        let spec = ProcessSpec::from_program("sh")
            .args(["-ec", &script, "sh"])
            .args([&self.get_variables_path(), &self.working_directory]);
        Process::spawn(&spec).unwrap()
    }

    /// Starts `commands` in the background. The last command runs with `exec`, so that it receives
    /// signals and exits with the test.
    fn spawn_background(&mut self, commands: &str) {
        let commands = commands.trim_end().replace("\\\n", "");
        let (setup_commands, last_command) = commands.rsplit_once('\n').unwrap_or(("", &commands));
        // A host must not add worktrees and branches to the repository under test.
        let variable = if self.working_directory == get_workspace_root() {
            "COPSE_WORKSPACE=shared"
        } else {
            ""
        };
        let process = self.spawn_shell(&format!(
            "{setup_commands}\nexec env {variable} {last_command}"
        ));
        self.background_processes.push(process);
    }

    fn record_ids(&mut self, response: &Value) {
        let channel_placeholder = match response.pointer("/channel/parent") {
            None => "ROOT_CHANNEL",
            Some(_) => "CHILD_CHANNEL",
        };
        for (placeholder, pointer) in [
            ("RUN_ID", "/run/id"),
            ("STEP_TOKEN", "/steps/0/token"),
            (channel_placeholder, "/channel/id"),
        ] {
            if let Some(Value::String(value)) = response.pointer(pointer) {
                self.set_placeholder(placeholder, value);
            }
        }
    }

    fn substitute_placeholders(&self, text: &str) -> String {
        let reversed_placeholders = self.placeholders.iter().rev();
        reversed_placeholders.fold(text.to_owned(), |text, (name, value)| {
            text.replace(name, value)
        })
    }

    fn get_variables_path(&self) -> PathBuf {
        self.temp_directory.path().join("variables.sh")
    }
}

/// Returns the last of the JSON values that `output` starts with, or `Value::Null` if there is
/// none.
fn parse_last_json(output: &str) -> Value {
    let values = serde_json::Deserializer::from_str(output).into_iter();
    values.map_while(Result::ok).last().unwrap_or_default()
}

/// Returns whether `expected` is a subset of `actual`. Documentation omits irrelevant fields and
/// items.
fn contains_json(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, expected)| {
                actual
                    .get(name)
                    .is_some_and(|actual| contains_json(actual, expected))
            })
        }
        (Value::Array(actual), Value::Array(expected)) => expected
            .iter()
            .all(|expected| actual.iter().any(|actual| contains_json(actual, expected))),
        _ => actual == expected,
    }
}

/// Returns whether `output` contains the fragments of `expected` in order, with any text between
/// them.
fn contains_fragments(output: &str, expected: &str) -> bool {
    let mut fragments = expected.split(['\n', '…']).map(str::trim);
    let rest = fragments.try_fold(output, |rest, fragment| Some(rest.split_once(fragment)?.1));
    rest.is_some()
}
