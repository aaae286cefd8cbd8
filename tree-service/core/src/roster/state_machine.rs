//! The entry points that the store calls, and the steps that end every command.

use std::sync::Arc;

use copse_core::{
    Result, Timestamp, limit,
    state::{EncodedRow, Gauge, Key, RowClass, StateMachine},
    telemetry::Metric,
};
use copse_proto::v1::{TreeEvent, tree_event};

use super::{
    state::{Bot, BotId, Context, Roster, RosterTransaction, TreePosition},
    telemetry::{COUNTERS, GAUGES},
};

impl StateMachine for Roster {
    const NAME: &'static str = "roster";
    const COUNTERS: &'static [Metric] = COUNTERS;
    const GAUGES: &'static [Gauge<Self>] = GAUGES;

    type Event = TreeEvent;

    fn restore_row(&mut self, key: &Key, row: Option<EncodedRow<'_>>) -> anyhow::Result<()> {
        self.restore_row(key, row)
    }

    fn get_next_deadline(&self, _contact_since: Timestamp) -> Option<Timestamp> {
        let deadlines = [
            self.get_next_turn_expiry(),
            self.get_notice_expiry(),
            self.get_next_tidy_time(),
            self.get_job_deadline(),
            self.get_backlog_deadline(),
            self.get_next_claim_expiry(),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn get_audit_retention_days(&self) -> u32 {
        self.settings().audit_retention_days
    }

    fn classify_rows(kind: &str) -> RowClass {
        super::state::classify_rows(kind)
    }

    fn has_effects(&self) -> bool {
        self.get_next_unclassified_bot().is_some()
    }

    fn fire_deadlines(&mut self, cx: &mut Context) {
        let result = self.run_transaction(cx, |transaction| {
            transaction.expire_turns();
            transaction.expire_reorg_notice();
            transaction.expire_claims();
            if transaction.job().is_some() {
                transaction.continue_job();
            } else {
                transaction.start_tidy_if_due();
            }
            Ok(())
        });
        result.expect("deadline handlers return no error");
        // The backlog runs in a separate transaction, so that it gets its own journal entry.
        if self.get_backlog_deadline().is_some() {
            let result = self.run_transaction(cx, |transaction| transaction.continue_backlog());
            result.expect("the backlog creates a lead only within max_bots");
        }
    }
}

impl Roster {
    /// Runs `command`. After an error the roster is partially modified, and the store discards it.
    pub fn run_transaction<T>(
        &mut self,
        cx: &mut Context,
        command: impl FnOnce(&mut RosterTransaction) -> Result<T>,
    ) -> Result<T> {
        let previous_roster = self.clone();
        let mut transaction = RosterTransaction::new(self, cx);
        let outcome = command(&mut transaction)?;
        limit::check_stored_count(
            "bots in a namespace",
            transaction.bots().len(),
            transaction.settings().max_bots as usize,
            "remove some first, or ask the owner to raise max_bots",
        )?;
        // The root has changed, so the next tidy must retry the waiting bots in the new tree.
        if transaction.get_team_root() != previous_roster.get_team_root()
            && let Some(root) = transaction.get_team_root().cloned()
        {
            transaction.mark_changed(&root);
        }
        transaction.clear_stale_idle_marks();
        transaction.ensure_schedule();
        transaction.finish_reorg();
        let originals = transaction.originals().clone();
        for original in originals.values().flatten() {
            transaction.reconcile_activity(original);
        }
        transaction.reconcile_classification_tasks(&previous_roster, originals.keys());
        let (changed_bots, removed_ids) = transaction.save_bots();
        let written_bots = transaction.into_originals();
        self.emit_bot_events(cx, &previous_roster, &changed_bots, &removed_ids);
        for event in self.build_prompt_events(&previous_roster, written_bots.keys()) {
            cx.emit_event(event);
        }
        Ok(outcome)
    }

    /// Emits the watch events for `changed_bots` and `removed_ids`. Removals are last, so that a
    /// watcher never holds a bot without its parent.
    fn emit_bot_events(
        &self,
        cx: &mut Context,
        previous_roster: &Self,
        changed_bots: &[Arc<Bot>],
        removed_ids: &[BotId],
    ) {
        for bot in changed_bots {
            // Some fields, such as `recent_tools`, are not visible to watchers.
            let event = self.build_bot_event(bot);
            let unmoved_original = previous_roster
                .bots()
                .get(&bot.id)
                .filter(|original| original.position == bot.position);
            if unmoved_original
                .is_none_or(|original| previous_roster.build_bot_event(original) != event)
            {
                cx.emit_event(event);
            }
            // Warn only on the transition to `Waiting`, because placement is retried repeatedly.
            if bot.position == TreePosition::Waiting && unmoved_original.is_none() {
                let name = bot.get_name();
                cx.log_warning(format!(
                    "found no place for {name:?}, which waits outside the tree"
                ));
            }
        }
        for id in removed_ids {
            let change = Some(tree_event::Change::RemovedBotId(id.to_string()));
            cx.emit_event(TreeEvent { change });
        }
    }
}

impl RosterTransaction<'_> {
    /// Runs one slice of the backlog.
    fn continue_backlog(&mut self) -> Result<()> {
        if let Some(cursor) = self.backlog().admission_cursor {
            self.admit_bots_from(cursor)?;
        } else if let Some(serial) = self.backlog().classification_cursor {
            self.update_classification_tasks_from(serial);
        }
        Ok(())
    }
}
