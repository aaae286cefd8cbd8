//! The `copse` binary. It has no domain logic: that is in the services.
//!
//! ```text
//! serve      `copse serve`: one port, with the services in this process or remote
//! cli        the command line, and every other command
//! api_docs   a test that generates the API reference in `docs/`
//! ```

#[cfg(test)]
mod api_docs;
mod cli;
mod serve;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    copse_host::run_supervisor_if_requested().unwrap_or_else(run_command_line)
}

#[tokio::main]
async fn run_command_line() -> ExitCode {
    let command = cli::parse_command_line(std::env::args_os()).unwrap_or_else(|error| error.exit());
    command.run().await.into()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_server_and_connection_flag_has_an_environment_variable() {
        cli::Cli::command().debug_assert();
        for command in cli::Cli::command().get_subcommands() {
            let is_deployment_command = ["serve", "host", "token"].contains(&command.get_name());
            for flag in command.get_arguments() {
                if is_deployment_command
                    || flag.get_help_heading() == Some(copse_client::CONNECTION_HEADING)
                {
                    let variable = flag.get_env().unwrap_or_default().to_string_lossy();
                    assert!(variable.starts_with("COPSE_"), "{}", flag.get_id());
                }
            }
        }
    }
}
