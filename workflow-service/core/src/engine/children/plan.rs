//! Starts the children of `workflow` and `for_each` steps.

use std::sync::Arc;

use copse_core::text;
use copse_proto::v1::FailureCode;

use super::start::ChildSpec;
use crate::{
    engine::{
        Cx, Engine,
        runs::queue::MAX_TITLE_CHARS,
        state::records::{ChildFailure, ChildPlan, ChildRecord, Task},
    },
    graph::{self, Graph, ITEM_INPUT, Input, InputSource, Node, TaskPart},
    ids::{DerivedGraphId, RunId, StepId},
    reply::{self, ListFormat},
};

impl Engine {
    /// Starts the step of a `workflow` or `for_each` node. The group's timer starts the children,
    /// or fails the step.
    pub(crate) fn start_child_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
    ) {
        let (plan, failure) = match self.build_child_plan(&step.run, graph, node) {
            Ok(plan) => (Some(plan), None),
            Err(text) => (None, Some(ChildFailure::new(FailureCode::StepFailed, text))),
        };
        let items = plan.as_ref().map(|plan| plan.items.as_ref());
        let (total_count, text) = match items {
            Some(None) => (1, format!("the workflow {}", graph.get_spec(node).workflow)),
            Some(Some(items)) if items.len() == 1 => (1, "1 item".into()),
            Some(Some(items)) => (items.len(), format!("{} items", items.len())),
            None => (0, "its items".into()),
        };
        // The results of an earlier attempt apply only to the same inputs.
        if self.get_child_plan(step).map(AsRef::as_ref) != plan.as_ref() {
            self.delete_child_results(cx, step);
            if let Some(plan) = plan {
                self.put_child_plan(cx, step, plan);
            }
        }
        self.open_child_group(cx, step, total_count as u32);
        self.update_child_group(cx, step, |group| group.failure = failure);
        self.update_node(cx, step, |node| node.attempt_count += 1);
        self.wait_for_children(cx, step, text);
    }

    fn build_child_plan(
        &self,
        run: &RunId,
        graph: &Graph,
        node: &Node,
    ) -> Result<ChildPlan, String> {
        let inputs = graph.iter_shared_inputs(node).filter_map(|input| {
            let value = self.resolve_input(run, graph, node, input)?;
            Some((input.name.clone(), value.into_owned()))
        });
        let items = graph.get_list_input(node).map(|input| {
            self.collect_items(run, graph, node, input)
                .map_err(|cause| format!("the list in the input {} {cause}", input.name))
        });
        Ok(ChildPlan {
            inputs: inputs.collect(),
            items: items.transpose()?,
        })
    }

    /// Parses the list in `input`. The lists of parallel providers are concatenated.
    fn collect_items(
        &self,
        run: &RunId,
        graph: &Graph,
        node: &Node,
        input: &Input,
    ) -> Result<Vec<String>, String> {
        let providers = match &input.source {
            InputSource::Ancestors(providers) => &providers[..],
            InputSource::Task(_) => &[],
        };
        let lists = graph.find_nearest_values(node, providers, |provider| {
            graph::find_output(self.get_outputs(run, provider)?, &input.name)
        });
        let mut items = Vec::new();
        if lists.is_empty() {
            let list = self.resolve_input(run, graph, node, input);
            reply::append_list_items(&mut items, &list.unwrap_or_default(), ListFormat::Written)?;
        }
        for (provider, list) in lists {
            let format = if graph.get_spec(provider).command.is_empty() {
                ListFormat::Written
            } else {
                ListFormat::CommandOutput
            };
            reply::append_list_items(&mut items, list, format)?;
        }
        Ok(items)
    }

    pub(super) fn get_max_parallel(&self, step: &StepId) -> usize {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let for_each = node.and_then(|node| graph.get_spec(node).for_each.as_ref());
        for_each.map_or(1, |for_each| for_each.max_parallel() as usize)
    }

    /// Starts the next children in the plan of `step`, if it has one, up to its `max_parallel`.
    pub(super) fn start_planned_children(&mut self, cx: &mut Cx, step: &StepId) {
        let Some(plan) = self.get_child_plan(step).cloned() else {
            return;
        };
        let max_parallel = self.get_max_parallel(step);
        while self.indexes().active_children.count(step) < max_parallel
            && let Some(index) = self.find_next_planned_index(step)
        {
            let start_result = self
                .build_child_spec(step, &plan, index)
                .and_then(|spec| self.start_child(cx, step, spec));
            if let Err(failure) = start_result {
                self.update_child_group(cx, step, |group| {
                    (group.failure, group.needs_update) = (Some(failure), true);
                });
            }
        }
    }

    /// Returns the first index that has neither started in this generation nor completed in an
    /// earlier one.
    fn find_next_planned_index(&self, step: &StepId) -> Option<u32> {
        let group = self.get_child_group(step)?;
        let is_unfinished = |index: &u32| {
            let record = self.child_rows().records.get(step, index);
            record
                .map(AsRef::as_ref)
                .and_then(ChildRecord::get_outputs)
                .is_none()
        };
        (group.next_index..group.total_count)
            .find(is_unfinished)
            .filter(|_| group.failure.is_none())
    }

    fn build_child_spec(
        &self,
        step: &StepId,
        plan: &ChildPlan,
        index: u32,
    ) -> Result<ChildSpec, ChildFailure> {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a save that removes a waiting node ends its run");
        let mut task = Task {
            id: None,
            params: plan.inputs.clone(),
            ..self.runs()[&step.run].task.clone()
        };
        let (child_graph, derived_graph) = match &plan.items {
            Some(items) => {
                task.params
                    .insert(ITEM_INPUT.into(), items[index as usize].clone());
                // A copy of the list in every item's task would take quadratic space.
                if let Some(InputSource::Task(TaskPart::Full | TaskPart::Brief)) =
                    graph.get_list_input(node).map(|input| &input.source)
                {
                    task.brief = Some("".into());
                }
                let (id, item_graph) = self.get_item_graph(&graph, node);
                (item_graph, Some(id))
            }
            None => (self.prepare_workflow_call(&graph, node, &mut task)?, None),
        };
        Ok(ChildSpec {
            index,
            is_item: plan.items.is_some(),
            graph: child_graph,
            derived_graph,
            task,
            shares_workspace: true,
        })
    }

    /// Returns the graph of the items of `node`. All runs on one version of `graph` share it.
    fn get_item_graph(&self, graph: &Graph, node: &Node) -> (DerivedGraphId, Arc<Graph>) {
        let id = DerivedGraphId::new(format!("{} {} {}", graph.id, graph.version(), node.id));
        let stored_graph = self.child_rows().derived_graphs.get(&id).cloned();
        let compile_graph = || Arc::new(Graph::compile_derived(graph.derive_item_workflow(node)));
        (id, stored_graph.unwrap_or_else(compile_graph))
    }

    /// Returns the workflow that `node` calls, which may have changed since `graph` was saved, and
    /// adapts `task` to it.
    fn prepare_workflow_call(
        &self,
        graph: &Graph,
        node: &Node,
        task: &mut Task,
    ) -> Result<Arc<Graph>, ChildFailure> {
        let build_failure = |text| ChildFailure::new(FailureCode::StepFailed, text);
        let callee = self.get_workflow(&graph.get_spec(node).workflow);
        let callee = callee.map_err(|error| build_failure(error.message))?;
        if let Some(violation) = graph.check_call(node, callee).into_iter().next() {
            return Err(build_failure(violation.description));
        }
        task.params.retain(|name, value| {
            match TaskPart::from_name(name) {
                Some(TaskPart::Title) => {
                    task.title = text::truncate_with_ellipsis(value, MAX_TITLE_CHARS - 1).into();
                }
                Some(TaskPart::Brief | TaskPart::Full) => task.brief = Some(value.as_str().into()),
                None => return true,
            }
            false
        });
        task.params = callee
            .resolve_params(&task.params)
            .map_err(|error| ChildFailure::new(FailureCode::MissingInput, error.message))?;
        Ok(callee.clone())
    }
}
