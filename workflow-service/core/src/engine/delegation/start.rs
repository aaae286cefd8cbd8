//! `DelegateTask`: starts a top-level run for a tree bot, or a child of the calling step.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use copse_core::{Error, Identity, Result, text};
use copse_proto::v1::{self, ErrorReason, SendReason, Verdict};

use super::{
    assignee::find_assignee,
    turns::{MAX_DELEGATIONS, MAX_TURNS},
};
use crate::{
    engine::{
        Cx, Engine, ResolvedBots,
        children::start::ChildSpec,
        state::{
            records::{Delegation, Run, Task},
            step_token::Token,
        },
    },
    graph::{Graph, TaskPart},
    ids::{DerivedGraphId, RunId, StepId, WorkflowId},
};

/// The maximum length of a task's summary in the text of a later turn.
const MAX_SUMMARY_CHARS: usize = 200;

/// A tree bot to which the caller may delegate.
#[derive(Clone, Debug)]
pub struct DelegationTarget {
    pub id: String,
    pub name: String,
}

impl DelegationTarget {
    /// Applies the send policy to the bot `reference` in `bots`, which were looked up with `caller`
    /// as the sender. `caller` is `None` for the owner, who may delegate to any bot.
    pub fn authorize(
        reference: &str,
        caller: Option<&Identity>,
        bots: &ResolvedBots,
    ) -> Result<Self> {
        let (identity, bot) = find_assignee(reference, &[], bots).map_err(|message| {
            match (bots.find_bot(reference), reference) {
                (Some(_), _) => Error::new(ErrorReason::BotArchived, message),
                (None, "") => Error::new(
                    ErrorReason::NoRoot,
                    "the tree has no root to delegate to; register a bot first",
                ),
                (None, _) => Error::new(ErrorReason::BotNotFound, message),
            }
        })?;
        let target = Self {
            id: identity.get_id().into(),
            name: bot.name.clone(),
        };
        let Some(caller) = caller else {
            return Ok(target);
        };
        let send = bot.send.clone().unwrap_or_default();
        let mut ancestors = bot.ancestors.iter();
        let distance = ancestors.position(|ancestor| Identity::from(ancestor) == *caller);
        let remedy = match (distance, send.reason()) {
            (Some(0), _) | (_, SendReason::OutsiderToRoot) if send.verdict() == Verdict::Allow => {
                return Ok(target);
            }
            (Some(distance @ 1..), _) => format!(
                "Delegate to your child {}, which leads to it.",
                text::quote_text(&bot.ancestors[distance - 1].id)
            ),
            (_, SendReason::RunBot | SendReason::UnknownBot) => send.explanation,
            _ => "Choose one from `list_children`, or do the work yourself.".into(),
        };
        let name = text::quote_text(&target.name);
        let message =
            format!("{name} is not your direct child, so you cannot delegate to it. {remedy}");
        Err(Error::new(ErrorReason::NotPermitted, message))
    }

    /// Returns the graph of the bot's delegated runs, which all of them share.
    fn get_graph(&self, engine: &Engine) -> (DerivedGraphId, Arc<Graph>) {
        let id = DerivedGraphId::new(format!("delegation {:?} {:?}", self.id, self.name));
        let stored_graph = engine.child_rows().derived_graphs.get(&id).cloned();
        let compile_graph = || Arc::new(Graph::for_delegation(&self.id, &self.name));
        (id, stored_graph.unwrap_or_else(compile_graph))
    }
}

impl Engine {
    /// Starts a run in which `target` carries out `task`, as a child of `calling_step` if that is
    /// set. Returns the run, and whether it already existed.
    pub fn delegate_task(
        &mut self,
        cx: &mut Cx,
        target: &DelegationTarget,
        task: &Task,
        caller: Identity,
        calling_step: Option<&Token>,
    ) -> Result<(v1::Run, bool)> {
        if !task.params.is_empty() {
            let description = "must be empty in a delegation; put the values in the brief";
            return Err(Error::invalid_field("task.params", description));
        }
        let existing_id = match calling_step {
            Some(token) => self.find_repeated_delegation(token, target, task)?,
            None => {
                let workflow = WorkflowId::for_delegation();
                let task_id = task.id.as_ref();
                task_id.and_then(|id| self.find_task_run(&workflow, id))
            }
        };
        if let Some(id) = existing_id {
            return Ok((self.find_run(cx, &id)?, true));
        }
        let id = match calling_step {
            Some(token) => self.start_delegated_child(cx, &token.step, target, task, caller)?,
            None => self.start_delegated_run(cx, target, task, caller)?,
        };
        // The run's first lease batch then looks up the bot.
        let graph = self.get_run_graph(&id);
        let node = &graph.nodes()[0];
        self.prepare_assignee(cx, &StepId::new(&id, &node.id), &graph, node);
        Ok((self.find_run(cx, &id)?, false))
    }

