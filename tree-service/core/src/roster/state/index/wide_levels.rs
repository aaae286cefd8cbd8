//! The children of each wide level, indexed by project and domain, so that the level can be
//! regrouped one batch at a time. Derived from the bot records, never stored.

use imbl::{OrdMap, OrdSet};

use crate::{
    roles::GroupKey,
    roster::state::{
        FastMap, Roster,
        bot::Bot,
        ids::{BotId, Serial},
    },
};

/// The maximum child count of a narrow level, whose groups are all compared in one step. A larger
/// level is wide.
pub const MAX_NARROW_WIDTH: usize = 64;

pub type WideLevels = FastMap<BotId, WideLevel>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WideLevel {
    members: OrdSet<(GroupKey, Serial, BotId)>,
    group_sizes: OrdMap<GroupKey, usize>,
}

/// One bot's entries in its parent's [`WideLevel`].
#[derive(PartialEq)]
pub struct Membership {
    parent: BotId,
    id: BotId,
    serial: Serial,
    keys: Vec<GroupKey>,
}

impl WideLevel {
    /// Returns the first group and member at or after `cursor`. Projects sort before domains.
    pub fn find_next_member(
        &self,
        cursor: Option<&(GroupKey, Serial)>,
    ) -> Option<(GroupKey, Serial)> {
        let (key, serial, _) = match cursor.cloned() {
            Some((key, serial)) => self.members.range((key, serial, BotId::from(""))..).next(),
            None => self.members.get_min(),
        }?;
        Some((key.clone(), *serial))
    }

    /// Returns the members of the group `key` whose serial is at least `start_serial`, oldest
    /// first.
    pub fn list_members(
        &self,
        key: &GroupKey,
        start_serial: Serial,
    ) -> impl Iterator<Item = &BotId> {
        let entries = self
            .members
            .range((key.clone(), start_serial, BotId::from(""))..);
        entries
            .take_while(move |(entry_key, ..)| entry_key == key)
            .map(|(.., id)| id)
    }

    pub fn count_members(&self, key: &GroupKey) -> usize {
        self.group_sizes.get(key).copied().unwrap_or(0)
    }

    fn insert(&mut self, membership: Membership) {
        for key in membership.keys {
            *self.group_sizes.entry(key.clone()).or_default() += 1;
            let entry = (key, membership.serial, membership.id.clone());
            self.members.insert(entry);
        }
    }

    fn remove(&mut self, membership: Membership) {
        for key in membership.keys {
            self.group_sizes[&key] -= 1;
            if self.group_sizes[&key] == 0 {
                self.group_sizes.remove(&key);
            }
            let entry = (key, membership.serial, membership.id.clone());
            self.members.remove(&entry);
        }
    }
}

impl Roster {
    /// Returns the index entries of the bot `id`, or `None` unless it exists and its level is
    /// indexed.
    pub(crate) fn get_membership(&self, id: &BotId) -> Option<Membership> {
        let bot = self.bots.get(id)?;
        let parent = bot.get_parent()?;
        let is_indexed = self.wide_levels.contains_key(parent);
        is_indexed.then(|| self.build_membership(bot, parent))
    }

    /// Reindexes the bot `id`. `former_membership` is the result of [`Self::get_membership`] before
    /// its record was replaced.
    pub(crate) fn update_membership(&mut self, id: &BotId, former_membership: Option<Membership>) {
        let current_membership = self.get_membership(id);
        if current_membership == former_membership {
            return;
        }
        if let Some(former_membership) = former_membership {
            self.wide_levels[&former_membership.parent.clone()].remove(former_membership);
        }
        if let Some(current_membership) = current_membership {
            self.wide_levels[&current_membership.parent.clone()].insert(current_membership);
        }
    }

    /// Builds or drops the index for `parent` if its child count has crossed [`MAX_NARROW_WIDTH`].
    pub(crate) fn update_level_width(&mut self, parent: &BotId) {
        let is_wide = self.index.count_children(parent) > MAX_NARROW_WIDTH;
        if is_wide == self.wide_levels.contains_key(parent) {
            return;
        }
        if is_wide {
            let mut level = WideLevel::default();
            for child in self.iter_children(parent) {
                level.insert(self.build_membership(child, parent));
            }
            self.wide_levels.insert(parent.clone(), level);
        } else {
            self.wide_levels.remove(parent);
        }
    }

    fn build_membership(&self, bot: &Bot, parent: &BotId) -> Membership {
        let mut keys = self.list_groups(bot);
        keys.retain(GroupKey::is_specific);
        Membership {
            parent: parent.clone(),
            id: bot.id.clone(),
            serial: bot.serial,
            keys,
        }
    }
}
