//! Finished spans as plain data, so that state machines need no tracer.
//!
//! A span is created once, by the replica that commits the end of its operation. Its id is derived
//! from stored ids, so child spans can refer to it before it is created, on other replicas, and
//! across restarts.

use sha2::{Digest, Sha256};

use crate::{Timestamp, usage::Usage};

/// The length at which an attribute value is truncated, which bounds the export queue's size in
/// bytes.
const MAX_ATTRIBUTE_BYTES: usize = 512;
const MAX_CONTENT_BYTES: usize = 8 << 10;

/// The ids of a span and of its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId {
    pub trace: u128,
    pub span: u64,
}

impl SpanId {
    /// Derives the id of a trace's root span. `unique_id` must be unique across namespaces and
    /// time, as a generated id is.
    pub fn from_root_id(unique_id: &str) -> Self {
        let trace = compute_digest(0, unique_id);
        Self {
            trace,
            span: trace as u64,
        }
    }

    /// Derives the id of the span `name` in this trace. The result depends only on `self.trace` and
    /// `name`.
    pub fn derive_span_id(self, name: &str) -> Self {
        Self {
            span: compute_digest(self.trace, name) as u64,
            ..self
        }
    }

    /// Returns the W3C `traceparent` header that makes a span the child of this one.
    pub fn format_traceparent(self, is_sampled: bool) -> String {
        let flags = u8::from(is_sampled);
        format!("00-{:032x}-{:016x}-{flags:02x}", self.trace, self.span)
    }

    /// Parses a W3C `traceparent` header into its span and its sampled flag. Returns `None` if it
    /// is malformed.
    pub fn from_traceparent(header: &str) -> Option<(Self, bool)> {
        let mut fields = header.split('-');
        let mut parse_hex = |digit_count| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field = fields.next().filter(|field| field.len() == digit_count)?;
            u128::from_str_radix(field, 16)
                .ok()
                .filter(|_| field.bytes().all(is_digit))
        };
        let (version, trace, span, flags) = (
            parse_hex(2)?,
            parse_hex(32)?,
            parse_hex(16)? as u64,
            parse_hex(2)?,
        );
        // Only a later version may add fields.
        let is_valid_version = version != 0xff && (version > 0 || fields.next().is_none());
        (is_valid_version && trace != 0 && span != 0)
            .then_some((Self { trace, span }, flags & 1 == 1))
    }
}

fn compute_digest(trace: u128, name: &str) -> u128 {
    let hash = Sha256::new().chain_update(trace.to_be_bytes());
    let hash = hash.chain_update(name).finalize();
    u128::from_be_bytes(*hash.first_chunk().expect("SHA-256 has 32 bytes"))
}

