//! Sign-in, sign-out and namespace switching. The gateway stores no session state: the cookie
//! contains the token.

use axum::{
    Form, Router,
    extract::Query,
    response::IntoResponse,
    routing::{get, post},
};
use copse_core::{Error, Namespace};
use copse_proto::v1::{ErrorReason, GetSettingsRequest};
use http::{HeaderMap, Uri, header::SET_COOKIE};
use maud::html;
use serde::Deserialize;
use tonic::Code;

use super::{
    ActionResponse, Page, RequestContext, Result, components, format, response::PageLayout,
    session_cookie::build_cookie,
};

#[derive(Deserialize)]
struct SignInQuery {
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct SignInForm {
    token: String,
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct NamespaceForm {
    namespace: String,
}

pub fn build_router() -> Router {
    Router::new()
        .route("/sign-in", get(serve_sign_in_page).post(handle_sign_in))
        .route("/sign-out", post(handle_sign_out))
        .route("/namespace", post(switch_namespace))
}

pub fn build_sign_in_url(context: &RequestContext) -> String {
    match context.build_namespaced_url(&context.path).as_str() {
        "/" => "/sign-in".into(),
        next => format!("/sign-in?next={}", format::encode_component(next)),
    }
}

async fn serve_sign_in_page(context: RequestContext, Query(query): Query<SignInQuery>) -> Page {
    let warning = describe_rejected_token(&context).await;
    let body = html! {
        form.card.stack method="post" action="/sign-in" {
            (components::render_logo(44))
            h1 { "Sign in to Copse" }
            @if let Some(warning) = warning { p.note.warn { (warning) } }
            (components::render_hidden_input("next", &query.next))
            label.field {
                span { "Token" }
                input type="password" name="token" required autofocus autocomplete="current-password";
            }
            footer.stack { (components::render_primary_button("Sign in")) }
            p.muted { "Whoever has the server's key can make a token:" }
            pre { "copse token --kind owner --key-file FILE" }
        }
    };
    let mut page = Page::new("Sign in", body);
    page.layout = PageLayout::Minimal;
    page
}

/// Returns why the services reject the request's token, if it has one and they do.
async fn describe_rejected_token(context: &RequestContext) -> Option<String> {
    context.user.get_token()?;
    let result = context
        .get_tree_client()
        .get_settings(GetSettingsRequest {})
        .await;
    let status = result.err()?;
    if context.user.is_proxied {
        let cause = format::to_sentence(status.message());
        return Some(format!(
            "Copse rejected the token that your proxy sent. {cause} Sign in at the proxy again."
        ));
    }
    match Error::get_reason(&status)? {
        ErrorReason::TokenExpired => Some("Your token has expired. Sign in with a new one.".into()),
        ErrorReason::TokenRevoked => {
            Some("Your token has been revoked. Sign in with a new one.".into())
        }
        _ => None,
    }
}

async fn handle_sign_in(
    context: RequestContext,
    uri: Uri,
    headers: HeaderMap,
    Form(form): Form<SignInForm>,
) -> Result<impl IntoResponse> {
    let token = extract_token(&form.token);
    let token_context = context.with_token(token).await;
    let is_cookie_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if token_context.user.get_first_claims().is_none() || !token.bytes().all(is_cookie_safe) {
        let description = "is not a Copse token; paste the whole line that the command prints";
        return Err(create_token_error(description).into());
    }
    if let Err(status) = token_context
        .get_tree_client()
        .get_settings(GetSettingsRequest {})
        .await
    {
        let description = match (status.code(), Error::get_reason(&status)) {
            (_, Some(ErrorReason::TokenExpired)) => "has expired; make a new one",
            (_, Some(ErrorReason::TokenRevoked)) => "has been revoked; make a new one",
            (Code::Unauthenticated, _) => {
                "is not signed with this server's key, or its bot is gone"
            }
            (Code::PermissionDenied, _) => "must be an owner, host, approver or viewer token",
            _ => return Err(status.into()),
        };
        return Err(create_token_error(description).into());
    }
    let response_headers = [(SET_COOKIE, build_cookie(&uri, &headers, token).to_string())];
    Ok((
        response_headers,
        ActionResponse::navigate_to_unprefixed(sanitize_redirect(&form.next)),
    ))
}

fn create_token_error(description: &str) -> Error {
    Error {
        message: format!("this {description}"),
        ..Error::invalid_field("token", description)
    }
}

/// Strips the whitespace, quotes and authorization scheme that may surround a pasted token.
fn extract_token(input: &str) -> &str {
    let last_word = input.split_whitespace().last().unwrap_or_default();
    last_word.trim_matches(['"', '\'', '\u{feff}'])
}

/// Returns `next`, or `/` if a browser could interpret `next` as a URL on another site.
fn sanitize_redirect(next: &str) -> &str {
    let has_safe_characters = next
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if has_safe_characters && next.starts_with('/') && !next.starts_with("//") {
        next
    } else {
        "/"
    }
}

async fn handle_sign_out(uri: Uri, headers: HeaderMap) -> impl IntoResponse {
    let mut cookie = build_cookie(&uri, &headers, "");
    cookie.make_removal();
    (
        [(SET_COOKIE, cookie.to_string())],
        ActionResponse::navigate_to_unprefixed("/sign-in"),
    )
}

async fn switch_namespace(Form(form): Form<NamespaceForm>) -> Result<ActionResponse> {
    let namespace = Namespace::parse(form.namespace.trim()).map_err(|mut error| {
        Error::invalid_field("namespace", error.violations.remove(0).description)
    })?;
    Ok(ActionResponse::navigate_to_unprefixed(format!(
        "/@{namespace}/"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sign_in_never_redirects_to_another_site() {
        for url in [
            "",
            "//a.example",
            "/\\a.example",
            "/\t/a.example",
            "https://a.example",
        ] {
            assert_eq!(sanitize_redirect(url), "/", "{url}");
        }
        assert_eq!(sanitize_redirect("/@a/bot?id=x%20y"), "/@a/bot?id=x%20y");
    }

    #[test]
    fn a_token_is_extracted_from_surrounding_text() {
        for input in [
            "a.b.c",
            " a.b.c\r\n",
            "Bearer a.b.c",
            "\"a.b.c\"",
            "\u{feff}a.b.c",
        ] {
            assert_eq!(extract_token(input), "a.b.c");
        }
    }
}
