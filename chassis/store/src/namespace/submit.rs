//! Sends a command to a namespace's writer, and waits for its response.

use std::{sync::Arc, time::Duration};

use copse_core::{
    Actor, Error, Result, audit,
    state::{Context, Key, StateMachine},
};
use copse_runtime::telemetry::{get_current_call_span, tracer};
use prost::Message;
use tokio::{sync::oneshot, time::Instant};
use tracing::Span;

use super::{
    command::{Command, CommandMetadata, ParkedCommand, ReadyPredicate},
    commit_telemetry::is_debug_enabled,
    handle::{NamespaceHandle, QuotaPermit},
    inbox::WriterMessage,
};
use crate::{
    call::{AuditDescriber, Call},
    error::create_unknown_outcome_error,
    idempotency::IdempotencyKey,
};

/// Specifies the batch in which the writer applies a command.
pub(crate) enum Schedule<C> {
    NextBatch,
    /// In the batch that makes `is_ready` true, or else after `timeout`.
    WhenReady {
        is_ready: ReadyPredicate<C>,
        timeout: Duration,
    },
}

/// Returns the result of `apply` once its batch is durable. `prefetch_keys` are the keys of the
/// archive rows that `apply` reads.
pub(crate) async fn submit_command<C: StateMachine, R: Message + Default + 'static>(
    handle: Arc<NamespaceHandle<C>>,
    call: &Call,
    schedule: Schedule<C>,
    mut prefetch_keys: Vec<Key>,
    apply: impl Fn(&mut C, &mut Context<C::Event>) -> Result<R> + Send + 'static,
) -> Result<R> {
    let (response_sender, response) = oneshot::channel();
    prefetch_keys.extend(
        call.idempotency_key
            .iter()
            .map(|idempotency_key| idempotency_key.get_row_key().clone()),
    );
    let command = Box::new(PendingCommand {
        _permit: handle.acquire_command_permit(call.request_bytes)?,
        metadata: CommandMetadata::from_call(call),
        span: get_parent_span(),
        apply,
        actor: call.actor.clone(),
        audit_describer: call.audit_describer.clone(),
        idempotency_key: call.idempotency_key.clone(),
        prefetch_keys,
        response: None,
        response_sender,
    });
    // This is logged before the send, so that it precedes the writer's log events.
    tracing::debug!(
        core = C::NAME,
        namespace = %call.namespace,
        request_bytes = call.request_bytes,
        is_parked = matches!(schedule, Schedule::WhenReady { .. }),
        "command queued"
    );
    handle.send_message(match schedule {
        Schedule::NextBatch => WriterMessage::Command(command),
        Schedule::WhenReady { is_ready, timeout } => WriterMessage::Parked(ParkedCommand {
            command,
            is_ready,
            deadline: Instant::now() + timeout,
            may_be_retry: call.idempotency_key.is_some(),
        }),
    })?;
    response.await.map_err(|_| {
        if handle.environment.shutdown.is_draining() {
            Error::shutting_down()
        } else {
            create_unknown_outcome_error()
        }
    })?
}

/// Returns the current span, or a disabled span if the call is unsampled and debug logging is off.
/// An unsampled call must not replace a sampled call as the commit span's parent.
fn get_parent_span() -> Span {
    let is_unsampled = tracer::is_enabled() && get_current_call_span().is_none();
    if is_unsampled && !is_debug_enabled() {
        Span::none()
    } else {
        Span::current()
    }
}

struct PendingCommand<C: StateMachine, F, R> {
    /// The `MAX_PENDING_BYTES` permit. It is held until the command is dropped, which may be long
    /// after its caller has cancelled.
    _permit: QuotaPermit<C>,
    metadata: CommandMetadata,
    span: Span,
    apply: F,
    actor: Option<Arc<Actor>>,
    audit_describer: Option<Arc<dyn AuditDescriber>>,
    idempotency_key: Option<IdempotencyKey>,
    prefetch_keys: Vec<Key>,
    response: Option<R>,
    response_sender: oneshot::Sender<Result<R>>,
}

impl<C, F, R> Command<C> for PendingCommand<C, F, R>
where
    C: StateMachine,
    F: Fn(&mut C, &mut Context<C::Event>) -> Result<R> + Send,
    R: Message + Default,
{
    fn get_idempotency_row_key(&self) -> Option<&Key> {
        self.idempotency_key
            .as_ref()
            .map(IdempotencyKey::get_row_key)
    }

    fn get_prefetch_keys(&self) -> &[Key] {
        &self.prefetch_keys
    }

    fn get_metadata(&self) -> CommandMetadata {
        self.metadata
    }

    fn get_span(&self) -> &Span {
        &self.span
    }

    fn is_cancelled(&self) -> bool {
        self.response_sender.is_closed()
    }

    fn apply(&mut self, state: &mut C, cx: &mut Context<C::Event>) -> Result<()> {
        if let Some(actor) = &self.actor {
            cx.set_actor(actor.clone());
        }
        let mut write = |cx: &mut Context<C::Event>| match &self.audit_describer {
            None => (self.apply)(state, cx),
            Some(describer) => audit::run_audited(state, cx, &self.apply, |response: &R| {
                let response = describer.needs_response().then(|| response.encode_to_vec());
                describer.describe_call(&response.unwrap_or_default())
            }),
        };
        self.response = Some(match &self.idempotency_key {
            Some(idempotency_key) => idempotency_key.run_once(cx, write)?,
            None => write(cx)?,
        });
        Ok(())
    }

    fn send_response(self: Box<Self>, outcome: Result<()>) {
        let Self {
            response,
            response_sender,
            ..
        } = *self;
        let response = outcome.map(|()| response.expect("a successful command has a response"));
        // The send fails only if the caller has cancelled.
        let _ = response_sender.send(response);
    }
}
