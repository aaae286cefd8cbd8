//! The authentication and authorization layer. Every call to a service passes it, whether remote or
//! in-process.

use std::{sync::Arc, time::Duration};

use copse_core::{Error, Identity, Namespace, Result, Timestamp, text};
use copse_proto::v1::{AccessLevel, ErrorReason};
use copse_runtime::{
    CALLER_HEADER, Routes, abort_call_on,
    auth::{Claims, Role, Rule, get_rules},
    routes::{Handler, ResponseFuture},
};
use futures_util::{FutureExt, future::ready};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header::AUTHORIZATION};
use tokio::time::sleep;
use tonic::{Status, body::Body};

use super::{
    Access, KEY_REQUIRED, RUN_BOT_PREFIX, build_invalid_token_error, build_no_key_error,
    build_permission_error, log_rejection,
    step_credential::{has_step_credential, take_attestation},
    verifier::Verifier,
};

static NAMESPACE: HeaderName = HeaderName::from_static(copse_core::NAMESPACE_HEADER);
static CALLER: HeaderName = HeaderName::from_static(CALLER_HEADER);

/// The interval at which a stream or a long poll verifies that its token is still valid, and
/// that its bot and attempt still exist.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The interface through which a service looks up registered bots.
pub trait BotLookup: Clone + Send + Sync + 'static {
    /// Returns the bot whose id equals `id`, including an archived bot. The read is linearizable.
    fn find_bot(
        &self,
        namespace: &Namespace,
        id: &str,
    ) -> impl Future<Output = Result<Option<BotRecord>>> + Send;
}

/// The fields of a registered bot that the auth layer uses.
pub struct BotRecord {
    pub identity: Identity,
    pub created_at: Timestamp,
    pub is_archived: bool,
}

pub fn build_bot_removed_error() -> Error {
    build_invalid_token_error("the bot that this token was issued to has been removed or archived")
}

impl Access {
    /// Calls `read` with the namespace of the token in `headers`, or else with the namespace
    /// header's value. Fails if this server has a key and the token is missing or invalid.
    pub(crate) fn with_namespace<T>(
        &self,
        headers: &HeaderMap,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let token = match (&self.verifier, headers.get(AUTHORIZATION)) {
            (None, _) => None,
            (Some(_), None) => return Err(build_missing_token_error()),
            (Some(verifier), Some(authorization)) => {
                Some(verifier.verify(authorization.as_bytes(), headers.get(&NAMESPACE))?)
            }
        };
        let required_value = token.as_ref().and_then(|token| token.namespace.as_ref());
        Ok(match required_value.or_else(|| headers.get(&NAMESPACE)) {
            Some(namespace) => read(namespace.as_bytes()),
            None => read(Namespace::default().as_str().as_bytes()),
        })
    }

    /// Wraps `routes` in a layer that admits only the calls that their RPC's rule allows.
    pub fn with_auth_layer(&self, routes: Routes, bot_lookup: impl BotLookup) -> Routes {
        let (verifier, step_verifier) = (self.verifier.clone(), self.get_step_verifier().clone());
        let rules = get_rules();
        routes.with_layer(move |request, next| {
            let rule = rules.get(request.uri().path());
            let Some(rule) = rule.filter(|rule| rule.level != AccessLevel::Unspecified) else {
                let message = "this server has no such method, or it states no access level";
                return ready(Ok(Error::no_such_method(message).into_http())).boxed();
            };
            match &verifier {
                Some(verifier) => authorize_call(verifier, &bot_lookup, rule, request, next)
                    .unwrap_or_else(reject_call),
                None if request.headers().contains_key(&KEY_REQUIRED) => {
                    reject_call(build_no_key_error())
                }
                None if has_step_credential(request.headers()) => {
                    authorize_call(&step_verifier, &bot_lookup, rule, request, next)
                        .unwrap_or_else(reject_call)
                }
                None if rule.level == AccessLevel::Step => reject_call(build_no_step_error(rule)),
                None => identify_named_caller(&bot_lookup, rule, request, next),
            }
        })
    }
}

