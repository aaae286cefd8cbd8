//! The limits on output schemas, which bound the cost of compiling them and of checking a value.

use std::collections::HashSet;

use copse_core::text::{find_closest_match, quote_text};
use prost_types::Struct;
use serde_json::Value;

use crate::json_struct;

const MAX_SCHEMA_BYTES: usize = 16 << 10;
/// The maximum nesting of a schema's objects and arrays, and of its subschemas with each `$ref`
/// expanded.
const MAX_SCHEMA_DEPTH: usize = 24;
/// The maximum number of subschemas in a schema, with each `$ref` expanded.
const MAX_SUBSCHEMAS: usize = 2048;
const MAX_WORKFLOW_SCHEMA_BYTES: usize = 256 << 10;
const MAX_WORKFLOW_PATTERNS: usize = 128;

/// The keywords whose value is a subschema, or a list of subschemas.
const APPLICATORS: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema \
    else if items not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// The keywords whose value maps names to subschemas.
const MAP_APPLICATORS: &str =
    "$defs definitions dependencies dependentSchemas patternProperties properties";
const OTHER_KEYWORDS: &str = "$comment $ref const contentEncoding contentMediaType default \
    dependentRequired deprecated description discriminator enum example examples exclusiveMaximum \
    exclusiveMinimum format maxContains maxItems maxLength maxProperties maximum minContains \
    minItems minLength minProperties minimum multipleOf pattern readOnly required title type \
    uniqueItems writeOnly";
/// The keywords that only the root may have, because they change what a `$ref` means.
const ROOT_KEYWORDS: &str = "$id $schema";

/// The totals of one workflow's schemas.
#[derive(Default)]
pub struct SchemaBudget {
    byte_count: usize,
    pattern_count: usize,
}

impl SchemaBudget {
    /// Adds `schema` to the totals. Fails if it exceeds a limit or has an unknown keyword.
    pub fn add(&mut self, schema: &Struct) -> Result<(), String> {
        let root = json_struct::convert_to_json(schema).ok_or("has a number that is not finite")?;
        let (byte_count, depth) = (root.to_string().len(), json_struct::get_depth(&root));
        if byte_count > MAX_SCHEMA_BYTES {
            return Err(format!(
                "is {byte_count} bytes of JSON; the limit is {MAX_SCHEMA_BYTES}"
            ));
        }
        if depth > MAX_SCHEMA_DEPTH {
            return Err(format!(
                "nests {depth} deep; the limit is {MAX_SCHEMA_DEPTH}"
            ));
        }
        let mut visitor = SchemaVisitor {
            root: &root,
            subschema_count: 0,
            patterns: HashSet::new(),
        };
        visitor.visit_schema(&root, "", 0)?;
        self.byte_count += byte_count;
        self.pattern_count += visitor.patterns.len();
        if self.byte_count > MAX_WORKFLOW_SCHEMA_BYTES {
            return Err(format!(
                "brings the workflow's schemas over the limit of {MAX_WORKFLOW_SCHEMA_BYTES} bytes"
            ));
        }
        if self.pattern_count > MAX_WORKFLOW_PATTERNS {
            return Err(format!(
                "brings the workflow's schemas over the limit of {MAX_WORKFLOW_PATTERNS} patterns"
            ));
        }
        Ok(())
    }
}

struct SchemaVisitor<'a> {
    root: &'a Value,
    subschema_count: usize,
    patterns: HashSet<&'a str>,
}

impl<'a> SchemaVisitor<'a> {
    /// Visits the subschema at the JSON Pointer `path`. The compiler reports a value that has the
    /// wrong type.
    fn visit_schema(&mut self, schema: &'a Value, path: &str, depth: usize) -> Result<(), String> {
        self.subschema_count += 1;
        if depth > MAX_SCHEMA_DEPTH {
            return Err(format!(
                "is recursive, or nests more than {MAX_SCHEMA_DEPTH} deep with each $ref expanded"
            ));
        }
        if self.subschema_count > MAX_SUBSCHEMAS {
            return Err(format!(
                "has more than {MAX_SUBSCHEMAS} subschemas with each $ref expanded"
            ));
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match value {
                Value::String(target) if keyword == "$ref" => {
                    let (pointer, subschema) = self.resolve_reference(target)?;
                    self.visit_schema(subschema, pointer, depth + 1)?;
                }
                Value::String(pattern) if keyword == "pattern" => _ = self.patterns.insert(pattern),
                Value::Object(subschemas) if is_in_list(keyword, MAP_APPLICATORS) => {
                    for (name, subschema) in subschemas {
                        if keyword == "patternProperties" {
                            self.patterns.insert(name);
                        }
                        self.visit_schema(
                            subschema,
                            &format!("{path}/{keyword}/{name}"),
                            depth + 1,
                        )?;
                    }
                }
                Value::Array(subschemas) if is_in_list(keyword, APPLICATORS) => {
                    for (index, subschema) in subschemas.iter().enumerate() {
                        self.visit_schema(
                            subschema,
                            &format!("{path}/{keyword}/{index}"),
                            depth + 1,
                        )?;
                    }
                }
                _ if is_in_list(keyword, APPLICATORS) => {
                    self.visit_schema(value, &format!("{path}/{keyword}"), depth + 1)?;
                }
                _ => check_keyword(keyword, path)?,
            }
        }
        Ok(())
    }

    fn resolve_reference(&self, target: &'a str) -> Result<(&'a str, &'a Value), String> {
        // The compiler would decode a percent escape, and so could resolve another subschema.
        let pointer = target.strip_prefix('#').filter(|text| !text.contains('%'));
        let resolved = pointer.and_then(|pointer| Some((pointer, self.root.pointer(pointer)?)));
        resolved.ok_or_else(|| {
            format!(
                "has the $ref {}, which is not a part of this schema such as \"#/$defs/item\"; \
                 remote references are not supported",
                quote_text(target)
            )
        })
    }
}

/// Rejects an unknown keyword. JSON Schema ignores one, so a typo would accept every value.
fn check_keyword(keyword: &str, path: &str) -> Result<(), String> {
    if is_in_list(keyword, OTHER_KEYWORDS)
        || is_in_list(keyword, MAP_APPLICATORS)
        || keyword.starts_with("x-")
        || (path.is_empty() && is_in_list(keyword, ROOT_KEYWORDS))
    {
        return Ok(());
    }
    let keywords = [APPLICATORS, MAP_APPLICATORS, OTHER_KEYWORDS];
    let keywords = keywords.into_iter().flat_map(str::split_whitespace);
    let hint = match find_closest_match(keyword, keywords) {
        Some(closest_keyword) => format!("did you mean {closest_keyword}?"),
        None => "an object's fields go under `properties`".into(),
    };
    let location = match path {
        "" => String::new(),
        path => format!(" at {}", quote_text(path)),
    };
    Err(format!(
        "has the unsupported keyword {}{location} ({hint})",
        quote_text(keyword)
    ))
}

fn is_in_list(keyword: &str, keywords: &str) -> bool {
    keywords.split_whitespace().any(|other| other == keyword)
}
