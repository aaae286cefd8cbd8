//! Sends a token in the `authorization` header.

use copse_core::{Error, Result};
use http::{HeaderValue, header::AUTHORIZATION};

use crate::Routes;

/// Adds `token` to every call on `routes`.
pub fn with_token(routes: Routes, token: &str) -> Result<Routes> {
    let token = format_bearer(token)?;
    Ok(with_token_source(routes, move || token.clone()))
}

/// Sends the `authorization` value that `get_header` returns at the time of each call on `routes`.
pub fn with_token_source(
    routes: Routes,
    get_header: impl Fn() -> HeaderValue + Clone + Send + Sync + 'static,
) -> Routes {
    routes.with_layer(move |mut request, next| {
        request.headers_mut().insert(AUTHORIZATION, get_header());
        next(request)
    })
}

/// Returns the `authorization` value for `token`, marked as sensitive so that it is never printed.
pub fn format_bearer(token: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| {
        Error::invalid_field("token", "must be one line, as `copse token` prints it")
    })?;
    value.set_sensitive(true);
    Ok(value)
}
