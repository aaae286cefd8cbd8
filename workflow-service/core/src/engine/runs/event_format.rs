//! Formats a run's event log as text.

use std::collections::HashMap;

use copse_core::state::Key;
use copse_proto::v1::{self, AttemptEnd, RunEventKind as Kind};

use crate::{
    engine::{
        Token,
        state::{
            archive,
            records::{RunEventKind, RunLog},
        },
    },
    graph::Graph,
    ids::{NodeId, RunId, StepId},
    reply::{format_excerpt, format_feedback},
};

/// Formats the events of one run, numbered from 1. The first two are derived from `queued_at` and
/// `started_at`.
pub struct RunLogFormatter<'a> {
    pub run: &'a v1::Run,
    pub graph: &'a Graph,
    pub log: &'a RunLog,
}

impl RunLogFormatter<'_> {
    pub fn count_events(&self) -> usize {
        self.count_initial_events() + self.log.len()
    }

    fn count_initial_events(&self) -> usize {
        1 + usize::from(self.run.started_at.is_some())
    }

    /// Returns the key of the attempt record that the event `event_number` needs, if any.
    pub fn get_attempt_key(&self, event_number: usize) -> Option<Key> {
        let index = event_number.checked_sub(self.count_initial_events() + 1)?;
        let (Some(node), _, RunEventKind::AttemptEnded(delivery)) = &self.log[index] else {
            return None;
        };
        let step = StepId::new(&RunId::new(&self.run.id), node);
        Some(archive::get_attempt_key(&Token::new(&step, *delivery)))
    }

    pub fn format_event(&self, event_number: usize, attempt: Option<&v1::Attempt>) -> v1::RunEvent {
        let (node, timestamp, (kind, text)) =
            match event_number.checked_sub(self.count_initial_events() + 1) {
                None if event_number == 1 => (
                    None,
                    self.run.queued_at,
                    (Kind::Received, self.format_received()),
                ),
                None => (
                    None,
                    self.run.started_at,
                    (Kind::Started, "The run started.".into()),
                ),
                Some(index) => {
                    let (node, timestamp, _) = &self.log[index];
                    (
                        node.as_ref(),
                        Some((*timestamp).into()),
                        self.format_entry(index, attempt),
                    )
                }
            };
        v1::RunEvent {
            number: event_number as u32,
            at: timestamp,
            kind: kind.into(),
            node_id: node.map(NodeId::to_string).unwrap_or_default(),
            text,
            actor: self.get_actor(event_number, attempt).into(),
        }
    }

    /// Returns who caused the event `event_number`, or an empty string.
    fn get_actor<'a>(&'a self, event_number: usize, attempt: Option<&'a v1::Attempt>) -> &'a str {
        match event_number.checked_sub(self.count_initial_events() + 1) {
            None if event_number == 1 => &self.run.requested_by,
            None => "",
            Some(index) => match &self.log[index].2 {
                RunEventKind::PausedBy(name)
                | RunEventKind::ResumedBy(name)
                | RunEventKind::SignalledBy(name) => name.as_str(),
                RunEventKind::Ended => &self.run.stopped_by,
                _ => attempt.map_or("", |attempt| &attempt.answered_by),
            },
        }
    }

    fn format_entry(&self, index: usize, attempt_record: Option<&v1::Attempt>) -> (Kind, String) {
        let (node, _, kind) = &self.log[index];
        let id = node.as_ref().map_or("", |node| node.as_str());
        let name = self.get_node_name(id);
        match kind {
            RunEventKind::Dispatched(attempt) => (
                Kind::StepStarted,
                self.format_dispatched(id, *attempt, index),
            ),
            RunEventKind::ApprovalRequested => {
                (Kind::AnswerNeeded, format!("{name} waits for a person."))
            }
            RunEventKind::WaitStarted => (Kind::StepStarted, format!("{name} started to wait.")),
            RunEventKind::WaitEnded => (Kind::StepDone, format!("{name} finished waiting.")),
            RunEventKind::WaitTimedOut => (
                Kind::StepFailed,
                format!("{name} timed out: its signal did not arrive."),
            ),
            RunEventKind::ChildrenStarted => (
                Kind::StepStarted,
                format!("{name} waits for its child runs."),
            ),
            RunEventKind::ChildrenDone => (Kind::StepDone, format!("{name} finished.")),
            RunEventKind::ChildrenFailed => (Kind::StepFailed, format!("{name} failed.")),
            RunEventKind::Skipped => (Kind::StepSkipped, format!("{name} was skipped.")),
            RunEventKind::Restarted => (Kind::StepRestarted, format!("{name} was sent back.")),
            RunEventKind::LoopUnmet => (
                Kind::LoopUnmet,
                format!("The loop from {name} is out of passes, with its condition unmet."),
            ),
            RunEventKind::AttemptEnded(_) => {
                format_attempt_end(name, attempt_record.unwrap_or(&v1::Attempt::default()))
            }
            RunEventKind::LateReply => (
                Kind::LateReply,
                format!("{name} replied after its attempt was over. The reply was not used."),
            ),
            RunEventKind::Paused => (Kind::Paused, "The run was paused.".into()),
            RunEventKind::Resumed => (Kind::Resumed, "The run was resumed.".into()),
            RunEventKind::PausedBy(actor) => {
                (Kind::Paused, format!("The run was paused by {actor}."))
            }
            RunEventKind::ResumedBy(actor) => {
                (Kind::Resumed, format!("The run was resumed by {actor}."))
            }
            RunEventKind::SignalledBy(actor) => (
                Kind::StepDone,
                format!("{name} got its signal from {actor}."),
            ),
            RunEventKind::Ended => self.format_run_end(),
        }
    }

    /// Returns the node's name, or `id` if a save removed the node.
    fn get_node_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.graph
            .get_node(id)
            .map_or(id, |node| &self.graph.get_spec(node).name)
    }

    fn format_received(&self) -> String {
        let task = self.run.task.as_ref();
        let title = task.map_or("", |task| match task.title.trim() {
            "" => &task.brief,
            title => title,
        });
        let (name, title) = (&self.graph.definition.name, format_excerpt(title));
        match (self.run.retry_of.as_str(), self.run.requested_by.as_str()) {
            ("", "") => format!("{name} got a task: {title}"),
            ("", actor) => format!("{name} got a task from {actor}: {title}"),
            (run_id, "") => format!("{name} picked up the task of run {run_id}: {title}"),
            (run_id, actor) => {
                format!("{name} picked up the task of run {run_id}, retried by {actor}: {title}")
            }
        }
    }

    fn format_dispatched(&self, id: &str, attempt: u32, index: usize) -> String {
        let name = self.get_node_name(id);
        if attempt > 1 {
            if self.is_next_turn(id, index) {
                return format!("{name} started its next turn.");
            }
            return format!("{name} started attempt {attempt}.");
        }
        match &self.list_joined_steps(id, index)[..] {
            [] | [_] => format!("{name} started."),
            [other_names @ .., last_name] => {
                let other_names = other_names.join(", ");
                format!("{name} started, where {other_names} and {last_name} join.")
            }
        }
    }

    /// Returns whether the dispatch at `index` directly follows a wait of node `id` for its
    /// delegations.
    fn is_next_turn(&self, id: &str, index: usize) -> bool {
        let mut entries = self.log[..index].iter().rev();
        let previous_entry =
            entries.find(|(node, ..)| node.as_ref().is_some_and(|node| node.as_str() == id));
        matches!(previous_entry, Some((_, _, RunEventKind::ChildrenStarted)))
    }

    /// Returns the names of the steps that join at node `id` and had run before the entry at
    /// `index`. Only earlier entries are read, so that a later loop pass does not change the text.
    fn list_joined_steps(&self, id: &str, index: usize) -> Vec<&str> {
        let Some(node) = self
            .graph
            .get_node(id)
            .filter(|node| node.incoming_edges.len() > 1)
        else {
            return Vec::new();
        };
        let mut latest_kinds: HashMap<_, _> = self.log[..index]
            .iter()
            .filter(|(.., kind)| *kind != RunEventKind::LateReply)
            .filter_map(|(node, _, kind)| Some((node.as_ref()?, kind)))
            .collect();
        node.incoming_edges
            .iter()
            .map(|edge| &self.graph.nodes()[edge.source].id)
            // `remove` lists each step once, even if several edges come from it.
            .filter(|source| {
                latest_kinds
                    .remove(source)
                    .is_some_and(|kind| *kind != RunEventKind::Skipped)
            })
            .map(|source| self.get_node_name(source.as_str()))
            .collect()
    }

    fn format_run_end(&self) -> (Kind, String) {
        if let Some(halt) = &self.run.halt {
            let (name, verdict) = (self.get_node_name(&halt.node_id), &halt.verdict);
            let text = match halt.output.as_str() {
                "" => format!("The run halted at {name}, whose answer is \"{verdict}\"."),
                output => format!("The run halted at {name}, whose {output} is \"{verdict}\"."),
            };
            return (Kind::Done, text);
        }
        let Some(failure) = &self.run.failure else {
            return match self.run.early_end.as_str() {
                "" => (Kind::Done, "The run is done.".into()),
                reason => (Kind::Done, format!("The run ended early: {reason}.")),
            };
        };
        let text = match failure.node_id.as_str() {
            "" => format!("The run failed: {}", failure.text),
            node => format!(
                "The run failed at {}: {}",
                self.get_node_name(node),
                failure.text
            ),
        };
        (Kind::Failed, text)
    }
}

