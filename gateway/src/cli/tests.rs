use clap::{Command, CommandFactory};

use super::Cli;

fn list_commands_recursively(command: &Command) -> Vec<&Command> {
    let descendants = command
        .get_subcommands()
        .flat_map(list_commands_recursively);
    [command].into_iter().chain(descendants).collect()
}

/// Splits `example` into arguments as a shell does, up to any pipe or redirection.
fn split_shell_arguments(example: &str) -> Vec<String> {
    let command = example.split(" > ").next().unwrap();
    let command = command.split(" | ").next().unwrap();
    let output = std::process::Command::new("sh")
        .args(["-fc", &format!(r"printf '%s\0' {command}")])
        .output()
        .unwrap();
    let words = String::from_utf8(output.stdout).unwrap();
    words.split_terminator('\0').map(Into::into).collect()
}

#[test]
fn every_command_has_examples_that_parse() {
    for command in list_commands_recursively(&Cli::command()) {
        let help = command.get_after_help().map(ToString::to_string);
        let help = help.unwrap_or_else(|| panic!("`{command}` has no examples"));
        let mut has_matching_example = false;
        for example in help.lines().skip(1) {
            let words = split_shell_arguments(example);
            has_matching_example |= words.iter().any(|word| word == command.get_name());
            if let Err(error) = super::parse_command_line(words.into_iter().map(Into::into)) {
                panic!("{example}\n{error}");
            }
        }
        assert!(has_matching_example, "{help}");
    }
}

#[test]
fn every_argument_has_help_text() {
    for command in list_commands_recursively(&Cli::command()) {
        for argument in command.get_arguments() {
            assert!(
                argument.get_help().is_some(),
                "{command} {}",
                argument.get_id()
            );
        }
    }
}