fn authorize_call(
    verifier: &Arc<Verifier>,
    bot_lookup: &impl BotLookup,
    rule: &'static Rule,
    mut request: Request<Body>,
    next: &Handler,
) -> Result<ResponseFuture> {
    let headers = request.headers_mut();
    let authorization = take_authorization(headers)?;
    let token = verifier.verify(authorization.as_bytes(), headers.get(&NAMESPACE))?;
    let claims = &token.claims;
    let is_step = claims.get_step_token().is_some();
    if is_step {
        take_attestation(verifier, headers)?;
    }
    claims.check_level(rule)?;
    enforce_header(headers, &NAMESPACE, token.namespace.as_ref())?;
    enforce_header(headers, &CALLER, token.caller.as_ref())?;
    if claims.is_reader() && headers.contains_key(&CALLER) {
        let kind = claims.role.get_description();
        return Err(build_permission_error(format!(
            "{kind} cannot act as a bot; leave {CALLER} out"
        )));
    }
    let stream_namespace = rule.is_long_lived.then(|| headers.get(&NAMESPACE).cloned());
    tracing::debug!(
        kind = claims.role.get_description(),
        namespace = claims.namespace.as_ref().map(Namespace::as_str),
        caller = token
            .caller
            .as_ref()
            .and_then(|caller| caller.to_str().ok()),
        "token accepted"
    );

    // Policy checks are the hot path, and need `claims` only for a bot token.
    if token.caller.is_some() || !rule.is_check {
        request.extensions_mut().insert(claims.clone());
    }
    // A policy check's handler looks up a bot token's bot in its own snapshot.
    let response = if is_step || (!rule.is_check && claims.get_bot().is_some()) {
        let (bot_lookup, claims) = (bot_lookup.clone(), claims.clone());
        let identity = async move { check_bot(&bot_lookup, &claims).await };
        call_with_identity(identity, request, next)
    } else {
        identify_named_caller(bot_lookup, rule, request, next)
    };
    let Some(namespace) = stream_namespace else {
        return Ok(response);
    };
    let invalidation = wait_for_token_invalidation(
        verifier.clone(),
        bot_lookup.clone(),
        rule,
        authorization,
        namespace,
    );
    Ok(abort_call_on(response, invalidation).map(Ok).boxed())
}

/// Calls `next`, with the `Identity` of the `copse-caller` bot if `rule.identifies_caller` is set.
fn identify_named_caller(
    bot_lookup: &impl BotLookup,
    rule: &Rule,
    request: Request<Body>,
    next: &Handler,
) -> ResponseFuture {
    if rule.identifies_caller
        && let Some((namespace, id)) = parse_local_caller(request.headers())
    {
        let bot_lookup = bot_lookup.clone();
        let identity = async move {
            Ok(bot_lookup
                .find_bot(&namespace, &id)
                .await?
                .map(|bot| bot.identity))
        };
        return call_with_identity(identity, request, next);
    }
    next(request)
}

/// Returns the namespace and the caller, if the caller could be a registered bot. The handler
/// rejects malformed values.
fn parse_local_caller(headers: &HeaderMap) -> Option<(Namespace, String)> {
    let caller = str::from_utf8(headers.get(&CALLER)?.as_bytes()).ok()?;
    text::validate_id(CALLER_HEADER, caller).ok()?;
    if caller == "owner" || caller.starts_with(RUN_BOT_PREFIX) || caller.starts_with('@') {
        return None;
    }
    let namespace = match headers.get(&NAMESPACE) {
        Some(name) => Namespace::parse(name.to_str().ok()?).ok()?,
        None => Namespace::default(),
    };
    Some((namespace, caller.into()))
}

/// Adds the result of `identity` to the request's extensions, or fails the call with its error.
fn call_with_identity(
    identity: impl Future<Output = Result<Option<Identity>>> + Send + 'static,
    mut request: Request<Body>,
    next: &Handler,
) -> ResponseFuture {
    let next = next.clone();
    Box::pin(async move {
        match identity.await {
            Ok(Some(identity)) => _ = request.extensions_mut().insert(identity),
            Ok(None) => {}
            Err(error) => return reject_call(error).await,
        }
        next(request).await
    })
}

