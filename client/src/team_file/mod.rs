//! Teams as YAML and JSON files. `docs/teams.md` is the manual.
//!
//! The reader of [`crate::workflow_file`] parses and decodes a file. The tree service validates the
//! values, and [`TeamFile::convert_apply_error`] locates its violations in the file.

pub mod export;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use copse_core::{Error, Violation};
use copse_proto::v1::TeamBot;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value};
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    field_descriptor_proto::{Label, Type},
};
use tonic::Status;

use crate::workflow_file::{FileDiagnostics, FileKind, SourceMap, decode_file};

const TEAM_FILE: FileKind = FileKind {
    noun: "team",
    required_content: "its root's name",
    // A map and a list for each of the 64 levels that `max_depth` allows.
    max_depth: 128,
};

/// The message of one bot in a file. It is not part of the API, whose messages are not recursive.
static BOT_DESCRIPTOR: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let names = ["name", "role", "prompt", "model", "children"];
    let fields = names.into_iter().zip(1..).map(|(name, number)| {
        let is_children = name == "children";
        let (label, field_type) = if is_children {
            (Label::Repeated, Type::Message)
        } else {
            (Label::Optional, Type::String)
        };
        FieldDescriptorProto {
            name: Some(name.into()),
            number: Some(number),
            label: Some(label.into()),
            r#type: Some(field_type.into()),
            type_name: is_children.then(|| ".Bot".into()),
            ..Default::default()
        }
    });
    let mut pool = DescriptorPool::new();
    let file = FileDescriptorProto {
        name: Some("team_file.proto".into()),
        message_type: vec![DescriptorProto {
            name: Some("Bot".into()),
            field: fields.collect(),
            ..Default::default()
        }],
        ..Default::default()
    };
    pool.add_file_descriptor_proto(file)
        .expect("the descriptor is valid");
    pool.get_message_by_name("Bot")
        .expect("the pool has the message")
});

/// A team file with valid syntax and structure.
#[derive(Debug)]
pub struct TeamFile {
    pub name: String,
    /// The bots, each after its parent.
    pub bots: Vec<TeamBot>,
    /// The path of each of `bots` in the file, such as `children[1].children[0]`.
    paths: Vec<String>,
    source_map: SourceMap,
}

impl TeamFile {
    pub fn parse(name: String, text: &str) -> Result<Self, FileDiagnostics> {
        let (root, source_map) = decode_file(&name, text, &TEAM_FILE, &BOT_DESCRIPTOR)?;
        let mut file = Self {
            name,
            bots: Vec::new(),
            paths: Vec::new(),
            source_map,
        };
        file.add_branch(&root, "", String::new());
        Ok(file)
    }

    fn add_branch(&mut self, bot: &DynamicMessage, parent: &str, path: String) {
        let get_text = |field| {
            let value = bot.get_field_by_name(field)?;
            let text = value.as_str().filter(|_| bot.has_field_by_name(field));
            text.map(String::from)
        };
        let name = get_text("name").unwrap_or_default();
        self.bots.push(TeamBot {
            name: name.clone(),
            role: get_text("role"),
            prompt: get_text("prompt"),
            model: get_text("model"),
            parent: parent.into(),
        });
        let prefix = if path.is_empty() {
            String::new()
        } else {
            format!("{path}.")
        };
        self.paths.push(path);
        let children = bot.get_field_by_name("children");
        let children = children
            .as_deref()
            .and_then(Value::as_list)
            .unwrap_or_default();
        for (index, child) in children.iter().filter_map(Value::as_message).enumerate() {
            self.add_branch(child, &name, format!("{prefix}children[{index}]"));
        }
    }

    /// Converts the server's rejection of this file to diagnostics at the lines of its violations.
    /// Returns `status` if it has none.
    pub fn convert_apply_error(&self, status: Status) -> anyhow::Error {
        let violations = Error::get_violations(&status);
        if violations.is_empty() {
            return status.into();
        }
        let violations = violations.into_iter().map(|violation| {
            let path = match split_bot_path(&violation.field) {
                Some((index, field)) if index < self.paths.len() => {
                    format!("{}{field}", self.paths[index])
                }
                _ => String::new(),
            };
            Violation::new(path.trim_start_matches('.'), violation.description)
        });
        let diagnostics = self.source_map.locate_violations(violations.collect());
        FileDiagnostics::new(&self.name, diagnostics.collect()).into()
    }
}

/// Splits a field path of `ApplyTeamRequest`, such as `bots[3].role`, into `(3, ".role")`.
pub fn split_bot_path(path: &str) -> Option<(usize, &str)> {
    let (index, field) = path.strip_prefix("bots[")?.split_once(']')?;
    Some((index.parse().ok()?, field))
}
