//! Creates the team's root on demand, and makes the Main the root.

use copse_core::Result;
use smol_str::SmolStr;

use crate::roster::state::{
    BotId, Origin, ParentlessPosition, Profile, RootKind, RosterTransaction, Trigger,
};

const ROOT_ROLE: &str = "Coordinates the team: splits each request and delegates the parts";

impl RosterTransaction<'_> {
    pub fn ensure_root(&mut self) -> Result<BotId> {
        if let Some(root) = self.get_team_root() {
            return Ok(root.clone());
        }
        let root = self.create_team_root()?;
        self.admit_waiting_bots()?;
        Ok(root)
    }

    pub fn set_main(&mut self, bot: &str) -> Result<BotId> {
        let id = self.find_bot(bot)?.check_not_archived()?.id.clone();
        self.mark_main(&id);
        self.promote_main_to_root()?;
        Ok(id)
    }

    /// Makes `id` the only Main, without moving any bot.
    pub(crate) fn mark_main(&mut self, id: &BotId) {
        if let Some(former_main) = self.index().main_id.clone() {
            self.update_bot(&former_main, |bot| bot.is_main = false);
        }
        self.update_bot(id, |bot| bot.is_main = true);
    }

    /// Returns the team's root, creating it if `auto_root` is on. Returns `None` if there is none
    /// and `auto_root` is off.
    pub(crate) fn ensure_auto_root(&mut self) -> Result<Option<BotId>> {
        if self.settings().auto_root {
            self.ensure_root().map(Some)
        } else {
            Ok(self.get_team_root().cloned())
        }
    }

    /// Makes the Main the team's root or, if there is no Main, creates a root. The team must not
    /// already have a root.
    pub(crate) fn create_team_root(&mut self) -> Result<BotId> {
        let root = match self.index().main_id.clone() {
            Some(main_id) => main_id,
            None => {
                let profile = Profile {
                    name: self.generate_unique_name(&self.settings().root_name),
                    role: SmolStr::new_static(ROOT_ROLE),
                    ..Profile::default()
                };
                self.create_bot(None, profile, Origin::AutoRoot)?
            }
        };
        self.detach_bot(&root, ParentlessPosition::Root(RootKind::Team));
        Ok(root)
    }

    /// If `auto_root` is set, makes the Main the team's root and moves the former root under it.
    pub(crate) fn promote_main_to_root(&mut self) -> Result<()> {
        let former_root = self.index().team_root.clone();
        if !self.settings().auto_root
            || self.index().main_id.is_none()
            || self.index().main_id == former_root
        {
            return Ok(());
        }
        self.record_reorg(Trigger::NewMain, |transaction| {
            if let Some(former_root) = &former_root {
                transaction.detach_bot(former_root, ParentlessPosition::Waiting);
            }
            transaction.create_team_root()?;
            if let Some(former_root) = &former_root {
                transaction.demote_root(former_root)?;
            }
            transaction.admit_waiting_bots()
        })
    }

    /// Moves `former_root` one level down. Its branches that already reach `max_depth` are placed
    /// separately under the new root, so that their depth does not increase.
    fn demote_root(&mut self, former_root: &BotId) -> Result<()> {
        let reaches_max_depth =
            |child: &&BotId| 1 + self.compute_height(child) >= self.settings().max_depth;
        let children = self.index().list_children(former_root);
        for branch in children
            .filter(reaches_max_depth)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.detach_bot(&branch, ParentlessPosition::Waiting);
            self.place_bot(&branch)?;
        }
        self.place_bot(former_root).map(drop)
    }
}
