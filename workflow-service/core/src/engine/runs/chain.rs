//! Bounds the chains of runs that start runs. Unlike a child, such a run is independent of the run
//! that started it, so no limit on descendants covers it.

use copse_core::{Error, Identity, Result};
use copse_proto::v1::ErrorReason;

use crate::{
    engine::{Cx, Engine},
    ids::{RunId, StepId},
};

pub(crate) const MAX_CHAIN_DEPTH: u32 = 8;

impl Engine {
    /// Returns the chain depth of a run that `caller` starts: 0, unless `caller` is a run bot, or a
    /// tree bot during a turn.
    pub(crate) fn get_next_chain_depth(&self, cx: &mut Cx, caller: &Identity) -> Result<u32> {
        let own_run = StepId::from_bot_id(caller.get_id()).map(|step| step.run);
        let turn_runs = self.list_turn_runs(caller);
        for id in own_run.iter().chain(&turn_runs) {
            self.check_no_budget_applies(cx, id)?;
        }
        let deepest_run = turn_runs
            .into_iter()
            .max_by_key(|id| self.runs()[id].chain_depth);
        let Some(run) = own_run.or(deepest_run) else {
            return Ok(0);
        };
        let depth = match self.runs().get(&run) {
            Some(record) => record.chain_depth,
            None => self
                .find_run(cx, &run)
                .map_or(0, |record| record.chain_depth),
        };
        if depth >= MAX_CHAIN_DEPTH {
            let message = format!(
                "run {run} ends a chain of {MAX_CHAIN_DEPTH} runs that other runs started, which is \
                 the limit; start no run, and describe the remaining work in your reply"
            );
            return Err(Error::new(ErrorReason::ChainTooDeep, message));
        }
        Ok(depth + 1)
    }

    /// Returns the runs in which the tree bot `caller` has a turn in progress.
    fn list_turn_runs(&self, caller: &Identity) -> Vec<RunId> {
        let steps = self
            .indexes()
            .open_turns
            .clone_keys(&caller.get_id().to_owned());
        steps.into_iter().map(|step| step.run).collect()
    }

    /// Fails if a budget covers the run `id`, because it would not cover an independent run. The
    /// run may have ended since its bot made the call, as when that budget was spent.
    fn check_no_budget_applies(&self, cx: &mut Cx, id: &RunId) -> Result<()> {
        let mut next_id = Some(id.clone());
        while let Some(id) = next_id {
            let has_budget;
            (has_budget, next_id) = if self.is_in_progress(&id) {
                let has_budget = !self.get_run_budget(&id).is_unlimited();
                (has_budget, self.get_parent_id(&id).cloned())
            } else {
                let run = self.find_run(cx, &id).unwrap_or_default();
                let has_parent = !run.parent_run_id.is_empty();
                (
                    run.budget.is_some(),
                    has_parent.then(|| RunId::new(&run.parent_run_id)),
                )
            };
            if has_budget {
                let message = "your task has a budget, which would not cover a separate run; do \
                               the work yourself, or use `delegate_task` if you have that tool";
                return Err(Error::new(ErrorReason::NotPermitted, message));
            }
        }
        Ok(())
    }
}
