//! Terminal output. Only [`Text`] is printed, so user data cannot inject control sequences.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    ops::Add,
};

use anyhow::Result;
use console::{Style, Term, measure_text_width, truncate_str};
use copse_client::{
    escape::{self, is_terminal_control},
    transcode,
};
use prost::Name;
use serde_json::Value;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const SUCCESS: Style = Style::new().green();
pub const FAILURE: Style = Style::new().red();
pub const WAITING: Style = Style::new().yellow();
pub const ACTIVE: Style = Style::new().cyan();

/// One line of text with its control characters escaped.
#[derive(Clone, Default)]
pub struct Text(String);

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        let mut escaped_text = String::new();
        for c in text.as_ref().replace("\r\n", "\n").chars() {
            match c {
                '\n' | '\t' => escaped_text.push(' '),
                c if is_terminal_control(c) => escaped_text.extend(c.escape_default()),
                c => escaped_text.push(c),
            }
        }
        Self(escaped_text)
    }
}

/// Applies `style`, which takes effect only on a terminal and when `NO_COLOR` is unset.
pub fn apply_style(text: impl Into<Text>, style: Style) -> Text {
    match text.into() {
        Text(text) if text.is_empty() => Text(text),
        Text(text) => Text(style.apply_to(text).to_string()),
    }
}

impl Text {
    /// Truncates the text to the width of `terminal`. Output to a pipe is not truncated.
    pub fn truncate_to_terminal(self, terminal: &Term) -> Self {
        match terminal.size_checked() {
            Some((_, columns)) => Self(truncate_str(&self.0, columns.into(), "…").into()),
            None => self,
        }
    }
}

impl<T: Into<Text>> Add<T> for Text {
    type Output = Self;

    fn add(self, suffix: T) -> Self {
        Self(self.0 + &suffix.into().0)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Splits `text` into lines, and escapes every control character except tabs.
pub fn escape_lines(text: &str) -> impl Iterator<Item = Text> {
    text.lines().map(|line| {
        let parts: Vec<_> = line.split('\t').map(|part| Text::from(part).0).collect();
        Text(parts.join("\t"))
    })
}

/// Returns one line per row, with the cells padded so that the columns align.
pub fn align_columns<const N: usize>(rows: impl IntoIterator<Item = [Text; N]>) -> Vec<Text> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| measure_text_width(&row[column].0));
        cells.max().unwrap_or_default()
    });
    let format_row = |row: &[Text; N]| {
        let mut line = String::new();
        for (Text(cell), width) in row.iter().zip(widths).filter(|(_, width)| *width > 0) {
            line += cell;
            line += &" ".repeat(width - measure_text_width(cell) + 2);
        }
        Text(line.trim_end().into())
    };
    rows.iter().map(format_row).collect()
}

/// Builder for a command's human-readable output: lines for standard output, and hints for standard
/// error.
#[derive(Default)]
#[must_use]
pub struct Page {
    lines: Vec<Text>,
    hints: Vec<Text>,
}

impl Page {
    pub fn from_line(line: impl Into<Text>) -> Self {
        Self::default().with_line(line)
    }

    pub fn with_line(mut self, line: impl Into<Text>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn with_block(mut self, text: &str) -> Self {
        self.lines.extend(escape_lines(text));
        self
    }

    /// Appends a blank line, `heading` and the indented `text`. Does nothing if `text` is empty.
    pub fn with_section(self, heading: &str, text: &str) -> Self {
        if text.is_empty() {
            return self;
        }
        let page = self.with_line("").with_line(apply_style(heading, BOLD));
        let get_indent = |line: &Text| Text::from(if line.0.is_empty() { "" } else { "  " });
        escape_lines(text).fold(page, |page, line| page.with_line(get_indent(&line) + line))
    }

    /// Appends `rows`, each truncated to the terminal's width.
    pub fn with_rows(mut self, rows: impl IntoIterator<Item = Text>) -> Self {
        let terminal = Term::stdout();
        self.lines.extend(
            rows.into_iter()
                .map(|row| row.truncate_to_terminal(&terminal)),
        );
        self
    }

    /// Appends a table, omitting empty columns. Does nothing if `rows` is empty. Put the widest
    /// column last, because a narrow terminal truncates it.
    pub fn with_table<const N: usize>(
        self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [Text; N]>,
    ) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        if rows.is_empty() {
            return self;
        }
        let headings = std::array::from_fn(|column| {
            let is_used = rows.iter().any(|row| !row[column].0.is_empty());
            apply_style(if is_used { headings[column] } else { "" }, DIM)
        });
        self.with_rows(align_columns([headings].into_iter().chain(rows)))
    }

