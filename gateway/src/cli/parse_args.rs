//! Parses the command line into a [`Cli`]. Unlike plain clap, it accepts shared flags before the
//! subcommand, and corrects the usage line of an error.

use std::ffi::OsString;

use clap::{Args, Command, CommandFactory, Error, Parser};

use super::{Cli, connection::SharedArgs};

/// Parses `arguments`, whose first item is the program name.
pub fn parse_command_line(arguments: impl IntoIterator<Item = OsString>) -> Result<Cli, Error> {
    let arguments = move_subcommand_first(arguments.into_iter().collect());
    Cli::try_parse_from(&arguments).map_err(|error| {
        if !error.use_stderr() {
            return error;
        }
        let mut command = Cli::command();
        command.build();
        let retry_result = override_usage_lines(command).try_get_matches_from(&arguments);
        retry_result.err().unwrap_or(error)
    })
}

/// Moves the shared flags that precede the subcommand to directly after it. They cannot be global
/// flags, because `serve` and `completions` do not accept them.
fn move_subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let shared_command = SharedArgs::augment_args(Command::new("shared"));
    let count_flag_arguments = |argument: &OsString| {
        let argument = argument.to_string_lossy();
        let argument = argument.strip_prefix("--")?;
        let name = argument.split('=').next()?;
        let flag = shared_command
            .get_arguments()
            .find(|flag| flag.get_long() == Some(name))?;
        Some(1 + usize::from(flag.get_action().takes_values() && name == argument))
    };
    let mut command_index = 1;
    while let Some(argument_count) = arguments.get(command_index).and_then(count_flag_arguments) {
        command_index += argument_count;
    }
    if let Some(leading_arguments) = arguments.get_mut(1..=command_index) {
        leading_arguments.rotate_right(1);
    }
    arguments
}

/// Overrides the usage line of `command` and its subcommands. Otherwise clap's errors list a flag
/// as required if its environment variable is set.
fn override_usage_lines(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    command
        .override_usage(usage.trim_start_matches("Usage: ").to_owned())
        .mut_subcommands(override_usage_lines)
}
