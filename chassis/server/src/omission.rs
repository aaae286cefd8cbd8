//! Keeps responses within the 4 MiB that gRPC clients accept by default.
//!
//! A response type that can exceed the limit declares `repeated OmittedField omitted`. If such a
//! response is too large, its largest values are replaced by a marker and listed in that field.

use std::{fmt::Write, sync::LazyLock};

use bytes::{BufMut, Bytes};
use copse_core::{
    Error, Result,
    pagination::{INCOMPLETE_TOKEN_PREFIX, MAX_RESPONSE_BYTES},
};
use copse_proto::v1::OmittedField;
use copse_runtime::Routes;
use copse_runtime::routes::WHOLE_RESPONSES_HEADER;
use foldhash::HashMap;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use tonic::body::Body;

const OMITTED_FIELD: &str = "omitted";
const MARKER_START: &str = "[copse omitted ";
const MARKER_END: &str = " bytes]";
/// A gRPC message starts with a compression flag and a 32-bit length.
const PREFIX_BYTES: usize = 5;
/// The minimum size of an omitted value. For a smaller value, the marker and the `OmittedField`
/// would offset most of the saving.
const MIN_OMITTED_BYTES: usize = 256;
/// An upper bound on the encoded size of a marker and its `OmittedField`, excluding the path.
const OMISSION_OVERHEAD_BYTES: usize = 96;

/// The response types that have an `omitted` field, by method path.
static RESPONSE_TYPES: LazyLock<HashMap<String, MessageDescriptor>> = LazyLock::new(|| {
    let mut types = HashMap::default();
    for service in copse_proto::get_descriptor_pool().services() {
        for method in service.methods() {
            if method.output().get_field_by_name(OMITTED_FIELD).is_some() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                types.insert(path, method.output());
            }
        }
    }
    types
});

/// Returns the marker that replaces an omitted value of `size_bytes` bytes.
pub fn format_marker(size_bytes: usize) -> String {
    format!("{MARKER_START}{size_bytes}{MARKER_END}")
}

