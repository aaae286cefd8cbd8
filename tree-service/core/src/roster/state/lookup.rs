//! Finds bots by id, by name and by position in the tree.

use std::iter;

use copse_core::{Identity, Timestamp};

use super::{
    Roster,
    bot::{Bot, LeadGroup, Origin},
    ids::BotId,
};
use crate::roles::{Area, GroupKey};

impl Roster {
    /// Returns the bot whose id is `id_or_name` or, if there is none, the bot with that name.
    pub(crate) fn find_by_reference(&self, id_or_name: &str) -> Option<&Bot> {
        self.get_bot(id_or_name)
            .or_else(|| self.find_by_name(id_or_name))
    }

    /// Returns the bot `id`, and panics if it does not exist. Use it only for ids that come from
    /// the roster itself.
    pub fn expect_bot(&self, id: &BotId) -> &Bot {
        &self.bots[id]
    }

    pub(crate) fn find_by_name(&self, name: &str) -> Option<&Bot> {
        self.index.find_by_name(name).map(|id| self.expect_bot(id))
    }

    /// Returns the children of `parent`, oldest first.
    pub(crate) fn iter_children(&self, parent: &BotId) -> impl Iterator<Item = &Bot> + use<'_> {
        self.index
            .list_children(parent)
            .map(|id| self.expect_bot(id))
    }

    /// Returns `bot`, then its ancestors, nearest first.
    pub(crate) fn iter_self_and_ancestors<'a>(
        &'a self,
        bot: &'a Bot,
    ) -> impl Iterator<Item = &'a Bot> {
        iter::successors(Some(bot), |bot| {
            bot.get_parent().map(|id| self.expect_bot(id))
        })
    }

    /// Returns whether `bot` is `ancestor` or one of its descendants.
    pub(crate) fn is_in_branch(&self, bot: &Bot, ancestor: &BotId) -> bool {
        self.iter_self_and_ancestors(bot)
            .any(|candidate| candidate.id == *ancestor)
    }

    /// Returns the bot `id`, archived or not. Does not match names.
    pub fn get_bot(&self, id: &str) -> Option<&Bot> {
        self.bots.get(id).map(AsRef::as_ref)
    }

    /// Returns the identity of the bot that currently has `id`, or else that of an unregistered
    /// caller with that id.
    pub fn get_identity(&self, id: &str) -> Identity {
        self.get_bot(id)
            .map_or_else(|| id.into(), Bot::get_identity)
    }

    /// Returns the bot with `identity`, or `None` if it was removed, even if another bot has reused
    /// its id.
    pub(crate) fn get_bot_by_identity(&self, identity: &Identity) -> Option<&Bot> {
        let bot = self.get_bot(identity.get_id());
        bot.filter(|bot| bot.incarnation == identity.get_incarnation())
    }

    /// Returns the bot that had the id `id` at `time`, or `None` if it has been removed since.
    pub(crate) fn get_bot_as_of(&self, id: &BotId, time: Timestamp) -> Option<&Bot> {
        self.get_bot(id.as_str())
            .filter(|bot| bot.created_at <= time)
    }

    /// Returns the most recently archived bot named `name`.
    pub(crate) fn find_archived_by_name(&self, name: &str) -> Option<&Bot> {
        let matches = self
            .index
            .list_archived_by_name(name)
            .map(|id| self.expect_bot(id));
        matches.max_by_key(|bot| {
            bot.get_archive_record()
                .map(|archive_record| archive_record.archived_at)
        })
    }

    /// Returns the root under which bots are placed by default: the team's root, or else the oldest
    /// separate root.
    pub(crate) fn get_team_root(&self) -> Option<&BotId> {
        let get_oldest_separate_root = || self.index.separate_roots.iter_ids().next();
        self.index
            .team_root
            .as_ref()
            .or_else(get_oldest_separate_root)
    }

    /// Returns the groups of `bot`, most specific first. A lead belongs to the group that it leads.
    /// A generated lead's other groups are limited to broader groups, even if its role text
    /// mentions its members.
    pub(crate) fn list_groups(&self, bot: &Bot) -> Vec<GroupKey> {
        let mut keys = self.get_role_profile(bot).keys().to_vec();
        let Some(LeadGroup { key: led_key, .. }) = &bot.lead else {
            return keys;
        };
        // A cluster's members need not share its key, or even a domain.
        if bot.is_cluster_lead() {
            keys.retain(|key| matches!(key, GroupKey::Area(_)));
            return keys;
        }
        if bot.origin == Origin::Lead {
            keys = match led_key {
                GroupKey::Area(_) => Vec::new(),
                GroupKey::Domain(domain) => vec![GroupKey::Area(Area::from_domain(Some(*domain)))],
                GroupKey::Project(_) | GroupKey::Word(_) => {
                    let is_broad = |key: &_| matches!(key, GroupKey::Domain(_) | GroupKey::Area(_));
                    keys.into_iter().filter(is_broad).collect()
                }
            };
        }
        keys.retain(|key| key != led_key);
        keys.insert(0, led_key.clone());
        keys
    }

    /// Returns the path of `bot`, quoted for an error message.
    pub(crate) fn format_path(&self, bot: &Bot) -> String {
        format!("{:?}", self.get_path(bot).join(" > "))
    }

    pub(crate) fn get_path(&self, bot: &Bot) -> Vec<String> {
        let mut names: Vec<String> = self
            .iter_self_and_ancestors(bot)
            .map(|bot| bot.get_name().into())
            .collect();
        names.reverse();
        names
    }
}
