//! Decodes the maps whose keys are not field names: string maps, and `google.protobuf.Struct`.

use std::collections::HashSet;

use copse_core::text::quote_text;
use copse_workflow_core::json_struct::convert_to_struct;
use prost_reflect::{DynamicMessage, FieldDescriptor, MapKey, MessageDescriptor, Value as Field};
use serde_json::Value as Json;

use super::{MERGE_KEY, WorkflowDecoder, is_null};
use crate::workflow_file::parser::{Node, Value};

impl WorkflowDecoder {
    /// Decodes a map field whose values have the type of `value_field`.
    pub(super) fn decode_map(
        &mut self,
        value_field: &FieldDescriptor,
        node: &Node,
        path: &str,
    ) -> Option<Field> {
        if !matches!(*node.value, Value::Map(_)) {
            return self.report_type_mismatch(node, path, "a map, such as {name: value}");
        }
        let entries = self.list_entries(node, path).into_iter();
        let entries = entries.filter_map(|(key, item)| {
            let path = format!("{path}[{}]", quote_text(key));
            let locations = &mut self.source_map.location_by_path;
            locations.insert(path.clone(), item.location);
            let value = self.decode_value(value_field, item, &path)?;
            Some((MapKey::String(key.into()), value))
        });
        Some(Field::Map(entries.collect()))
    }

    pub(super) fn decode_struct(
        &mut self,
        descriptor: MessageDescriptor,
        node: &Node,
        path: &str,
    ) -> Option<Field> {
        match self.decode_json(node, path, false) {
            Json::Object(object) => {
                let mut message = DynamicMessage::new(descriptor);
                let result = message.transcode_from(&convert_to_struct(&object));
                result.expect("a file's maximum depth is within prost's recursion limit");
                Some(Field::Message(message))
            }
            _ => self.report_type_mismatch(node, path, "a map, such as {type: array}"),
        }
    }

    /// Converts `node` to JSON. No field gives its scalars a type, so an unquoted null, boolean or
    /// number has that type. With `is_type_name`, `null` is the JSON Schema type of that name.
    fn decode_json(&mut self, node: &Node, path: &str, is_type_name: bool) -> Json {
        match &*node.value {
            Value::Scalar { text, is_quoted } if *is_quoted || is_type_name => text.as_str().into(),
            Value::Scalar { text, .. } => match text.as_str() {
                _ if text.is_empty() || is_null(node) => Json::Null,
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                _ => text
                    .parse()
                    .map_or_else(|_| text.as_str().into(), Json::Number),
            },
            Value::List(items) => items
                .iter()
                .map(|item| self.decode_json(item, path, is_type_name))
                .collect(),
            Value::Map(_) => self
                .list_entries(node, path)
                .into_iter()
                .map(|(key, item)| (key, self.decode_json(item, path, key == "type")))
                .collect(),
        }
    }

    /// Returns the entries of the map `node`, and then those of its merged maps that have a new key.
    fn list_entries<'a>(&mut self, node: &'a Node, path: &str) -> Vec<(&'a str, &'a Node)> {
        let Value::Map(pairs) = &*node.value else {
            self.add_diagnostic(node.location, path, "<< takes a map, or a list of maps");
            return Vec::new();
        };
        let (mut entries, mut seen_keys, mut merged_maps) =
            (Vec::new(), HashSet::new(), Vec::new());
        for (key, item) in pairs {
            let is_merge = key.as_plain_scalar() == Some(MERGE_KEY);
            match (key.as_scalar(), &*item.value) {
                (_, Value::List(maps)) if is_merge => merged_maps.extend(maps),
                _ if is_merge => merged_maps.push(item),
                (Some(name), _) if seen_keys.insert(name) => entries.push((name, item)),
                (Some(name), _) => {
                    let message = format!("has the key {} twice", quote_text(name));
                    self.add_diagnostic(key.location, path, message);
                }
                (None, _) => self.add_diagnostic(key.location, path, "a key must be text"),
            }
        }
        for map in merged_maps {
            let merged_entries = self.list_entries(map, path).into_iter();
            entries.extend(merged_entries.filter(|(name, _)| seen_keys.insert(name)));
        }
        entries
    }
}
