//! Authentication and authorization. `docs/access.md` is the manual.
//!
//! ```text
//!   connection ─▶ OsUserFilter   without a key: is the client this OS user, or root?
//!
//!   step's credential ─▶ step_credential ─▶ auth_layer   is its attempt in progress?
//!
//!   request ─▶ AllowedHosts ─▶ auth_layer ─▶ tool policy ─▶ handler
//!              browsers only      │ Verifier   did a key or an issuer sign it? is it revoked? (cached)
//!                                 │ Rule       does the RPC's level admit its kind?
//!                                 │ Claims     its namespace and its bot, as metadata
//!                                 └ BotLookup  is its bot still registered? which bot is the caller?
//! ```

mod args;
mod auth_layer;
mod generation;
mod issuers;
mod keys;
mod origin_check;
mod os_user;
mod reload;
mod revocations;
#[cfg(target_os = "linux")]
mod socket_owner;
mod step_credential;
mod tool_policy;
mod verifier;

use std::sync::Arc;

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use copse_runtime::{
    Routes,
    auth::{Claims, format_bearer},
};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};

pub(crate) use self::os_user::OsUserFilter;
pub use self::{
    args::{AccessArgs, KeyArgs},
    auth_layer::{BotLookup, BotRecord, build_bot_removed_error, build_no_step_error},
    origin_check::{AllowedHosts, WEBHOOK_PATH_PREFIX},
    step_credential::{StepClient, StepLookup, build_step_ended_error},
    tool_policy::{authorize_as, enforce_tool_policy},
};
use self::{keys::Keys, verifier::Verifier};

/// The header that a gateway with a signing key sets, so that a service without a key rejects the
/// call instead of serving it unauthenticated.
static KEY_REQUIRED: HeaderName = HeaderName::from_static("copse-key-required");

const RUN_BOT_PREFIX: &str = "run:";

/// A server's signing keys, issuers and revocations. `Access::default()` has no key, and treats
/// every caller as the owner, unless it sends a step's credential.
#[derive(Clone, Default)]
pub struct Access {
    verifier: Option<Arc<Verifier>>,
}

impl Access {
    /// Parses comma-separated keys, as in `--key`.
    pub fn with_keys(keys: &str) -> anyhow::Result<Self> {
        let verifier = Some(Verifier::new(Keys::parse(keys.split(','))?, None));
        Ok(Self { verifier })
    }

    /// Generates a key that only this process holds.
    pub fn with_random_key() -> anyhow::Result<Self> {
        Self::with_keys(&keys::generate_key()?)
    }

    pub fn has_key(&self) -> bool {
        self.verifier.is_some()
    }

    /// Returns a signed token for `claims`.
    pub fn sign_token(&self, claims: &Claims) -> Result<String> {
        let verifier = self.verifier.as_ref().ok_or_else(build_no_key_error)?;
        Ok(verifier.keys.sign(claims))
    }

    /// Verifies the signature of `token`, which may be expired or revoked. Returns its claims in
    /// order of precedence: one, or for an outside identity one for each namespace. It authorizes
    /// nothing.
    pub async fn inspect_token(&self, token: &str) -> Result<Vec<Arc<Claims>>> {
        let verifier = self.verifier.as_ref().ok_or_else(build_no_key_error)?;
        let authorization = format_bearer(token)?;
        if let Ok(all_claims) = verifier.list_claims(authorization.as_bytes()) {
            return Ok(all_claims);
        }
        verifier
            .wait_until_verifiable(authorization.as_bytes())
            .await;
        verifier.list_claims(authorization.as_bytes())
    }

    /// Whether `--issuers-file` lists an issuer with this `name`.
    pub fn has_issuer(&self, name: &str) -> bool {
        let issuers = self
            .verifier
            .as_ref()
            .and_then(|verifier| verifier.issuers.as_ref());
        issuers.is_some_and(|issuers| issuers.has_name(name))
    }

    /// After the token in `headers` has failed verification, waits for anything that can change the
    /// result.
    pub(crate) async fn wait_until_verifiable(&self, headers: &HeaderMap) {
        if let (Some(verifier), Some(authorization)) = (&self.verifier, headers.get(AUTHORIZATION))
        {
            verifier
                .wait_until_verifiable(authorization.as_bytes())
                .await;
        }
    }

    /// Adds a service token to every call on `routes`.
    pub fn with_service_token(&self, routes: Routes) -> Routes {
        let Some(verifier) = self.verifier.clone() else {
            return routes;
        };
        routes.with_layer(move |mut request, next| {
            let token = format_bearer(&verifier.keys.sign(&Claims::for_service()))
                .expect("a token is ASCII");
            request.headers_mut().insert(AUTHORIZATION, token);
            next(request)
        })
    }

    /// Adds `copse-key-required` to calls on `routes`. A gateway uses it, because it verifies tokens
    /// but delegates authorization to the services.
    pub fn require_upstream_key(&self, routes: Routes) -> Routes {
        if !self.has_key() {
            return routes;
        }
        routes.with_layer(|mut request, next| {
            request
                .headers_mut()
                .insert(&KEY_REQUIRED, HeaderValue::from_static("1"));
            next(request)
        })
    }
}

pub fn build_no_key_error() -> Error {
    Error::new(
        ErrorReason::NoKey,
        "this service has no key, so it can neither sign nor verify a token; start every server \
         with the same --key-file",
    )
}

/// Logs an authentication or authorization `error`. Its message never contains the token.
pub(crate) fn log_rejection(error: &Error) {
    let (reason, cause) = (error.reason.as_str_name(), error.message.as_str());
    tracing::debug!(reason, cause, "rejected by access control");
}

fn build_permission_error(message: impl Into<String>) -> Error {
    Error::new(ErrorReason::NotPermitted, message)
}

fn build_invalid_token_error(message: &str) -> Error {
    Error::new(ErrorReason::TokenInvalid, message)
}