    /// Appends the (label, value) pairs in `fields`, omitting empty values.
    pub fn with_fields<'a>(mut self, fields: impl IntoIterator<Item = (&'a str, Text)>) -> Self {
        let non_empty_fields = fields.into_iter().filter(|(_, value)| !value.0.is_empty());
        self.lines.extend(align_columns(
            non_empty_fields.map(|(label, value)| [apply_style(label, DIM), value]),
        ));
        self
    }

    /// Appends `hint`, a suggested next action. Hints are written to standard error, so they are
    /// not piped.
    pub fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.hints.extend(escape_lines(hint.as_ref()));
        self
    }

    pub fn with_hint_if(self, condition: bool, hint: impl AsRef<str>) -> Self {
        if condition {
            self.with_hint(hint)
        } else {
            self
        }
    }

    /// Appends `hint` if the page has no lines.
    pub fn with_hint_if_empty(self, hint: impl AsRef<str>) -> Self {
        let is_empty = self.lines.is_empty();
        self.with_hint_if(is_empty, hint)
    }

    pub fn print(self) -> Result<()> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        self.lines
            .iter()
            .try_for_each(|line| writeln!(stdout, "{line}"))?;
        stdout.flush()?;
        self.hints.into_iter().for_each(print_stderr);
        Ok(())
    }
}

/// Writes `line` to standard error. A write error is ignored, because it cannot be reported.
pub fn print_stderr(line: impl Into<Text>) {
    let _ = writeln!(io::stderr(), "{}", line.into());
}

/// Converts `message` to the proto3 JSON mapping.
pub fn to_json<M: Name>(message: &M) -> Value {
    transcode::to_json(&transcode::to_dynamic(message))
}

/// Prints `value`, indented on a terminal and otherwise on one line.
pub fn print_json(value: &Value) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let text = format_json(value, stdout.is_terminal());
    Ok(writeln!(stdout, "{text}")?)
}

pub fn format_json(value: &Value, is_indented: bool) -> Text {
    Text(escape::format_json(value, is_indented))
}

/// Quotes `text`, if necessary, as one shell argument for a command that the user may paste.
pub fn quote_shell_argument(text: &str) -> String {
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./".contains(c))
        && !text.is_empty()
    {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_control_characters_are_escaped() {
        let characters: String = ('\0'..='\u{2100}').collect();
        assert!(!Text::from(&characters).0.contains(is_terminal_control));
        assert!(
            escape_lines(&characters)
                .all(|line| !line.0.replace('\t', "").contains(is_terminal_control))
        );
        let Text(json) = format_json(&Value::from(characters.as_str()), true);
        assert!(!json.contains(is_terminal_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), characters);
        assert_eq!(Text::from("a\x1b[2J\r\nb").0, r"a\u{1b}[2J b");
    }

    #[test]
    fn columns_align_by_display_width_for_any_script_or_style() {
        let styled_text = apply_style("ab", FAILURE.force_styling(true));
        let rows = align_columns([["周报".into(), "x".into()], [styled_text, "y".into()]]);
        assert_eq!(rows[0].0, "周报  x");
        assert_eq!(console::strip_ansi_codes(&rows[1].0), "ab    y");
    }
}
