//! A protobuf codec for gRPC that limits the decoded size of a request.
//!
//! An empty list item is two bytes on the wire but may be hundreds in memory, so a limit on the
//! encoded size is not enough. The codec counts the items of a large request before decoding it.

use std::{collections::HashMap, marker::PhantomData, sync::LazyLock};

use prost::{
    Message, Name,
    bytes::Buf,
    encoding::{DecodeContext, WireType, decode_key, skip_field},
};
use prost_reflect::MessageDescriptor;
use tonic::{
    Code, Status,
    codec::{DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    ERROR_DOMAIN, MAX_REQUEST_ITEMS, MIN_ITEM_BYTES, get_descriptor_pool, v1::ErrorReason,
};

/// The recursion limit of prost's decoder. `google.protobuf.Struct` is recursive.
const MAX_DEPTH: usize = 100;

/// The descriptor of every RPC's request message, by full name.
static REQUEST_DESCRIPTORS: LazyLock<HashMap<String, MessageDescriptor>> = LazyLock::new(|| {
    let mut requests = HashMap::new();
    for service in get_descriptor_pool().services() {
        let inputs = service.methods().map(|method| method.input());
        requests.extend(inputs.map(|input| (input.full_name().to_owned(), input)));
    }
    requests
});

/// The codec of every generated client and server. Encodes `T` and decodes `U`.
pub(crate) struct Codec<T, U>(PhantomData<(T, U)>);

/// Decodes `U`, rejecting a request with more than [`MAX_REQUEST_ITEMS`] items.
pub(crate) struct CountingDecoder<U>(PhantomData<U>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Name + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = CountingDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        CountingDecoder(PhantomData)
    }
}

impl<U: Name + Default> Decoder for CountingDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        if buffer.remaining() <= MAX_REQUEST_ITEMS * MIN_ITEM_BYTES {
            return U::decode(buffer).map(Some).map_err(convert_decode_error);
        }
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if let Some(request) = REQUEST_DESCRIPTORS.get(&U::full_name()) {
            count_items(request, &bytes, 0, &mut 0)?;
        }
        U::decode(bytes).map(Some).map_err(convert_decode_error)
    }
}

/// Adds the number of list and map items in `bytes` to `count`, and fails once `count` exceeds
/// [`MAX_REQUEST_ITEMS`]. Also fails on malformed input, because the decoder could allocate many
/// items before it reached the error.
fn count_items(
    message: &MessageDescriptor,
    mut bytes: &[u8],
    depth: usize,
    count: &mut usize,
) -> Result<(), Status> {
    if depth > MAX_DEPTH {
        let message = format!("the request nests more than {MAX_DEPTH} messages deep");
        return Err(Status::internal(message));
    }
    while !bytes.is_empty() {
        let (field_number, wire_type) = decode_key(&mut bytes).map_err(convert_decode_error)?;
        let start = bytes;
        skip_field(
            wire_type,
            field_number,
            &mut bytes,
            DecodeContext::default(),
        )
        .map_err(convert_decode_error)?;
        let (WireType::LengthDelimited, Some(field)) = (wire_type, message.get_field(field_number))
        else {
            continue;
        };
        *count += usize::from(field.is_list() || field.is_map());
        if *count > MAX_REQUEST_ITEMS {
            return Err(build_item_limit_error(field.name()));
        }
        if let Some(nested_message) = field.kind().as_message() {
            let mut value = &start[..start.len() - bytes.len()];
            prost::decode_length_delimiter(&mut value).map_err(convert_decode_error)?;
            count_items(nested_message, value, depth + 1, count)?;
        }
    }
    Ok(())
}

fn build_item_limit_error(field: &str) -> Status {
    let message = format!(
        "{field}: the lists and maps of a request may hold at most {MAX_REQUEST_ITEMS} items in \
         all; send several smaller requests"
    );
    let reason = ErrorReason::InvalidRequest.as_str_name();
    let details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new());
    Status::with_error_details(Code::InvalidArgument, message, details)
}

/// gRPC prescribes `INTERNAL` for a message that cannot be parsed.
fn convert_decode_error(error: prost::DecodeError) -> Status {
    Status::internal(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{LeaseBotsRequest, LeasedBot, RunLease};

    fn count_request_items(bytes: &[u8]) -> Result<usize, Code> {
        let mut count = 0;
        let result = count_items(
            &REQUEST_DESCRIPTORS[&LeaseBotsRequest::full_name()],
            bytes,
            0,
            &mut count,
        );
        result.map(|()| count).map_err(|status| status.code())
    }

    #[test]
    fn counts_items_at_every_depth_without_parsing_strings() {
        let encode_request = |connector_count| {
            let bot = LeasedBot {
                node_id: "\n\0".repeat(100),
                connectors: vec![String::new(); connector_count],
            };
            let leases = vec![RunLease {
                bots: vec![bot],
                ..RunLease::default()
            }];
            LeaseBotsRequest { leases }.encode_to_vec()
        };
        assert_eq!(
            count_request_items(&encode_request(MAX_REQUEST_ITEMS - 2)),
            Ok(MAX_REQUEST_ITEMS)
        );
        assert_eq!(
            count_request_items(&encode_request(MAX_REQUEST_ITEMS - 1)),
            Err(Code::InvalidArgument)
        );
    }

    #[test]
    fn rejects_an_item_that_extends_past_its_parent() {
        assert_eq!(
            count_request_items(&[0x0a, 2, 0x1a, 2, 0x12, 0]),
            Err(Code::Internal)
        );
    }

    #[test]
    fn rejects_a_message_that_nests_too_deeply() {
        // Each level is a `Value.list_value`, and its `ListValue.values`.
        let mut bytes = Vec::new();
        for field_number in [1, 6].repeat(MAX_DEPTH) {
            let content = std::mem::take(&mut bytes);
            prost::encoding::bytes::encode(field_number, &content, &mut bytes);
        }
        let message = get_descriptor_pool().get_message_by_name("google.protobuf.Value");
        let status = count_items(&message.unwrap(), &bytes, 0, &mut 0).unwrap_err();
        assert!(status.message().contains("nests more than"), "{status}");
    }

    /// `count_items` would miss the items of a packed list.
    #[test]
    fn no_message_has_a_packed_list() {
        let messages = get_descriptor_pool().all_messages();
        for message in messages.filter(|message| message.package_name() == "copse.v1") {
            for field in message.fields() {
                assert!(!field.is_packed(), "{} is packed", field.full_name());
            }
        }
    }
}
