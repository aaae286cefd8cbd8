//! Builds an MCP tool from each RPC that has a `tool` option.

use std::{collections::BTreeMap, sync::LazyLock};

use copse_client::METHODS;
use copse_proto::v1::{self, ToolEffect};
use copse_runtime::auth::{self, Rule};
use prost_reflect::MethodDescriptor;
use rmcp::model::{self, JsonObject, ToolAnnotations};
use serde_json::{Value, json};
use tonic::Status;

use super::{
    Caller, agent_ids,
    arguments::ToolArguments,
    excerpt::{self, PART_ARGUMENT},
    field_mask::{self, SelectedField},
    response, schema_size,
};

pub struct Tool {
    pub definition: model::Tool,
    pub method: MethodDescriptor,
    is_long_poll: bool,
    is_read_only: bool,
    pub arguments: ToolArguments,
    pub result_fields: Vec<SelectedField>,
}

/// Returns every tool, by name.
pub fn get_tools() -> &'static BTreeMap<&'static str, Tool> {
    static TOOLS: LazyLock<BTreeMap<&str, Tool>> = LazyLock::new(|| {
        auth::get_tools()
            .iter()
            .map(|(rule, spec)| (spec.name.as_str(), Tool::new(rule, spec)))
            .collect()
    });
    &TOOLS
}

impl Tool {
    fn new(rule: &Rule, spec: &'static v1::Tool) -> Self {
        let method = METHODS[&rule.path].clone();
        let arguments = ToolArguments::new(method.input(), &spec.arguments);
        let is_read_only = spec.effect() == ToolEffect::Reads;
        let mut schema = arguments.build_schema();
        if is_read_only {
            schema["properties"][PART_ARGUMENT] =
                json!({"type": "string", "description": "Reads what a result omitted."});
        }
        let annotations = ToolAnnotations::new()
            .read_only(is_read_only)
            .destructive(spec.effect() == ToolEffect::Changes)
            .idempotent(spec.effect() != ToolEffect::Adds)
            .open_world(false);
        let definition = model::Tool::new(
            &*spec.name,
            &*spec.description,
            schema_size::limit_size(schema),
        );
        Self {
            definition: definition.with_annotations(annotations),
            result_fields: field_mask::parse_mask(&method.output(), &spec.answer),
            is_long_poll: rule.is_long_lived,
            is_read_only,
            arguments,
            method,
        }
    }

    /// Calls the tool's RPC with `arguments`. An error refers to invalid fields by their argument
    /// names.
    pub async fn call(&self, caller: &Caller, mut arguments: JsonObject) -> Result<Value, Status> {
        let part = self.is_read_only.then(|| arguments.remove(PART_ARGUMENT));
        let part = match part.flatten() {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(part)) => part,
            Some(other) => other.to_string(),
        };
        let mut request = self.arguments.parse_request(arguments)?;
        let note = match self.arguments.find_agent_field() {
            Some(field) => agent_ids::resolve_agent_id(&caller.api, &mut request, field).await?,
            None => None,
        };
        let api = if self.is_long_poll {
            &caller.long_poll_api
        } else {
            &caller.api
        };
        let response = api.call_unary(&self.method, request).await;
        let response =
            response.map_err(|status| self.arguments.rewrite_error(&status, note.as_deref()))?;
        let mut result = response::build_result(&response, &self.result_fields);
        if let Some(note) = note {
            result["note"] = note.into();
        }
        if part.is_empty() {
            Ok(excerpt::limit_result(result, self.is_read_only))
        } else {
            excerpt::read_part(&result, &part)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tool_names_are_unique_and_descriptions_are_short() {
        assert_eq!(get_tools().len(), auth::get_tools().len());
        for (rule, spec) in auth::get_tools() {
            let name = &spec.name;
            assert!(name.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
            assert_ne!(spec.effect(), ToolEffect::Unspecified, "{name}");
            let schema = serde_json::to_string(&get_tools()[&**name].definition.input_schema);
            assert!(schema.unwrap().len() < 5000, "{name}");
            assert!((30..600).contains(&spec.description.len()), "{name}");
            assert!(
                !get_tools()[&**name].method.is_server_streaming(),
                "{}",
                rule.path
            );
        }
        let definitions: Vec<_> = get_tools().values().map(|tool| &tool.definition).collect();
        let byte_count = serde_json::to_string(&definitions).unwrap().len();
        assert!(
            byte_count < 28_000,
            "the tool definitions, sent on every model turn, are {byte_count} bytes; expected under 28000"
        );
    }

    #[test]
    fn descriptions_name_only_tools_that_exist() {
        for (_, spec) in auth::get_tools() {
            let outside_backticks = spec.description.split('`').step_by(2);
            let words = outside_backticks.flat_map(|text| text.split([' ', ',', '.', ';']));
            for word in words.filter(|word| word.contains('_')) {
                assert!(get_tools().contains_key(word), "{}: {word}", spec.name);
            }
        }
    }
}
