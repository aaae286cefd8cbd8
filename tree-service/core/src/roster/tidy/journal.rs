//! Converts a command's `Recording` into a journal entry or a `JournalPart`.

use std::sync::Arc;

use crate::roster::{
    state::{Action, JournalPart, PartTotals, Reorg, ReorgId, RosterTransaction, Trigger},
    telemetry::{MAX_TRACED_ACTIONS, record_reorg_telemetry},
};

impl RosterTransaction<'_> {
    /// Ends the command's recording. If it has any action, writes and returns a journal entry.
    pub(crate) fn finish_reorg(&mut self) -> Option<Arc<Reorg>> {
        let trigger = self.get_trigger()?;
        let actions = self.take_actions();
        if actions.is_empty() {
            return None;
        }
        let id = self.cx.generate_id().into();
        Some(self.add_reorg(id, trigger, actions, None))
    }

    fn add_reorg(
        &mut self,
        id: ReorgId,
        trigger: Trigger,
        actions: Vec<Action>,
        parts: Option<PartTotals>,
    ) -> Arc<Reorg> {
        let reorg = Arc::new(Reorg {
            id,
            number: self
                .list_reorgs()
                .next()
                .map_or(1, |last_reorg| last_reorg.number + 1),
            created_at: self.cx.now(),
            trigger,
            actions,
            parts,
            is_undone: false,
            is_dismissed: false,
        });
        self.write_reorg(reorg.clone());
        self.cx.log_info(format!(
            "reorganized ({trigger}): {}",
            reorg.format_summary()
        ));
        record_reorg_telemetry(self.cx, &reorg);
        reorg
    }

    /// Ends the command's recording, and stores its actions as the next part of reorganization `id`.
    pub(super) fn finish_part(&mut self, id: &ReorgId) {
        let actions = self.take_actions();
        if !actions.is_empty() {
            let part = JournalPart {
                created_at: self.cx.now(),
                actions,
                kept_actions: Vec::new(),
            };
            self.write_part(id, self.count_parts(id), part);
        }
    }

    /// Like [`Self::finish_reorg`], but the entry also covers the parts that `id` already has.
    pub(super) fn finish_last_part(&mut self, id: ReorgId, trigger: Trigger) -> Option<Arc<Reorg>> {
        if self.count_parts(&id) == 0 {
            return self.finish_reorg();
        }
        self.finish_part(&id);
        let totals = PartTotals {
            part_count: self.count_parts(&id),
            action_count: self.list_parts(&id).map(|part| part.actions.len()).sum(),
        };
        // The entry stores `MAX_TRACED_ACTIONS` actions, because a trace lists more actions than a
        // summary or a prompt does.
        let actions = self.list_parts(&id).flat_map(|part| &part.actions);
        let first_actions = actions.take(MAX_TRACED_ACTIONS).cloned().collect();
        Some(self.add_reorg(id, trigger, first_actions, Some(totals)))
    }
}