/// Rejects a `message` with a marker in any of its strings, since storing it would lose the value
/// that the marker replaced.
pub fn reject_markers(field: &str, message: &impl Message) -> Result<()> {
    let encoded_message = message.encode_to_vec();
    let text = String::from_utf8_lossy(&encoded_message);
    for rest in text.split(MARKER_START).skip(1) {
        let (digits, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        if (1..=20).contains(&digits.len()) && rest.starts_with(MARKER_END) {
            let description = format!(
                "contains {MARKER_START}{digits}{MARKER_END}, the marker of a value that was \
                 omitted from a large response; read the whole value and send that"
            );
            return Err(Error::invalid_field(field, description));
        }
    }
    Ok(())
}

/// Omits values from oversized responses, unless the request sets `copse-whole-responses: true`.
pub fn limit_responses(routes: &Routes) -> Routes {
    routes.with_layer(|request, next| {
        let response_type = RESPONSE_TYPES.get(request.uri().path()).filter(|_| {
            let value = request.headers().get(WHOLE_RESPONSES_HEADER);
            !value.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"))
        });
        let Some(response_type) = response_type else {
            return next(request);
        };
        let limit_body =
            move |body: Body| {
                Body::new(body.map_frame(move |frame| {
                    frame.map_data(|data| limit_frame(response_type, data))
                }))
            };
        next(request)
            .map(move |result| result.map(|response| response.map(limit_body)))
            .boxed()
    })
}

/// Omits values from `frame` if it exceeds `MAX_RESPONSE_BYTES`. tonic encodes a unary response as
/// one uncompressed data frame.
fn limit_frame(response_type: &MessageDescriptor, frame: Bytes) -> Bytes {
    if frame.len() <= PREFIX_BYTES + MAX_RESPONSE_BYTES {
        return frame;
    }
    copse_runtime::run_blocking(|| {
        let mut response = DynamicMessage::decode(response_type.clone(), &frame[PREFIX_BYTES..])
            .expect("the frame holds one message of the method's response type");
        drop(frame);
        omit_values(&mut response, MAX_RESPONSE_BYTES);
        let size = response.encoded_len();
        let mut frame = Vec::with_capacity(PREFIX_BYTES + size);
        frame.put_u8(0);
        frame.put_u32(size as u32);
        response.encode_raw(&mut frame);
        frame.into()
    })
}

/// The kinds of value to omit, in order of preference.
#[derive(Clone, Copy, PartialEq)]
enum OmissionPass {
    Strings,
    /// Maps, and lists of strings.
    Collections,
    /// Lists of messages inside a list's item. The items of an outer list are never omitted.
    NestedLists,
}

fn omit_values(response: &mut DynamicMessage, max_bytes: usize) {
    let mut omitted: Vec<OmittedField> = Vec::new();
    let field = response.descriptor().get_field_by_name(OMITTED_FIELD);
    let field = field.expect("RESPONSE_TYPES holds only types with this field");
    for pass in [
        OmissionPass::Strings,
        OmissionPass::Collections,
        OmissionPass::NestedLists,
    ] {
        let Some(excess_bytes @ 1..) = response.encoded_len().checked_sub(max_bytes) else {
            return;
        };
        response.clear_field(&field);
        let mut candidates = Vec::new();
        visit_message(response, "", pass, &mut |path, size| {
            candidates.push((
                size,
                size.saturating_sub(path.len() + OMISSION_OVERHEAD_BYTES),
            ));
            false
        });
        let min_size = find_min_omitted_size(candidates, excess_bytes);
        let earlier_count = omitted.len();
        visit_message(response, "", pass, &mut |path, size| {
            if size >= min_size {
                omitted.push(OmittedField {
                    path: path.into(),
                    size_bytes: size as u64,
                });
            }
            size >= min_size
        });
        remove_nested_omissions(&mut omitted, earlier_count);
        let entry_type = field.kind().as_message().cloned();
        let entry_type = entry_type.expect("`omitted` is a list of OmittedField");
        let entries = omitted.iter().map(|entry| {
            let mut message = DynamicMessage::new(entry_type.clone());
            message.transcode_from(entry).expect("the types are equal");
            Value::Message(message)
        });
        response.set_field(&field, Value::List(entries.collect()));
    }
}

/// Returns the largest size such that omitting every candidate of at least that size saves
/// `excess_bytes`. Each element of `candidates` is `(size, bytes saved by omitting it)`.
fn find_min_omitted_size(mut candidates: Vec<(usize, usize)>, excess_bytes: usize) -> usize {
    candidates.sort_unstable();
    let mut saved_bytes = 0;
    let smallest_omitted = candidates.iter().rev().find(|(_, candidate_saved_bytes)| {
        saved_bytes += candidate_saved_bytes;
        saved_bytes >= excess_bytes
    });
    smallest_omitted.map_or(MIN_OMITTED_BYTES, |(size, _)| *size)
}

/// Removes each of the first `earlier_count` entries of `omitted` whose path is inside a collection
/// that a later pass omitted.
fn remove_nested_omissions(omitted: &mut Vec<OmittedField>, earlier_count: usize) {
    let new_omissions = omitted.split_off(earlier_count);
    let collections: foldhash::HashSet<_> =
        new_omissions.iter().map(|entry| &*entry.path).collect();
    omitted.retain(|entry| {
        let mut brackets = entry.path.match_indices('[');
        !brackets.any(|(index, _)| collections.contains(&entry.path[..index]))
    });
    omitted.extend(new_omissions);
}

/// Calls `should_omit` with the path and size of each value in `message` that `pass` may omit, and
/// replaces the value if it returns true. Returns whether any value was replaced.
fn visit_message(
    message: &mut DynamicMessage,
    prefix: &str,
    pass: OmissionPass,
    should_omit: &mut dyn FnMut(&str, usize) -> bool,
) -> bool {
    let mut has_omission = false;
    for (field, value) in message.fields_mut() {
        if is_identifier(field.name()) {
            continue;
        }
        let path = format!("{prefix}{}", field.name());
        let is_collection_candidate = match (pass, field.kind()) {
            (OmissionPass::Collections, kind) => {
                field.is_map() || field.is_list() && kind == Kind::String
            }
            (OmissionPass::NestedLists, Kind::Message(_)) => {
                field.is_list() && prefix.contains('[')
            }
            _ => false,
        };
        if !is_collection_candidate {
            has_omission |= visit_value(value, &path, pass, should_omit);
        } else if let size @ MIN_OMITTED_BYTES.. = get_size(value)
            && should_omit(&path, size)
        {
            *value = build_collection_marker(&field, size);
            has_omission = true;
        }
    }
    if has_omission
        && message.descriptor().full_name() == "copse.v1.Step"
        && let Some(Value::String(token)) = message.get_field_by_name_mut("token")
        && !token.starts_with(INCOMPLETE_TOKEN_PREFIX)
    {
        token.insert_str(0, INCOMPLETE_TOKEN_PREFIX);
    }
    has_omission
}

fn visit_value(
    value: &mut Value,
    path: &str,
    pass: OmissionPass,
    should_omit: &mut dyn FnMut(&str, usize) -> bool,
) -> bool {
    let mut has_omission = false;
    match value {
        Value::String(text) if pass == OmissionPass::Strings && text.len() >= MIN_OMITTED_BYTES => {
            has_omission = should_omit(path, text.len());
            if has_omission {
                *text = format_marker(text.len());
            }
        }
        Value::Message(message) => {
            has_omission = visit_message(message, &format!("{path}."), pass, should_omit);
        }
        Value::List(items) => {
            let messages = items.iter_mut().enumerate();
            for (index, item) in messages.filter(|(_, item)| item.as_message().is_some()) {
                has_omission |= visit_value(item, &format!("{path}[{index}]"), pass, should_omit);
            }
        }
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter_mut().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, item) in entries {
                // Skip a long `key`, which `item_path` would repeat. The `Collections` pass omits
                // the whole map.
                if let Some(key) = key.as_str().filter(|key| key.len() <= MIN_OMITTED_BYTES) {
                    let mut item_path = path.to_owned();
                    write!(item_path, "[{}]", serde_json::Value::from(key)).expect("infallible");
                    has_omission |= visit_value(item, &item_path, pass, should_omit);
                }
            }
        }
        _ => {}
    }
    has_omission
}

