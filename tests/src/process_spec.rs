//! A process's program, arguments and environment, from which it can be started any number of
//! times.

use std::{
    env,
    ffi::{OsStr, OsString},
    process::Command,
};

use anyhow::Result;

use crate::Binary;

#[derive(Clone, Debug)]
pub struct ProcessSpec {
    /// The program, then its arguments.
    argv: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl ProcessSpec {
    /// Creates a spec that runs the Copse executable `binary`.
    pub fn from_binary(binary: Binary) -> Result<Self> {
        Ok(Self::from_program(binary.get_path()?))
    }

    /// Creates a spec that runs `program`, a path or a name on `PATH`.
    pub fn from_program(program: impl AsRef<OsStr>) -> Self {
        Self {
            argv: vec![program.as_ref().into()],
            variables: Vec::new(),
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.argv
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Replaces the program, and keeps the arguments and environment variables.
    pub fn with_program(mut self, program: impl AsRef<OsStr>) -> Self {
        self.argv[0] = program.as_ref().into();
        self
    }

    /// Prepends a `wrapper` command, such as `["taskset", "-c", "0"]`. The wrapper must keep the
    /// process id.
    pub fn with_wrapper(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.argv
            .splice(..0, wrapper.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub(crate) fn to_command(&self) -> Command {
        let mut command = Command::new(&self.argv[0]);
        // Inherited variables could make a test use the developer's real data or collector.
        remove_variables(&mut command, "COPSE_");
        remove_variables(&mut command, "OTEL_");
        command
            .args(&self.argv[1..])
            .envs(self.variables.iter().cloned());
        command
    }
}

impl std::fmt::Display for ProcessSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.argv.join(OsStr::new(" ")).display().fmt(f)
    }
}

/// Prevents `command` from inheriting the environment variables whose names start with `prefix`.
pub(crate) fn remove_variables(command: &mut Command, prefix: &str) {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(name);
        }
    }
}
