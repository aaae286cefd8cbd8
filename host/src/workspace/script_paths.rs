//! Keeps the scripts that a command line names reachable when it runs in a workspace.
//!
//! The user wrote the line's relative paths for the host's directory. A path is redirected there
//! only where the shell or a known program reads it, so that no output leaves the workspace.

use std::{ops::Range, path::Path};

use super::file_tree::are_entries_equal;

/// The programs and keywords that are followed by another command.
const COMMAND_PREFIXES: [&str; 25] = [
    "!", "{", "if", "then", "elif", "else", "while", "until", "do", "command", "exec", "env",
    "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "uv", "poetry", "pipenv", "bundle",
    "npx", "go", "run",
];
/// The programs whose first operand is a script, without a version suffix.
const INTERPRETERS: [&str; 18] = [
    ".", "source", "sh", "bash", "dash", "zsh", "fish", "python", "pypy", "node", "deno", "bun",
    "tsx", "ruby", "perl", "php", "lua", "Rscript",
];

/// What the next word of a simple command is.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Program,
    /// An operand of a `COMMAND_PREFIXES` program, which may be a program or a script.
    PrefixOperand,
    Script,
    /// An argument of a script, or of `cat`.
    InputArgument,
    OtherArgument,
}

enum Token {
    /// A word's range, and its value if it has no expansion.
    Word(Range<usize>, Option<String>),
    Separator,
    InputRedirection,
    OutputRedirection,
}

/// Returns `command_line` for a shell in `workspace_directory`. A script resolves in
/// `host_directory` unless the workspace has an identical file, and a script's input file unless
/// the workspace has that path.
pub fn resolve_script_paths(
    command_line: &str,
    host_directory: &Path,
    workspace_directory: &Path,
) -> String {
    let Some(directory) = host_directory
        .to_str()
        .filter(|_| host_directory != workspace_directory)
    else {
        return command_line.into();
    };
    let is_host_file =
        |path: &str| Path::new(path).is_relative() && host_directory.join(path).is_file();
    let is_host_script = |path: &str| {
        is_host_file(path)
            && !are_entries_equal(&host_directory.join(path), &workspace_directory.join(path))
                .unwrap_or(false)
    };
    let is_host_input = |path: &str| is_host_file(path) && !workspace_directory.join(path).exists();

    let quoted_directory = format!("'{}'/", directory.replace('\'', r"'\''"));
    let (mut result, mut copied_bytes) = (String::new(), 0);
    let (mut position, mut redirection) = (Position::Program, None);
    for token in tokenize_line(command_line) {
        let (range, value) = match token {
            Token::Word(range, value) => (range, value.unwrap_or_default()),
            Token::Separator => {
                position = Position::Program;
                continue;
            }
            Token::InputRedirection | Token::OutputRedirection => {
                redirection = Some(token);
                continue;
            }
        };
        let is_program = matches!(position, Position::Program | Position::PrefixOperand);
        let is_redirected = match (redirection.take(), position) {
            (Some(Token::InputRedirection), _) | (None, Position::InputArgument) => {
                is_host_input(&value)
            }
            (Some(_), _) | (None, Position::OtherArgument) => false,
            _ if is_program && is_assignment(&command_line[range.clone()]) => false,
            // Later paths are relative to another directory.
            _ if is_program && value == "cd" => break,
            _ => {
                let is_script =
                    is_host_file(&value) && (position != Position::Program || value.contains('/'));
                let next_position = find_next_position(position, &value, is_script);
                let is_keyword = COMMAND_PREFIXES.contains(&value.as_str());
                position = next_position;
                is_script && !is_keyword && is_host_script(&value)
            }
        };
        if is_redirected {
            result.push_str(&command_line[copied_bytes..range.start]);
            result.push_str(&quoted_directory);
            copied_bytes = range.start;
        }
    }
    result + &command_line[copied_bytes..]
}

