//! The names that a `command` node shares with the hosts that execute it.

pub use crate::reply::{is_name_character, is_same_name};

pub const STDOUT_OUTPUT: &str = "stdout";
pub const EXIT_CODE_OUTPUT: &str = "exit_code";
const INPUT_VARIABLE_PREFIX: &str = "COPSE_INPUT_";

/// Returns the name of the environment variable that holds the input `name`.
pub fn format_input_variable(name: &str) -> String {
    let name = name.to_ascii_uppercase().replace('-', "_");
    format!("{INPUT_VARIABLE_PREFIX}{name}")
}
