//! The single check of the tree's structural limits: whether a bot and its descendants fit under a
//! parent.

use copse_core::Error;
use copse_proto::v1::ErrorReason;

use super::{
    Roster, RosterTransaction,
    bot::{Bot, TreePosition},
    ids::BotId,
    work_meter::MAX_MOVED_BOTS,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapacityError {
    Cycle,
    ParentNotInTree,
    LevelFull,
    TooDeep { depth: u32 },
}

impl Roster {
    /// Checks that the branch of `bot_id` can move under `parent`. The bot need not exist yet, and
    /// must not be a child of `parent` already.
    pub(super) fn check_move(&self, bot_id: &BotId, parent: &Bot) -> Result<(), CapacityError> {
        if let TreePosition::Standalone | TreePosition::Archived(_) = parent.position {
            return Err(CapacityError::ParentNotInTree);
        }
        if self.is_in_branch(parent, bot_id) {
            return Err(CapacityError::Cycle);
        }
        self.check_capacity(parent, || self.compute_height(bot_id))
    }

    /// Returns whether `parent` has capacity for one more leaf.
    pub(crate) fn has_capacity(&self, parent: &Bot) -> bool {
        self.check_capacity(parent, || 1).is_ok()
    }

    /// Returns whether `parent` has capacity for a lead with children.
    pub(crate) fn has_capacity_for_group(&self, parent: &Bot) -> bool {
        self.check_capacity(parent, || 2).is_ok()
    }

    /// Checks `max_children`, then `max_depth`. `get_height` is a closure, because computing the
    /// height traverses the branch.
    fn check_capacity(
        &self,
        parent: &Bot,
        get_height: impl FnOnce() -> u32,
    ) -> Result<(), CapacityError> {
        if self.is_full(parent) {
            return Err(CapacityError::LevelFull);
        }
        let depth = parent.get_level() + get_height();
        if depth > self.settings.max_depth {
            return Err(CapacityError::TooDeep { depth });
        }
        Ok(())
    }

    pub(crate) fn is_full(&self, parent: &Bot) -> bool {
        self.count_used_slots(parent) >= self.settings.max_children as usize
    }

    /// Returns the number of children of `parent`, including its remote links.
    pub(crate) fn count_used_slots(&self, parent: &Bot) -> usize {
        self.index.count_children(&parent.id) + parent.remotes.len()
    }

    /// Returns whether the branch of `bot_id` stays within `max_depth` under a parent at `level`,
    /// which may not exist yet. Stops at the first bot that is too deep.
    pub(crate) fn fits_under_level(&self, bot_id: &BotId, level: u32) -> bool {
        let mut children = self.index.list_children(bot_id);
        level < self.settings.max_depth
            && children.all(|child| self.fits_under_level(child, level + 1))
    }

    /// Returns the number of levels in the branch of `bot_id`: 1 for a leaf.
    pub(crate) fn compute_height(&self, bot_id: &BotId) -> u32 {
        let child_heights = self
            .index
            .list_children(bot_id)
            .map(|child| self.compute_height(child));
        1 + child_heights.max().unwrap_or(0)
    }

    pub(crate) fn build_capacity_error(
        &self,
        error: CapacityError,
        name: &str,
        parent: &Bot,
    ) -> Error {
        let (reason, cause) = match error {
            CapacityError::Cycle => (
                ErrorReason::InvalidMove,
                "that is inside its own branch; choose a parent outside it".to_owned(),
            ),
            CapacityError::ParentNotInTree => (
                ErrorReason::NotAMember,
                "that bot is not in a tree; choose a parent that is".to_owned(),
            ),
            CapacityError::LevelFull => (
                ErrorReason::LevelFull,
                format!(
                    "limit reached, max_children is {}; use an existing child, or choose a parent \
                     with room",
                    self.settings.max_children
                ),
            ),
            CapacityError::TooDeep { depth } => (
                ErrorReason::TooDeep,
                format!(
                    "limit reached, a bot would sit at depth {depth} and max_depth is {}; do the \
                     work at this level, or choose a parent nearer the root",
                    self.settings.max_depth
                ),
            ),
        };
        let parent_path = self.format_path(parent);
        Error::new(
            reason,
            format!("{name:?} cannot go under {parent_path}: {cause}"),
        )
    }
}

impl RosterTransaction<'_> {
    /// Returns the number of bots in a branch. Stops counting once the count exceeds
    /// [`MAX_MOVED_BOTS`].
    pub(crate) fn count_branch_bots(&self, branch_root_id: &BotId) -> usize {
        let mut bot_count = 1;
        let mut pending_ids = vec![branch_root_id];
        while let Some(id) = pending_ids.pop() {
            self.work.charge(2);
            bot_count += self.index.count_children(id);
            if bot_count > MAX_MOVED_BOTS {
                break;
            }
            pending_ids.extend(self.index.list_children(id));
        }
        bot_count
    }
}
