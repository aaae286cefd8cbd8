//! `RecordActivity`: a batch of turn starts, turn ends and tool calls.

use std::collections::BTreeMap;

use copse_core::{Timestamp, state::Key, usage::Usage};
use smol_str::SmolStr;

use super::TURN_TTL;
use crate::roster::{
    state::{Activity, BotId, RosterTransaction, Turn, TurnUsage, build_ended_turns_key},
    telemetry::TURN_USAGE,
};

/// The maximum length of `open_turns`, which bounds the row size if a host never ends its turns. At
/// the limit, a new turn evicts the oldest.
const MAX_OPEN_TURNS: usize = 1_000;

#[derive(Clone, Debug)]
pub struct ActivityReport {
    pub bot: BotId,
    pub kind: ActivityKind,
}

#[derive(Clone, Debug)]
pub enum ActivityKind {
    Start(Option<SmolStr>),
    End(Option<SmolStr>, Usage),
    /// The end of a turn that is a workflow step, whose usage is already in the metrics.
    StepEnd(Option<SmolStr>, Usage),
    Tool(SmolStr),
}

impl ActivityReport {
    /// Returns the key of the archive row that records whether the starting turn has already ended.
    /// Returns `None` unless the report is a turn start with an id.
    pub fn get_archive_key(&self) -> Option<Key> {
        let ActivityKind::Start(Some(turn)) = &self.kind else {
            return None;
        };
        Some(build_ended_turns_key(&self.bot).with_part(turn))
    }
}

impl RosterTransaction<'_> {
    /// Applies `reports` and returns the bot ids that are unknown. A bot may have been removed
    /// during its turn, which must not fail the reports of the other bots.
    pub fn record_activity(&mut self, reports: &[ActivityReport]) -> Vec<BotId> {
        let mut kinds_by_bot: BTreeMap<&BotId, Vec<&ActivityKind>> = BTreeMap::new();
        for report in reports {
            kinds_by_bot
                .entry(&report.bot)
                .or_default()
                .push(&report.kind);
        }
        let mut unknown_ids = Vec::new();
        for (id, kinds) in kinds_by_bot {
            if self.bots().contains_key(id) {
                self.record_bot_activity(id, &kinds);
            } else {
                unknown_ids.push(id.clone());
            }
        }
        unknown_ids
    }

    fn record_bot_activity(&mut self, id: &BotId, kinds: &[&ActivityKind]) {
        let now = self.cx.now();
        let mut activity = self.activities().get(id).cloned().unwrap_or_default();
        let mut has_changed = false;
        for kind in kinds {
            has_changed |= match kind {
                ActivityKind::Start(turn) => self.start_turn(id, &mut activity, turn),
                ActivityKind::End(turn, usage) => {
                    let is_new = self.end_turn(id, &mut activity, turn, *usage);
                    if is_new {
                        TURN_USAGE.add_usage(self.cx, *usage);
                    }
                    is_new
                }
                ActivityKind::StepEnd(turn, usage) => {
                    self.end_turn(id, &mut activity, turn, *usage)
                }
                ActivityKind::Tool(tool) => {
                    self.record_tool_use(id, &mut activity, tool);
                    true
                }
            };
        }
        if has_changed {
            activity.last_active_at = now;
            self.write_activity(id, activity);
            self.clear_idle_mark(id);
        }
    }

    /// Opens the turn `turn_id`. Returns false if the report is a duplicate.
    fn start_turn(
        &mut self,
        bot_id: &BotId,
        activity: &mut Activity,
        turn_id: &Option<SmolStr>,
    ) -> bool {
        if activity.find_turn_index(turn_id).is_some() || self.has_ended(bot_id, turn_id) {
            return false;
        }
        if activity.open_turns.len() == MAX_OPEN_TURNS {
            activity.open_turns.remove(0);
        }
        activity.open_turns.push(Turn {
            id: turn_id.clone(),
            started_at: self.cx.now(),
            former_parents: Vec::new(),
        });
        true
    }

    /// Closes the turn `turn_id` and adds its `usage`. Returns false if the report is a duplicate.
    fn end_turn(
        &mut self,
        bot_id: &BotId,
        activity: &mut Activity,
        turn_id: &Option<SmolStr>,
        usage: Usage,
    ) -> bool {
        let turn_index = activity.find_turn_index(turn_id);
        if turn_index.is_none() && self.has_ended(bot_id, turn_id) {
            return false;
        }
        // If no open turn has `turn_id`, the oldest is closed, so that the open turn count does not
        // drift upwards.
        if !activity.open_turns.is_empty() {
            activity.open_turns.remove(turn_index.unwrap_or(0));
        }
        activity.usage = activity.usage
            + TurnUsage {
                turn_count: 1,
                usage,
            };
        if let Some(id) = turn_id {
            let (key, now) = (build_ended_turns_key(bot_id).with_part(id), self.cx.now());
            self.cx.save_archive_row(key, &now, Some(now + TURN_TTL));
        }
        true
    }

    fn has_ended(&mut self, bot_id: &BotId, turn_id: &Option<SmolStr>) -> bool {
        turn_id.as_ref().is_some_and(|turn| {
            let key = build_ended_turns_key(bot_id).with_part(turn);
            self.cx.get_archived::<Timestamp>(&key).is_some()
        })
    }
}

impl Activity {
    fn find_turn_index(&self, turn_id: &Option<SmolStr>) -> Option<usize> {
        turn_id.as_ref()?;
        self.open_turns
            .iter()
            .position(|open_turn| open_turn.id == *turn_id)
    }
}
