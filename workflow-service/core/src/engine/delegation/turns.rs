//! Ends a tree bot's turn, and starts the next one when its delegations have ended.

use std::sync::Arc;

use copse_core::text;
use copse_proto::v1::{self, AttemptEnd};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{ChildResult, DelegationResult, LookupState, NodeState, Turns},
    },
    graph::{DELEGATION_OUTPUT, Graph},
    ids::{RunId, StepId},
};

/// The maximum number of turns in one step. The last cannot delegate.
pub(crate) const MAX_TURNS: u32 = 8;
/// The maximum number of delegations in all turns of one step.
pub(crate) const MAX_DELEGATIONS: usize = 100;
/// The maximum length of a child's result, or of the bot's own reply, in a later turn's text.
pub(crate) const MAX_RESULT_CHARS: usize = 50_000;

impl Engine {
    /// If the turn that `reply` ends has delegated, makes `step` wait, and returns `true`.
    pub(crate) fn wait_for_delegations(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        reply: &v1::StepReply,
    ) -> bool {
        let turns = self.get_turns(step).filter(|_| !reply.failed());
        let Some(turns) = turns.filter(|turns| !turns.pending.is_empty()) else {
            return false;
        };
        let text = match &turns.pending[..] {
            [delegation] => format!("its delegation to {}", delegation.bot_name),
            delegations => format!("its {} delegations", delegations.len()),
        };
        self.take_repair(cx, step);
        self.record_attempt(cx, step, AttemptEnd::Done, "", Some(reply));
        let previous_reply = text::truncate_with_ellipsis(reply.text.trim(), MAX_RESULT_CHARS);
        self.update_turns(cx, step, |turns| turns.previous_reply = previous_reply);
        self.wait_for_children(cx, step, text);
        self.advance_run(cx, &step.run, graph, []);
        true
    }

    /// Gives the bot of `step`, whose delegations have all ended, its next turn.
    pub(crate) fn start_next_turn(&mut self, cx: &mut Cx, step: &StepId) {
        self.close_child_group(cx, step);
        self.delete_child_results(cx, step);
        self.reschedule_step(cx, step);
    }

    /// Moves the pending delegations of `step`, whose group has closed, to `Turns::reported`, so
    /// that no later turn waits for them. If the step was waiting for them, its turn has ended.
    pub(crate) fn close_delegations(&mut self, cx: &mut Cx, step: &StepId) {
        if self
            .get_turns(step)
            .is_some_and(|turns| !turns.pending.is_empty())
        {
            let mut next_turns = self.collect_results(step);
            next_turns.ended_count +=
                u32::from(self.get_node_state(step).is_waiting_for_children());
            self.update_turns(cx, step, |turns| *turns = next_turns);
        }
    }

    /// Returns the state from which a retry of the failing run continues `step`, if a tree bot has
    /// not finished it. The bot is told the results that arrived, so it need not repeat them.
    pub(crate) fn retain_turns(&self, step: &StepId) -> Option<Arc<Turns>> {
        self.get_assignee(step)?;
        let is_unfinished = !matches!(self.get_node_state(step), NodeState::Done(_));
        is_unfinished.then(|| {
            Arc::new(Turns {
                lookup: LookupState::Used,
                ..self.collect_results(step)
            })
        })
    }

    /// Returns the turns of `step`, with its pending delegations moved to `reported`.
    pub(super) fn collect_results(&self, step: &StepId) -> Turns {
        let mut turns = self.get_turns(step).cloned().unwrap_or_default();
        for (mut delegation, index) in turns.pending.drain(..).zip(0u32..) {
            let record = self.child_rows().records.get(step, &index);
            let result = match record.and_then(|record| record.result.as_ref()) {
                Some(ChildResult::Completed(outputs)) => {
                    let result = outputs.get(DELEGATION_OUTPUT).map_or("", String::as_str);
                    DelegationResult::Completed(truncate_result(result, &delegation.run))
                }
                Some(ChildResult::Failed(failure)) => {
                    DelegationResult::Failed(failure.text.clone())
                }
                None => DelegationResult::Failed(format!(
                    "it was stopped before it finished{}",
                    self.describe_partial_work(&delegation.run)
                )),
            };
            if let Some(record) = record {
                delegation.work_path.clone_from(&record.work_path);
            }
            turns.reported.push((delegation, result));
        }
        turns
    }

    /// Sets the fields of `delivery` that describe the turn of `step`, if a tree bot executes it.
    pub(crate) fn describe_turn(&self, step: &StepId, graph: &Graph, delivery: &mut v1::Step) {
        let (Some(turns), Some(bot)) = (self.get_turns(step), &mut delivery.bot) else {
            return;
        };
        let Some(assignee) = &turns.bot else {
            return;
        };
        bot.id = assignee.identity.get_id().into();
        bot.incarnation = assignee.identity.get_incarnation().into();
        bot.name.clone_from(&assignee.name);
        for (field, default) in [
            (&mut bot.role, &assignee.role),
            (&mut bot.model, &assignee.model),
        ] {
            if field.is_empty() {
                field.clone_from(default);
            }
        }
        delivery.turn = turns.ended_count + 1;
        delivery.root_run_id = self.get_root_run_id(&step.run).into();
        let reported = turns.reported.iter();
        delivery.merge_origin_run_ids = reported
            .filter(|(_, result)| matches!(result, DelegationResult::Completed(_)))
            .map(|(delegation, _)| delegation.run.to_string())
            .collect();
        if let Some(link) = &self.runs()[&step.run].parent
            && graph.is_delegation()
        {
            let origin = self.runs()[&link.step.run].origin.as_ref();
            delivery.base_origin_run_id = origin.unwrap_or(&link.step.run).into();
        }
    }
}

fn truncate_result(result: &str, run: &RunId) -> String {
    match result.char_indices().nth(MAX_RESULT_CHARS) {
        None => result.into(),
        Some((offset, _)) => format!(
            "{}\n[Cut at {MAX_RESULT_CHARS} characters. `wait_run` on run {run} returns all of it.]",
            &result[..offset]
        ),
    }
}
