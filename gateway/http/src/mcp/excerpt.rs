//! Truncates a tool's result to `MAX_RESULT_BYTES`, and paginates the omitted parts.

use copse_core::text;
use copse_server::omission::format_marker;
use serde_json::{Value, json};
use tonic::Status;

/// The argument of every read-only tool that selects an omitted part: `POINTER@OFFSET`, a JSON
/// pointer into the full result and a byte offset into that value.
pub const PART_ARGUMENT: &str = "part";

/// The maximum size of a result's JSON. A response contains the result twice, as text and as
/// structured content.
const MAX_RESULT_BYTES: usize = 32_000;
/// The bytes reserved for the `omitted_note` or `next_part` field.
const NOTE_BYTES: usize = 1000;
/// The minimum byte budget of one value, large enough for its omission marker.
const MIN_VALUE_BUDGET_BYTES: usize = 400;

/// Returns `result`, with its largest values truncated if it exceeds `MAX_RESULT_BYTES`.
pub fn limit_result(mut result: Value, is_read_only: bool) -> Value {
    if get_size(&result) <= MAX_RESULT_BYTES {
        return result;
    }
    truncate_value(&mut result, "", MAX_RESULT_BYTES - NOTE_BYTES);
    let hint = if is_read_only {
        "To read one, repeat this call with its `part` argument."
    } else {
        "The call succeeded, so do not repeat it. Read the values with a tool that only reads."
    };
    result["omitted_note"] = format!(
        "This result is incomplete: each \"copse omitted\" marker stands for the rest of a value. \
         {hint} Never pass a marker on as a value."
    )
    .into();
    result
}

/// Returns one page of the value that `part` selects: a string's text, or the JSON of any other
/// value.
pub fn read_part(result: &Value, part: &str) -> Result<Value, Status> {
    let build_error = || {
        Status::invalid_argument(format!(
            "part: {} selects nothing in this result; repeat the call without it, and copy a \
             `part` from that result",
            text::quote_text(part)
        ))
    };
    let (pointer, offset) = part.rsplit_once('@').ok_or_else(build_error)?;
    let offset: usize = offset.parse().map_err(|_| build_error())?;
    let full_text = match result.pointer(pointer).ok_or_else(build_error)? {
        Value::String(text) => text,
        value => &value.to_string(),
    };
    let remaining_text = full_text.get(offset..).ok_or_else(build_error)?;
    let text = take_prefix(remaining_text, MAX_RESULT_BYTES - NOTE_BYTES);
    let mut page = json!({"text": text, "total_bytes": full_text.len()});
    if text.len() < remaining_text.len() {
        page["next_part"] = format!("{pointer}@{}", offset + text.len()).into();
    }
    Ok(page)
}

/// Truncates `value`, which is at `pointer`, to about `budget` bytes of JSON.
fn truncate_value(value: &mut Value, pointer: &str, budget: usize) {
    let size = get_size(value);
    if size <= budget {
        return;
    }
    let format_omission = |offset: usize, total_bytes: usize| {
        let marker = format_marker(total_bytes - offset);
        format!("{marker} {PART_ARGUMENT}={pointer}@{offset}")
    };
    let capacity = budget.saturating_sub(format_omission(0, size).len() + 24);
    let mut children: Vec<(String, &mut Value)> = match value {
        Value::String(text) => {
            let prefix = take_prefix(text, capacity);
            *text = format!("{prefix}{}", format_omission(prefix.len(), text.len()));
            return;
        }
        Value::Array(items) => {
            // Each retained item adds its size to `used_bytes`, capped at twice
            // `MIN_VALUE_BUDGET_BYTES`.
            let (mut used_bytes, mut offset) = (0, 1);
            let retained_count = items
                .iter()
                .map(get_size)
                .take_while(|&item_size| {
                    used_bytes += item_size.min(2 * MIN_VALUE_BUDGET_BYTES) + 1;
                    offset += if used_bytes <= capacity {
                        item_size + 1
                    } else {
                        0
                    };
                    used_bytes <= capacity
                })
                .count();
            if retained_count < items.len() {
                items.truncate(retained_count);
                items.push(format_omission(offset, size).into());
            }
            let items = items.iter_mut().enumerate();
            items
                .map(|(index, item)| (index.to_string(), item))
                .collect()
        }
        Value::Object(fields) => fields
            .iter_mut()
            .map(|(name, item)| (name.replace('~', "~0").replace('/', "~1"), item))
            .collect(),
        _ => return,
    };
    // Children are processed in ascending size, so that the larger children share the unused
    // budget.
    children.sort_by_cached_key(|(_, child)| get_size(child));
    let overhead: usize = children.iter().map(|(name, _)| name.len() + 4).sum();
    let mut remaining_bytes = budget.saturating_sub(overhead + 2);
    let child_count = children.len();
    for (index, (name, child)) in children.into_iter().enumerate() {
        let child_budget = (remaining_bytes / (child_count - index)).max(MIN_VALUE_BUDGET_BYTES);
        truncate_value(child, &format!("{pointer}/{name}"), child_budget);
        remaining_bytes = remaining_bytes.saturating_sub(get_size(child));
    }
    if get_size(value) > budget && !pointer.is_empty() {
        *value = format_omission(0, size).into();
    }
}

