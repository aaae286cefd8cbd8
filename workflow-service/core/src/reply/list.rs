//! Parses the list of a `for_each` node: a JSON array, or one item per line.

use copse_core::text::quote_text;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

pub const MAX_LIST_ITEMS: usize = 10_000;
/// What a model writes in place of a list that has no items.
const EMPTY_LIST_TEXTS: [&str; 6] = ["none", "n/a", "null", "nothing", "empty", "no items"];
const NEGATIVE_PREFIXES: [&str; 5] = ["no ", "none ", "nothing ", "there are no ", "i found no "];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListFormat {
    /// Written by a model or a person, so it may be Markdown.
    Written,
    /// Printed by a command, so each line is an item as it is.
    CommandOutput,
}

/// Appends the items of `list` to `items`. An error completes a sentence whose subject is the list.
pub fn append_list_items(
    items: &mut Vec<String>,
    list: &str,
    format: ListFormat,
) -> Result<(), String> {
    let list = list.trim_start_matches('\u{feff}');
    items.extend(match format {
        ListFormat::Written => parse_written_list(list)?,
        ListFormat::CommandOutput => parse_output(list),
    });
    if items.len() > MAX_LIST_ITEMS {
        let item_count = items.len();
        return Err(format!(
            "has {item_count} items; the limit is {MAX_LIST_ITEMS}"
        ));
    }
    Ok(())
}

fn parse_output(output: &str) -> Vec<String> {
    if output.contains('\0') {
        let items = output.split('\0').filter(|item| !item.trim().is_empty());
        return items.map(String::from).collect();
    }
    if serde_json::from_str::<Vec<IgnoredAny>>(output).is_ok()
        && let Some(items) = parse_array(output.trim())
    {
        return items;
    }
    let lines = output.lines().filter(|line| !line.trim().is_empty());
    // JSON Lines of strings resemble quoted paths, and are kept as they are.
    let is_json = |line: &str| serde_json::from_str::<IgnoredAny>(line).is_ok();
    if lines.clone().all(is_json) {
        return lines.map(String::from).collect();
    }
    lines
        .map(|line| unquote_git_path(line).unwrap_or_else(|| line.into()))
        .collect()
}

