//! The tidy's grouping phase: moves related bots under a lead, on every level that has changed.
//!
//! The traversal is top-down, so that the level under a new lead is grouped too. Grouping a lower
//! level may free a lead's slots or create a lead, so the parent level is then grouped again.

use copse_core::Result;

use crate::roster::{
    placement::LevelStep,
    state::{
        Bot, BotId, Epoch, Roster, RosterTransaction, Serial, Stage, Traversal, TraversalFrame,
    },
};

/// The maximum number of repeated descents, which concurrent writes can cause. The next round
/// continues the work.
const MAX_DESCENTS: u32 = 8;

impl Traversal {
    fn push_frame(&mut self, parent: &BotId) {
        self.stack.push(TraversalFrame {
            parent: parent.clone(),
            stage: Stage::Level(None),
            descent_count: 0,
            has_moved: false,
            has_moved_in_stage: false,
        });
    }

    fn pop_frame(&mut self) {
        if self.stack.pop().is_some_and(|frame| frame.has_moved)
            && let Some(parent_frame) = self.stack.last_mut()
        {
            parent_frame.record_move();
        }
    }
}

impl TraversalFrame {
    fn record_move(&mut self) {
        self.has_moved = true;
        self.has_moved_in_stage = true;
    }

    fn start_stage(&mut self, stage: Stage) {
        self.stage = stage;
        self.has_moved_in_stage = false;
    }
}

impl Roster {
    fn find_next_root(&self, start_serial: Serial) -> Option<&Bot> {
        let separate_root = self.index().separate_roots.iter_from(start_serial).next();
        let roots = separate_root.into_iter().chain(&self.index().team_root);
        roots
            .map(|id| self.expect_bot(id))
            .filter(|root| root.serial >= start_serial)
            .min_by_key(|root| root.serial)
    }

    fn find_next_child(&self, parent: &BotId, start_serial: Serial) -> Option<&Bot> {
        let id = self
            .index()
            .get_child_set(parent)?
            .iter_from(start_serial)
            .next()?;
        Some(self.expect_bot(id))
    }
}

impl RosterTransaction<'_> {
    /// Returns whether the step moved any bot, or `None` if the traversal has ended.
    pub(super) fn run_group_step(
        &mut self,
        traversal: &mut Traversal,
        oldest_unvisited_epoch: Epoch,
    ) -> Result<Option<bool>> {
        self.work.charge(2);
        let needs_visit = |bot: &Bot| {
            bot.tidy_state.epoch >= oldest_unvisited_epoch
                && self.index().count_children(&bot.id) > 0
        };
        let Some(frame) = traversal.stack.last_mut() else {
            let Some(root) = self.find_next_root(traversal.next_root) else {
                return Ok(None);
            };
            traversal.next_root = root.serial + 1;
            if needs_visit(root) {
                traversal.push_frame(&root.id);
            }
            return Ok(Some(false));
        };
        // A command between two slices may have deleted `frame.parent` or detached it from its
        // tree.
        let parent = self.get_bot(frame.parent.as_str());
        if parent.and_then(Bot::get_root).is_none() {
            traversal.pop_frame();
            return Ok(Some(false));
        }
        match &mut frame.stage {
            Stage::Level(cursor) => match self.run_level_step(&frame.parent, cursor)? {
                LevelStep::Moved => {
                    frame.record_move();
                    return Ok(Some(true));
                }
                LevelStep::Skipped => {}
                LevelStep::Finished if frame.descent_count == 0 || frame.has_moved_in_stage => {
                    frame.descent_count += 1;
                    frame.start_stage(Stage::Children { next: 0 });
                }
                LevelStep::Finished => traversal.pop_frame(),
            },
            Stage::Children { next: next_serial } => {
                match self.find_next_child(&frame.parent, *next_serial) {
                    Some(child) => {
                        *next_serial = child.serial + 1;
                        if needs_visit(child) {
                            traversal.push_frame(&child.id);
                        }
                    }
                    None if frame.has_moved_in_stage && frame.descent_count < MAX_DESCENTS => {
                        frame.start_stage(Stage::Level(None));
                    }
                    None => traversal.pop_frame(),
                }
            }
        }
        Ok(Some(false))
    }
}
