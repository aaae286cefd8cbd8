//! `MoveBot`: a root or the owner moves a bot and its branch to another parent.

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;

use crate::roster::{
    caller::Caller,
    state::{Bot, BotId, CapacityError, Roster, RosterTransaction, TreePosition, Trigger},
};

impl RosterTransaction<'_> {
    pub fn move_bot(&mut self, caller: &Caller, bot: &str, parent: &str) -> Result<BotId> {
        let actor = self.resolve_calling_bot(caller)?;
        let (bot, parent) = (
            self.find_bot_as(actor, bot)?.check_not_archived()?,
            self.find_bot_as(actor, parent)?,
        );
        if let Some(actor) = actor {
            self.check_may_move(actor, bot, parent)?;
        }
        validate_move(bot, parent)?;
        let (id, parent) = (bot.id.clone(), parent.id.clone());
        self.record_reorg(Trigger::Move, |transaction| {
            transaction.move_into_tree(&id, &parent)
        })?;
        self.explicitly_moved_bot = Some(id.clone());
        self.pin_bot(&id);
        self.admit_waiting_bots()?;
        Ok(id)
    }

    /// Performs an explicitly requested move. Fails with an API error if `parent` is not in a tree
    /// or the capacity check fails.
    pub(super) fn move_into_tree(&mut self, id: &BotId, parent: &BotId) -> Result<()> {
        let result = match self.expect_bot(parent).get_root() {
            Some(_) => self.move_under_parent(id, parent),
            None => Err(CapacityError::ParentNotInTree),
        };
        result.map_err(|error| {
            self.build_capacity_error(
                error,
                self.expect_bot(id).get_name(),
                self.expect_bot(parent),
            )
        })
    }
}

impl Roster {
    /// Fails unless `actor` is a root that moves `bot` within its own tree. The team's root may
    /// also move waiting bots into its tree.
    fn check_may_move(&self, actor: &Bot, bot: &Bot, parent: &Bot) -> Result<()> {
        let is_in_actor_tree = |bot: &Bot| bot.get_root() == Some(&actor.id);
        let is_waiting_for_actor = self.expect_bot(bot.get_topmost_ancestor()).position
            == TreePosition::Waiting
            && self.get_team_root() == Some(&actor.id);
        let message = if !actor.is_root() {
            "only a root may move bots; ask your parent to pass the request up"
        } else if !is_in_actor_tree(parent) || !(is_in_actor_tree(bot) || is_waiting_for_actor) {
            "a root may move bots only within its own tree; ask the owner to make this move"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorReason::NotPermitted, message))
    }
}

fn validate_move(bot: &Bot, parent: &Bot) -> Result<()> {
    let (name, parent_name) = (bot.get_name(), parent.get_name());
    let message = if bot.is_root() {
        format!("{name:?} is a root, which cannot be moved; move its children instead")
    } else if bot.get_parent() == Some(&parent.id) {
        format!("{name:?} is already a child of {parent_name:?}; there is nothing to do")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorReason::InvalidMove, message))
}
