//! Escapes the characters that a terminal would interpret instead of displaying.

use serde_json::Value;

/// Whether `character` is a control character, a line separator or a bidirectional override.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Formats `value` with every terminal control character escaped. JSON itself escapes only U+0000
/// to U+001F.
pub fn format_json(value: &Value, is_indented: bool) -> String {
    let json = if is_indented {
        format!("{value:#}")
    } else {
        value.to_string()
    };
    let mut escaped_json = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_terminal_control(character) {
            escaped_json += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped_json.push(character);
        }
    }
    escaped_json
}