/// Decodes a path that Git printed with C-style quoting, such as `"\303\251.py"` for `é.py`. Returns
/// `None` if `line` has no escape sequence or an invalid one, or if the path is not UTF-8.
fn unquote_git_path(line: &str) -> Option<String> {
    let content = line.strip_prefix('"')?.strip_suffix('"')?;
    let (mut bytes, mut path) = (content.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        path.push(match byte {
            b'"' => return None,
            b'\\' => match bytes.next()? {
                escaped @ (b'"' | b'\\') => escaped,
                b't' => b'\t',
                b'n' => b'\n',
                b'r' => b'\r',
                digit @ b'0'..=b'3' => {
                    let digits = [digit, bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                _ => return None,
            },
            _ => byte,
        });
    }
    String::from_utf8(path).ok().filter(|path| path != content)
}

fn parse_written_list(list: &str) -> Result<Vec<String>, String> {
    let list = find_fenced_block(list).unwrap_or(list).trim_end();
    let bare_text = list.trim_matches(|c: char| c.is_whitespace() || "()*_`.-".contains(c));
    if EMPTY_LIST_TEXTS
        .iter()
        .any(|text| text.eq_ignore_ascii_case(bare_text))
    {
        return Ok(Vec::new());
    }
    if is_negative_sentence(list.trim()) {
        return Err(format!(
            "is the sentence {}, which may be one item or mean that there is none; give a JSON array",
            quote_text(list.trim())
        ));
    }
    let indented_list = strip_introduction(list.trim_start_matches(['\r', '\n']));
    let list = indented_list.trim_start();
    if let Some(items) = parse_array(strip_code_span(list)).or_else(|| parse_wrapped_array(list)) {
        return Ok(items);
    }
    if let Some(items) = parse_array_in_prose(list) {
        return Ok(items);
    }
    // Splitting a truncated or malformed JSON value into lines would start runs on fragments.
    let first_line = list.lines().next().unwrap_or_default().trim_end();
    let is_fragment = first_line.strip_prefix(['[', '{']).is_some_and(|rest| {
        (rest.is_empty() || rest.trim_start().starts_with(['"', '\'', '{']))
            && serde_json::from_str::<IgnoredAny>(first_line).is_err()
    });
    if is_fragment {
        return Err("starts like JSON, but is not a complete array".into());
    }
    Ok(parse_lines(indented_list))
}

/// Returns whether `text` is one line such as `No files need review.`
fn is_negative_sentence(text: &str) -> bool {
    let has_prefix = |prefix: &&str| {
        text.get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    text.ends_with('.') && !text.contains(['\n', '[']) && NEGATIVE_PREFIXES.iter().any(has_prefix)
}

/// Returns the content of the only fenced block in `text`, unless it is part of a list item.
fn find_fenced_block(text: &str) -> Option<&str> {
    let (mut fences, mut offset) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~") {
            fences.push((offset, offset + line.len()));
        } else if fences.len() != 1 && strip_marker(line).is_some() {
            return None;
        }
        offset += line.len();
    }
    match fences[..] {
        [(_, start), (end, _)] => Some(&text[start..end]),
        _ => None,
    }
}

/// Returns `list` without a first line such as `Here are the files:`, unless later lines end with a
/// colon too.
fn strip_introduction(list: &str) -> &str {
    let is_introduction = |line: &str| line.trim_end_matches([' ', '\r', '*']).ends_with(':');
    match list.split_once('\n') {
        Some((line, rest))
            if is_introduction(line)
                && strip_marker(line).is_none()
                && !rest.lines().any(is_introduction) =>
        {
            rest
        }
        _ => list,
    }
}

/// Parses an array that is followed by nothing, or by a paragraph of prose. It may have a trailing
/// comma, and single-quoted or unquoted strings. A string is unescaped, and any other element keeps
/// its text, so that `3.10` does not become `3.1`.
fn parse_array(text: &str) -> Option<Vec<String>> {
    let (mut rest, mut items) = (text.strip_prefix('[')?.trim_start(), Vec::new());
    while !rest.starts_with(']') {
        let (item, tail) = split_element(rest)?;
        items.push(item);
        rest = match tail.trim_start() {
            tail if tail.starts_with(']') => tail,
            tail => tail.strip_prefix(',')?.trim_start(),
        };
    }
    let mut later_lines = rest[1..].lines().map(str::trim);
    let is_followed_by_blank = later_lines.by_ref().take(2).all(str::is_empty);
    (is_followed_by_blank && !later_lines.any(|line| line.starts_with('['))).then_some(items)
}

/// Parses the only JSON array of strings in `text`, if it starts a line or follows a colon, it ends
/// its line, and every other line is a sentence.
fn parse_array_in_prose(text: &str) -> Option<Vec<String>> {
    let (prefix, rest) = text.split_at(text.find('[')?);
    let mut arrays = Deserializer::from_str(rest).into_iter::<Vec<String>>();
    let items = arrays.next()?.ok()?;
    let suffix = &rest[arrays.byte_offset()..];
    let is_delimited = (prefix.is_empty() || prefix.trim_end_matches(' ').ends_with(['\n', ':']))
        && suffix.lines().next().unwrap_or_default().trim().is_empty();
    let mut other_lines = prefix.lines().chain(suffix.lines());
    let is_only_list = !suffix.contains('[')
        && other_lines.all(|line| line.trim().is_empty() || is_sentence(line));
    (is_delimited && is_only_list).then_some(items)
}

/// Whether `line` is a label that ends with a colon, or several words that end as a sentence does.
fn is_sentence(line: &str) -> bool {
    let line = line.trim();
    strip_marker(line).is_none()
        && (line.ends_with(':') || (line.contains(' ') && line.ends_with(['.', '!', '?'])))
}

/// Returns the only paragraph of `lines` that has no sentence, if it has several lines and all other
/// lines are sentences. Otherwise returns `lines`.
fn strip_surrounding_prose<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let mut paragraphs = lines
        .split(|line| line.trim().is_empty())
        .filter(|paragraph| !paragraph.iter().all(|line| is_sentence(line)));
    match (paragraphs.next(), paragraphs.next()) {
        (Some(list), None) if list.len() > 1 && !list.iter().any(|line| is_sentence(line)) => list,
        _ => lines,
    }
}

/// Returns the first element of the array remainder `text`, and the text after it.
fn split_element(text: &str) -> Option<(String, &str)> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if let Some(Ok(_)) = values.next()
        && let (json, tail) = text.split_at(values.byte_offset())
        && tail.trim_start().starts_with([',', ']'])
    {
        let string = serde_json::from_str::<String>(json);
        return Some((string.unwrap_or_else(|_| json.into()), tail));
    }
    if let Some(quoted_text) = text.strip_prefix('\'') {
        let (item, tail) = quoted_text.split_once('\'')?;
        return Some((item.into(), tail));
    }
    let (item, tail) = text.split_at(text.find([',', ']', '[', '{', '"', '\n'])?);
    (!item.trim().is_empty()).then(|| (item.trim().into(), tail))
}

