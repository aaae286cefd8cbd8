//! An issuer's current public keys, and the task that follows their rotation.

use std::{sync::Arc, time::Duration};

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use copse_runtime::auth::jwt;
use jsonwebtoken::{DecodingKey, Header, jwk::Jwk};
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::key_source::{KeyLocation, KeySource};
use crate::auth::{
    build_invalid_token_error, generation::Generation, verifier::describe_claim_error,
};

/// The minimum time between two fetches, however many tokens name an unknown key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
/// Bounds the time for which a key that its issuer has withdrawn is still accepted.
const REFRESH_INTERVAL: Duration = Duration::from_mins(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct KeySet {
    pub source: KeySource,
    state: watch::Receiver<KeyState>,
    fetch_request: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct KeyState {
    /// The keys of the last successful fetch.
    keys: Arc<[Jwk]>,
    /// Whether the last fetch succeeded.
    is_current: bool,
    started_fetch_count: u64,
    finished_fetch_count: u64,
}

impl KeySet {
    /// Starts to fetch the keys. Every change of them advances `generation`.
    pub fn start(source: KeySource, generation: Generation) -> Self {
        let (sender, state) = watch::channel(KeyState::default());
        let fetch_request = Arc::new(Notify::new());
        let task = run_fetch_loop(source.clone(), sender, fetch_request.clone(), generation);
        Self {
            source,
            state,
            fetch_request,
            _task: AbortOnDropHandle::new(tokio::spawn(task)),
        }
    }

    /// Returns the payload of `token`, if one of the keys signed it for one of `audiences`. Keys
    /// and URLs in `header` are ignored.
    pub fn verify(&self, token: &str, header: &Header, audiences: &[String]) -> Result<Value> {
        let (keys, is_current) = {
            let state = self.state.borrow();
            (state.keys.clone(), state.is_current)
        };
        let key_id = header.kid.as_deref();
        if !is_current && filter_keys(&keys, key_id).next().is_none() {
            let message = "this server cannot fetch the keys of the token's issuer; retry. Its log \
                           has the cause";
            return Err(Error::new(ErrorReason::ServiceUnavailable, message));
        }
        for jwk in filter_keys(&keys, key_id) {
            let declared_algorithm = jwk.common.key_algorithm;
            if declared_algorithm.is_some_and(|algorithm| algorithm != header.alg.into()) {
                continue;
            }
            let result = DecodingKey::from_jwk(jwk)
                .and_then(|key| jwt::verify_token(token, &key, header.alg, audiences));
            match result.map_err(|error| describe_claim_error(&error)) {
                Ok(payload) => return Ok(payload),
                Err(Some(message)) => return Err(build_invalid_token_error(&message)),
                Err(None) => {}
            }
        }
        Err(build_invalid_token_error(
            "the token is damaged, has an unsupported `crit`, or none of its issuer's keys signed it",
        ))
    }

    /// Returns once there is a key with `key_id`, or a fetch that starts after this call has ended.
    pub async fn wait_for_key(&self, key_id: Option<&str>) {
        let has_key = |state: &KeyState| filter_keys(&state.keys, key_id).next().is_some();
        let mut receiver = self.state.clone();
        let next_fetch_number = {
            let state = receiver.borrow();
            if has_key(&state) {
                return;
            }
            state.started_fetch_count + 1
        };
        self.fetch_request.notify_one();
        let is_done =
            |state: &KeyState| has_key(state) || state.finished_fetch_count >= next_fetch_number;
        let _ = timeout(3 * MIN_FETCH_INTERVAL, receiver.wait_for(is_done)).await;
    }
}

/// Returns the keys that can have signed a token whose `kid` is `key_id`.
fn filter_keys<'a>(keys: &'a [Jwk], key_id: Option<&'a str>) -> impl Iterator<Item = &'a Jwk> {
    keys.iter().filter(move |jwk| {
        let both_ids = jwk.common.key_id.as_deref().zip(key_id);
        both_ids.is_none_or(|(actual_id, requested_id)| actual_id == requested_id)
    })
}

async fn run_fetch_loop(
    source: KeySource,
    sender: watch::Sender<KeyState>,
    fetch_request: Arc<Notify>,
    generation: Generation,
) {
    let mut has_failed = false;
    loop {
        sender.send_modify(|state| state.started_fetch_count += 1);
        let result = source.fetch_keys().await;
        let issuer = &source.issuer;
        match &result {
            Err(cause) if !has_failed => {
                tracing::warn!(
                    "cannot fetch the keys of {issuer}; keeping the known ones: {cause:#}"
                );
            }
            Ok(_) if has_failed => tracing::info!("fetched the keys of {issuer}"),
            _ => {}
        }
        has_failed = result.is_err();
        sender.send_modify(|state| {
            state.finished_fetch_count += 1;
            state.is_current = !has_failed;
            if let Ok(keys) = result
                && *state.keys != *keys
            {
                state.keys = keys.into();
                // No reader sees the old keys from here on: this closure holds the write lock.
                generation.advance();
            }
        });
        sleep(MIN_FETCH_INTERVAL).await;
        let interval = match source.location {
            KeyLocation::File(_) => MIN_FETCH_INTERVAL,
            _ if has_failed => RETRY_INTERVAL,
            _ => REFRESH_INTERVAL,
        };
        let _ = timeout(interval - MIN_FETCH_INTERVAL, fetch_request.notified()).await;
    }
}
