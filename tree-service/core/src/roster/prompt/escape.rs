//! Escapes user-supplied text for use in a prompt.

use std::{fmt, fmt::Write};

/// Formats text as a single-line JSON string with angle brackets escaped, so that it can neither
/// close the prompt block nor start a rule.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                '\n' => f.write_str("\\n")?,
                _ if needs_escape(c) => {
                    for code_unit in c.encode_utf16(&mut [0; 2]) {
                        write!(f, "\\u{code_unit:04x}")?;
                    }
                }
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

/// Returns whether `c` is an angle bracket, a line break, or an invisible character that reorders
/// or hides text.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '<' | '>' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}'
        )
}
