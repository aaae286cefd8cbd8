//! Read-only look-ups of usage, budgets and transcripts.

use copse_core::{budget::Budget, usage::Usage};
use copse_proto::v1;

use super::{
    Engine,
    records::{AttemptProgress, Phase, RunUsage, TranscriptIndex},
    step_token::Token,
};
use crate::ids::{RunId, StepId};

impl Engine {
    /// Whether run `id` is queued, or has started and its steps have not ended.
    pub fn is_in_progress(&self, id: &RunId) -> bool {
        let run = self.runs.get(id);
        run.is_some_and(|run| !matches!(run.phase, Phase::Releasing(_)))
    }

    /// Returns the parent of the unfinished run `id`.
    pub(crate) fn get_parent_id(&self, id: &RunId) -> Option<&RunId> {
        Some(&self.runs.get(id)?.parent.as_ref()?.step.run)
    }

    /// Returns the definition that run `id` follows, if it is in progress.
    pub fn get_run_definition(&self, id: &RunId) -> Option<v1::Workflow> {
        self.is_in_progress(id)
            .then(|| self.get_run_graph(id).definition.clone())
    }

    pub(crate) fn get_run_usage(&self, id: &RunId) -> RunUsage {
        match self.run_usages.get(id) {
            Some(record) => **record,
            None => RunUsage {
                usage: self
                    .nodes
                    .entries(id)
                    .fold(Usage::default(), |total, (_, node)| {
                        total + node.legacy_usage
                    }),
                ..RunUsage::default()
            },
        }
    }

    /// Returns the budget of run `id`, which must be in progress.
    pub(crate) fn get_run_budget(&self, id: &RunId) -> Budget {
        let overrides = self
            .run_usages
            .get(id)
            .map(|record| record.budget_overrides);
        Budget::from(self.get_run_graph(id).definition.budget)
            .with_overrides(overrides.unwrap_or_default())
    }

    pub(crate) fn get_attempt_progress(&self, token: &Token) -> Option<&AttemptProgress> {
        self.attempt_progress.get(token).map(AsRef::as_ref)
    }

    /// Returns the number of deliveries of `step`, or 0 if its run is not in progress.
    pub fn get_delivery_count(&self, step: &StepId) -> u32 {
        self.get_node_run(&step.run, &step.node).delivery_count
    }

    /// Returns the attempt number and the transcript index of `token`, if its attempt is in
    /// progress.
    pub fn get_live_transcript(&self, token: &Token) -> Option<(u32, TranscriptIndex)> {
        let assignment = self.get_node_state(&token.step).get_attempt()?;
        let index = self
            .get_attempt_progress(token)
            .map(|progress| &progress.transcript);
        (self.get_delivery_count(&token.step) == token.delivery)
            .then(|| (assignment.attempt, index.cloned().unwrap_or_default()))
    }

    /// Whether the attempt of `token` is in progress or may still start, and its transcript has no
    /// entry at `offset` yet.
    pub fn is_awaiting_entry(&self, token: &Token, offset: u32) -> bool {
        let node = self.get_node_run(&token.step.run, &token.step.node);
        if token.delivery > node.delivery_count {
            return self.is_in_progress(&token.step.run);
        }
        let progress = self.get_attempt_progress(token);
        token.delivery == node.delivery_count
            && node.state.get_attempt().is_some()
            && progress.is_none_or(|progress| progress.transcript.end_offset <= offset)
    }
}