/// Whether `field_name` is an id or a token, which a client needs to request the omitted values.
fn is_identifier(field_name: &str) -> bool {
    matches!(field_name, "id" | "credential")
        || field_name.ends_with("_id")
        || field_name.ends_with("token")
}

/// Returns the encoded size of `value`, to within a few bytes for each item.
fn get_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Message(message) => message.encoded_len(),
        Value::List(items) => items.iter().map(|item| 2 + get_size(item)).sum(),
        Value::Map(entries) => entries
            .iter()
            .map(|(key, item)| 4 + key.as_str().map_or(0, str::len) + get_size(item))
            .sum(),
        _ => 0,
    }
}

/// Returns a collection whose only item is the marker, so that no client treats it as empty.
fn build_collection_marker(field: &FieldDescriptor, size: usize) -> Value {
    let marker = format_marker(size);
    let build_item = |kind: Kind| match kind {
        Kind::String => Value::String(marker.clone()),
        Kind::Message(item_type) => {
            let mut item = DynamicMessage::new(item_type.clone());
            let mut fields = item_type.fields();
            if let Some(field) = fields.find(|field| field.kind() == Kind::String) {
                item.set_field(&field, Value::String(marker.clone()));
            }
            Value::Message(item)
        }
        kind => Value::default_value(&kind),
    };
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let item = build_item(entry.map_entry_value_field().kind());
            Value::Map([(MapKey::String(marker.clone()), item)].into())
        }
        kind => Value::List(vec![build_item(kind)]),
    }
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::*;

    use super::*;

    fn apply_omission<M: prost::Name + Default>(response: &M, max_bytes: usize) -> M {
        let response_type = copse_proto::get_descriptor_pool().get_message_by_name(&M::full_name());
        let mut message = DynamicMessage::new(response_type.unwrap());
        message.transcode_from(response).unwrap();
        omit_values(&mut message, max_bytes);
        assert!(message.encoded_len() <= max_bytes);
        message.transcode_to().unwrap()
    }

    fn list_paths(omitted: &[OmittedField]) -> Vec<&str> {
        omitted.iter().map(|field| &*field.path).collect()
    }

    #[test]
    fn only_the_largest_values_are_omitted_and_only_their_step_is_incomplete() {
        let build_step = |token: &str, size: usize| Step {
            token: token.into(),
            text: "t".repeat(size + 1),
            inputs: [("draft".into(), "i".repeat(size))].into(),
            ..Step::default()
        };
        let response = PollResponse {
            steps: vec![build_step("small", 1000), build_step("large", 9000)],
            ..PollResponse::default()
        };
        assert_eq!(apply_omission(&response, response.encoded_len()), response);

        let limited_response = apply_omission(&response, 5000);
        assert_eq!(
            list_paths(&limited_response.omitted),
            ["steps[1].text", "steps[1].inputs[\"draft\"]"]
        );
        assert_eq!(limited_response.steps[0], response.steps[0]);
        assert_eq!(limited_response.steps[1].token, "incomplete:large");
        assert_eq!(limited_response.steps[1].text, "[copse omitted 9001 bytes]");
        assert!(reject_markers("step", &limited_response.steps[1]).is_err());
        assert!(reject_markers("step", &limited_response.steps[0]).is_ok());
    }

    #[test]
    fn collections_of_small_values_are_omitted_but_never_emptied() {
        let build_entry = |size| MemoryEntry {
            text: "m".repeat(size),
            ..MemoryEntry::default()
        };
        let bot = Bot {
            id: "i".repeat(512),
            connectors: (0..500).map(|index| (index.to_string(), true)).collect(),
            memory: [vec![build_entry(1000)], vec![build_entry(100); 100]].concat(),
            ..Bot::default()
        };
        let response = BatchCreateChildrenResponse {
            leads: vec![bot.clone()],
            ..BatchCreateChildrenResponse::default()
        };
        let limited_response = apply_omission(&response, 1000);
        assert_eq!(
            list_paths(&limited_response.omitted),
            ["leads[0].connectors", "leads[0].memory"]
        );
        let limited_bot = &limited_response.leads[0];
        assert_eq!(limited_bot.id, bot.id);
        assert!(
            limited_bot
                .connectors
                .keys()
                .all(|key| key.starts_with(MARKER_START))
        );
        assert!(limited_bot.memory[0].text.starts_with(MARKER_START));
    }
}
