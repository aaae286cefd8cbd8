//! The process's budgets for open calls and request bytes. All protocols share them.

use std::time::Duration;

use copse_core::{Error, Namespace, Result, limit::create_overloaded_error};
use copse_proto::v1::ErrorReason;
use copse_runtime::auth::Rule;
use http::HeaderMap;

use super::pool::{Account, Pool, Reservation};
use crate::auth::{Access, log_rejection};

/// A request body times out unless it ends, or grows by [`BODY_PROGRESS_BYTES`], within this
/// duration.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
pub const BODY_PROGRESS_BYTES: usize = 1 << 20;

/// The bytes that a call may hold without a reservation. `MAX_OPEN_CALLS` bounds their sum.
pub(super) const UNCOUNTED_BYTES: usize = 4 << 10;
const SMALL_REQUEST_BYTES: usize = 1 << 20;
/// The timeout of a policy or health check that is admitted without a reservation, because its
/// account's call limit is reached.
const UNCOUNTED_CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// The process's limit on concurrent calls, including streams and long polls.
pub(crate) const MAX_OPEN_CALLS: usize = 50_000;

static CALLS: Pool = Pool::new(MAX_OPEN_CALLS);
static LARGE_REQUESTS: Pool = Pool::new(256 << 20);
static SMALL_REQUESTS: Pool = Pool::new(96 << 20);
static SMALL_CHECKS: Pool = Pool::new(32 << 20);
/// The pool for unauthenticated calls. Their single account can reserve 15,000 calls, so every
/// connection can have a health watch.
static ANONYMOUS_CALLS: Pool = Pool::new(20_000);
static ANONYMOUS_REQUESTS: Pool = Pool::new(4 << 20);
/// The pools for webhook deliveries, whose bodies are read before they are authenticated.
static WEBHOOK_CALLS: Pool = Pool::new(2000);
static WEBHOOK_REQUESTS: Pool = Pool::new(64 << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum RequestClass {
    Api,
    Check,
    /// An unauthenticated request: health, reflection or the console's sign-in.
    Anonymous,
    Webhook,
}

/// One request's call and byte reservations, which are released on drop.
pub struct Permit {
    class: RequestClass,
    account: Account,
    call: Option<Reservation>,
    bytes: Option<Reservation>,
}

impl Permit {
    /// Admits a request, and charges it to the `Account` of the caller's namespace. `rule` is the
    /// RPC's rule, if any. Fails if `access` requires a token and `headers` has no valid token.
    pub async fn acquire(
        access: &Access,
        headers: &HeaderMap,
        rule: Option<&Rule>,
    ) -> Result<Self> {
        match Self::try_acquire(access, headers, rule) {
            Err(error) if may_be_verifiable_later(&error) => {
                access.wait_until_verifiable(headers).await;
                Self::try_acquire(access, headers, rule)
            }
            result => result,
        }
    }

    /// Like `acquire`, but does not wait for the revocations or for an issuer's keys.
    pub(super) fn try_acquire(
        access: &Access,
        headers: &HeaderMap,
        rule: Option<&Rule>,
    ) -> Result<Self> {
        let account = access
            .with_namespace(headers, Account::from_namespace)
            .inspect_err(log_rejection)?;
        match rule {
            Some(rule) if rule.is_check => {
                Self::new(RequestClass::Check, account, !rule.is_long_lived)
            }
            _ => Self::new(RequestClass::Api, account, false),
        }
    }

    /// Admits an unauthenticated request, and charges it to `ANONYMOUS_CALLS` and
    /// `ANONYMOUS_REQUESTS`.
    pub fn acquire_anonymous() -> Result<Self> {
        Self::new(RequestClass::Anonymous, Account::default(), false)
    }

    /// Admits a webhook delivery to `namespace`. It cannot use the capacity of any other call.
    pub fn acquire_for_webhook(namespace: &Namespace) -> Result<Self> {
        let account = Account::from_namespace(namespace.as_str().as_bytes());
        Self::new(RequestClass::Webhook, account, false)
    }

    /// Admits a health check. It never fails, so that a busy server is not restarted for failed
    /// probes.
    pub(super) fn acquire_for_health_check() -> Result<Self> {
        Self::new(RequestClass::Anonymous, Account::default(), true)
    }

    fn new(class: RequestClass, account: Account, is_always_admitted: bool) -> Result<Self> {
        let pool = match class {
            RequestClass::Api | RequestClass::Check => &CALLS,
            RequestClass::Anonymous => &ANONYMOUS_CALLS,
            RequestClass::Webhook => &WEBHOOK_CALLS,
        };
        let call = pool.reserve(account, 1);
        if call.is_none() && !is_always_admitted {
            return Err(class.build_error("open calls"));
        }
        Ok(Self {
            class,
            account,
            call,
            bytes: None,
        })
    }

    /// Returns `UNCOUNTED_CALL_TIMEOUT` if the request has no call reservation. The caller must
    /// enforce that timeout.
    pub fn max_duration(&self) -> Option<Duration> {
        self.call.is_none().then_some(UNCOUNTED_CALL_TIMEOUT)
    }

    /// Resizes the request's byte reservation to `byte_count`. Shrinking always succeeds.
    pub fn resize(&mut self, byte_count: usize) -> Result<()> {
        if byte_count <= UNCOUNTED_BYTES {
            self.bytes = None;
            return Ok(());
        }
        let pool = match self.class {
            RequestClass::Anonymous => &ANONYMOUS_REQUESTS,
            RequestClass::Webhook => &WEBHOOK_REQUESTS,
            _ if byte_count > SMALL_REQUEST_BYTES => &LARGE_REQUESTS,
            RequestClass::Api => &SMALL_REQUESTS,
            RequestClass::Check => &SMALL_CHECKS,
        };
        let build_error = || self.class.build_error("request bytes");
        match &mut self.bytes {
            Some(bytes) if bytes.is_from(pool) || byte_count <= bytes.amount() => {
                if !bytes.try_resize(byte_count) {
                    return Err(build_error());
                }
            }
            bytes => {
                *bytes = Some(
                    pool.reserve(self.account, byte_count)
                        .ok_or_else(build_error)?,
                )
            }
        }
        Ok(())
    }
}

/// Whether `Access::wait_until_verifiable` can resolve `error`.
pub(super) fn may_be_verifiable_later(error: &Error) -> bool {
    matches!(
        error.reason,
        ErrorReason::TokenInvalid | ErrorReason::ServiceUnavailable
    )
}

impl RequestClass {
    fn build_error(self, resource: &str) -> Error {
        let holder = match self {
            Self::Api | Self::Check => "this namespace has reached its",
            Self::Anonymous => "callers without a token have reached their",
            Self::Webhook => "this namespace's webhooks have reached their",
        };
        tracing::debug!(class = ?self, resource, "rejected by admission control");
        create_overloaded_error(&format!("{holder} share of the server's {resource}"))
    }
}