/// Parses an object whose only field is the array, such as `{"files": ["a"]}`.
fn parse_wrapped_array(text: &str) -> Option<Vec<String>> {
    let object: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    let (name, _) = object.iter().next().filter(|(_, value)| value.is_array())?;
    if object.len() > 1 || name.contains('[') {
        return None;
    }
    parse_array(&text[text.find('[')?..=text.rfind(']')?])
}

/// Parses one item per line. In a Markdown list, an indented line continues the preceding item, and
/// headings and the paragraphs around the list are not items.
fn parse_lines(list: &str) -> Vec<String> {
    let get_indent = |line: &str| line.len() - line.trim_start().len();
    let lines: Vec<_> = list.lines().collect();
    let marked_lines = lines.iter().filter(|line| strip_marker(line).is_some());
    let Some(list_indent) = marked_lines.map(|line| get_indent(line)).min() else {
        let lines = strip_surrounding_prose(&lines);
        let items = lines.iter().map(|line| strip_code_span(line.trim()));
        return items
            .filter(|item| !item.is_empty())
            .map(String::from)
            .collect();
    };
    // A reply's value is trimmed, so an indented list may have lost the indent of its first line.
    let later_indents = lines[1..]
        .iter()
        .filter(|line| strip_marker(line).is_some());
    let list_indent = match later_indents.map(|line| get_indent(line)).min() {
        Some(indent) if !lines[0].trim_end().ends_with(':') => indent,
        _ => list_indent,
    };
    let mut items: Vec<String> = Vec::new();
    for paragraph in lines.split(|line| line.trim().is_empty()) {
        let has_marker = paragraph.iter().any(|line| strip_marker(line).is_some());
        for &line in paragraph {
            let is_label =
                line.starts_with('#') || line.trim_end_matches([' ', '*']).ends_with(':');
            let is_nested = get_indent(line) > list_indent + 1;
            match (strip_marker(line), items.last_mut()) {
                (_, Some(item)) if is_nested => item.extend(["\n", line.trim()]),
                (Some(item), _) => items.push(item.into()),
                (None, _) if has_marker && !is_label => items.push(line.trim().into()),
                (None, _) => {}
            }
        }
    }
    let items = items.iter().map(|item| strip_code_span(item));
    items
        .filter(|item| !item.is_empty())
        .map(String::from)
        .collect()
}

/// Returns the text after the bullet or number that starts `line`, and after its checkbox.
fn strip_marker(line: &str) -> Option<&str> {
    let line = line.trim();
    let after_digits = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let item = if after_digits.len() < line.len() {
        after_digits.strip_prefix(['.', ')'])?
    } else {
        line.strip_prefix(['-', '*', '+', '•'])?
    };
    let item = item.strip_prefix([' ', '\t'])?.trim_start();
    let mut checkboxes = ["[ ] ", "[x] ", "[X] "].into_iter();
    Some(
        checkboxes
            .find_map(|checkbox| item.strip_prefix(checkbox))
            .unwrap_or(item),
    )
}

