//! Signals. Each signal completes one `wait` step: the one that has waited longest, or else the
//! next one to start.

use std::{collections::BTreeSet, sync::Arc};

use copse_core::{Error, Result, limit, text};
use copse_proto::v1::{self, ErrorReason};

use super::attempt::check_reply;
use crate::{
    engine::{
        Cx, Engine,
        state::records::{Phase, Signal},
    },
    graph::{self, Graph, Node},
    ids::{RunId, StepId, TaskId, WorkflowId},
    reply::{self, Outputs, VerdictMatch},
};

/// The maximum number of signals that a run stores for steps that have not started.
const MAX_PENDING_SIGNALS: usize = 100;

/// A validated `SignalRunRequest`.
#[derive(Debug)]
pub struct SignalCommand {
    run_or_task_id: String,
    signal: Signal,
}

impl SignalCommand {
    pub fn parse(request: v1::SignalRunRequest) -> Result<Self> {
        text::validate_id("run", &request.run)?;
        let name = text::validate_name("signal", &request.signal, text::MAX_ID_CHARS)?.into();
        let reply = v1::StepReply {
            outputs: request.outputs,
            ..v1::StepReply::default()
        };
        check_reply(&reply).map_err(|description| Error::invalid_field("outputs", description))?;
        Ok(Self {
            run_or_task_id: request.run,
            signal: Signal {
                name,
                outputs: reply.outputs,
                sent_by: None,
            },
        })
    }
}

impl Engine {
    /// Delivers or stores a signal, and returns the id of the run to which it was addressed.
    pub fn signal_run(&mut self, cx: &mut Cx, command: &SignalCommand) -> Result<RunId> {
        let (signal, sent_by) = (&command.signal, cx.get_actor_name().map(Box::new));
        let run = self.resolve_signal_target(cx, command)?;
        if let Some(step) = self.find_waiting_step(&run, &signal.name) {
            let graph = self.get_run_graph(&step.run);
            let node = self.get_signal_node(&step, &graph);
            let outputs = parse_outputs(&graph, node.expect("the step waits"), signal)?;
            self.complete_wait(cx, &step, outputs, sent_by);
            return Ok(run);
        }
        self.check_future_consumer(&run, signal)?;
        limit::check_stored_count(
            "pending signals in a run",
            self.signals().count(&run) + 1,
            MAX_PENDING_SIGNALS,
            "send it again when a wait step has started",
        )?;
        let last_index = self.signals().iter_descending(&run, ..).next();
        let index = last_index.map_or(0, |index| index + 1);
        let signal = Signal {
            sent_by,
            ..signal.clone()
        };
        self.put_signal(cx, &run, index, Some(signal));
        Ok(run)
    }

    fn resolve_signal_target(&self, cx: &mut Cx, command: &SignalCommand) -> Result<RunId> {
        let id = RunId::new(&command.run_or_task_id);
        let is_open = |id: &RunId| {
            let run = self.runs().get(id);
            run.is_some_and(|run| !matches!(run.phase, Phase::Releasing(_)))
        };
        if is_open(&id) {
            return Ok(id);
        }
        let task_runs = self.list_task_runs(&TaskId::new(id.as_str()), &WorkflowId::new(""));
        let task_runs: Vec<_> = task_runs
            .map(|(_, run)| run)
            .filter(|run| is_open(run))
            .collect();
        let declares_signal = |run: &&&RunId| {
            let graphs = self.list_reachable_graphs(run);
            let mut names = graphs.iter().flat_map(|graph| iter_signal_nodes(graph));
            names.any(|(name, _)| reply::is_same_name(name, &command.signal.name))
        };
        let matching_runs: Vec<_> = task_runs.iter().filter(declares_signal).collect();
        let quoted_id = text::quote_text(id.as_str());
        match (&matching_runs[..], task_runs.first()) {
            ([run], _) => Ok((**run).clone()),
            ([first_run, second_run, ..], _) => {
                let description = format!(
                    "the task {quoted_id} has several runs that accept the signal, such as \
                     {first_run} and {second_run}; use a run id"
                );
                Err(Error::invalid_field("run", description))
            }
            // The caller reports the unknown signal.
            ([], Some(run)) => Ok((*run).clone()),
            ([], None) if self.find_run(cx, &id).is_ok() => {
                let message = format!("run {id} has ended, so it accepts no signal");
                Err(Error::new(ErrorReason::WrongRunState, message))
            }
            ([], None) => {
                let message = format!(
                    "no run has the id {quoted_id}, and no unfinished run has that task id"
                );
                Err(Error::new(ErrorReason::RunNotFound, message))
            }
        }
    }

    /// Returns the step of `run` or of a descendant that has waited longest for the signal `name`.
    fn find_waiting_step(&self, run: &RunId, name: &str) -> Option<StepId> {
        let is_match = |step: &StepId| {
            let graph = self.get_run_graph(&step.run);
            let node = self.get_signal_node(step, &graph);
            node.is_some_and(|node| reply::is_same_name(get_signal_name(&graph, node), name))
        };
        let steps = self.iter_waiting_steps(run).filter(is_match);
        steps.min_by_key(|step| (self.get_wait_start(step), step.run.clone()))
    }

