//! The value of `--agent`: a preset's name, a command line, or `NAME=COMMAND`.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::presets::{GENERIC_PRESET, Preset, find_preset};

#[derive(Clone)]
pub struct AgentSpec {
    /// The name by which a node selects the agent.
    pub name: String,
    pub(super) preset: &'static Preset,
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<OsString>,
}

impl AgentSpec {
    /// The command is split as a shell would split it, with no expansion. If `NAME` is a preset's,
    /// the command replaces only that preset's command.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let (name, command) = match (text.split_once('='), find_preset(text)) {
            (_, Some(preset)) => (Some(text), preset.command),
            (Some((name, command)), _) if is_agent_name(name) => (Some(name), command),
            _ => (None, text),
        };
        let words = shlex::split(command).context("the command has an unclosed quote")?;
        let Some((program, arguments)) = words.split_first() else {
            bail!("the command is empty");
        };
        let file_name = program.rsplit('/').next().unwrap_or_default();
        Ok(Self {
            name: name.unwrap_or(file_name).into(),
            preset: name.and_then(find_preset).unwrap_or(&GENERIC_PRESET),
            program: program.into(),
            arguments: arguments.iter().map(Into::into).collect(),
        })
    }

    /// Makes the program, and each argument that starts with `./` or `../`, an absolute path,
    /// because the agent runs in a run's workspace.
    pub(super) fn resolve_paths(mut self) -> Result<Self> {
        let Some(program) = find_program(&self.program) else {
            bail!(
                "the agent {} needs the program {}, which was not found. {}",
                self.name,
                self.program.display(),
                self.preset.install_hint
            );
        };
        self.program = path::absolute(program)?;
        for argument in &mut self.arguments {
            let bytes = argument.as_encoded_bytes();
            if bytes.starts_with(b"./") || bytes.starts_with(b"../") {
                *argument = path::absolute(&*argument)?.into();
            }
        }
        Ok(self)
    }
}

fn is_agent_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

fn find_program(program: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    if program.components().count() > 1 {
        return Some(program.to_owned()).filter(is_executable);
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(is_executable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_applies_only_if_it_is_named() {
        for (text, name, preset, program, argument_count) in [
            ("claude", "claude", "claude", "claude-agent-acp", 0),
            ("gemini", "gemini", "gemini", "gemini", 1),
            ("codex='/my bin/acp' -v", "codex", "codex", "/my bin/acp", 1),
            ("./bin/goose acp --x=y", "goose", "", "./bin/goose", 2),
            ("fast=qwen --acp", "fast", "", "qwen", 1),
            ("gemini --acp", "gemini", "", "gemini", 1),
        ] {
            let spec = AgentSpec::parse(text).unwrap();
            assert_eq!((&*spec.name, spec.preset.name), (name, preset));
            assert_eq!(spec.program, Path::new(program));
            assert_eq!(spec.arguments.len(), argument_count);
        }
        for text in ["", " ", "claude=", "agent 'x"] {
            assert!(AgentSpec::parse(text).is_err(), "{text:?}");
        }
    }
}
