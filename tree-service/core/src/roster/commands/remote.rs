//! `LinkRemote`: lists another owner's bot among a bot's children. A link occupies a child slot,
//! but it is not a member, so the send policy ignores links.

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;

use super::create_child::build_no_root_error;
use crate::roster::{
    caller::Caller,
    state::{Bot, BotId, CapacityError, Remote, Roster, RosterTransaction},
};

/// Links are stored in their parent's record, and are all returned on one page.
const MAX_REMOTES: usize = 100;

impl RosterTransaction<'_> {
    /// Links `remote` under `parent`. If its handle is already linked, updates its name and role.
    pub fn link_remote(
        &mut self,
        caller: &Caller,
        parent: Option<&str>,
        remote: &Remote,
    ) -> Result<BotId> {
        self.ensure_auto_root()?;
        let parent = self
            .resolve_parent(caller, parent)?
            .ok_or_else(build_no_root_error)?;
        let link_index = parent
            .remotes
            .iter()
            .position(|link| link.handle == remote.handle);
        let id = parent.id.clone();
        if link_index.is_none() {
            self.check_link_capacity(self.expect_bot(&id), remote)?;
        }
        self.update_bot(&id, |bot| match link_index {
            Some(index) => bot.remotes[index] = remote.clone(),
            None => bot.remotes.push(remote.clone()),
        });
        Ok(id)
    }

    pub fn unlink_remote(
        &mut self,
        caller: &Caller,
        parent: Option<&str>,
        handle: &str,
    ) -> Result<BotId> {
        let parent = self.resolve_parent(caller, parent)?;
        let parent = parent.filter(|bot| bot.remotes.iter().any(|link| link.handle == handle));
        let Some(id) = parent.map(|bot| bot.id.clone()) else {
            let message = format!("{handle:?} is not linked there; list the children to find it");
            return Err(Error::new(ErrorReason::BotNotFound, message));
        };
        self.update_bot(&id, |bot| bot.remotes.retain(|link| link.handle != handle));
        self.admit_waiting_bots()?;
        Ok(id)
    }
}

impl Roster {
    fn check_link_capacity(&self, parent: &Bot, remote: &Remote) -> Result<()> {
        if parent.get_root().is_none() {
            return Err(self.build_capacity_error(
                CapacityError::ParentNotInTree,
                &remote.name,
                parent,
            ));
        }
        if self.is_full(parent) {
            return Err(self.build_capacity_error(CapacityError::LevelFull, &remote.name, parent));
        }
        if parent.remotes.len() == MAX_REMOTES {
            let message = format!("a bot may link at most {MAX_REMOTES} remote bots; unlink one");
            return Err(Error::new(ErrorReason::LevelFull, message));
        }
        Ok(())
    }
}
