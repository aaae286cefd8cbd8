//! Preserves the system prompts of a run's attempts without storing one for each attempt.
//!
//! A prompt is normally rebuilt from the workflow version that the run follows, or ended on. It is
//! archived only when that stops being possible: when a save changes it, or when the run ends and
//! its base prompts are deleted. The row's key has the node's delivery count, and the row applies
//! to the deliveries up to that count that no earlier row covers.

use copse_proto::v1;

use crate::{
    engine::{
        Cx, Engine,
        state::{archive, step_token::Token},
    },
    graph::Graph,
    ids::{RunId, StepId},
};

impl Engine {
    /// Archives each delivered prompt of `run` that differs in `new_graph` from `old_graph`.
    pub(crate) fn archive_changed_prompts(
        &self,
        cx: &mut Cx,
        run: &RunId,
        old_graph: &Graph,
        new_graph: &Graph,
    ) {
        self.archive_prompts(cx, run, old_graph, |old_spec| {
            let new_spec = new_graph
                .get_node(&old_spec.id)
                .map(|node| new_graph.get_spec(node));
            new_spec.is_none_or(|new_spec| {
                (&new_spec.bot_id, &new_spec.role, &new_spec.prompt)
                    != (&old_spec.bot_id, &old_spec.role, &old_spec.prompt)
            })
        });
    }

    /// Archives each delivered prompt of `run` that includes a base prompt.
    pub(crate) fn archive_based_prompts(&self, cx: &mut Cx, run: &RunId) {
        if self.base_prompts().contains_key(run) {
            let graph = self.get_run_graph(run);
            self.archive_prompts(cx, run, &graph, |spec| !spec.bot_id.is_empty());
        }
    }

    /// Archives the prompt of the attempt of `token` if a tree bot executes it, because the bot's
    /// tree block can differ in each turn.
    pub(crate) fn archive_turn_prompt(&self, cx: &mut Cx, token: &Token) {
        let StepId { run, node } = &token.step;
        if self.get_assignee(&token.step).is_some()
            && let graph = self.get_run_graph(run)
            && let Some(node) = graph.get_node(node.as_str())
        {
            let prompt = self.build_system_prompt(run, graph.get_spec(node));
            cx.save_archive_row(archive::get_prompt_key(token), &prompt, None);
        }
    }

    fn archive_prompts(
        &self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        is_affected: impl Fn(&v1::Node) -> bool,
    ) {
        for (id, node_run) in self.nodes().entries(run) {
            let spec = graph.get_node(id.as_str()).map(|node| graph.get_spec(node));
            let Some(spec) = spec.filter(|spec| node_run.delivery_count > 0 && is_affected(spec))
            else {
                continue;
            };
            let token = Token::new(&StepId::new(run, id), node_run.delivery_count);
            let key = archive::get_prompt_key(&token);
            // If the row exists, the prompt in `graph` was never delivered.
            if cx.get_archived::<String>(&key).is_none() {
                cx.save_archive_row(key, &self.build_system_prompt(run, spec), None);
            }
        }
    }
}
