//! `Caller`, and the authorization checks that limit which bots it may act on.

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;

use super::{
    policy::Principal,
    state::{Bot, BotId, Roster},
};

#[derive(Clone, Debug)]
pub enum Caller {
    /// The user, or a host that specifies no bot. Has the permissions of the root in every tree.
    Owner,
    Bot(BotId),
}

impl Roster {
    /// Returns the calling bot, or `None` for the owner.
    pub(super) fn resolve_calling_bot(&self, caller: &Caller) -> Result<Option<&Bot>> {
        let Caller::Bot(id) = caller else {
            return Ok(None);
        };
        if let Principal::RunBot { .. } | Principal::Remote = Principal::parse(id.as_str()) {
            return Err(Error::new(
                ErrorReason::NotAMember,
                format!(
                    "the caller \"{id}\" is a run bot or a remote bot, which has no place in a \
                     tree; do the work yourself"
                ),
            ));
        }
        let bot = self.bots().get(id).ok_or_else(|| {
            Error::new(
                ErrorReason::BotNotFound,
                format!("the caller \"{id}\" is not the id of a registered bot; register it first"),
            )
        })?;
        Ok(Some(bot))
    }

    /// Resolves the parent of a request: `requested_parent`, which must be in the caller's branch.
    /// The default is the caller or, for the owner, the team's root if there is one.
    pub(super) fn resolve_parent(
        &self,
        caller: &Caller,
        requested_parent: Option<&str>,
    ) -> Result<Option<&Bot>> {
        let actor = self.resolve_calling_bot(caller)?;
        let Some(requested_parent) = requested_parent else {
            return Ok(actor.or_else(|| self.get_team_root().map(|root| self.expect_bot(root))));
        };
        let parent = self.find_bot_as(actor, requested_parent)?;
        match actor {
            Some(actor) if !self.is_in_branch(parent, &actor.id) => Err(Error::new(
                ErrorReason::NotPermitted,
                format!(
                    "the parent must be you or one of your descendants, and {:?} is neither",
                    parent.get_name()
                ),
            )),
            _ => Ok(Some(parent)),
        }
    }

    /// Fails unless `caller` is the owner or the team's root, because a reorganization affects
    /// every tree.
    pub(super) fn check_may_reorganize(&self, caller: &Caller) -> Result<()> {
        match self.resolve_calling_bot(caller)? {
            Some(actor) if self.get_team_root() != Some(&actor.id) => Err(Error::new(
                ErrorReason::NotPermitted,
                "only the owner or the team's root may do this; pass the request up",
            )),
            _ => Ok(()),
        }
    }
}
