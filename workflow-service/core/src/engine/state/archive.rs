//! The keys of the archived rows, which are not kept in memory.
//!
//! | key | record | expires |
//! |---|---|---|
//! | `run/<run>` | a finished `Run` | [`RETENTION`] after it ended |
//! | `run/<run>/attempt/<node>/<delivery>` | an `Attempt` | with its run |
//! | `run/<run>/splices/<node>/<delivery>` | the `Splice`s of that attempt's text, if it has any | with its run |
//! | `run/<run>/transcript/<node>/<delivery>/<segment>/<end>` | a chunk of that attempt's transcript | with its run, or when its segment is dropped |
//! | `run/<run>/transcript_index/<node>/<delivery>` | the `TranscriptIndex` of an ended attempt that has entries | with its run |
//! | `run/<run>/prompt/<node>/<delivery>` | a system prompt that the run's workflow version does not have | with its run |
//! | `run/<run>/text/<index>` | a long passage that the run's attempts share | with its run |
//! | `run/<run>/brief` | the long brief of a queued task | when the run leaves the queue |
//! | `run/<run>/log` | its `RunLog`, after its steps have ended | with its run |
//! | `run/<run>/child/<child>` | a finished child `Run` without its long texts | with its parent |
//! | `run/<run>/retry` | the `RetryState` of a failed run, if it is not empty | with its run |
//! | `card/open/<card>`, `card/closed/<card>` | a `SavedCard` | 180 days after it was last seen |
//! | `route/<workflow>/<card>` | empty: marks the card's route as valid | with the card, or when the workflow is deleted |
//! | `history/<workflow>/<run>` | a finished `Run` without its long texts | with its run |
//! | `route_after/<workflow>/<version>/<card>`, `history_after/<workflow>/<version>/<run>` | the `route` and `history` rows of a workflow saved after `<version>` of its id was deleted | likewise |
//! | `delivery/<workflow>/<delivery>`, or `delivery_after/…` | the run id of an accepted webhook delivery | [`RETENTION`] after it arrived |
//! | `derived/<workflow>/<run>`, or `derived_after/…` | the workflow id of an item or delegated task that belongs to a run of `<workflow>` | with that item or task |
//! | `ended/<status>/<run>` | its workflow's id, for lists across workflows | with its run |
//! | `workflow/<workflow>/<version>` | a replaced `Workflow` | [`RETENTION`] after it was replaced, or when the workflow is deleted |
//! | `versions/<workflow>/entry/<version>` | the `WorkflowVersion` of a save | when it leaves the [`version_history`](super::version_history), or with its workflow |
//! | `versions/<workflow>/definition/<version>` | that `Workflow`, once it is replaced | likewise |
//! | `deleted/<workflow>` | the last version of a deleted workflow | [`RETENTION`] after the deletion |

use std::{sync::Arc, time::Duration};

pub use copse_core::state::StoredMessage;
use copse_core::{
    Error,
    state::{Key, protobuf},
    text,
};
use copse_proto::v1::{ErrorReason, RunStatus, SavedCard};
use serde::{Serialize, Serializer};

use super::{records::ChunkId, step_token::Token};
use crate::{
    engine::{Cx, Engine},
    graph::Graph,
    ids::{NodeId, RunId, StepId, WorkflowId},
};

pub(super) const HISTORY: &str = "history";
const RETENTION_DAYS: u64 = 30;
pub const RETENTION: Duration = Duration::from_hours(RETENTION_DAYS * 24);

/// Serializes as `Stored<v1::Workflow>`, without a copy of the definition.
pub(super) struct StoredDefinition(pub Arc<Graph>);

impl Serialize for StoredDefinition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        protobuf::serialize(&self.0.definition, serializer)
    }
}

/// Archives a replaced version, with an expiry that covers every run that has ended on
/// it.
pub(crate) fn store_workflow_version(cx: &mut Cx, graph: &Arc<Graph>) {
    let key = get_workflow_version_key(&graph.id, graph.version());
    let expiry = Some(cx.now() + RETENTION);
    cx.save_archive_row(key, &StoredDefinition(graph.clone()), expiry);
}

pub fn get_run_key(run: &RunId) -> Key {
    Key::new("run").with_part(run)
}

pub fn create_run_not_found_error(id: &RunId) -> Error {
    let message = format!(
        "no run has the id {}; a finished run is kept for {RETENTION_DAYS} days, unless its workflow is deleted",
        text::quote_text(id.as_str())
    );
    Error::new(ErrorReason::RunNotFound, message)
}

pub fn get_log_key(id: &RunId) -> Key {
    get_run_key(id).with_part("log")
}

pub fn get_children_prefix(id: &RunId) -> Key {
    get_run_key(id).with_part("child")
}

pub fn get_retry_state_key(id: &RunId) -> Key {
    get_run_key(id).with_part("retry")
}

pub fn get_deleted_workflow_key(id: &WorkflowId) -> Key {
    Key::new("deleted").with_part(id)
}

