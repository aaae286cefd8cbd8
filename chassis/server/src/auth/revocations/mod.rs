//! This process's copy of the revocations, which the tree service stores.
//!
//! Each server loads the list before it accepts a token, and then asks for changes every second.
//! While the tree service is unreachable, it keeps the list that it has.

mod set;

use std::{
    sync::{PoisonError, RwLock},
    time::Duration,
};

use copse_core::{Error, Result, Timestamp, pagination::MAX_PAGE_SIZE};
use copse_proto::v1::{
    ErrorReason, ListRevocationsRequest, Revocation, tree_service_client::TreeServiceClient,
};
use copse_runtime::{
    Routes, Shutdown,
    auth::{Claims, get_unix_time},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Code, Request, Status, metadata::MetadataValue};

use self::set::RevocationSet;
use super::{Access, generation::Generation};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout of one call to the tree service, and of a call that waits for the first load.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A parent span that is not sampled, so that the polls export no traces.
const UNSAMPLED_TRACEPARENT: &str = "00-00000000000000000000000000000001-0000000000000001-00";

pub(super) struct Revocations {
    set: RwLock<RevocationSet>,
    /// False from the start of `follow_revocations` until its first successful load.
    is_loaded: watch::Sender<bool>,
    generation: Generation,
}

impl Revocations {
    pub fn new(generation: Generation) -> Self {
        Self {
            set: RwLock::default(),
            is_loaded: watch::Sender::new(true),
            generation,
        }
    }

    /// Fails with `UNAVAILABLE` until the revocations are loaded.
    pub fn is_revoked(&self, claims: &Claims) -> Result<bool> {
        if !*self.is_loaded.borrow() {
            let message = "this server accepts no token until it has loaded the revocations from \
                           the tree service; retry. Its log has the cause";
            return Err(Error::new(ErrorReason::ServiceUnavailable, message));
        }
        let set = self.set.read().unwrap_or_else(PoisonError::into_inner);
        Ok(set.is_revoked(claims))
    }

    pub async fn wait_until_loaded(&self) {
        let mut receiver = self.is_loaded.subscribe();
        let _ = timeout(LOAD_TIMEOUT, receiver.wait_for(|&is_loaded| is_loaded)).await;
    }

    /// Adds `revocations`. None is removed before it expires, so a stale list cannot make a token
    /// valid again.
    fn extend(&self, revocations: &[Revocation]) {
        let mut set = self.set.write().unwrap_or_else(PoisonError::into_inner);
        set.remove_expired(Timestamp::EPOCH + get_unix_time());
        for revocation in revocations {
            set.insert(revocation);
        }
        drop(set);
        self.generation.advance();
    }
}

impl Access {
    /// Makes one attempt to load the revocations from `tree_routes`, and then follows them until
    /// `shutdown` finishes. No token is accepted before a load succeeds. Call it before serving.
    pub async fn follow_revocations(&self, tree_routes: Routes, shutdown: &Shutdown) {
        let Some(verifier) = self.verifier.clone() else {
            return;
        };
        verifier.revocations.is_loaded.send_replace(false);
        verifier.revocations.generation.advance();
        let mut follower = Follower {
            client: TreeServiceClient::new(self.with_service_token(tree_routes)),
            known_revision: None,
            has_failed: false,
        };
        follower.synchronize(&verifier.revocations).await;
        shutdown.spawn(async move {
            loop {
                sleep(POLL_INTERVAL).await;
                follower.synchronize(&verifier.revocations).await;
            }
        });
    }

    /// Applies committed `revocations` in this process, without waiting for the next poll.
    pub fn apply_revocations(&self, revocations: &[Revocation]) {
        if let Some(verifier) = &self.verifier {
            verifier.revocations.extend(revocations);
        }
    }

    /// Whether this server knows the revocations, and so can accept tokens.
    pub(crate) fn is_ready(&self) -> bool {
        let verifier = self.verifier.as_ref();
        verifier.is_none_or(|verifier| *verifier.revocations.is_loaded.borrow())
    }
}

struct Follower {
    client: TreeServiceClient<Routes>,
    known_revision: Option<u64>,
    has_failed: bool,
}

impl Follower {
    /// Adds any new revocations to `revocations`. Logs the first of consecutive failures.
    async fn synchronize(&mut self, revocations: &Revocations) {
        let result = self.fetch_changes().await;
        match &result {
            Ok(changes) => {
                if !changes.is_empty() {
                    revocations.extend(changes);
                }
                revocations.is_loaded.send_replace(true);
                if self.has_failed {
                    tracing::info!("loaded the revocations from the tree service");
                }
            }
            Err(_) if self.has_failed => {}
            Err(status) => {
                let consequence = match self.known_revision {
                    Some(_) => "keeping the known ones",
                    None => "accepting no token yet",
                };
                let cause = status.message();
                tracing::warn!("cannot load the revocations; {consequence}: {cause}");
            }
        }
        self.has_failed = result.is_err();
    }

    /// Returns all the revocations, or none if the list is still at `known_revision`.
    async fn fetch_changes(&mut self) -> Result<Vec<Revocation>, Status> {
        let mut message = ListRevocationsRequest {
            page_size: MAX_PAGE_SIZE as u32,
            page_token: String::new(),
            known_revision: self.known_revision,
        };
        let (mut revocations, mut first_revision) = (Vec::new(), None);
        loop {
            let mut request = Request::new(message.clone());
            let traceparent = MetadataValue::from_static(UNSAMPLED_TRACEPARENT);
            request.metadata_mut().insert("traceparent", traceparent);
            let response = timeout(LOAD_TIMEOUT, self.client.list_revocations(request)).await;
            let page = match response {
                Ok(Ok(response)) => response.into_inner(),
                Ok(Err(status)) if is_from_release_without_revocations(&status) => {
                    return Ok(Vec::new());
                }
                Ok(Err(status)) => return Err(status),
                Err(_) => return Err(Error::timed_out("the tree service did not respond")),
            };
            revocations.extend(page.revocations);
            // A revocation that commits between two pages changes the revision, so the next poll
            // loads it.
            first_revision = first_revision.or(Some(page.revision));
            if page.next_page_token.is_empty() {
                self.known_revision = first_revision;
                return Ok(revocations);
            }
            (message.page_token, message.known_revision) = (page.next_page_token, None);
        }
    }
}

/// Whether `status` is from a tree service of release 0.1.0. Another service's port and a proxy
/// return the same code, with other messages.
fn is_from_release_without_revocations(status: &Status) -> bool {
    status.code() == Code::Unimplemented && status.message().contains("states no access level")
}
