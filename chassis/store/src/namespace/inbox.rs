//! The messages that a namespace's writer receives.

use copse_core::{Error, Result, state::StateMachine};
use tokio::sync::{mpsc, oneshot};

use super::command::{Command, ParkedCommand};
use crate::log_entry::LogPosition;

pub(super) enum WriterMessage<C: StateMachine> {
    Command(Box<dyn Command<C>>),
    Parked(ParkedCommand<C>),
    /// Load the namespace, and advance at least to `observed_head`.
    CatchUp {
        observed_head: Option<LogPosition>,
        result_sender: Option<oneshot::Sender<Result<()>>>,
    },
    /// Discard the cache, send a `WriterSuspension`, and reload once that is dropped.
    Suspend(oneshot::Sender<WriterSuspension>),
}

/// While this exists, the writer commits nothing and the namespace has no snapshot.
pub(crate) type WriterSuspension = oneshot::Sender<()>;

/// Sends [`WriterMessage::CatchUp`], and waits for its result.
pub(super) async fn request_catch_up<C: StateMachine>(
    inbox: &mpsc::Sender<WriterMessage<C>>,
    observed_head: Option<LogPosition>,
) -> Result<()> {
    let (result_sender, response) = oneshot::channel();
    let result_sender = Some(result_sender);
    inbox
        .send(WriterMessage::CatchUp {
            observed_head,
            result_sender,
        })
        .await
        .map_err(|_| Error::shutting_down())?;
    response.await.map_err(|_| Error::shutting_down())?
}
