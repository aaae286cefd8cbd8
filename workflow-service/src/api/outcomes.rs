//! Derives the outcome of a finished run that was stored in storage format 1, which has no outcome
//! field.

use copse_core::Result;
use copse_proto::v1::{NodeStatus, Run, RunOutcome, RunStatus};
use copse_workflow_core::{
    engine::state::{archive, view},
    graph::{Graph, Node},
    ids::RunId,
};

use super::runs::RunReader;

impl RunReader<'_> {
    /// Sets `outcome` and `halt` of a `DONE` run, or of its summary, if they are missing.
    pub async fn fill_outcome(&self, run: &mut Run) -> Result<()> {
        if run.status() != RunStatus::Done || run.outcome() != RunOutcome::Unspecified {
            return Ok(());
        }
        let has_skips = run
            .nodes
            .iter()
            .any(|node| node.status() == NodeStatus::Skipped);
        if has_skips
            && run.early_end.is_empty()
            && let Some(workflow) = self.get_run_workflow(run).await?
            && let Some(record) = self
                .get_archived::<Run>(&archive::get_run_key(&RunId::new(&run.id)))
                .await?
        {
            // A run lists its nodes in the order of its workflow.
            let get_outputs = |node: &Node| {
                let stored_node = record.nodes.get(node.index)?;
                (stored_node.status() == NodeStatus::Done).then_some(&stored_node.outputs)
            };
            run.halt = Graph::compile(workflow).find_halt(get_outputs);
        }
        run.set_outcome(view::get_outcome(&run.early_end, run.halt.as_ref()));
        Ok(())
    }
}