/// Returns `text` without the backticks or the bold markers that enclose all of it.
fn strip_code_span(mut text: &str) -> &str {
    for delimiter in ["**", "`"] {
        let content = text
            .strip_prefix(delimiter)
            .and_then(|rest| rest.strip_suffix(delimiter));
        text = content
            .filter(|content| !content.contains(delimiter))
            .unwrap_or(text);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_list(list: &str, format: ListFormat) -> Result<Vec<String>, String> {
        let mut items = Vec::new();
        append_list_items(&mut items, list, format).map(|()| items)
    }

    #[test]
    fn lists_are_parsed_as_models_write_them() {
        for list in [
            r#"["a.py", "b c"]"#,
            "\u{feff}[\r\n  \"a.py\",\r\n  \"b c\",\r\n]\r\n",
            "['a.py', 'b c']",
            "[a.py, b c]",
            "`[\"a.py\", \"b c\"]`",
            "Here they are:\n[\"a.py\", \"b c\"]\n\nTell me if you need more.",
            "I found two.\n```json\n[\"a.py\", \"b c\"]\n```\nDone.",
            "{\n  \"files\": [\"a.py\", \"b c\"]\n}",
            "I found two files.\n\n[\n  \"a.py\",\n  \"b c\"\n]",
            "[\"a.py\", \"b c\"]\nTell me if you need more.",
            "Files: [\"a.py\", \"b c\"]",
            "I found two files.\n\na.py\nb c\n\nDo you need more?",
            "Here are the files:\n\na.py\nb c\n\nLet me know!",
            "a.py\r\n\r\nb c\r\n",
            "Files:\na.py\nb c",
            "```\na.py\nb c\n```",
            "- a.py\n- b c",
            "  - a.py\n  - b c",
            "Files:\n  * a.py\n  * b c",
            "1. `a.py`\n\n2) **b c**",
            "- [ ] a.py\n- [x] b c",
            "I found two files.\n\n• a.py\n• b c\n\nThat is all.",
            "## Source\n- a.py\n\n**Tests:**\n- b c",
        ] {
            let items = parse_list(list, ListFormat::Written);
            assert_eq!(items.unwrap(), ["a.py", "b c"], "{list:?}");
        }
    }

    #[test]
    fn items_keep_their_text() {
        for (list, expected) in [
            (
                r#"[3.10, {"a": [1]}, "x\ny"]"#,
                &["3.10", r#"{"a": [1]}"#, "x\ny"][..],
            ),
            ("{\"a\": 1}\n{\"a\": 2}", &["{\"a\": 1}", "{\"a\": 2}"]),
            ("[a](x)\n[b](y)", &["[a](x)", "[b](y)"]),
            ("[bug]\n[docs]", &["[bug]", "[docs]"]),
            ("- a\n  - detail\n- b", &["a\n- detail", "b"]),
            ("-v\n1.5\n__init__.py", &["-v", "1.5", "__init__.py"]),
            ("a\na", &["a", "a"]),
            ("Fix a.\n\nFix b\n\nFix c.", &["Fix a.", "Fix b", "Fix c."]),
            ("Fix a.\nFix b\n\nFix c.", &["Fix a.", "Fix b", "Fix c."]),
            ("- Fix a.\n- Set b: [\"c\"]", &["Fix a.", "Set b: [\"c\"]"]),
            ("a: [\"b\"]\nc: d", &["a: [\"b\"]", "c: d"]),
        ] {
            assert_eq!(parse_list(list, ListFormat::Written).unwrap(), expected);
        }
    }

    #[test]
    fn a_list_may_be_empty() {
        for list in [
            "",
            " \n",
            "[]",
            "```json\n[ ]\n```",
            "None.",
            "(none)",
            "- None",
        ] {
            assert_eq!(
                parse_list(list, ListFormat::Written),
                Ok(vec![]),
                "{list:?}"
            );
        }
    }

    #[test]
    fn a_command_s_lines_are_not_markdown() {
        let lines = ["notes:", "1. intro.md", "[id].tsx", "none"];
        let items = parse_list(&lines.join("\n"), ListFormat::CommandOutput);
        assert_eq!(items.unwrap(), lines);
        let items = parse_list("[\"a\",\n2]\n", ListFormat::CommandOutput);
        assert_eq!(items.unwrap(), ["a", "2"]);
    }

    #[test]
    fn a_command_s_paths_may_be_quoted_by_git_or_separated_by_nul() {
        for (output, expected) in [
            (r#""\303\251.py""#, &["é.py"][..]),
            ("a.py\n\"b\\\"\\t.py\"\n", &["a.py", "b\"\t.py"]),
            ("a b\0c\nd\0\n", &["a b", "c\nd"]),
            ("a\n\"b\"\n\"\\377\"", &["a", "\"b\"", r#""\377""#]),
            ("\"a\"\n\"b\\n\"", &["\"a\"", r#""b\n""#]),
        ] {
            let items = parse_list(output, ListFormat::CommandOutput);
            assert_eq!(items.unwrap(), expected);
        }
    }

    #[test]
    fn incomplete_json_and_too_many_items_are_rejected() {
        for list in ["[\"a\", \"b", "[\n\"a\",\n\"b\"", "{\n\"a\": 1\n}"] {
            assert!(parse_list(list, ListFormat::Written).is_err(), "{list:?}");
        }
        let parse_repeated = |count| parse_list(&"a\n".repeat(count), ListFormat::Written);
        assert_eq!(
            parse_repeated(MAX_LIST_ITEMS).unwrap().len(),
            MAX_LIST_ITEMS
        );
        let error = parse_repeated(MAX_LIST_ITEMS + 1).unwrap_err();
        assert_eq!(error, "has 10001 items; the limit is 10000");
    }

    #[test]
    fn a_negative_sentence_is_ambiguous_unless_it_is_marked_as_an_item() {
        let error = parse_written_list("No files need review.\n").unwrap_err();
        assert!(error.contains("may be one item"), "{error}");
        let items = parse_written_list("- No rate limit on login.").unwrap();
        assert_eq!(items, ["No rate limit on login."]);
    }
}
