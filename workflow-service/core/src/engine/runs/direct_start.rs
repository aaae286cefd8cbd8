//! Starts the runs that bypass their lane's queue: children and delegated tasks.

use std::sync::Arc;

use copse_core::{Identity, Timestamp};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Phase, Run, Task},
    },
    graph::Graph,
    ids::RunId,
};

impl Run {
    /// Returns a top-level run of `graph` that starts at `now`.
    pub(crate) fn new_started(
        graph: &Graph,
        task: Task,
        started_by: Identity,
        now: Timestamp,
    ) -> Self {
        let phase = Phase::new_leasing(graph, now);
        Self {
            started_at: Some(now),
            ..Self::new(graph.id.clone(), task, started_by, phase, now)
        }
    }
}

impl Engine {
    /// Stores `run` under a new id, and also its `graph` if that is derived and not yet stored.
    pub(crate) fn insert_started_run(&mut self, cx: &mut Cx, run: Run, graph: Arc<Graph>) -> RunId {
        if let Some(graph_id) = &run.derived_graph
            && !self.child_rows().derived_graphs.contains_key(graph_id)
        {
            self.put_derived_graph(cx, graph_id, Some(graph));
        }
        let id = RunId::from(cx.generate_id());
        self.put_run(cx, &id, Some(run));
        self.trace_run_start(cx, &id);
        id
    }
}