pub fn get_attempts_prefix(id: &RunId) -> Key {
    get_run_key(id).with_part("attempt")
}

pub fn get_attempt_key(Token { step, delivery }: &Token) -> Key {
    get_attempts_prefix(&step.run)
        .with_part(&step.node)
        .with_number((*delivery).into())
}

fn get_delivery_key(kind: &str, Token { step, delivery }: &Token) -> Key {
    get_run_key(&step.run)
        .with_part(kind)
        .with_part(&step.node)
        .with_number((*delivery).into())
}

pub fn get_splices_key(token: &Token) -> Key {
    get_delivery_key("splices", token)
}

pub fn get_prompts_prefix(id: &RunId) -> Key {
    get_run_key(id).with_part("prompt")
}

pub fn get_prompt_key(token: &Token) -> Key {
    get_delivery_key("prompt", token)
}

pub fn get_transcript_index_key(token: &Token) -> Key {
    get_delivery_key("transcript_index", token)
}

pub fn get_transcript_prefix(token: &Token) -> Key {
    get_delivery_key("transcript", token)
}

pub(crate) fn get_segment_key(token: &Token, segment_offset: u32) -> Key {
    get_transcript_prefix(token).with_number(segment_offset.into())
}

pub(crate) fn get_chunk_key(token: &Token, id: ChunkId) -> Key {
    get_segment_key(token, id.segment_offset).with_number(id.end_offset.into())
}

pub fn get_shared_text_key(id: &RunId, index: u32) -> Key {
    get_run_key(id).with_part("text").with_number(index.into())
}

/// Returns the token of the attempt or prompt stored at `key`.
pub fn parse_attempt_key(key: &Key) -> Option<Token> {
    let mut parts = key.iter_parts().skip(1);
    let (run, node) = (RunId::new(parts.next()?), NodeId::new(parts.nth(1)?));
    Some(Token::new(
        &StepId { run, node },
        key.get_last_number()?.try_into().ok()?,
    ))
}

pub fn get_brief_key(id: &RunId) -> Key {
    get_run_key(id).with_part("brief")
}

pub fn get_open_cards_prefix() -> Key {
    Key::new("card").with_part("open")
}

/// Returns the two keys of `card_id`: one for an open card and one for a closed card.
pub fn get_card_keys(card_id: &str) -> [Key; 2] {
    [
        get_open_cards_prefix(),
        Key::new("card").with_part("closed"),
    ]
    .map(|prefix| prefix.with_part(card_id))
}

/// Returns the prefix of the rows of `kind` of the workflow that was saved after `deleted_version`
/// of its id was deleted.
pub(super) fn build_workflow_prefix(
    kind: &str,
    workflow: &WorkflowId,
    deleted_version: Option<u64>,
) -> Key {
    match deleted_version {
        None => Key::new(kind).with_part(workflow),
        Some(version) => Key::new(&format!("{kind}_after"))
            .with_part(workflow)
            .with_number(version),
    }
}

/// The keys of the rows that are deleted with their workflow. There may be millions, so they are
/// removed in later commits, and a workflow that reuses the id gets a different prefix.
impl Engine {
    pub(super) fn get_workflow_prefix(&self, kind: &str, workflow: &WorkflowId) -> Key {
        build_workflow_prefix(kind, workflow, self.deleted_versions.get(workflow).copied())
    }

    pub(crate) fn get_routes_prefix(&self, workflow: &WorkflowId) -> Key {
        self.get_workflow_prefix("route", workflow)
    }

    /// Returns the key of the row that marks the card's route as valid, or `None` if the card has
    /// no route or its workflow does not exist.
    pub fn get_route_key(&self, saved_card: &SavedCard) -> Option<Key> {
        let workflow = self.workflows.get(saved_card.workflow_id.as_str())?;
        Some(
            self.get_routes_prefix(&workflow.id)
                .with_part(&saved_card.card.as_ref()?.id),
        )
    }

    pub fn get_delivery_key(&self, workflow: &WorkflowId, delivery_id: &str) -> Key {
        self.get_workflow_prefix("delivery", workflow)
            .with_part(delivery_id)
    }

    pub fn get_history_prefix(&self, workflow: &WorkflowId) -> Key {
        self.get_workflow_prefix(HISTORY, workflow)
    }

    pub fn get_history_key(&self, workflow: &WorkflowId, run: &RunId) -> Key {
        self.get_history_prefix(workflow).with_part(run)
    }
}

pub fn get_ended_runs_prefix(status: RunStatus) -> Key {
    Key::new("ended").with_part(match status {
        RunStatus::Done => "done",
        _ => "failed",
    })
}

pub(crate) fn get_replaced_versions_prefix(id: &WorkflowId) -> Key {
    Key::new("workflow").with_part(id)
}

pub fn get_workflow_version_key(id: &WorkflowId, version: u64) -> Key {
    get_replaced_versions_prefix(id).with_number(version)
}