fn format_attempt_end(name: &str, attempt: &v1::Attempt) -> (Kind, String) {
    let missed_offer_text = format!("was not taken for attempt {}", attempt.attempt);
    let (kind, verb) = match attempt.end() {
        AttemptEnd::Done => (Kind::StepDone, "finished"),
        AttemptEnd::Failed | AttemptEnd::HostLost => (Kind::StepFailed, "failed"),
        AttemptEnd::TimedOut => (Kind::StepFailed, "timed out"),
        AttemptEnd::Refused | AttemptEnd::Lapsed => (Kind::OfferMissed, missed_offer_text.as_str()),
        AttemptEnd::Deferred => (Kind::StepWithdrawn, "was deferred"),
        AttemptEnd::Withdrawn | AttemptEnd::Unspecified => (Kind::StepWithdrawn, "was withdrawn"),
    };
    let verb = match (attempt.answered_by.as_str(), attempt.end()) {
        ("", _) => verb.to_owned(),
        (actor, AttemptEnd::Done) => format!("was answered by {actor}"),
        (actor, _) => format!("was declined by {actor}"),
    };
    let detail = match &attempt.reply {
        Some(reply) if attempt.reason.is_empty() => format_excerpt(&format_feedback(reply)),
        _ => attempt.reason.clone(),
    };
    match detail.as_str() {
        "" => (kind, format!("{name} {verb}.")),
        detail => (kind, format!("{name} {verb}: {detail}")),
    }
}
