//! The type-erased command that a namespace's writer applies.

use copse_core::{
    Result, Timestamp,
    state::{Context, Key, StateMachine},
};
use tokio::time::Instant;
use tracing::Span;

use crate::call::Call;

/// The maximum `request_bytes` of a command that runs inline on the async worker thread.
const MAX_SHORT_REQUEST_BYTES: usize = 64 << 10;

/// The information that the writer needs to schedule a command.
#[derive(Clone, Copy)]
pub(super) struct CommandMetadata {
    pub arrived_at: Instant,
    pub request_bytes: usize,
    pub is_short: bool,
    pub is_quota_exempt: bool,
}

impl CommandMetadata {
    pub fn from_call(call: &Call) -> Self {
        Self {
            arrived_at: Instant::now(),
            request_bytes: call.request_bytes,
            is_short: call.is_short && call.request_bytes <= MAX_SHORT_REQUEST_BYTES,
            is_quota_exempt: call.is_quota_exempt,
        }
    }
}

pub(super) trait Command<C: StateMachine>: Send {
    /// Returns the key of the archive row that stores this call's response, if the call has an
    /// idempotency key.
    fn get_idempotency_row_key(&self) -> Option<&Key>;

    /// Returns the archive rows to fetch before the command is applied, including its idempotency
    /// row.
    fn get_prefetch_keys(&self) -> &[Key];

    fn get_metadata(&self) -> CommandMetadata;

    /// The span that was current when the command was submitted.
    fn get_span(&self) -> &Span;

    fn is_cancelled(&self) -> bool;

    /// Applies the command, and stores the response until the batch has committed.
    fn apply(&mut self, state: &mut C, cx: &mut Context<C::Event>) -> Result<()>;

    fn send_response(self: Box<Self>, outcome: Result<()>);
}

/// A command that has been applied, and its result.
pub(super) type BatchEntry<C> = (Box<dyn Command<C>>, Result<()>);

pub(crate) type ReadyPredicate<C> = Box<dyn Fn(&C, Timestamp) -> bool + Send>;

/// A command that waits until `is_ready` returns true or `deadline` passes.
pub(super) struct ParkedCommand<C: StateMachine> {
    pub command: Box<dyn Command<C>>,
    pub is_ready: ReadyPredicate<C>,
    pub deadline: Instant,
    /// Whether the command's idempotency key has not been looked up yet. A retried call receives
    /// its stored response without waiting.
    pub may_be_retry: bool,
}
