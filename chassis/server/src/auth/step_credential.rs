//! Step credentials: tokens that are valid only while one attempt is in progress.
//!
//! Only the workflow service knows an attempt's state, and the tree service never calls it. So the
//! check is a layer in front of a service's auth layer: the workflow service has its own, and a
//! gateway puts one in front of the tree service. The layer attests to the check with a service
//! token, without which the auth layer rejects the credential.

use std::sync::{Arc, LazyLock};

use copse_core::{Error, Identity, Namespace, Result};
use copse_proto::v1::{
    CheckStepRequest, ErrorReason, workflow_service_client::WorkflowServiceClient,
};
use copse_runtime::{
    Routes, abort_call_on,
    auth::{Claims, Role, STEP_CREDENTIAL_PREFIX, format_bearer, get_rules},
    routes::Handler,
};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, Request, Response, header::AUTHORIZATION};
use tokio::time::sleep;
use tonic::{Status, body::Body};

use super::{
    Access, auth_layer::RECHECK_INTERVAL, build_invalid_token_error, keys::Keys, log_rejection,
    verifier::Verifier,
};

/// The header with the service token that attests that the credential's attempt is in progress.
static ATTESTATION: HeaderName = HeaderName::from_static("copse-step-attestation");

/// The key of the credentials of a server without a key. It is a constant, so that all replicas
/// agree on it across restarts. It need not be secret: such a server grants more to a caller with
/// no token than to any credential.
static DEFAULT_VERIFIER: LazyLock<Arc<Verifier>> = LazyLock::new(|| {
    let keys = Keys::parse("step-credentials-of-a-server-without-a-key".lines());
    Verifier::new(keys.expect("the constant is a valid key"), None)
});

/// The interface through which a layer reads the state of an attempt.
pub trait StepLookup: Clone + Send + Sync + 'static {
    /// Returns whether the attempt with `step_token` is in progress. The read is linearizable.
    fn is_step_in_progress(
        &self,
        namespace: &Namespace,
        step_token: &str,
    ) -> impl Future<Output = Result<bool, Status>> + Send;
}

/// A `StepLookup` that calls the workflow service on these routes, which add a service token.
#[derive(Clone)]
pub struct StepClient(pub Routes);

impl StepLookup for StepClient {
    async fn is_step_in_progress(
        &self,
        namespace: &Namespace,
        step_token: &str,
    ) -> Result<bool, Status> {
        let step_token = step_token.into();
        let request = copse_runtime::create_request(namespace, CheckStepRequest { step_token });
        let mut client = WorkflowServiceClient::new(self.0.clone());
        Ok(client.check_step(request).await?.into_inner().in_progress)
    }
}

pub fn build_step_ended_error() -> Error {
    Error::new(
        ErrorReason::TokenExpired,
        "the attempt that this credential belongs to has ended; stop working on the step",
    )
}

impl Access {
    /// Returns the credential with which the attempt `step_token` acts as `bot`. The same arguments
    /// and key give the same credential, so it is never stored.
    pub fn sign_step_credential(
        &self,
        namespace: &Namespace,
        step_token: &str,
        root_run_id: &str,
        bot: Identity,
    ) -> String {
        let claims = Claims::for_step(namespace.clone(), step_token, root_run_id, bot);
        self.get_step_verifier().keys.sign(&claims)
    }

    /// Wraps `routes` in a layer that admits a step's credential only while its attempt is in
    /// progress. Other calls cost one header lookup.
    pub fn with_step_check(&self, routes: Routes, step_lookup: impl StepLookup) -> Routes {
        let verifier = self.get_step_verifier().clone();
        routes.with_layer(move |request, next| {
            if !has_step_credential(request.headers()) {
                return next(request);
            }
            call_as_step(verifier.clone(), step_lookup.clone(), request, next.clone())
                .map(|result| Ok(result.unwrap_or_else(Status::into_http)))
                .boxed()
        })
    }

    pub(super) fn get_step_verifier(&self) -> &Arc<Verifier> {
        self.verifier.as_ref().unwrap_or(&DEFAULT_VERIFIER)
    }
}