    /// Returns the graphs whose `wait` nodes can consume a signal that is sent to `run`: its own,
    /// and those of the workflows that it calls, directly or indirectly.
    fn list_reachable_graphs(&self, run: &RunId) -> Vec<Arc<Graph>> {
        let mut graphs = vec![self.get_run_graph(run)];
        let (mut visited_ids, mut index) = (BTreeSet::new(), 0);
        while let Some(graph) = graphs.get(index).cloned() {
            let names = graph.definition.nodes.iter().map(|node| &node.workflow);
            let callees = names.filter_map(|name| self.find_workflow(name));
            graphs.extend(
                callees
                    .filter(|callee| visited_ids.insert(&callee.id))
                    .cloned(),
            );
            index += 1;
        }
        graphs
    }

    /// Fails unless a node that `run` can reach would accept `signal`.
    fn check_future_consumer(&self, run: &RunId, signal: &Signal) -> Result<()> {
        let graphs = self.list_reachable_graphs(run);
        let (mut other_names, mut first_error) = (BTreeSet::new(), None);
        for graph in &graphs {
            for (name, node) in iter_signal_nodes(graph) {
                if !reply::is_same_name(name, &signal.name) {
                    other_names.insert(name);
                    continue;
                }
                match parse_outputs(graph, node, signal) {
                    Ok(_) => return Ok(()),
                    Err(error) => _ = first_error.get_or_insert(error),
                }
            }
        }
        Err(first_error.unwrap_or_else(|| {
            let (name, workflow) = (text::quote_text(&signal.name), &graphs[0].id);
            let other_names: Vec<_> = other_names.into_iter().take(16).collect();
            let description = match other_names[..] {
                [] => format!("is {name}, but no node of {workflow} waits for a signal"),
                _ => format!("is {name}, but the signals of {workflow} are {other_names:?}"),
            };
            Error::invalid_field("signal", description)
        }))
    }

    /// Completes `step`, if it waits for a signal, with the oldest one that its node accepts in its
    /// run or else in the nearest ancestor. Returns whether it did.
    pub(super) fn consume_pending_signal(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
    ) -> bool {
        let Some(node) = self.get_signal_node(step, graph) else {
            return false;
        };
        let name = get_signal_name(graph, node);
        let entry = self.iter_lineage(&step.run).find_map(|(run, _)| {
            let mut signals = self.signals().entries(run);
            signals.find_map(|(index, signal)| {
                let signal =
                    Some(signal).filter(|signal| reply::is_same_name(&signal.name, name))?;
                Some((
                    run.clone(),
                    *index,
                    parse_outputs(graph, node, signal).ok()?,
                    signal.sent_by.clone(),
                ))
            })
        });
        let Some((run, index, outputs, sent_by)) = entry else {
            return false;
        };
        self.put_signal(cx, &run, index, None);
        self.complete_wait(cx, step, outputs, sent_by);
        true
    }
}

/// Returns the `wait.signal` of `node`, or an empty string.
fn get_signal_name<'g>(graph: &'g Graph, node: &Node) -> &'g str {
    let wait = graph.get_spec(node).wait.as_ref();
    wait.map_or("", |wait| &wait.signal)
}

fn iter_signal_nodes(graph: &Graph) -> impl Iterator<Item = (&str, &Node)> {
    let nodes = graph.nodes().iter();
    nodes
        .map(|node| (get_signal_name(graph, node), node))
        .filter(|(name, _)| !name.is_empty())
}

/// Returns the outputs of `signal` by the names that `node` declares. Rejects outputs with which
/// the run could not continue, because the sender can still correct them.
fn parse_outputs(graph: &Graph, node: &Node, signal: &Signal) -> Result<Outputs> {
    let ports = graph.get_spec(node).outputs.iter();
    let declared_names: Vec<_> = ports.map(|port| port.name.as_str()).collect();
    let create_error = |description: String| Err(Error::invalid_field("outputs", description));
    let mut outputs = graph
        .check_outputs(node, &signal.outputs)
        .map_err(|description| Error::invalid_field("outputs", description))?;
    outputs.retain(|_, value| !value.trim().is_empty());
    for name in declared_names {
        let compared_values = node.list_allowed_values(name);
        match graph::find_output(&outputs, name) {
            None if !compared_values.is_empty() => {
                return create_error(format!("needs {name}, which a condition reads"));
            }
            None if graph.is_sole_required_provider(node, name) => {
                return create_error(format!("needs {name}, which a later step requires"));
            }
            Some(value)
                if !compared_values.is_empty()
                    && let VerdictMatch::Near(expected) =
                        reply::match_verdict(value, &compared_values) =>
            {
                let value = text::quote_text(value);
                return create_error(format!(
                    "{name} is {value}, which may or may not mean \"{expected}\"; send the exact value"
                ));
            }
            None | Some(_) => {}
        }
    }
    Ok(outputs)
}
