//! Reads and validates a command's input from flags, files and standard input.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, IsTerminal, Read, Write},
    path::Path,
};

use copse_core::text::quote_text;
use copse_runtime::MAX_MESSAGE_BYTES;
use tonic::Status;

use super::output::Text;

/// Parses an optional flag, rejecting an empty value. The API treats an empty value as unset, so a
/// script's unset variable would silently select the default.
pub fn parse_non_empty(value: &str) -> Result<String, &'static str> {
    match value.trim() {
        "" => Err("it is empty; give a value, or leave the flag out"),
        _ => Ok(value.into()),
    }
}

/// Rejects duplicate names among `NAME=VALUE` arguments, because one of the values would be lost.
pub fn check_unique_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<(), Status> {
    let mut seen_names = HashSet::new();
    match names
        .into_iter()
        .find(|name| !seen_names.insert(name.to_lowercase()))
    {
        Some(name) => Err(Status::invalid_argument(format!(
            "{} is given twice; keep one",
            quote_text(name)
        ))),
        None => Ok(()),
    }
}

/// Reads the file at `path`, or standard input for `-`. Decodes it as UTF-8, unless a byte order
/// mark indicates UTF-16.
pub fn read_text(path: &Path) -> Result<String, Status> {
    let read_source = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source
            .take(MAX_MESSAGE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!(
                "it is over the limit of {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(io::Error::other("it is not UTF-8; save it as that")),
        }
    };
    read_source().map_err(|cause| {
        Status::invalid_argument(format!("cannot read {}: {cause}", path.display()))
    })
}

/// Reads a one-line secret as [`read_text`] does. Rejects an empty one, which the API would replace
/// with a default.
pub fn read_secret(path: &Path) -> Result<String, Status> {
    match read_text(path)?.trim() {
        "" => Err(Status::invalid_argument(format!(
            "{} is empty",
            path.display()
        ))),
        secret => Ok(secret.into()),
    }
}

/// Prompts for confirmation of an irreversible `action`, unless `is_confirmed` (`--yes`) is true.
/// Fails if a prompt is required and standard input is not a terminal.
pub fn confirm_action(is_confirmed: bool, action: &str) -> anyhow::Result<()> {
    if is_confirmed {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        let message = format!("nobody is at a terminal to confirm; add --yes to {action}");
        return Err(Status::invalid_argument(message).into());
    }
    write!(io::stderr(), "Really {}? [y/N] ", Text::from(action))?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Status::cancelled("not confirmed, so nothing changed").into()),
    }
}
