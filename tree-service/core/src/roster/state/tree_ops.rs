//! The primitives that change the tree's structure: create, move, archive and delete. Each
//! preserves the invariants (no cycle, no orphan, no exceeded limit), so any sequence of them does
//! too.

use std::sync::Arc;

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use smol_str::{SmolStr, format_smolstr};

use super::{
    Roster, RosterTransaction,
    bot::{ArchiveReason, ArchiveRecord, Bot, Origin, Profile, RootKind, TreePosition},
    capacity_check::CapacityError,
    ids::BotId,
};

/// A position without a parent, which needs no capacity check.
#[derive(Clone, Copy)]
pub enum ParentlessPosition {
    Root(RootKind),
    Waiting,
}

impl RosterTransaction<'_> {
    /// Creates a standalone bot. The caller then moves it to its position.
    pub(crate) fn create_bot(
        &mut self,
        id: Option<BotId>,
        profile: Profile,
        origin: Origin,
    ) -> Result<BotId> {
        let incarnation = self.cx.generate_id();
        let id = id.unwrap_or_else(|| BotId::from(incarnation.clone()));
        if let Some(existing_bot) = self.bots.get(&id) {
            let existing_path = self.format_path(existing_bot);
            return Err(Error::new(
                ErrorReason::IdTaken,
                format!(
                    "{existing_path} already has the id \"{id}\"; choose another, or leave it empty"
                ),
            ));
        }
        self.check_name(&id, &profile.name)?;
        let bot = Bot {
            id: id.clone(),
            incarnation,
            serial: self.index.all_bots.get_next_serial(),
            origin,
            created_at: self.cx.now(),
            position: TreePosition::Standalone,
            is_main: false,
            lead: None,
            profile,
            tidy_state: Default::default(),
            recent_tools: Vec::new(),
            model_domain: None,
            remotes: Vec::new(),
            declaration: None,
        };
        self.write_bot(&id, Some(bot));
        Ok(id)
    }

    /// Moves the branch of `id` under `parent`. Changes nothing if the capacity check fails.
    pub(crate) fn move_under_parent(
        &mut self,
        id: &BotId,
        parent: &BotId,
    ) -> Result<(), CapacityError> {
        let parent = self.expect_bot(parent);
        self.check_move(id, parent)?;
        self.set_position(id, parent.get_child_position());
        Ok(())
    }

    pub(crate) fn detach_bot(&mut self, id: &BotId, target_position: ParentlessPosition) {
        let position = match target_position {
            ParentlessPosition::Root(kind) => TreePosition::Root(kind),
            ParentlessPosition::Waiting => TreePosition::Waiting,
        };
        self.set_position(id, position);
    }

    /// Deletes the bot `id`, and returns the ids of its children, which become `Waiting`.
    pub(crate) fn delete_bot(&mut self, id: &BotId) -> Vec<BotId> {
        let children: Vec<BotId> = self.index.list_children(id).cloned().collect();
        for child in &children {
            self.detach_bot(child, ParentlessPosition::Waiting);
        }
        self.write_bot(id, None);
        children
    }

    fn set_position(&mut self, id: &BotId, position: TreePosition) {
        if self.expect_bot(id).position == position {
            return;
        }
        self.update_bot(id, |bot| bot.position = position);
        let child_position = self.expect_bot(id).get_child_position();
        for child in self.index.list_children(id).cloned().collect::<Vec<_>>() {
            if self.expect_bot(&child).position == child_position {
                self.mark_levels_changed(&child);
            } else {
                self.set_position(&child, child_position.clone());
            }
        }
    }

    /// Removes the leaf bot `id` from the tree and releases its name. Its record, memory and grant
    /// are retained.
    pub(crate) fn archive_bot(&mut self, id: &BotId, reason: ArchiveReason) {
        assert_eq!(
            self.index.count_children(id),
            0,
            "cannot archive bot {id}: it has children"
        );
        let archive_record = ArchiveRecord {
            archived_at: self.cx.now(),
            reason,
            parent: self.expect_bot(id).get_parent().cloned(),
        };
        self.update_bot(id, |bot| {
            bot.position = TreePosition::Archived(Arc::new(archive_record))
        });
    }
}

impl Roster {
    /// Returns `base_name`, with a numeric suffix if a bot already has that name. A large tree has
    /// thousands of leads with one base name, so the number is found by exponential and binary
    /// search.
    pub(crate) fn generate_unique_name(&self, base_name: &str) -> SmolStr {
        let format_name = |number: u64| {
            if number == 1 {
                return SmolStr::from(base_name);
            }
            let suffix = format!(" {number}");
            let max_stem_chars = Profile::MAX_NAME_CHARS - suffix.len();
            let stem: String = base_name.chars().take(max_stem_chars).collect();
            format_smolstr!("{stem}{suffix}")
        };
        let is_in_use = |number| self.find_by_name(&format_name(number)).is_some();
        let (mut used_number, mut free_number) = (0, 1);
        while is_in_use(free_number) {
            // Capping the increment at the bot count prevents overflow of `free_number`, for any
            // set of existing names.
            (used_number, free_number) = (
                free_number,
                free_number + free_number.min(self.bots.len() as u64),
            );
        }
        while free_number - used_number > 1 {
            let middle_number = used_number.midpoint(free_number);
            if is_in_use(middle_number) {
                used_number = middle_number
            } else {
                free_number = middle_number
            }
        }
        format_name(free_number)
    }

    /// Enforces unique names: fails if a bot other than `id` has `name`.
    pub(crate) fn check_name(&self, id: &BotId, name: &str) -> Result<()> {
        match self.find_by_name(name) {
            Some(existing_bot) if existing_bot.id != *id => Err(Error::new(
                ErrorReason::NameTaken,
                format!(
                    "the name {name:?} is taken by {}; use that bot, or choose another name",
                    self.format_path(existing_bot)
                ),
            )),
            _ => Ok(()),
        }
    }
}
