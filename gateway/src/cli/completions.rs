//! `copse completions`: prints a shell completion script.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, error::ExitStatus};

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell to write it for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run_command(args: CompletionsArgs) -> Result<ExitStatus> {
    // `generate` panics on a write error, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "copse", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitStatus::BrokenPipe),
        result => Ok(result.map(ExitStatus::from)?),
    }
}
