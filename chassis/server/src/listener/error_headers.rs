//! Truncates an error that is sent in gRPC headers or trailers, so that it fits proxies' header
//! limits.
//!
//! If violations are omitted, `ErrorInfo` contains their total count in [`VIOLATION_COUNT`], and
//! the client can repeat the call with [`VIOLATION_OFFSET`] to get the omitted violations.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use copse_core::{VIOLATION_COUNT, VIOLATION_OFFSET};
use http::{HeaderMap, HeaderName, Response};
use http_body::{Frame, SizeHint};
use tonic::{Status, body::Body};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

/// The maximum size of an error's headers. nginx's default 4 KiB buffer must also hold the
/// response's other headers.
const MAX_ERROR_BYTES: usize = 3400;
/// The maximum size of the error message, which is sent twice: in `grpc-message` and in the
/// details.
const MAX_MESSAGE_BYTES: usize = 1300;
const MAX_MESSAGE_BYTES_WITH_VIOLATIONS: usize = 500;
const MAX_FIELD_BYTES: usize = 300;
const MAX_DESCRIPTION_BYTES: usize = 1000;

static OFFSET_HEADER: HeaderName = HeaderName::from_static(VIOLATION_OFFSET);

/// A response body whose trailers are shortened.
pub(super) struct LimitedBody {
    body: Body,
    violation_offset: usize,
}

pub(super) fn parse_violation_offset(headers: &HeaderMap) -> usize {
    let offset = headers.get(&OFFSET_HEADER);
    let offset = offset.and_then(|value| value.to_str().ok()?.parse().ok());
    offset.unwrap_or(0)
}

pub(super) fn limit_response(
    mut response: Response<Body>,
    violation_offset: usize,
) -> Response<LimitedBody> {
    limit_headers(response.headers_mut(), violation_offset);
    response.map(|body| LimitedBody {
        body,
        violation_offset,
    })
}

fn limit_headers(headers: &mut HeaderMap, violation_offset: usize) {
    if !headers.contains_key(Status::GRPC_MESSAGE) {
        return;
    }
    let Some(status) = Status::from_header_map(headers) else {
        return;
    };
    if violation_offset > 0 || get_header_size(&status) > MAX_ERROR_BYTES {
        let shortened_status = shorten_status(&status, violation_offset);
        shortened_status
            .add_header(headers)
            .expect("the message and details are encoded");
    }
}

fn shorten_status(status: &Status, violation_offset: usize) -> Status {
    let mut details = status.get_error_details();
    let build_status = |message: &str, details: &ErrorDetails| {
        Status::with_error_details(status.code(), message, details.clone())
    };
    let (Some(bad_request), Some(info)) = (details.bad_request(), details.error_info()) else {
        return build_status(
            &truncate_text(status.message(), MAX_MESSAGE_BYTES),
            &details,
        );
    };
    if info.metadata.contains_key(VIOLATION_COUNT) {
        // The upstream service has already applied the violation offset.
        return build_status(status.message(), &details);
    }
    let (violations, mut info) = (bad_request.field_violations.clone(), info.clone());
    let violation_count = violations.len();
    let count_entry = (VIOLATION_COUNT.to_owned(), violation_count.to_string());
    info.metadata.extend([count_entry]);
    details.set_error_info(info.reason, info.domain, info.metadata);
    details.set_bad_request([]);

    let mut message = truncate_text(status.message(), MAX_MESSAGE_BYTES_WITH_VIOLATIONS);
    if violation_count > 1 {
        message += &format!(" ({violation_count} problems in all)");
    }
    let mut shortened_status = build_status(&message, &details);
    for (index, violation) in violations.iter().skip(violation_offset).enumerate() {
        let FieldViolation {
            field, description, ..
        } = violation;
        details.add_bad_request_violation(
            truncate_text(field, MAX_FIELD_BYTES),
            truncate_text(description, MAX_DESCRIPTION_BYTES),
        );
        let extended_status = build_status(&message, &details);
        if index > 0 && get_header_size(&extended_status) > MAX_ERROR_BYTES {
            break;
        }
        shortened_status = extended_status;
    }
    shortened_status
}

fn get_header_size(status: &Status) -> usize {
    let message_size: usize = status.message().chars().map(get_encoded_size).sum();
    message_size + status.details().len().div_ceil(3) * 4
}

/// An upper bound on a character's size after percent-encoding, with or without HPACK's Huffman code.
fn get_encoded_size(character: char) -> usize {
    if character.is_ascii_alphanumeric() || ".,:;-_/=".contains(character) {
        1
    } else {
        3 * character.len_utf8()
    }
}

/// Returns the longest prefix of `text` whose encoded size is at most `max_bytes`, with an ellipsis
/// if it is truncated.
fn truncate_text(text: &str, max_bytes: usize) -> String {
    let mut size = 0;
    let first_excess_char = text.char_indices().find(|&(_, character)| {
        size += get_encoded_size(character);
        size > max_bytes
    });
    match first_excess_char {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl http_body::Body for LimitedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(trailers) = frame.iter_mut().flatten().find_map(Frame::trailers_mut) {
            limit_headers(trailers, self.violation_offset);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use copse_core::{Error, Violation};
    use copse_proto::v1::ErrorReason;

    use super::*;

    /// Passes `error` through a service and a gateway, and checks the size of its headers.
    fn send_error(error: &Error, violation_offset: usize) -> Status {
        let mut headers = HeaderMap::new();
        let status = Status::from(error.clone());
        status.add_header(&mut headers).unwrap();
        for _ in 0..2 {
            limit_headers(&mut headers, violation_offset);
            let size: usize = headers.values().map(|value| value.len()).sum();
            assert!(size <= MAX_ERROR_BYTES + 2, "{size} bytes");
        }
        let status = Status::from_header_map(&headers).unwrap();
        assert_eq!(Error::get_reason(&status), Some(error.reason));
        status
    }

    #[test]
    fn every_error_fits_and_its_pages_list_each_violation_once() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..40 {
            let unit = random.choice(["a", "a b", "\\", "é", "節", "🌳"]).unwrap();
            let max_length = random.choice([5, 50, 1000]).unwrap();
            let text = unit.repeat(random.usize(1..=max_length * 3));
            send_error(&Error::new(ErrorReason::NameTaken, &text), 0);
            send_error(&Error::invalid_field(&text, &text), 0);

            let violation_count = random.usize(1..=10_000 / max_length).min(100);
            let fields: Vec<_> = (0..violation_count)
                .map(|index| format!("edges[{index}]"))
                .collect();
            let violations = fields
                .iter()
                .map(|field| Violation::new(field, unit.repeat(random.usize(1..=max_length))));
            let error = Error::from_violations(ErrorReason::InvalidWorkflow, violations.collect());
            let mut received_fields = Vec::new();
            while received_fields.len() < violation_count {
                let page = Error::get_violations(&send_error(&error, received_fields.len()));
                assert!(!page.is_empty());
                received_fields.extend(page.into_iter().map(|violation| violation.field));
            }
            assert_eq!(received_fields, fields);
        }
    }
}
