//! The error response for a non-gRPC client: `google.rpc.Status` as JSON, with an HTTP status code.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, WWW_AUTHENTICATE},
};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::pb;

/// The descriptor of `google.protobuf.Any`, in a pool that contains the standard error detail
/// types.
static ANY_DESCRIPTOR: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let mut descriptor_pool = DescriptorPool::global();
    descriptor_pool
        .decode_file_descriptor_set(pb::FILE_DESCRIPTOR_SET)
        .expect("tonic's descriptors are valid");
    descriptor_pool
        .get_message_by_name("google.protobuf.Any")
        .expect("Any is a well-known type")
});

pub fn to_json(status: &Status) -> Value {
    let details = pb::Status::decode(status.details()).unwrap_or_default();
    let details = details.details.iter().map(|detail| {
        let decoded_detail =
            DynamicMessage::decode(ANY_DESCRIPTOR.clone(), &*detail.encode_to_vec()).ok();
        decoded_detail
            .and_then(|decoded_detail| serde_json::to_value(decoded_detail).ok())
            .unwrap_or_else(|| json!({"@type": detail.type_url}))
    });
    json!({
        "code": status.code() as i32,
        "message": status.message(),
        "details": details.collect::<Value>(),
    })
}

pub fn build_response(status: &Status) -> Response {
    let headers = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    let body = format!("{}\n", to_json(status));
    let mut response = (to_http_status(status.code()), headers, body).into_response();
    if status.code() == Code::Unauthenticated {
        let challenge = HeaderValue::from_static(r#"Bearer realm="copse""#);
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

/// Maps `code` as `google/rpc/code.proto` specifies.
fn to_http_status(code: Code) -> StatusCode {
    match code {
        Code::Ok => StatusCode::OK,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Cancelled => StatusCode::from_u16(499).expect("499 is a valid status code"),
        Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tonic_types::{ErrorDetails, StatusExt};

    use super::*;

    #[test]
    fn a_standard_detail_is_serialized_with_its_fields() {
        let details = ErrorDetails::with_retry_info(Some(Duration::from_secs(2)));
        let status = Status::with_error_details(Code::Unavailable, "later", details);
        let retry_info =
            json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "2s"});
        let expected = json!({"code": 14, "message": "later", "details": [retry_info]});
        assert_eq!(to_json(&status), expected);
    }
}
