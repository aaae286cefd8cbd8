//! An output's `schema` or `choices`: which values are valid, and their canonical form.

use std::collections::HashSet;

use copse_core::text::quote_text;
use copse_proto::v1::NodeOutput;

use super::{
    VerdictMatch,
    compare::{get_first_line, normalize_line},
    match_verdict,
    schema::OutputSchema,
};
use crate::json_struct;

pub const MAX_CHOICES: usize = 64;
const WORD_SEPARATORS: [char; 3] = [' ', '_', '-'];

#[derive(Debug)]
pub struct OutputConstraint {
    pub name: String,
    pub schema: Option<OutputSchema>,
    /// The declared choices, or the schema's `enum` if it has only distinct one-line strings.
    pub choices: Vec<String>,
    /// The choices and then their variants with other word separators, such as `needs work` for
    /// `needs_work`, each with its index in `choices`.
    spellings: Vec<(String, usize)>,
}

impl OutputConstraint {
    /// Returns `None` if `output` has neither a schema nor choices.
    pub fn from_output(output: &NodeOutput) -> Option<Self> {
        let schema = output
            .schema
            .as_ref()
            .and_then(json_struct::convert_to_json);
        let schema = schema.map(OutputSchema::new);
        let choices = match &schema {
            Some(schema) => get_enum_choices(schema).unwrap_or_default(),
            None if output.choices.is_empty() => return None,
            None => output.choices.iter().take(MAX_CHOICES).cloned().collect(),
        };
        Some(Self {
            name: output.name.clone(),
            spellings: list_spellings(&choices),
            schema,
            choices,
        })
    }

    /// Whether the canonical form of a value can be JSON, and not only plain text.
    pub fn stores_json(&self) -> bool {
        self.choices.is_empty() && self.schema.as_ref().is_some_and(|schema| !schema.is_text())
    }

    /// Returns every accepted spelling of the choices.
    pub fn list_spellings(&self) -> Vec<&str> {
        let spellings = self.spellings.iter();
        spellings.map(|(spelling, _)| spelling.as_str()).collect()
    }

    /// Returns the canonical form of `value`, or an error that names the output and says what to
    /// give. `is_verbatim` is whether `value` came from a structured field and not from prose.
    pub fn check_value(&self, value: &str, is_verbatim: bool) -> Result<String, String> {
        if self.choices.is_empty()
            && let Some(schema) = &self.schema
        {
            let result = schema.check_value(&self.name, value, is_verbatim);
            return result.map_err(|description| format!("{} {description}", self.name));
        }
        if let VerdictMatch::Equal(matched) = match_verdict(value, &self.list_spellings())
            && let Some((_, index)) = self.spellings.iter().find(|(text, _)| text == matched)
        {
            let choice = &self.choices[*index];
            return match &self.schema {
                Some(schema) => schema
                    .check_value(
                        &self.name,
                        &serde_json::Value::from(&**choice).to_string(),
                        false,
                    )
                    .map_err(|description| format!("{} {description}", self.name)),
                None => Ok(choice.clone()),
            };
        }
        Err(self.describe_invalid_choice(get_first_line(value).trim()))
    }

    pub fn describe_invalid_choice(&self, value: &str) -> String {
        let (name, value) = (&self.name, quote_text(value));
        format!("{name} is {value}, and must be {}", self.describe_values())
    }

    pub fn describe_missing_value(&self) -> String {
        if self.choices.is_empty() {
            return format!("{} is missing, and its schema requires a value", self.name);
        }
        format!(
            "{} is missing, and must be {}",
            self.name,
            self.describe_values()
        )
    }

    /// Describes the valid values, to follow "must be".
    pub fn describe_values(&self) -> String {
        match &self.schema {
            Some(schema) if self.choices.is_empty() => {
                let form = if schema.is_text() {
                    "plain text"
                } else {
                    "only a JSON value"
                };
                format!("{form} that satisfies this JSON Schema: {}", schema.json)
            }
            _ => {
                let choices = self.choices.iter().map(|choice| format!("\"{choice}\""));
                format!("exactly one of {}", choices.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// Returns a key that is equal for two choices if conditions cannot distinguish them.
pub fn get_choice_key(choice: &str) -> String {
    normalize_line(&get_first_line(choice)).to_lowercase()
}

fn get_enum_choices(schema: &OutputSchema) -> Option<Vec<String>> {
    let values = schema.json["enum"].as_array()?;
    let mut seen_keys = HashSet::new();
    let choices = values.iter().map(|value| {
        let choice = value.as_str().filter(|text| !text.contains('\n'))?;
        let key = get_choice_key(choice);
        (!key.is_empty() && seen_keys.insert(key)).then(|| choice.to_owned())
    });
    (values.len() <= MAX_CHOICES).then(|| choices.collect())?
}

fn list_spellings(choices: &[String]) -> Vec<(String, usize)> {
    let mut spellings: Vec<_> = choices.iter().cloned().zip(0..).collect();
    let join_words = |choice: &str, separator: char| {
        choice.replace(WORD_SEPARATORS, separator.encode_utf8(&mut [0; 4]))
    };
    let keys: Vec<_> = choices
        .iter()
        .map(|choice| get_choice_key(&join_words(choice, ' ')))
        .collect();
    for (index, choice) in choices.iter().enumerate() {
        // `a-b` and `a_b` may both be choices, and `-1` is not `1`.
        let is_unique = keys.iter().filter(|key| **key == keys[index]).count() == 1;
        let has_only_words = choice
            .split(WORD_SEPARATORS)
            .all(|word| word.starts_with(char::is_alphabetic));
        if is_unique && has_only_words {
            let variants = WORD_SEPARATORS.map(|separator| join_words(choice, separator));
            let variants = variants.into_iter().filter(|variant| variant != choice);
            spellings.extend(variants.map(|variant| (variant, index)));
        }
    }
    spellings
}
