//! An output's JSON Schema, and the check of a value against it.

use std::sync::OnceLock;

use copse_core::text::truncate_with_ellipsis;
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::json_value::{JsonValue, find_containers, find_scalar};

/// The maximum size of a compiled pattern, and of its cache.
const MAX_REGEX_BYTES: usize = 512 << 10;
/// The maximum number of violations in an error.
const MAX_VIOLATIONS: usize = 5;
/// A larger value's error has only its first violation, because the validator collects them all.
const MAX_FULLY_REPORTED_BYTES: usize = 64 << 10;
const MAX_VIOLATION_CHARS: usize = 300;
/// Keywords that a string ignores. A schema that has one and no `type` does not describe prose.
const CONTAINER_KEYWORDS: [&str; 4] = ["properties", "required", "items", "prefixItems"];

#[derive(Debug)]
pub struct OutputSchema {
    pub json: Value,
    /// Compiled on first use, so that loading or viewing a workflow compiles no pattern.
    validator: OnceLock<Result<Validator, String>>,
}

impl OutputSchema {
    pub fn new(json: Value) -> Self {
        let validator = OnceLock::new();
        Self { json, validator }
    }

    /// Returns the compiled schema, or the reason that it is invalid.
    pub fn get_validator(&self) -> Result<&Validator, &str> {
        let compile = || {
            // This engine does not backtrack, so it matches in linear time.
            let pattern_options = PatternOptions::regex()
                .size_limit(MAX_REGEX_BYTES)
                .dfa_size_limit(MAX_REGEX_BYTES);
            let options = jsonschema::options().offline();
            let options = options.with_pattern_options(pattern_options);
            let result = options.build(&self.json);
            result.map_err(|error| format_violation(&error, &error))
        };
        let result = self.validator.get_or_init(compile);
        result.as_ref().map_err(String::as_str)
    }

    /// Whether the schema's `type` is `string`, so that a value is plain text.
    pub fn is_text(&self) -> bool {
        self.json["type"] == "string"
    }

    /// Whether the schema's `type`, or else its other keywords, permit a string.
    pub fn permits_text(&self) -> bool {
        match &self.json["type"] {
            Value::Null => !CONTAINER_KEYWORDS
                .iter()
                .any(|keyword| self.json.get(keyword).is_some()),
            Value::Array(types) => types.iter().any(|name| name == "string"),
            _ => self.is_text(),
        }
    }

    /// Returns the canonical form of `text`, the value of the output `name`: compact JSON, or the
    /// text of a string. With `is_verbatim`, quotes around valid text are part of that text.
    pub fn check_value(&self, name: &str, text: &str, is_verbatim: bool) -> Result<String, String> {
        let validator = self
            .get_validator()
            .map_err(|cause| format!("has a schema that cannot be compiled: {cause}"))?;
        let check_json = |json: &JsonValue| {
            check_instance(validator, &json.value, text.len())?;
            Ok(json
                .value
                .as_str()
                .map_or_else(|| json.format_compact(), String::from))
        };
        let check_text =
            || check_instance(validator, &text.into(), text.len()).map(|()| text.into());

        if let Some(json) = JsonValue::parse(text) {
            return match json.value {
                Value::String(_) if is_verbatim => check_text().or_else(|_| check_json(&json)),
                _ if self.is_text() && !json.value.is_string() => check_text(),
                _ => check_json(&json).or_else(|error| {
                    unwrap_member(name, &json, validator)
                        .or_else(|| check_text().ok().filter(|_| self.permits_text()))
                        .ok_or(error)
                }),
            };
        }
        let text_result = self.permits_text().then(check_text);
        if let Some(result) = text_result.filter(|result| result.is_ok() || self.is_text()) {
            return result;
        }
        let mut containers =
            find_containers(text).map_err(|error| format!("is not valid JSON: {error}"))?;
        // A model may repeat the schema before its value.
        containers.retain(|json| json.value != self.json);
        containers.dedup_by(|json, other| json.value == other.value);
        match (&containers[..], find_scalar(text).as_deref()) {
            ([json], _) => {
                check_json(json).or_else(|error| unwrap_member(name, json, validator).ok_or(error))
            }
            ([], Some(scalar)) if let Some(json) = JsonValue::parse(scalar) => check_json(&json),
            ([], _) if self.permits_text() => check_text(),
            ([], _) => Err("is not JSON; give only the JSON value".into()),
            (containers, _) => Err(format!(
                "has {} different JSON values; give only one",
                containers.len()
            )),
        }
    }
}

/// Returns the canonical form of `value` if `json` is `{"<name>": value}`, and `value` is valid.
fn unwrap_member(name: &str, json: &JsonValue, validator: &Validator) -> Option<String> {
    let object = json.value.as_object().filter(|object| object.len() == 1)?;
    let member = object.get(name).filter(|value| validator.is_valid(value))?;
    Some(
        member
            .as_str()
            .map_or_else(|| member.to_string(), String::from),
    )
}

fn check_instance(
    validator: &Validator,
    instance: &Value,
    byte_count: usize,
) -> Result<(), String> {
    if validator.is_valid(instance) {
        return Ok(());
    }
    let errors: Vec<_> = if byte_count > MAX_FULLY_REPORTED_BYTES {
        validator.validate(instance).err().into_iter().collect()
    } else {
        validator
            .iter_errors(instance)
            .take(MAX_VIOLATIONS)
            .collect()
    };
    // `masked` omits the value, which can be large.
    let format_error = |error: &ValidationError| format_violation(error, &error.masked());
    let violations: Vec<_> = errors.iter().map(format_error).collect();
    Err(format!("violates its schema: {}", violations.join("; ")))
}

fn format_violation(error: &ValidationError, message: &impl std::fmt::Display) -> String {
    let violation = match error.instance_path().as_str() {
        "" => message.to_string(),
        path => format!("at {path}, {message}"),
    };
    truncate_with_ellipsis(&violation, MAX_VIOLATION_CHARS)
}
