//! Reads outputs from the members of JSON objects in a reply.

use copse_proto::v1::Node;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    find_output_index,
    outputs::{AdjacentText, Candidate, Origin},
};

/// An object's members in order, with duplicate keys, each value as its source text.
struct Members<'a>(Vec<(String, &'a str)>);

/// Returns the declared members of each object that starts a line or follows a colon, and ends its
/// line. An object in mid-sentence is treated as a quotation. Invalid JSON makes the result empty,
/// because a later object may be nested in it.
pub fn find_members<'a>(reply: &'a str, node: &Node) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    let mut offset = 0;
    while let Some(relative_offset) = reply[offset..].find(['{', '[']) {
        let (prefix, rest) = reply.split_at(offset + relative_offset);
        offset += relative_offset + 1;
        let first_key = rest[1..].trim_start();
        if rest.starts_with('[') && first_key.starts_with('{') {
            return Vec::new();
        }
        if rest.starts_with('[') || !first_key.starts_with('"') {
            continue;
        }
        let Some((members, source)) = parse_object(rest) else {
            return Vec::new();
        };
        offset = prefix.len() + source.len();
        let prefix = prefix.trim_end_matches([' ', '\t', '`']);
        let suffix = reply[offset..].trim_start_matches([' ', '\t', '`']);
        if (prefix.is_empty() || prefix.ends_with(['\n', ':', '：']))
            && (suffix.is_empty() || suffix.starts_with(['\n', '\r']))
        {
            let adjacent_text = AdjacentText {
                preceding_text: prefix,
                following_text: suffix,
            };
            candidates.extend(members.into_candidates(source, adjacent_text, node));
        }
    }
    candidates
}

/// Returns the member of `reply`, if `reply` is an object whose only member is a declared output.
pub fn find_only_member<'a>(reply: &'a str, node: &Node) -> Option<Candidate<'a>> {
    let reply = Some(reply.trim()).filter(|reply| reply.starts_with('{'))?;
    let (members, source) = parse_object(reply)?;
    let is_only_member = members.0.len() == 1 && source.len() == reply.len();
    let mut candidates = members.into_candidates(source, AdjacentText::default(), node);
    candidates.next().filter(|_| is_only_member)
}

/// Returns the source text of each member that has one of `names`, in the first object of `text`.
pub fn find_member_sources<'a>(text: &'a str, names: &[&str]) -> impl Iterator<Item = &'a str> {
    let object = text
        .find('{')
        .and_then(|start| parse_object(&text[start..]));
    let members = object.into_iter().flat_map(|(members, _)| members.0);
    members
        .filter(|(key, _)| names.iter().any(|name| name.eq_ignore_ascii_case(key)))
        .map(|(_, source)| source)
}

/// Returns the members and the source text of the object at the start of `text`.
fn parse_object(text: &str) -> Option<(Members<'_>, &str)> {
    let mut members = Vec::new();
    let mut rest = text.strip_prefix('{')?;
    loop {
        let (key, after_key) = parse_prefix::<String>(rest)?;
        let value = after_key.trim_start().strip_prefix(':')?.trim_start();
        let (IgnoredAny, after_value) = parse_prefix(value)?;
        members.push((key, &value[..value.len() - after_value.len()]));
        let after_value = after_value.trim_start();
        if let Some(suffix) = after_value.strip_prefix('}') {
            return Some((Members(members), &text[..text.len() - suffix.len()]));
        }
        rest = after_value.strip_prefix(',')?;
    }
}

/// Returns the JSON value at the start of `text`, and the text after it.
fn parse_prefix<T: DeserializeOwned>(text: &str) -> Option<(T, &str)> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let value = stream.next()?.ok()?;
    Some((value, &text[stream.byte_offset()..]))
}

impl<'a> Members<'a> {
    /// Converts the declared members. A string is decoded, `null` becomes an empty value, and any
    /// other value keeps its source text.
    fn into_candidates(
        self,
        source: &'a str,
        adjacent_text: AdjacentText<'a>,
        node: &Node,
    ) -> impl Iterator<Item = Candidate<'a>> {
        self.0.into_iter().filter_map(move |(name, raw_value)| {
            let output_index = find_output_index(node, &name)?;
            let value = match serde_json::from_str::<Option<String>>(raw_value) {
                Ok(string) => string.unwrap_or_default().into(),
                Err(_) => raw_value.into(),
            };
            Some(Candidate {
                output_index,
                value,
                origin: Origin::Json(source),
                adjacent_text,
            })
        })
    }
}