/// Returns the position that follows the word `value`, which is a program or a script.
fn find_next_position(position: Position, value: &str, is_script: bool) -> Position {
    let name = value.rsplit('/').next().unwrap_or(value);
    let unversioned_name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_option = value.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    if INTERPRETERS.contains(&name) || INTERPRETERS.contains(&unversioned_name) {
        Position::Script
    } else if position != Position::Script && COMMAND_PREFIXES.contains(&value) {
        Position::PrefixOperand
    } else if is_script || name == "cat" {
        Position::InputArgument
    } else if position == Position::Script && matches!(value, "-c" | "-e" | "-m") {
        Position::OtherArgument
    } else if position != Position::Program && (is_option || value == "run") {
        position
    } else {
        Position::OtherArgument
    }
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=')
        .is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

/// Splits a shell command line into tokens. Stops at a here-document, whose text is not code.
fn tokenize_line(line: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut index = 0;
    while let Some(character) = line[index..].chars().next() {
        let rest = &line[index..];
        let mut length = 1;
        match character {
            ' ' | '\t' => {}
            '\\' if rest.starts_with("\\\n") => length = 2,
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '\n' | ';' | '&' | '|' | '(' | ')' | '`' => tokens.push(Token::Separator),
            '<' if rest.starts_with("<<") => break,
            '<' | '>' => {
                let is_input = character == '<' && !rest[1..].starts_with(['>', '&']);
                length += usize::from(rest[1..].starts_with(['>', '&', '|']));
                tokens.push(if is_input {
                    Token::InputRedirection
                } else {
                    Token::OutputRedirection
                });
            }
            _ => {
                let value;
                (length, value) = read_word(rest);
                tokens.push(Token::Word(index..index + length, value));
            }
        }
        index += length;
    }
    tokens
}

/// Returns the length of the word at the start of `text`, and its value if it has no expansion.
fn read_word(text: &str) -> (usize, Option<String>) {
    let (mut value, mut is_literal, mut open_quote) = (String::new(), true, None);
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match (open_quote, character) {
            (Some(quote), _) if character == quote => open_quote = None,
            (Some('\''), _) => value.push(character),
            (_, '\\') => value.extend(characters.next().map(|(_, escaped)| escaped)),
            (None, '\'' | '"') => open_quote = Some(character),
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`' | '<' | '>') => {
                return (index, is_literal.then_some(value));
            }
            (_, '$' | '`') | (None, '*' | '?' | '[' | '~') => is_literal = false,
            _ => value.push(character),
        }
    }
    (text.len(), is_literal.then_some(value))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn scripts_and_their_inputs_resolve_in_the_host_directory_but_outputs_do_not() {
        let (host, workspace) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for name in [
            "new.sh",
            "my agent",
            "agent.py",
            "prompt.md",
            "same.sh",
            "edited.sh",
            "echo",
        ] {
            fs::write(host.path().join(name), "host").unwrap();
        }
        fs::write(workspace.path().join("same.sh"), "host").unwrap();
        fs::write(workspace.path().join("edited.sh"), "workspace").unwrap();
        // `@` marks where the host's directory is inserted.
        for expected in [
            "@./new.sh",
            "@./new.sh --prompt @prompt.md edited.sh \"$COPSE_MODEL\" >prompt.md 2>&1",
            "@'./my agent' a",
            "A=1 B=\"$C\" timeout -k 5 600 @./edited.sh | tee prompt.md",
            "python3.13 -u @agent.py; uv run @agent.py; deno run -A @agent.py",
            "if true; then . @./new.sh; fi",
            "cat @prompt.md - | llm <@prompt.md",
            "./same.sh @prompt.md && ./missing.sh",
            "echo ./new.sh >>prompt.md # ./new.sh",
            "git add prompt.md; rm new.sh; python -m agent.py; timeout 5 rm new.sh",
            "cd sub && ./new.sh",
            "sh <<END\n./new.sh\nEND",
            "é 'unterminated \\",
        ] {
            let actual =
                resolve_script_paths(&expected.replace('@', ""), host.path(), workspace.path());
            assert_eq!(
                actual,
                expected.replace('@', &format!("'{}'/", host.path().display()))
            );
        }
    }
}
