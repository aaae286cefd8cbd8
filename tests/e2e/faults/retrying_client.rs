//! A client with the documented retry policy: it calls any replica, and retries a call whose
//! outcome is unknown.

use std::{cell::Cell, time::Duration};

use copse_core::Error;
use copse_tests::{Server, with_timeout};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status, transport::Channel};

/// Timeout of the first attempt. It is short, so that calls are often abandoned while they may
/// still take effect. It grows after each timeout, so that a slow machine still gets a response.
pub const INITIAL_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_millis(25);

pub struct RetryingClient {
    channels: Vec<Channel>,
    /// The index of the channel that last timed out. It is cleared when that channel responds.
    slow_index: Cell<Option<usize>>,
    /// The number of attempts that timed out or had a retryable error.
    pub retry_count: Cell<usize>,
}

impl RetryingClient {
    pub fn new(servers: &[Server]) -> Self {
        Self {
            channels: servers.iter().map(Server::create_channel).collect(),
            slow_index: Cell::default(),
            retry_count: Cell::default(),
        }
    }

    /// Sends `message` until it gets a response or a non-retryable error.
    pub async fn call<M: Clone, R>(
        &self,
        message: M,
        send: impl AsyncFn(Channel, Request<M>) -> Result<Response<R>, Status>,
    ) -> Result<R, Status> {
        let mut last_failure = None;
        let attempts = async {
            let (mut index, mut attempt_timeout) = (self.choose_channel_index(), INITIAL_TIMEOUT);
            loop {
                let channel = self.channels[index].clone();
                match timeout(
                    attempt_timeout,
                    send(channel, Request::new(message.clone())),
                )
                .await
                {
                    Ok(Err(status)) if is_retryable(&status) => last_failure = Some(status),
                    Ok(result) => {
                        self.slow_index.update(|slow_index| {
                            slow_index.filter(|&slow_index| slow_index != index)
                        });
                        return result.map(Response::into_inner);
                    }
                    Err(_) => {
                        self.slow_index.set(Some(index));
                        attempt_timeout += INITIAL_TIMEOUT;
                    }
                }
                self.retry_count.update(|count| count + 1);
                index = (index + 1) % self.channels.len();
                sleep(RETRY_DELAY).await;
            }
        };
        let result = with_timeout(std::any::type_name::<R>(), attempts).await;
        result.unwrap_or_else(|error| panic!("{error}; the last failure was {last_failure:?}"))
    }

    /// Like `call`, with the same idempotency key on every attempt.
    pub async fn write<M: Clone, R>(
        &self,
        message: M,
        send: impl AsyncFn(Channel, Request<M>) -> Result<Response<R>, Status>,
    ) -> Result<R, Status> {
        let key = fastrand::u128(..).to_string();
        let send_with_key = async |channel, mut request: Request<M>| {
            request
                .metadata_mut()
                .insert("idempotency-key", key.parse().unwrap());
            send(channel, request).await
        };
        self.call(message, send_with_key).await
    }

    /// Returns a random channel index, but seldom `slow_index`: a frozen replica still gets calls,
    /// and does not limit throughput.
    fn choose_channel_index(&self) -> usize {
        let index = fastrand::usize(..self.channels.len());
        let should_skip = self.slow_index.get() == Some(index) && fastrand::u8(..8) > 0;
        (index + usize::from(should_skip)) % self.channels.len()
    }
}

/// Returns whether a call that failed with `status` should be retried. A status without a reason
/// comes from a broken connection, not from Copse.
pub fn is_retryable(status: &Status) -> bool {
    match Error::get_reason(status) {
        Some(_) => status.code() == Code::Unavailable,
        None => status.code() != Code::Unimplemented,
    }
}

/// Calls an RPC through a `RetryingClient`: `rpc!(client, call, Client::method, Request { field:
/// value })`. Pass `write` instead of `call` to add an idempotency key. Omitted fields have their
/// default values.
macro_rules! rpc {
    ($retrying_client:expr, $call_method:ident, $client:ident::$method:ident, $request:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let message = copse_proto::v1::$request { $($field: $value.into(),)* ..Default::default() };
        $retrying_client.$call_method(message, async |channel, request| $client::new(channel).$method(request).await)
    }};
}
pub(super) use rpc;
