//! Assertions on responses.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// In an expected response, matches any non-empty string.
pub const ANY: &str = "<any non-empty string>";

/// Fails unless `response` includes `expected`. The response may have additional fields, and
/// additional array items in any order. An empty array matches only an empty array.
pub fn verify_response(response: &Value, expected: &Value) -> Result<()> {
    ensure!(
        is_superset(response, expected),
        "expected {expected}, received {:.2000}",
        response.to_string()
    );
    Ok(())
}

pub fn verify_text(text: &str, expected: &str) -> Result<()> {
    ensure!(
        text.contains(expected),
        "expected {expected:?} in {text:.2000}"
    );
    Ok(())
}

pub fn get_string(value: &Value) -> Result<String> {
    let text = value.as_str().map(String::from);
    text.with_context(|| format!("expected a string, received {value}"))
}

fn is_superset(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .all(|(name, field)| is_superset(&actual[name], field)),
        (Value::Array(items), Value::Array(expected)) if !expected.is_empty() => expected
            .iter()
            .all(|expected| items.iter().any(|item| is_superset(item, expected))),
        (Value::String(text), _) if expected == ANY => !text.is_empty(),
        _ => actual == expected,
    }
}