/// The OpenInference span kind. Phoenix counts tokens only on `Llm` spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    Chain,
    Agent,
    Llm,
    Tool,
    Guardrail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpanStatus {
    Ok,
    /// Neither a success nor an error, for example after a cancellation.
    Unset,
    Error(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum AttributeValue {
    Text(String),
    /// An id that is unique only within its namespace.
    LocalId(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub kind: SpanKind,
    pub name: String,
    /// The start time, or `None` for a zero-duration span.
    pub start: Option<Timestamp>,
    /// The end time, or `None` for the commit's time.
    pub end: Option<Timestamp>,
    pub outcome: SpanStatus,
    pub attributes: Vec<(&'static str, AttributeValue)>,
    /// Prompts and replies, which are exported only with `--trace-content`.
    pub content: Vec<(&'static str, String)>,
}

impl Span {
    pub fn new(kind: SpanKind, name: impl Into<String>, id: SpanId) -> Self {
        Self {
            id,
            parent: None,
            kind,
            name: name.into(),
            start: None,
            end: None,
            outcome: SpanStatus::Ok,
            attributes: Vec::new(),
            content: Vec::new(),
        }
    }

    pub fn with_parent(mut self, parent: impl Into<Option<SpanId>>) -> Self {
        self.parent = parent.into();
        self
    }

    pub fn with_start(mut self, start: Timestamp) -> Self {
        self.start = Some(start);
        self
    }

    pub fn with_end(mut self, end: Timestamp) -> Self {
        self.end = Some(end);
        self
    }

    pub fn with_outcome(mut self, outcome: SpanStatus) -> Self {
        self.outcome = outcome;
        self
    }

    /// Adds the attribute `key`, unless `value` is an empty string. `value` must not be a prompt, a
    /// reply or a token.
    pub fn with_attribute(mut self, key: &'static str, value: impl Into<AttributeValue>) -> Self {
        match value.into() {
            AttributeValue::Text(text) if text.is_empty() => {}
            value => self.attributes.push((key, value)),
        }
        self
    }

    /// Sets the session to an `id` that Copse generated. Phoenix's sessions are global, even across
    /// its projects.
    pub fn with_session(self, id: &str) -> Self {
        self.with_attribute("session.id", id)
    }

    /// Sets the session to an `id` that a client chose, which is unique only within its namespace.
    pub fn with_local_session(self, id: &str) -> Self {
        self.with_attribute("session.id", AttributeValue::LocalId(id.into()))
    }

    /// Sets `input.value` to `text`. Phoenix takes a session's input and output from its root
    /// spans.
    pub fn with_input(self, text: &str) -> Self {
        self.with_content("input.value", text)
    }

    pub fn with_output(self, text: &str) -> Self {
        self.with_content("output.value", text)
    }

    pub fn with_content(mut self, key: &'static str, text: &str) -> Self {
        if !text.is_empty() {
            self.content
                .push((key, truncate_text(text, MAX_CONTENT_BYTES)));
        }
        self
    }

    /// Adds the token counts and cost of model calls. A cost of 0 means unknown, and Phoenix then
    /// computes it if it has a price for `model`.
    pub fn with_usage(self, model: &str, usage: Usage) -> Self {
        let mut span = self
            .with_attribute("llm.model_name", model)
            .with_attribute("llm.token_count.prompt", usage.input_tokens)
            .with_attribute("llm.token_count.completion", usage.output_tokens)
            .with_attribute("llm.token_count.total", usage.get_total_tokens());
        if usage.cached_input_tokens > 0 {
            span = span.with_attribute(
                "llm.token_count.prompt_details.cache_read",
                usage.cached_input_tokens,
            );
        }
        match usage.cost_micros {
            0 => span,
            micros => span.with_attribute("llm.cost.total", micros as f64 / 1e6),
        }
    }

    pub fn get_attribute(&self, key: &str) -> Option<&AttributeValue> {
        let attribute = self.attributes.iter().find(|(name, _)| *name == key);
        attribute.map(|(_, value)| value)
    }
}

fn truncate_text(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}

impl From<&str> for AttributeValue {
    fn from(text: &str) -> Self {
        Self::Text(truncate_text(text, MAX_ATTRIBUTE_BYTES))
    }
}

impl From<u64> for AttributeValue {
    fn from(count: u64) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<u32> for AttributeValue {
    fn from(count: u32) -> Self {
        Self::Integer(count.into())
    }
}

impl From<f64> for AttributeValue {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<bool> for AttributeValue {
    fn from(flag: bool) -> Self {
        Self::Boolean(flag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_parsed() {
        let id = SpanId::from_root_id("a run").derive_span_id("a step");
        let header = id.format_traceparent(true);
        assert_eq!(SpanId::from_traceparent(&header), Some((id, true)));
        assert_eq!(
            SpanId::from_traceparent(&id.format_traceparent(false)),
            Some((id, false))
        );
        for malformed_header in [
            String::new(),
            header.to_uppercase(),
            format!("{header}-00"),
            header.replacen("00", "ff", 1),
            SpanId { span: 0, ..id }.format_traceparent(true),
        ] {
            assert_eq!(
                SpanId::from_traceparent(&malformed_header),
                None,
                "{malformed_header}"
            );
        }
    }

    #[test]
    fn a_long_text_is_truncated_at_a_character_boundary() {
        let span = Span::new(SpanKind::Agent, "", SpanId::from_root_id(""))
            .with_input(&"语".repeat(1 << 20));
        assert!(span.content[0].1.len() <= MAX_CONTENT_BYTES + "…".len());
    }
}
