//! `ApplyTeam`: makes the roster match a list of bots, in one commit.

use std::collections::BTreeSet;

use copse_core::{Error, Result, Violation};
use copse_proto::v1::ErrorReason;
use smol_str::SmolStr;

use crate::roster::{
    caller::Caller,
    state::{
        BotId, CapacityError, Declaration, Origin, ParentlessPosition, Profile, RootKind,
        RosterTransaction, TreePosition, Trigger,
    },
};

/// One bot of an `ApplyTeam` request.
#[derive(Clone, Debug, Default)]
pub struct TeamBot {
    pub name: SmolStr,
    pub role: Option<SmolStr>,
    pub prompt: Option<SmolStr>,
    pub model: Option<SmolStr>,
    /// The index of an earlier bot of the request.
    pub parent_index: Option<usize>,
}

impl TeamBot {
    fn to_declaration(&self) -> Declaration {
        Declaration {
            has_role: self.role.is_some(),
            has_prompt: self.prompt.is_some(),
            has_model: self.model.is_some(),
        }
    }

    /// Sets the given fields in `profile`, and clears those that only `former_declaration` has.
    fn apply_to(&self, profile: &mut Profile, former_declaration: Declaration) {
        profile.name = self.name.clone();
        for (field, value, was_declared) in [
            (&mut profile.role, &self.role, former_declaration.has_role),
            (
                &mut profile.prompt,
                &self.prompt,
                former_declaration.has_prompt,
            ),
            (
                &mut profile.model,
                &self.model,
                former_declaration.has_model,
            ),
        ] {
            if value.is_some() || was_declared {
                *field = value.clone().unwrap_or_default();
            }
        }
    }
}

