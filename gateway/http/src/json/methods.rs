//! Resolves the path of an HTTP request to an RPC.

use copse_client::METHODS;
use copse_core::text::{find_closest_match, quote_text};
use http::{Method, StatusCode, request::Parts};
use prost_reflect::MethodDescriptor;

use crate::error::HttpError;

pub fn find_method(request: &Parts) -> Result<&'static MethodDescriptor, HttpError> {
    let path = request.uri.path();
    let method = METHODS
        .get(path)
        .ok_or_else(|| build_not_found_error(path))?;
    if request.method != Method::POST {
        return Err(HttpError::method_not_allowed("POST"));
    }
    // Ignoring a query such as `?dry_run=true` would cause an unintended write.
    if request.uri.query().is_some_and(|query| !query.is_empty()) {
        let message = "a query string is not read; put the fields in the JSON body";
        return Err(HttpError::invalid_request(StatusCode::BAD_REQUEST, message));
    }
    Ok(method)
}

fn build_not_found_error(path: &str) -> HttpError {
    let last_segment = path.rsplit(['/', '.']).find(|part| !part.is_empty());
    let name = find_closest_match(
        last_segment.unwrap_or_default(),
        METHODS.values().map(MethodDescriptor::name),
    );
    let matching_paths = || {
        let matching_methods = METHODS
            .iter()
            .filter(|(_, method)| Some(method.name()) == name);
        matching_methods.map(|(path, _)| path)
    };
    let hint = match find_closest_match(path, matching_paths()).or_else(|| matching_paths().next())
    {
        Some(suggestion) => format!("did you mean {suggestion}?"),
        None => "call POST /copse.v1.<Service>/<Method>; /openapi.json lists them".into(),
    };
    let message = format!("there is nothing at {}; {hint}", quote_text(path));
    HttpError::invalid_request(StatusCode::NOT_FOUND, message)
}
