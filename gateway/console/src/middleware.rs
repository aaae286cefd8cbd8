//! Middleware for every console request: namespace prefixes, CSRF checks, body limits, security
//! headers and response rendering.

use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state, map_response},
    response::{IntoResponse, Redirect, Response},
    routing::{any, get},
};
use copse_client::Api;
use copse_http::{BodyReader, HttpError};
use copse_server::{Permit, auth::Access, json_status};
use http::{
    HeaderMap, HeaderValue, StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use serde_json::json;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::{
    RequestContext, assets, layout,
    request_context::{NAMESPACE_HEADER, NamespacePrefix},
    response::HandlerOutput,
    session,
};

const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    (
        "permissions-policy",
        "camera=(), geolocation=(), microphone=()",
    ),
];
const HTML_CONTENT_TYPE: &str = "text/html; charset=utf-8";
const MAX_REJECTION_BYTES: usize = 64 << 10;

/// Wraps `views` in the middleware, and serves them both at the root and under `/@NAMESPACE`.
pub fn wrap_views(views: Router, api: Api, access: Access) -> Router {
    let views = views
        .route_layer(from_fn_with_state(access.clone(), buffer_form_body))
        .route_layer(from_fn_with_state((api, access), handle_request));
    let not_found_handler =
        async || json_status::build_response(&Status::not_found("the console has no such page"));
    let prefixed_handler =
        any(strip_namespace_prefix).with_state(views.clone().fallback(not_found_handler));

    views
        .route("/@{namespace}", prefixed_handler.clone())
        .route("/@{namespace}/", prefixed_handler.clone())
        .route("/@{namespace}/{*path}", prefixed_handler)
        .route("/assets/{version}/{name}", get(assets::serve_asset))
        .route_layer(map_response(add_security_headers))
}

async fn strip_namespace_prefix(State(views): State<Router>, mut request: Request) -> Response {
    let uri = request.uri().clone();
    let prefixed_path = uri.path().trim_start_matches("/@");
    let (namespace, path) = prefixed_path.split_once('/').unwrap_or((prefixed_path, ""));
    let query = uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("/{path}{query}").parse().ok();
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    // Clears the extensions, so that the view's extractors do not receive this route's path
    // parameters.
    request.extensions_mut().clear();
    request
        .extensions_mut()
        .insert(NamespacePrefix(namespace.into()));
    views.oneshot(request).await.into_response()
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers
        .entry(CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Buffers a form body under the same quotas as other requests. A request without a valid token
/// uses the anonymous quota, because it may be a sign-in.
async fn buffer_form_body(
    State(access): State<Access>,
    context: RequestContext,
    request: Request,
    next: Next,
) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let mut body_reader = BodyReader::new(&head.headers, body);
    let body_future = async {
        let mut permit = match Permit::acquire(&access, context.get_metadata(), None).await {
            Err(error)
                if matches!(
                    error.get_code(),
                    Code::Unauthenticated | Code::PermissionDenied
                ) =>
            {
                Permit::acquire_anonymous()
            }
            permit => permit,
        }?;
        Ok::<_, HttpError>((body_reader.read(&mut permit).await?, permit))
    };
    match body_future.await {
        Ok((body, _permit)) => next.run(Request::from_parts(head, Body::from(body))).await,
        Err(error) => {
            body_reader.discard().await;
            Extension(HandlerOutput::Error(error.into_status())).into_response()
        }
    }
}

async fn handle_request(
    State((api, access)): State<(Api, Access)>,
    request: Request,
    next: Next,
) -> Response {
    if !request.method().is_safe() && !is_same_origin_fetch(request.headers()) {
        let message = "the console takes changes only from its own pages, with JavaScript on";
        return json_status::build_response(&Status::permission_denied(message));
    }
    let (head, body) = request.into_parts();
    let context = match RequestContext::from_http_request(&api, &access, &head).await {
        Ok(context) => context,
        Err(error) => return json_status::build_response(&error.into()),
    };
    let mut request = Request::from_parts(head, body);
    let is_fetch = request.headers().contains_key(NAMESPACE_HEADER);
    request.extensions_mut().insert(context.clone());
    let (mut head, body) = next.run(request).await.into_parts();
    let output = match head.extensions.remove::<HandlerOutput>() {
        Some(output) => output,
        // An extractor rejected the URL or the form.
        None if head.status.is_client_error() && head.headers.contains_key(CONTENT_TYPE) => {
            let text = to_bytes(body, MAX_REJECTION_BYTES)
                .await
                .unwrap_or_default();
            HandlerOutput::Error(Status::invalid_argument(String::from_utf8_lossy(&text)))
        }
        None => return Response::from_parts(head, body),
    };
    let (code, content_type, text) = match output {
        HandlerOutput::Page(page) => (
            StatusCode::OK,
            HTML_CONTENT_TYPE,
            layout::render_document(&page, &context),
        ),
        HandlerOutput::Action(action) => {
            let location = action.location.map(|path| {
                if action.skips_namespace_prefix {
                    path
                } else {
                    context.build_namespaced_url(&path)
                }
            });
            let text =
                json!({"location": location, "notice": action.notice, "answer": action.event_detail})
                    .to_string();
            (StatusCode::OK, "application/json", text)
        }
        HandlerOutput::Error(status) if is_fetch => return json_status::build_response(&status),
        HandlerOutput::Error(status) if status.code() == Code::Unauthenticated => {
            return Redirect::to(&session::build_sign_in_url(&context)).into_response();
        }
        HandlerOutput::Error(status) => {
            let code = json_status::build_response(&status).status();
            (
                code,
                HTML_CONTENT_TYPE,
                layout::render_document(&layout::build_error_page(&status), &context),
            )
        }
    };
    (code, head.headers, [(CONTENT_TYPE, content_type)], text).into_response()
}

/// Implements the CSRF check. The server's `Origin` check also accepts `--allowed-origins`, which
/// must not be able to use the session cookie, or a proxy's. An HTML form cannot set a header, and a cross-origin
/// script may not send one together with a cookie.
fn is_same_origin_fetch(headers: &HeaderMap) -> bool {
    let fetch_site = headers.get("sec-fetch-site");
    headers.contains_key(NAMESPACE_HEADER) && fetch_site.is_none_or(|site| site == "same-origin")
}