impl RosterTransaction<'_> {
    /// Creates or updates `bots`, and places the new ones by role. Declares nothing.
    pub fn import_bots(&mut self, caller: &Caller, bots: &[TeamBot]) -> Result<()> {
        self.check_may_reorganize(caller)?;
        // Every bot exists before any is placed, so that word weights cover the whole roster.
        let ids = bots.iter().map(|bot| self.upsert_bot(bot, false));
        let ids: Vec<BotId> = ids.collect::<Result<_>>()?;
        for id in &ids {
            let is_unplaced = self.expect_bot(id).position == TreePosition::Standalone;
            if is_unplaced && self.is_new(id) {
                self.detach_bot(id, ParentlessPosition::Waiting);
                self.place_bot(id)?;
            }
        }
        self.admit_waiting_bots()
    }

    /// Makes `bots` the declared team. The first is the root, and all others have a `parent_index`.
    pub fn declare_team(&mut self, caller: &Caller, bots: &[TeamBot]) -> Result<()> {
        self.check_may_reorganize(caller)?;
        self.rename_generated_root(bots);
        let ids = bots.iter().map(|bot| self.upsert_bot(bot, true));
        let ids: Vec<BotId> = ids.collect::<Result<_>>()?;
        self.undeclare_other_bots(&ids);
        let trigger = if self.get_team_root().is_none_or(|root| *root == ids[0]) {
            Trigger::Team
        } else {
            Trigger::NewMain
        };
        self.record_reorg(trigger, |transaction| transaction.arrange_team(bots, &ids))
    }

    /// Gives a root that Copse created the name of the declared root, unless `bots` lists it or
    /// the declared root exists. Otherwise it would remain as a child with no purpose.
    fn rename_generated_root(&mut self, bots: &[TeamBot]) {
        let Some(root) = self.get_team_root().map(|id| self.expect_bot(id)) else {
            return;
        };
        let is_root_listed = |bot: &TeamBot| self.index().find_by_name(&bot.name) == Some(&root.id);
        if root.origin == Origin::AutoRoot
            && self.find_by_name(&bots[0].name).is_none()
            && !bots.iter().any(is_root_listed)
        {
            let id = root.id.clone();
            self.update_bot(&id, |root| root.profile.name = bots[0].name.clone());
        }
    }

    /// Updates the bot that has the name of `team_bot`, or creates a standalone one.
    fn upsert_bot(&mut self, team_bot: &TeamBot, is_declared: bool) -> Result<BotId> {
        let id = match self.index().find_by_name(&team_bot.name) {
            Some(id) => id.clone(),
            None => {
                let mut profile = Profile::default();
                team_bot.apply_to(&mut profile, Declaration::default());
                self.create_bot(None, profile, Origin::Registered)?
            }
        };
        let mut bot = self.expect_bot(&id).clone();
        let former_declaration = if is_declared {
            bot.declaration.replace(team_bot.to_declaration())
        } else {
            None
        };
        team_bot.apply_to(&mut bot.profile, former_declaration.unwrap_or_default());
        if bot != *self.expect_bot(&id) {
            self.write_bot(&id, Some(bot));
        }
        Ok(id)
    }

    fn undeclare_other_bots(&mut self, declared_ids: &[BotId]) {
        let declared_ids: BTreeSet<&BotId> = declared_ids.iter().collect();
        let other_bots = self
            .bots()
            .values()
            .filter(|bot| bot.is_declared() && !declared_ids.contains(&bot.id));
        for id in other_bots
            .map(|bot| bot.id.clone())
            .collect::<BTreeSet<_>>()
        {
            self.update_bot(&id, |bot| bot.declaration = None);
        }
    }

    /// Moves each of `bots` to its declared position. All misplaced bots are detached first, so the
    /// limits apply only to the final tree.
    fn arrange_team(&mut self, bots: &[TeamBot], ids: &[BotId]) -> Result<()> {
        let positions = bots.iter().enumerate();
        let moves: Vec<(usize, &BotId)> = positions
            .filter_map(|(index, bot)| Some((index, &ids[bot.parent_index?])))
            .filter(|(index, parent)| self.expect_bot(&ids[*index]).get_parent() != Some(parent))
            .collect();
        let moved_ids = moves.iter().map(|(index, _)| &ids[*index]).chain([&ids[0]]);
        let former_parents: BTreeSet<BotId> = moved_ids
            .filter_map(|id| self.expect_bot(id).get_parent().cloned())
            .collect();
        let mut displaced_ids: Vec<BotId> = self.replace_team_root(&ids[0]).into_iter().collect();
        for (index, _) in &moves {
            self.detach_bot(&ids[*index], ParentlessPosition::Waiting);
        }
        for id in former_parents {
            self.archive_emptied_leads(id);
        }
        for (index, parent) in moves {
            if self.is_full(self.expect_bot(parent)) {
                displaced_ids.extend(self.detach_undeclared_child(parent));
            }
            self.move_under_parent(&ids[index], parent)
                .map_err(|error| self.build_position_error(error, index, parent))?;
        }
        for id in &displaced_ids {
            if !self.place_bot(id)? {
                let message = format!(
                    "the team leaves no capacity for the existing bot {:?}; add it to the team, \
                     remove it, or raise max_children",
                    self.expect_bot(id).get_name()
                );
                return Err(Error::new(ErrorReason::LevelFull, message));
            }
        }
        self.admit_waiting_bots()
    }

    /// Makes `id` the team's root. Returns the former root if this detached it.
    fn replace_team_root(&mut self, id: &BotId) -> Option<BotId> {
        if self.get_team_root() == Some(id) {
            return None;
        }
        let former_root = self.index().team_root.clone();
        if let Some(former_root) = &former_root {
            self.detach_bot(former_root, ParentlessPosition::Waiting);
        }
        // With `auto_root`, the root follows the Main.
        if self.settings().auto_root {
            self.mark_main(id);
        }
        self.detach_bot(id, ParentlessPosition::Root(RootKind::Team));
        former_root
    }

    /// Detaches and returns the newest child of `parent` that is not declared.
    fn detach_undeclared_child(&mut self, parent: &BotId) -> Option<BotId> {
        let children = self.index().get_child_set(parent)?.iter_ids();
        let id = children
            .rev()
            .find(|id| !self.expect_bot(id).is_declared())?
            .clone();
        self.detach_bot(&id, ParentlessPosition::Waiting);
        Some(id)
    }

    fn build_position_error(&self, error: CapacityError, index: usize, parent: &BotId) -> Error {
        let (settings, parent_name) = (self.settings(), self.expect_bot(parent).get_name());
        let (reason, description) = match error {
            CapacityError::TooDeep { depth } => (
                ErrorReason::TooDeep,
                format!(
                    "this bot's branch would reach depth {depth}, and max_depth is {}; use fewer \
                     levels, or raise that setting",
                    settings.max_depth
                ),
            ),
            CapacityError::LevelFull => (
                ErrorReason::LevelFull,
                format!(
                    "{parent_name:?} would have more than max_children, {}; add a level, or raise \
                     that setting",
                    settings.max_children
                ),
            ),
            CapacityError::Cycle | CapacityError::ParentNotInTree => {
                unreachable!("a detached bot moves under a parent that is already in the tree")
            }
        };
        Error::from_violations(
            reason,
            vec![Violation::new(format!("bots[{index}]"), description)],
        )
    }
}
