//! A run may not use a connector that is disabled for its caller or for an author of its graph,
//! or that its parent run may not use. The
//! tree service enforces this at each check. This module lists those bots for the lease, and
//! removes from a step's bot the connectors that were disabled when the lease was confirmed.

use copse_core::{Identity, SmolStr};
use copse_proto::v1;

use crate::{
    engine::{Cx, Engine, state::records::Run},
    graph::{Graph, list_authors},
    ids::{NodeId, RunId},
};

impl Engine {
    pub(crate) fn list_limiting_bots(&self, run: &Run, graph: &Graph) -> Vec<Identity> {
        let mut bots = list_authors(&graph.definition);
        bots.retain(|author| *author != run.started_by);
        if !run.started_by.get_id().is_empty() {
            bots.insert(0, run.started_by.clone());
        }
        for bot in run.parent.iter().flat_map(|parent| &parent.limiting_bots) {
            if !bots.contains(bot) {
                bots.push(bot.clone());
            }
        }
        bots
    }

    pub(super) fn set_withheld_connectors(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        entries: &[v1::WithheldConnectors],
    ) {
        let run_entries = entries.iter().filter(|entry| entry.run_id == id.as_str());
        let withheld_connectors: Vec<_> = run_entries
            .flat_map(|entry| &entry.connectors)
            .map(SmolStr::new)
            .collect();
        if self.runs()[id].withheld_connectors != withheld_connectors {
            let run = Run::clone(&self.runs()[id]);
            self.put_run(
                cx,
                id,
                Some(Run {
                    withheld_connectors,
                    ..run
                }),
            );
        }
    }

    /// Returns the connectors of `node`'s bot in `run`. The node of a releasing run may have been
    /// removed.
    pub(crate) fn list_connectors(&self, run: &RunId, node: &NodeId) -> Vec<String> {
        let (id, run) = (run, &self.runs()[run]);
        let graph = self.find_run_graph(id, run);
        let spec = graph.and_then(|graph| Some(graph.get_spec(graph.get_node(node.as_str())?)));
        let is_allowed = |tool: &&String| {
            !run.withheld_connectors
                .iter()
                .any(|connector| connector == *tool)
        };
        let declared_connectors = spec.into_iter().flat_map(|spec| &spec.tools);
        declared_connectors.filter(is_allowed).cloned().collect()
    }
}
