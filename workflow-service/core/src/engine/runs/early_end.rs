//! Ends a run successfully when a step reports that no further work is needed.

use std::sync::Arc;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{NodeState, Run, RunResult},
    },
    ids::StepId,
    reply::Outputs,
};

impl Engine {
    /// Completes `step` and ends its run, without following any edge, loop or recovery.
    pub(crate) fn end_early(&mut self, cx: &mut Cx, step: &StepId, outputs: Outputs, cause: &str) {
        self.set_node_state(cx, step, NodeState::Done(Arc::new(outputs)));
        let reason = format!("{} ended the run early: {cause}", step.node);
        self.skip_unfinished_nodes(cx, &step.run, &reason);
        let mut run = Run::clone(&self.runs()[&step.run]);
        run.early_end = cause.into();
        self.put_run(cx, &step.run, Some(run));
        self.end_run(cx, &step.run, RunResult::Done);
    }
}
