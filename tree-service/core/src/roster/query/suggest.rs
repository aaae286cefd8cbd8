//! Resolves a bot reference from a request, and suggests similar names if no bot matches.

use copse_core::{Error, Result, text};
use copse_proto::v1::ErrorReason;

use crate::roster::state::{Bot, BotId, Roster};

/// The maximum number of bots, oldest first, that are compared with an unknown reference. It bounds
/// the time for which a rejected write delays the namespace.
const MAX_COMPARED_BOTS: usize = 50_000;

impl Roster {
    /// Returns the bot whose id is `id_or_name` or, if there is none, the bot with that name. The
    /// error suggests names from the whole roster.
    pub fn find_bot(&self, id_or_name: &str) -> Result<&Bot> {
        self.find_bot_as(None, id_or_name)
    }

    /// Like [`Self::find_bot`], but suggests only names from the branch of `viewer`, if it is set.
    pub(crate) fn find_bot_as(&self, viewer: Option<&Bot>, id_or_name: &str) -> Result<&Bot> {
        self.find_by_reference(id_or_name).ok_or_else(|| {
            if let Some(bot) = self.find_archived_by_name(id_or_name) {
                let message = format!("{id_or_name:?} is archived; use its id, \"{}\"", bot.id);
                return Error::new(ErrorReason::BotNotFound, message);
            }
            let candidates = self.list_suggestion_candidates(viewer.map(|bot| &bot.id));
            build_not_found_error(id_or_name, candidates)
        })
    }

    /// Like [`Self::find_bot`], but also matches an archived bot by a name that no other bot has.
    /// Only for reads: a retried `RemoveBot` must not delete an archived bot with the same name.
    pub fn find_including_archived(&self, id_or_name: &str) -> Result<&Bot> {
        self.find_by_reference(id_or_name)
            .or_else(|| self.find_archived_by_name(id_or_name))
            .map_or_else(|| self.find_bot(id_or_name), Ok)
    }

    /// Returns the error for an unknown `id_or_name` that suggests the names of archived bots.
    pub(crate) fn build_archived_not_found_error(&self, id_or_name: &str) -> Error {
        let ids = self
            .index()
            .archived_bots
            .iter_ids()
            .take(MAX_COMPARED_BOTS);
        build_not_found_error(id_or_name, ids.map(|id| self.expect_bot(id)))
    }

    /// Returns the unarchived bots, only those in the branch of `branch_root_id` if it is set.
    pub(super) fn list_suggestion_candidates(
        &self,
        branch_root_id: Option<&BotId>,
    ) -> impl Iterator<Item = &Bot> {
        let ids = self.index().all_bots.iter_ids().take(MAX_COMPARED_BOTS);
        ids.map(|id| self.expect_bot(id)).filter(move |bot| {
            !bot.is_archived() && branch_root_id.is_none_or(|id| self.is_in_branch(bot, id))
        })
    }
}

fn build_not_found_error<'a>(id_or_name: &str, bots: impl Iterator<Item = &'a Bot>) -> Error {
    let message = match text::format_suggestion(id_or_name, bots.map(Bot::get_name)) {
        Some(suggestion) => format!("no bot has the id or name {id_or_name:?}. {suggestion}"),
        None => format!("no bot has the id or name {id_or_name:?}; list the bots to find it"),
    };
    Error::new(ErrorReason::BotNotFound, message)
}
