//! Workflows as YAML and JSON files. `docs/workflow-files.md` is the manual.
//!
//! ```text
//!   text ─▶ parser ─▶ decode ─▶ the workflow core's validation ─▶ WorkflowFile
//!              └─────────┴──────────────┴─▶ diagnostics, each with its line
//!
//!  Workflow ─▶ export   YAML or JSON
//!           ─▶ render   text or Mermaid
//!  schema               the JSON Schema for editors
//! ```
//!
//! [`crate::transcode`] decodes a request in one pass and stops at the first error. A file's author
//! needs every error with its line, so a file is parsed into a syntax tree first.

mod decode;
pub mod detect;
mod diagnostics;
mod enums;
pub mod export;
mod json_comments;
mod parser;
pub mod render;
pub mod schema;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod value_tests;

use std::path::Path;

use copse_core::Violation;
use copse_proto::v1::Workflow;
use copse_workflow_core::graph::{MAX_NODES, validate_with_ceiling};
use prost_reflect::{DynamicMessage, MessageDescriptor};

pub use self::diagnostics::FileDiagnostics;
pub(crate) use self::{diagnostics::SourceMap, parser::FileKind};
use self::{
    diagnostics::{Diagnostic, MAX_DIAGNOSTICS},
    parser::{Node, Value},
};

const WORKFLOW_FILE: FileKind = FileKind {
    noun: "workflow",
    required_content: "an id and nodes",
    // A valid workflow has a depth of 5, plus that of an output's schema.
    max_depth: 32,
};

/// A workflow file that passed all client-side validation.
#[derive(Debug)]
pub struct WorkflowFile {
    pub name: String,
    /// The workflow with defaults applied, as the server would store it.
    pub workflow: Workflow,
    source_map: SourceMap,
}

impl WorkflowFile {
    /// Parses and validates `text`. `concurrency_limit` is the highest `max_concurrent` allowed.
    /// `read_prompt` returns the text of a `prompt_file`, or the message of its diagnostic.
    pub fn parse(
        name: String,
        text: String,
        concurrency_limit: u32,
        read_prompt: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, FileDiagnostics> {
        let root = parse_file(&name, &text, &WORKFLOW_FILE)?;
        let decode::WorkflowDecoder {
            mut workflow,
            source_map,
            mut diagnostics,
            prompt_file_nodes,
        } = decode::decode_workflow(&root);
        if diagnostics.len() > MAX_DIAGNOSTICS {
            return Err(FileDiagnostics::new(&name, diagnostics));
        }
        (workflow.version, workflow.authored_by, workflow.authors) = Default::default();
        workflow.saved_by.clear();

        // Validation rejects a workflow with more nodes, so their files need not be read.
        for (index, node) in workflow.nodes.iter_mut().enumerate().take(MAX_NODES) {
            let path = format!("nodes[{index}]");
            if prompt_file_nodes.contains(&path) {
                match read_prompt(&node.prompt) {
                    Ok(prompt) => node.prompt = prompt,
                    Err(message) => {
                        let location = source_map.location_by_path[&format!("{path}.prompt")];
                        let diagnostic = Diagnostic::at_location(location, message);
                        diagnostics.push(diagnostic.with_field(&format!("{path}.prompt_file")));
                    }
                }
            }
        }

        match validate_with_ceiling(workflow, concurrency_limit) {
            Ok(workflow) if diagnostics.is_empty() => {
                return Ok(Self {
                    name,
                    workflow,
                    source_map,
                });
            }
            Ok(_) => {}
            Err(error) => diagnostics.extend(source_map.locate_violations(error.violations)),
        }
        Err(FileDiagnostics::new(&name, diagnostics))
    }

    pub fn build_diagnostics(&self, violations: Vec<Violation>) -> FileDiagnostics {
        FileDiagnostics::new(
            &self.name,
            self.source_map.locate_violations(violations).collect(),
        )
    }
}

fn parse_file(name: &str, text: &str, kind: &'static FileKind) -> Result<Node, FileDiagnostics> {
    let result = if name.to_lowercase().ends_with(".json") {
        parser::parse_yaml(&json_comments::strip_comments(text), kind)
    } else {
        parser::parse_yaml(text, kind)
    };
    result.map_err(|diagnostic| FileDiagnostics::new(name, vec![diagnostic]))
}

/// Reads a file that has a workflow file's syntax, but holds a message of type `descriptor`.
pub(crate) fn decode_file(
    name: &str,
    text: &str,
    kind: &'static FileKind,
    descriptor: &MessageDescriptor,
) -> Result<(DynamicMessage, SourceMap), FileDiagnostics> {
    match decode::decode_root(&parse_file(name, text, kind)?, descriptor) {
        (Some(message), decoder) if decoder.diagnostics.is_empty() => {
            Ok((message, decoder.source_map))
        }
        (_, decoder) => Err(FileDiagnostics::new(name, decoder.diagnostics)),
    }
}

/// Returns the value of the YAML map `text`, if it has exactly one entry and that is a scalar.
pub(crate) fn parse_single_field(text: &str) -> Option<String> {
    let root = parser::parse_yaml(text, &WORKFLOW_FILE).ok()?;
    match &*root.value {
        Value::Map(entries) if entries.len() == 1 => entries[0].1.as_scalar().map(String::from),
        _ => None,
    }
}

/// Whether `argument`, a command's `FILE|NAME` argument, is a file path. A bare name is never a
/// path, even if the working directory has a file of that name.
pub fn is_file_argument(argument: &str) -> bool {
    argument == "-"
        || has_file_extension(argument)
        || (argument.contains('/') && Path::new(argument).exists())
}

/// Whether `name` ends in the extension of a YAML or JSON file.
pub fn has_file_extension(name: &str) -> bool {
    let lowercase_name = name.to_lowercase();
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|extension| lowercase_name.ends_with(extension))
}