    fn start_delegated_run(
        &mut self,
        cx: &mut Cx,
        target: &DelegationTarget,
        task: &Task,
        caller: Identity,
    ) -> Result<RunId> {
        let (graph_id, graph) = target.get_graph(self);
        let run = Run {
            requested_by: cx.get_actor_name(),
            chain_depth: self.get_next_chain_depth(cx, &caller)?,
            derived_graph: Some(graph_id),
            ..Run::new_started(&graph, task.clone(), caller, cx.now())
        };
        Ok(self.insert_started_run(cx, run, graph))
    }

    /// Returns the run of an identical delegation in the current turn, which an earlier attempt may
    /// have made. Fails unless the attempt of `token` is a tree bot's turn in progress.
    fn find_repeated_delegation(
        &self,
        token: &Token,
        target: &DelegationTarget,
        task: &Task,
    ) -> Result<Option<RunId>> {
        let turns = self.get_turns(&token.step);
        let Some(turns) = turns.filter(|_| self.is_attempt_in_progress(token)) else {
            let message = "the turn that this credential belongs to has ended; stop working on it";
            return Err(Error::new(ErrorReason::WrongRunState, message));
        };
        let fingerprint = compute_fingerprint(target, task);
        let mut delegations = turns.pending.iter();
        let delegation = delegations.find(|delegation| delegation.fingerprint == fingerprint);
        Ok(delegation.map(|delegation| delegation.run.clone()))
    }

    fn start_delegated_child(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        target: &DelegationTarget,
        task: &Task,
        caller: Identity,
    ) -> Result<RunId> {
        let build_error = |cause: String| {
            let message = format!("{cause}. Delegate nothing more, and reply with what you have.");
            Error::new(ErrorReason::LimitReached, message)
        };
        let turns = self.get_turns(step).expect("a tree bot executes the step");
        let index = turns.pending.len();
        if turns.ended_count + 1 >= MAX_TURNS {
            return Err(build_error(format!(
                "This is the last of your {MAX_TURNS} turns"
            )));
        }
        if turns.reported.len() + index >= MAX_DELEGATIONS {
            let cause = format!("You have reached the limit of {MAX_DELEGATIONS} delegations");
            return Err(build_error(cause));
        }
        if index == 0 {
            self.delete_child_results(cx, step);
            self.open_child_group(cx, step, 0);
        }
        let (graph_id, graph) = target.get_graph(self);
        let spec = ChildSpec {
            index: index as u32,
            is_item: false,
            graph,
            derived_graph: Some(graph_id),
            task: Task {
                id: None,
                ..task.clone()
            },
            shares_workspace: false,
        };
        let start_result = self.start_child(cx, step, spec);
        let id = start_result.map_err(|failure| build_error(failure.text))?;
        let run = Run {
            started_by: caller,
            ..Run::clone(&self.runs()[&id])
        };
        self.put_run(cx, &id, Some(run));

        let title = task.get_part(TaskPart::Title);
        let first_line = title.trim().lines().next().unwrap_or_default();
        let delegation = Delegation {
            run: id.clone(),
            bot_name: target.name.clone(),
            summary: text::truncate_with_ellipsis(first_line, MAX_SUMMARY_CHARS),
            fingerprint: compute_fingerprint(target, task),
            work_path: String::new(),
        };
        self.update_turns(cx, step, |turns| turns.pending.push(delegation));
        Ok(id)
    }
}

fn compute_fingerprint(target: &DelegationTarget, task: &Task) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&target.id, task.get_part(TaskPart::Full).trim()).hash(&mut hasher);
    hasher.finish()
}
