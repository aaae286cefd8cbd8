//! Recognizes shell commands that change no file. Anything that it cannot parse is rejected.

use std::{iter::Peekable, str::Chars};

/// For the agent's instructions and for denials.
pub const READ_ONLY_COMMANDS: &str = "cat, head, tail, nl, wc, ls, pwd, echo, diff, grep, rg, find, \
    `sed -n 1,9p`, and git status, diff, log, show, blame, ls-files, rev-parse and merge-base, \
    with no `cd`, redirection or substitution";

#[derive(Default)]
struct SimpleCommand {
    words: Vec<String>,
    /// A glob can expand to a file name that is parsed as an option.
    has_glob: bool,
}

pub fn is_read_only_command(command_line: &str) -> bool {
    split_commands(command_line).is_some_and(|commands| commands.iter().all(is_read_only))
}

fn is_read_only(command: &SimpleCommand) -> bool {
    let words: Vec<_> = command.words.iter().map(String::as_str).collect();
    let has_option = |prefixes: &[&str]| {
        let mut options = words.iter().filter(|word| **word != "--oneline");
        options.any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
    };
    match words[..] {
        [] => true,
        [
            "cat" | "head" | "tail" | "nl" | "wc" | "ls" | "pwd" | "echo" | "diff" | "grep",
            ..,
        ] => true,
        _ if command.has_glob => false,
        ["rg", ..] => !has_option(&["--pre", "--hostname-bin"]),
        ["find", ..] => !has_option(&["-exec", "-ok", "-delete", "-fprint", "-fls"]),
        ["sed", "-n", script, ref files @ ..] => {
            let is_line_range = |range: &str| range.chars().all(|c| c.is_ascii_digit() || c == ',');
            script.strip_suffix('p').is_some_and(is_line_range)
                && !files.iter().any(|file| file.starts_with('-'))
        }
        ["git", "--no-pager", subcommand, ..] | ["git", subcommand, ..] => {
            // Git accepts abbreviations of `--output`.
            !has_option(&["--o"])
                && matches!(
                    subcommand,
                    "status"
                        | "diff"
                        | "log"
                        | "show"
                        | "blame"
                        | "ls-files"
                        | "rev-parse"
                        | "merge-base"
                )
        }
        _ => false,
    }
}

/// Splits a list of pipelines into commands. Returns `None` for any other shell syntax.
fn split_commands(command_line: &str) -> Option<Vec<SimpleCommand>> {
    let command_line = command_line
        .replace(" 2>/dev/null ", " ")
        .replace(" 2>&1 ", " ");
    let command_line = command_line
        .trim_end_matches(" 2>/dev/null")
        .trim_end_matches(" 2>&1");
    let mut commands = vec![SimpleCommand::default()];
    let mut word: Option<String> = None;
    let mut chars = command_line.chars().peekable();
    while let Some(c) = chars.next() {
        let command = commands.last_mut()?;
        match c {
            ' ' | '\t' => command.words.extend(word.take()),
            '|' | ';' | '\n' | '&' => {
                if c == '&' {
                    chars.next_if_eq(&'&')?;
                }
                command.words.extend(word.take());
                commands.push(SimpleCommand::default());
            }
            '\'' | '"' => read_quoted(c, &mut chars, word.get_or_insert_default())?,
            // zsh expands `=name`.
            '=' if word.is_none() => return None,
            _ if c.is_alphanumeric() || "-_./=:,~^@%+*?".contains(c) => {
                command.has_glob |= matches!(c, '*' | '?');
                word.get_or_insert_default().push(c);
            }
            _ => return None,
        }
    }
    commands.last_mut()?.words.extend(word);
    Some(commands)
}

fn read_quoted(quote: char, chars: &mut Peekable<Chars>, word: &mut String) -> Option<()> {
    loop {
        match chars.next()? {
            c if c == quote => return Some(()),
            '$' | '`' if quote == '"' => return None,
            // Shells differ on these escapes.
            '\\' if matches!(chars.peek(), Some('"' | '\'' | '\\' | '\n')) => return None,
            c => word.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_inspection_commands_are_read_only() {
        for command in [
            "git diff main...HEAD -- src | head -200",
            "git --no-pager log --oneline -5 && git status --short",
            "nl -ba src/a.rs | sed -n '10,40p'",
            r#"grep -rn "fn (a\|b)" src 2>/dev/null || ls *.md"#,
            "rg -n 'a|b; $(c)' . 2>&1",
            "find . -name '*.rs'",
        ] {
            assert!(is_read_only_command(command), "{command}");
        }
    }

    #[test]
    fn commands_that_can_write_or_run_a_program_are_not() {
        for command in [
            "touch a",
            "ls; touch a",
            "ls\ntouch a",
            "ls & touch a",
            "echo a > b",
            "ls 2>/dev/nullx",
            "cat $(touch a)",
            "cat \"`touch a`\"",
            "cat <(touch a)",
            r#"echo "\""; touch a; echo "\"""#,
            "echo 'a",
            "A=b ls",
            "git commit",
            "git -c core.pager=sh log",
            "git diff '--out'put=a",
            "git diff *",
            "rg --pre=sh a",
            "find . -delete",
            "sed -n 1p -i a",
            "sed -n 'w p' a",
        ] {
            assert!(!is_read_only_command(command), "{command}");
        }
    }
}
