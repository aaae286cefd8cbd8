//! Who makes a console request: the holder of the session cookie's token, or of the token that an
//! OIDC proxy forwards.

use std::sync::Arc;

use copse_core::Namespace;
use copse_runtime::auth::Claims;
use copse_server::auth::Access;
use http::{header::AUTHORIZATION, request::Parts};

use super::session_cookie;

/// A request's token and its claims. They are for display only: the services verify every call.
#[derive(Clone, Default)]
pub struct User {
    token: Option<Arc<str>>,
    /// In order of precedence. Empty if there is no token, or it cannot be decoded.
    all_claims: Vec<Arc<Claims>>,
    /// Whether the token came in `authorization`, so that signing in or out here has no effect.
    pub is_proxied: bool,
}

impl User {
    pub async fn from_request(access: &Access, head: &Parts) -> Self {
        // Other schemes, such as a proxy's basic authentication, are not for Copse.
        let bearer_token = head
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| access.has_key() && scheme.eq_ignore_ascii_case("bearer"));
        let cookie_token = session_cookie::read_token(&head.uri, &head.headers);
        if let Some((_, token)) = bearer_token {
            let user = Self::from_token(access, token.trim().into()).await;
            // A proxy may also forward a token of an issuer that this server does not list.
            if !user.all_claims.is_empty() || cookie_token.is_none() {
                return Self {
                    is_proxied: true,
                    ..user
                };
            }
        }
        match cookie_token {
            Some(token) => Self::from_token(access, token.into()).await,
            None => Self::default(),
        }
    }

    pub async fn from_token(access: &Access, token: Arc<str>) -> Self {
        let all_claims = access.inspect_token(&token).await.unwrap_or_else(|_| {
            Claims::decode_unverified(&token)
                .map(Arc::new)
                .into_iter()
                .collect()
        });
        Self {
            token: Some(token),
            all_claims,
            is_proxied: false,
        }
    }

    pub fn get_token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Returns the claims that are the same in every namespace, such as the holder and the expiry.
    pub fn get_first_claims(&self) -> Option<&Claims> {
        self.all_claims.first().map(Arc::as_ref)
    }

    pub fn get_claims(&self, namespace: &Namespace) -> Option<&Claims> {
        let mut all_claims = self.all_claims.iter().map(Arc::as_ref);
        all_claims.find(|claims| {
            claims
                .namespace
                .as_ref()
                .is_none_or(|name| name == namespace)
        })
    }

    /// Returns the namespace of a URL that has no namespace prefix.
    pub fn get_default_namespace(&self) -> Namespace {
        let claims = self
            .get_claims(&Namespace::default())
            .or(self.get_first_claims());
        claims
            .and_then(|claims| claims.namespace.clone())
            .unwrap_or_default()
    }

    pub fn can_switch_namespace(&self) -> bool {
        !matches!(&self.all_claims[..], [claims] if claims.namespace.is_some())
    }
}
