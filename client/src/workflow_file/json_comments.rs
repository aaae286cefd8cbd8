//! Strips comments from JSON files. JSON is parsed as YAML, which does not accept `//` or `/* */`
//! comments.

/// Replaces `//` and `/* */` comments with spaces, so that all other text keeps its line and
/// column.
pub fn strip_comments(json: &str) -> String {
    let (mut output, mut remaining_text) = (String::with_capacity(json.len()), json);
    while let Some(first_character) = remaining_text.chars().next() {
        let comment_length = match remaining_text.as_bytes() {
            [b'/', b'/', ..] => Some(
                remaining_text
                    .find(['\r', '\n'])
                    .unwrap_or(remaining_text.len()),
            ),
            [b'/', b'*', ..] => Some(
                remaining_text[2..]
                    .find("*/")
                    .map_or(remaining_text.len(), |end| end + 4),
            ),
            _ => None,
        };
        let (token, remainder) =
            remaining_text.split_at(comment_length.unwrap_or_else(|| match first_character {
                '"' | '\'' => get_quoted_length(remaining_text, first_character),
                // An unquoted word is one token, so that the slashes of a URL do not start a comment.
                _ if first_character.is_alphabetic() => get_word_length(remaining_text),
                _ => first_character.len_utf8(),
            }));
        match comment_length {
            Some(_) => output.extend(token.chars().map(|c| if c == '\n' { c } else { ' ' })),
            None => output.push_str(token),
        }
        remaining_text = remainder;
    }
    output
}

fn get_quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            _ if character == quote => return offset + 1,
            _ => {}
        }
    }
    text.len()
}

fn get_word_length(text: &str) -> usize {
    let end = text.find(|c: char| c.is_whitespace() || ",]}\"".contains(c));
    end.unwrap_or(text.len())
}