/// Whether the `authorization` header holds a step's credential, valid or not.
pub(super) fn has_step_credential(headers: &HeaderMap) -> bool {
    headers.get(AUTHORIZATION).is_some_and(|authorization| {
        let mut words = authorization.as_bytes().split(u8::is_ascii_whitespace);
        let prefix = STEP_CREDENTIAL_PREFIX.as_bytes();
        let scheme = words.next().unwrap_or_default();
        let token = authorization.as_bytes()[scheme.len()..].trim_ascii_start();
        token.starts_with(prefix) || scheme.starts_with(prefix)
    })
}

/// Removes the attestation from `headers`. Fails unless it is a valid service token.
pub(super) fn take_attestation(verifier: &Verifier, headers: &mut HeaderMap) -> Result<()> {
    let attestation = headers.remove(&ATTESTATION);
    let token = attestation.and_then(|value| verifier.verify(value.as_bytes(), None).ok());
    if token.is_some_and(|token| token.claims.role == Role::Service) {
        return Ok(());
    }
    Err(build_invalid_token_error(
        "the tree service accepts a step's credential only through a gateway, which checks that \
         its attempt is in progress; use the address of `copse serve`",
    ))
}

async fn call_as_step(
    verifier: Arc<Verifier>,
    step_lookup: impl StepLookup,
    mut request: Request<Body>,
    next: Handler,
) -> Result<Response<Body>, Status> {
    let token = verifier.verify(request.headers()[AUTHORIZATION].as_bytes(), None);
    let claims = token.inspect_err(log_rejection)?.claims.clone();
    if !is_in_progress(&step_lookup, &claims).await? {
        let error = build_step_ended_error();
        log_rejection(&error);
        return Err(error.into());
    }
    let attestation = format_bearer(&verifier.keys.sign(&Claims::for_service()))?;
    request.headers_mut().insert(&ATTESTATION, attestation);
    let rule = get_rules().get(request.uri().path());
    if !rule.is_some_and(|rule| rule.is_long_lived) {
        let Ok(response) = next(request).await;
        return Ok(response);
    }
    let attempt_end = async move {
        // An outage of the workflow service does not abort the call.
        loop {
            sleep(RECHECK_INTERVAL).await;
            if let Ok(false) = is_in_progress(&step_lookup, &claims).await {
                return build_step_ended_error();
            }
        }
    };
    Ok(abort_call_on(next(request), attempt_end).await)
}

async fn is_in_progress(step_lookup: &impl StepLookup, claims: &Claims) -> Result<bool, Status> {
    match (&claims.namespace, claims.get_step_token()) {
        (Some(namespace), Some(step_token)) => {
            step_lookup.is_step_in_progress(namespace, step_token).await
        }
        _ => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sign_credential(access: &Access) -> String {
        access.sign_step_credential(
            &Namespace::default(),
            "r.1.n",
            "r",
            Identity::new("dev", "a"),
        )
    }

    fn is_valid(access: &Access, token: &str) -> bool {
        let authorization = format!("Bearer {token}");
        let verifier = access.get_step_verifier();
        verifier.verify(authorization.as_bytes(), None).is_ok()
    }

    #[test]
    fn a_credential_is_valid_only_with_its_prefix_and_its_servers_key() {
        let (keyless, keyed) = (Access::default(), Access::with_random_key().unwrap());
        for (issuer, other) in [(&keyless, &keyed), (&keyed, &keyless)] {
            let credential = sign_credential(issuer);
            assert_eq!(credential, sign_credential(issuer));
            assert!(is_valid(issuer, &credential));
            assert!(!is_valid(other, &credential));
            assert!(!is_valid(
                issuer,
                &credential[STEP_CREDENTIAL_PREFIX.len()..]
            ));
        }
        let service_token = keyed.sign_token(&Claims::for_service()).unwrap();
        let prefixed_token = format!("{STEP_CREDENTIAL_PREFIX}{service_token}");
        assert!(!is_valid(&keyed, &prefixed_token));
    }

    #[test]
    fn a_credential_is_recognized_in_a_malformed_header() {
        for (value, expected) in [
            ("Bearer copse_step_a", true),
            ("bearer   copse_step_a", true),
            ("Token copse_step_a", true),
            ("copse_step_a", true),
            ("Bearer a.b.c", false),
            ("", false),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(AUTHORIZATION, value.parse().unwrap());
            assert_eq!(has_step_credential(&headers), expected, "{value}");
        }
    }
}