/// Returns the error for a call that has no token, to an RPC whose level is `Step`.
pub fn build_no_step_error(rule: &Rule) -> Error {
    let method = &rule.path[1..];
    build_permission_error(format!(
        "{method} needs a step's credential, which a host passes to the step as COPSE_TOKEN"
    ))
}

fn build_missing_token_error() -> Error {
    build_invalid_token_error(
        "this server needs a token: send `authorization: Bearer TOKEN`, with one from `copse token`",
    )
}

/// Removes and returns the `authorization` header, so that handlers cannot log the token.
fn take_authorization(headers: &mut HeaderMap) -> Result<HeaderValue> {
    let header_count = headers.len();
    let authorization = headers
        .remove(AUTHORIZATION)
        .ok_or_else(build_missing_token_error)?;
    if headers.len() + 1 < header_count {
        return Err(build_invalid_token_error(
            "authorization must be given only once",
        ));
    }
    Ok(authorization)
}

/// Sets the header `name` to `required_value`, which comes from the token. Rejects a call that
/// sends a different value.
fn enforce_header(
    headers: &mut HeaderMap,
    name: &HeaderName,
    required_value: Option<&HeaderValue>,
) -> Result<()> {
    let Some(required_value) = required_value else {
        return Ok(());
    };
    if headers
        .get_all(name)
        .iter()
        .any(|value| value != required_value)
    {
        let required_value = String::from_utf8_lossy(required_value.as_bytes());
        return Err(build_permission_error(format!(
            "with this token {name} can only be {required_value:?}; leave it out"
        )));
    }
    headers
        .entry(name)
        .or_insert_with(|| required_value.clone());
    Ok(())
}

/// Returns the identity of the registered bot in `claims`. Fails if that bot is removed or
/// archived.
async fn check_bot(bot_lookup: &impl BotLookup, claims: &Claims) -> Result<Option<Identity>> {
    let id = match (&claims.role, claims.get_bot()) {
        (Role::Step { bot, .. }, _) if !bot.get_id().starts_with(RUN_BOT_PREFIX) => bot.get_id(),
        (_, Some((id, _))) => id.as_str(),
        _ => return Ok(None),
    };
    let is_same_bot = |record: &BotRecord| match &claims.role {
        Role::Step { bot, .. } => *bot == record.identity,
        Role::Bot { created_at, .. } => *created_at == Some(record.created_at),
        _ => false,
    };
    let namespace = claims
        .namespace
        .as_ref()
        .ok_or_else(build_bot_removed_error)?;
    match bot_lookup.find_bot(namespace, id).await? {
        Some(bot) if is_same_bot(&bot) && !bot.is_archived => Ok(Some(bot.identity)),
        _ => Err(build_bot_removed_error()),
    }
}

/// Resolves when the token in `authorization` no longer authorizes the call of `rule` in
/// `namespace`: it has expired or is revoked, or its key, its issuer's rule or its bot is gone.
async fn wait_for_token_invalidation(
    verifier: Arc<Verifier>,
    bot_lookup: impl BotLookup,
    rule: &'static Rule,
    authorization: HeaderValue,
    namespace: Option<HeaderValue>,
) -> Error {
    loop {
        let claims = match verifier.verify(authorization.as_bytes(), namespace.as_ref()) {
            Ok(token) => token.claims.clone(),
            Err(error) => return error,
        };
        if let Err(error) = claims.check_level(rule) {
            return error;
        }
        let recheck_future = async {
            sleep(RECHECK_INTERVAL).await;
            check_bot(&bot_lookup, &claims).await
        };
        // A roster outage neither aborts the call nor delays the expiry.
        if let Ok(Err(error)) =
            tokio::time::timeout(claims.get_remaining_lifetime(), recheck_future).await
            && error.reason == ErrorReason::TokenInvalid
        {
            return error;
        }
    }
}

fn reject_call(error: Error) -> ResponseFuture {
    log_rejection(&error);
    ready(Ok(Status::from(error).into_http())).boxed()
}
