//! Validates the HTTP headers of a JSON request. The services validate the gRPC metadata.

use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_TYPE, ORIGIN, REFERER},
};

use super::JSON;
use crate::error::HttpError;

pub fn check_headers(headers: &HeaderMap) -> Result<(), HttpError> {
    check_content_type(headers)?;
    check_timeout(headers)
}

/// Requires a JSON content type. A non-browser client may also use the default content type of
/// `curl -d` or `fetch`. Browser requests with those types are rejected, because a cross-site HTML
/// form can send them.
fn check_content_type(headers: &HeaderMap) -> Result<(), HttpError> {
    let content_type = headers
        .get(CONTENT_TYPE)
        .map(|value| value.to_str().unwrap_or("?"));
    let media_type = content_type.unwrap_or_default().split(';').next();
    let has_type =
        |name: &str| media_type.is_some_and(|actual| actual.trim().eq_ignore_ascii_case(name));
    let is_default =
        || has_type("") || has_type("application/x-www-form-urlencoded") || has_type("text/plain");
    let is_browser = || headers.contains_key(ORIGIN) || headers.contains_key(REFERER);
    if has_type(JSON) || (is_default() && !is_browser()) {
        return Ok(());
    }
    let message = if has_type("application/grpc") || has_type("application/grpc+proto") {
        "gRPC needs HTTP/2, and this request came over HTTP/1; check any proxy on the way"
    } else {
        "send the request as JSON, with `content-type: application/json`"
    };
    Err(HttpError::invalid_request(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        message,
    ))
}

/// Rejects a malformed `grpc-timeout`. gRPC would ignore it, so a request with `2s` would have no
/// deadline.
fn check_timeout(headers: &HeaderMap) -> Result<(), HttpError> {
    match headers.get("grpc-timeout").map(|value| value.as_bytes()) {
        None => Ok(()),
        Some([digits @ .., b'H' | b'M' | b'S' | b'm' | b'u' | b'n'])
            if (1..=8).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) =>
        {
            Ok(())
        }
        Some(_) => Err(HttpError::invalid_request(
            StatusCode::BAD_REQUEST,
            "grpc-timeout: must be up to 8 digits and a unit, such as 2S (seconds) or 500m (milliseconds)",
        )),
    }
}
