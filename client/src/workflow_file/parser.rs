//! Parses YAML, and therefore JSON, into a syntax tree with source locations. Scalars stay untyped,
//! because only the target field determines whether `1.10` is a number.

use std::{collections::HashMap, rc::Rc};

use copse_runtime::MAX_MESSAGE_BYTES;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::diagnostics::{Diagnostic, SourceLocation};

/// The maximum number of keys and values in a file. The largest valid workflow has about 50,000.
const MAX_VALUES: usize = 200_000;
pub const NO_BREAK_SPACE_HINT: &str =
    "; a colon in the file is followed by a no-break space, where YAML needs a plain one";

/// What a file describes, for its limits and its error messages.
pub struct FileKind {
    pub noun: &'static str,
    pub required_content: &'static str,
    /// The maximum nesting depth of lists and maps.
    pub max_depth: usize,
}

#[derive(Clone)]
pub struct Node {
    pub location: SourceLocation,
    pub value: Rc<Value>,
}

pub enum Value {
    Scalar { text: String, is_quoted: bool },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The size of a subtree after its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    value_count: usize,
    byte_count: usize,
    depth: usize,
}

/// A list or map whose end event has not been parsed yet.
struct OpenCollection {
    location: SourceLocation,
    anchor_id: usize,
    items: Vec<Node>,
    size: ExpandedSize,
}

struct TreeBuilder {
    kind: &'static FileKind,
    open_collections: Vec<OpenCollection>,
    anchors: HashMap<usize, (Rc<Value>, ExpandedSize)>,
    total_size: ExpandedSize,
    root: Option<Node>,
}

pub fn parse_yaml(text: &str, kind: &'static FileKind) -> Result<Node, Diagnostic> {
    let mut builder = TreeBuilder {
        kind,
        open_collections: Vec::new(),
        anchors: HashMap::new(),
        total_size: ExpandedSize::default(),
        root: None,
    };
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let location = to_location(error.marker());
            Diagnostic::at_location(
                location,
                format!("{}{}", error.info(), get_syntax_error_hint(text, location)),
            )
        })?;
        builder.handle_event(event, to_location(&span.start))?;
    }
    let build_empty_error = || {
        Diagnostic::without_location(format!(
            "is empty; a {} needs {}",
            kind.noun, kind.required_content
        ))
    };
    builder.root.ok_or_else(build_empty_error)
}

fn to_location(marker: &Marker) -> SourceLocation {
    SourceLocation {
        line: marker.line(),
        column: marker.col() + 1,
    }
}

/// Returns a hint for common causes of a syntax error at `location` that the parser does not
/// report.
fn get_syntax_error_hint(text: &str, location: SourceLocation) -> &'static str {
    let line = text.lines().nth(location.line.saturating_sub(1));
    let line = line.unwrap_or_default();
    if line.trim_start_matches(' ').starts_with('\t') {
        "; YAML is indented with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if text.contains(":\u{a0}") {
        NO_BREAK_SPACE_HINT
    } else if line.matches(": ").count() > 1 && !line.contains('{') {
        "; put quotes around text that holds \": \""
    } else {
        ""
    }
}

impl TreeBuilder {
    fn handle_event(&mut self, event: Event, location: SourceLocation) -> Result<(), Diagnostic> {
        let tag = event.tag();
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("{} is a YAML tag; put quotes around text", tag.original());
            return Err(Diagnostic::at_location(location, message));
        }
        let is_tagged_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let size = ExpandedSize {
                    value_count: 1,
                    byte_count: value.len(),
                    depth: 0,
                };
                self.add_size(size, location)?;
                let text = match style {
                    // The parser reports an omitted value as `~`.
                    ScalarStyle::Plain { implicit: true, .. } => String::new(),
                    _ => value.into_owned(),
                };
                let is_quoted = !matches!(style, ScalarStyle::Plain { .. }) || is_tagged_text;
                let value = Rc::new(Value::Scalar { text, is_quoted });
                self.add_node(Node { location, value }, anchor_id, size)
            }
            Event::Alias { anchor_id, .. } => {
                let anchor = self.anchors.get(&anchor_id).cloned();
                let build_cycle_error =
                    || Diagnostic::at_location(location, "this alias is inside its own anchor");
                let (value, size) = anchor.ok_or_else(build_cycle_error)?;
                self.add_size(size, location)?;
                self.add_node(Node { location, value }, 0, size)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let size = ExpandedSize {
                    value_count: 1,
                    byte_count: 0,
                    depth: 1,
                };
                self.add_size(size, location)?;
                self.open_collections.push(OpenCollection {
                    location,
                    anchor_id,
                    items: Vec::new(),
                    size,
                });
                Ok(())
            }
            Event::SequenceEnd { .. } => self.close_collection(Value::List),
            Event::MappingEnd { .. } => self.close_collection(|items| {
                let pairs = items.as_chunks().0.iter().cloned();
                Value::Map(pairs.map(|[key, value]| (key, value)).collect())
            }),
            _ => Ok(()),
        }
    }

    fn add_size(&mut self, size: ExpandedSize, location: SourceLocation) -> Result<(), Diagnostic> {
        self.total_size.value_count += size.value_count;
        self.total_size.byte_count += size.byte_count;
        let limit_message = if self.open_collections.len() + size.depth > self.kind.max_depth {
            format!("nests more than {} deep", self.kind.max_depth)
        } else if self.total_size.value_count > MAX_VALUES {
            format!("has more than {MAX_VALUES} keys and values")
        } else if self.total_size.byte_count > MAX_MESSAGE_BYTES {
            format!("has more than {} MiB of text", MAX_MESSAGE_BYTES >> 20)
        } else {
            return Ok(());
        };
        let message = format!("the file {limit_message}, counting what its aliases stand for");
        Err(Diagnostic::at_location(location, message))
    }

    fn close_collection(
        &mut self,
        build_value: impl FnOnce(Vec<Node>) -> Value,
    ) -> Result<(), Diagnostic> {
        let collection = self
            .open_collections
            .pop()
            .expect("each end event follows a matching start event");
        let (location, value) = (collection.location, Rc::new(build_value(collection.items)));
        self.add_node(
            Node { location, value },
            collection.anchor_id,
            collection.size,
        )
    }

    fn add_node(
        &mut self,
        node: Node,
        anchor_id: usize,
        size: ExpandedSize,
    ) -> Result<(), Diagnostic> {
        if anchor_id != 0 {
            self.anchors.insert(anchor_id, (node.value.clone(), size));
        }
        if let Some(parent) = self.open_collections.last_mut() {
            parent.size.value_count += size.value_count;
            parent.size.byte_count += size.byte_count;
            parent.size.depth = parent.size.depth.max(size.depth + 1);
            parent.items.push(node);
        } else if node.as_plain_scalar() != Some("") {
            let location = node.location;
            if self.root.replace(node).is_some() {
                let message = format!(
                    "a second document starts here; give each {} a file",
                    self.kind.noun
                );
                return Err(Diagnostic::at_location(location, message));
            }
        }
        Ok(())
    }
}

impl Node {
    pub fn as_scalar(&self) -> Option<&str> {
        match &*self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Returns the text of the node if it is an unquoted scalar.
    pub fn as_plain_scalar(&self) -> Option<&str> {
        match &*self.value {
            Value::Scalar { text, is_quoted } if !is_quoted => Some(text),
            _ => None,
        }
    }
}