/// Returns the longest prefix of `text` that takes at most `budget` bytes in a JSON string.
fn take_prefix(text: &str, budget: usize) -> &str {
    let mut used_bytes = 0;
    let end = text.char_indices().find(|&(_, character)| {
        used_bytes += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        used_bytes > budget
    });
    &text[..end.map_or(text.len(), |(index, _)| index)]
}

fn get_size(value: &Value) -> usize {
    value.to_string().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_pages(result: &Value, first_part: &str) -> String {
        let (mut text, mut part) = (String::new(), first_part.to_owned());
        loop {
            let page = read_part(result, &part).unwrap();
            assert!(get_size(&page) <= MAX_RESULT_BYTES);
            text += page["text"].as_str().unwrap();
            match page["next_part"].as_str() {
                Some(next) => part = next.into(),
                None => return text,
            }
        }
    }

    #[test]
    fn a_small_result_is_unchanged() {
        let result = json!({"run": {"text": "x".repeat(30_000)}});
        assert_eq!(limit_result(result.clone(), true), result);
    }

    #[test]
    fn an_excerpt_and_its_parts_concatenate_to_the_original_string() {
        let draft = "\"🌳\u{1}\n".repeat(20_000);
        let result = json!({"run": {"status": "done", "nodes": [{"outputs": {"a/b": draft}}]}});
        let limited_result = limit_result(result.clone(), true);
        assert!(get_size(&limited_result) <= MAX_RESULT_BYTES);
        assert_eq!(limited_result["run"]["status"], "done");
        let excerpt = limited_result["run"]["nodes"][0]["outputs"]["a/b"].as_str();
        let (prefix, marker) = excerpt.unwrap().split_once("[copse omitted").unwrap();
        let (_, part) = marker.split_once("part=").unwrap();
        assert_eq!(prefix.to_owned() + &read_pages(&result, part), draft);
        assert!(read_part(&result, "/run/nodes/9@0").is_err());
    }

    #[test]
    fn results_of_any_shape_fit_and_keep_their_first_items() {
        for (node_count, output_count, size) in [(256, 8, 2000), (5000, 1, 10), (3, 8, 50_000)] {
            let outputs: serde_json::Map<_, _> = (0..output_count)
                .map(|index| (format!("output{index}"), "x".repeat(size).into()))
                .collect();
            let nodes = vec![json!({"id": "node", "outputs": outputs}); node_count];
            let result = json!({"run": {"status": "done", "nodes": nodes}});
            let limited_result = limit_result(result, true);
            assert!(
                get_size(&limited_result) <= MAX_RESULT_BYTES,
                "{node_count}"
            );
            assert_eq!(
                limited_result["run"]["nodes"][0]["id"], "node",
                "{node_count}"
            );
        }
    }
}
