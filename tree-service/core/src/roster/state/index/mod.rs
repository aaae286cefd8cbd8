//! Indexes derived from the bot records. They are never stored.
//!
//! A replica applies another replica's rows one at a time and in any order, so two records may
//! briefly have the same name, or both be the Main or the team's root. Removing a record therefore
//! deletes only the entries that still point to it.

mod changes;
mod roles;
mod timers;
mod wide_levels;

use std::hash::Hash;

use copse_core::case_fold::fold_case;
use imbl::OrdSet;
use smol_str::SmolStr;

pub use self::{
    changes::ChangeIndex,
    roles::RoleIndex,
    timers::{TimerKind, Timers},
    wide_levels::WideLevels,
};
use super::{
    FastMap,
    bot::{
        Bot,
        RootKind::{Separate, Team},
        TreePosition,
    },
    ids::{BotId, Serial},
};
use crate::roles::GroupKey;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BotIndex {
    pub all_bots: OrderedBotSet,
    /// The topmost bot of each waiting branch.
    pub waiting_bots: OrderedBotSet,
    pub archived_bots: OrderedBotSet,
    pub separate_roots: OrderedBotSet,
    pub cluster_leads: OrderedBotSet,
    pub team_root: Option<BotId>,
    pub main_id: Option<BotId>,
    /// The children of each parent. A leaf has no entry.
    children: FastMap<BotId, OrderedBotSet>,
    leads: FastMap<GroupKey, OrderedBotSet>,
    names: FastMap<SmolStr, BotId>,
    archived_names: FastMap<SmolStr, OrderedBotSet>,
}

impl BotIndex {
    pub fn find_by_name(&self, name: &str) -> Option<&BotId> {
        self.names.get(&normalize_name(name))
    }

    pub fn list_leads(&self, key: &GroupKey) -> impl Iterator<Item = &BotId> + use<'_> {
        self.leads
            .get(key)
            .into_iter()
            .flat_map(OrderedBotSet::iter_ids)
    }

    pub fn list_archived_by_name(&self, name: &str) -> impl Iterator<Item = &BotId> + use<'_> {
        let matches = self.archived_names.get(&normalize_name(name));
        matches.into_iter().flat_map(OrderedBotSet::iter_ids)
    }

    pub fn get_child_set(&self, parent: &BotId) -> Option<&OrderedBotSet> {
        self.children.get(parent)
    }

    pub fn list_children(&self, parent: &BotId) -> impl Iterator<Item = &BotId> + use<'_> {
        self.get_child_set(parent)
            .into_iter()
            .flat_map(OrderedBotSet::iter_ids)
    }

    pub fn count_children(&self, parent: &BotId) -> usize {
        self.get_child_set(parent)
            .map_or(0, |bot_set| bot_set.0.len())
    }

    pub fn replace_bot(&mut self, former_bot: Option<&Bot>, bot: Option<&Bot>) {
        // A move rewrites every bot of a branch but changes no name, so the name indexes are
        // skipped.
        let is_same_identity = former_bot.zip(bot).is_some_and(|(old_bot, new_bot)| {
            (old_bot.serial, old_bot.get_name(), old_bot.is_archived())
                == (new_bot.serial, new_bot.get_name(), new_bot.is_archived())
        });
        let is_same_child = former_bot.zip(bot).is_some_and(|(old_bot, new_bot)| {
            old_bot.get_parent().is_some()
                && (old_bot.get_parent(), &old_bot.lead, old_bot.is_main)
                    == (new_bot.get_parent(), &new_bot.lead, new_bot.is_main)
        });
        if is_same_identity && is_same_child {
            return;
        }
        if let Some(former_bot) = former_bot {
            self.remove_position(former_bot);
            if !is_same_identity {
                self.remove_identity(former_bot);
            }
        }
        if let Some(bot) = bot {
            self.insert_position(bot);
            if !is_same_identity {
                self.all_bots.insert(bot);
                let key = normalize_name(bot.get_name());
                if bot.is_archived() {
                    self.archived_names.entry(key).or_default().insert(bot);
                } else {
                    self.names.insert(key, bot.id.clone());
                }
            }
        }
    }

    fn insert_position(&mut self, bot: &Bot) {
        if let Some(lead) = &bot.lead {
            self.leads.entry(lead.key.clone()).or_default().insert(bot);
        }
        if bot.is_cluster_lead() && !bot.is_archived() {
            self.cluster_leads.insert(bot);
        }
        if bot.is_main {
            self.main_id = Some(bot.id.clone());
        }
        match &bot.position {
            TreePosition::Root(Team) => self.team_root = Some(bot.id.clone()),
            TreePosition::Root(Separate) => self.separate_roots.insert(bot),
            TreePosition::Waiting => self.waiting_bots.insert(bot),
            TreePosition::Archived(_) => self.archived_bots.insert(bot),
            TreePosition::Standalone => {}
            TreePosition::Child { parent, .. } => {
                self.children.entry(parent.clone()).or_default().insert(bot);
            }
        }
    }

    fn remove_position(&mut self, bot: &Bot) {
        if let Some(lead) = &bot.lead {
            remove_from_set(&mut self.leads, &lead.key, bot);
        }
        if bot.is_cluster_lead() {
            self.cluster_leads.remove(bot);
        }
        self.main_id.take_if(|id| *id == bot.id);
        match &bot.position {
            TreePosition::Root(Team) => drop(self.team_root.take_if(|id| *id == bot.id)),
            TreePosition::Root(Separate) => self.separate_roots.remove(bot),
            TreePosition::Waiting => self.waiting_bots.remove(bot),
            TreePosition::Archived(_) => self.archived_bots.remove(bot),
            TreePosition::Standalone => {}
            TreePosition::Child { parent, .. } => remove_from_set(&mut self.children, parent, bot),
        }
    }

    fn remove_identity(&mut self, bot: &Bot) {
        self.all_bots.remove(bot);
        let key = normalize_name(bot.get_name());
        if bot.is_archived() {
            self.archived_names[&key].remove(bot);
            if self.archived_names[&key].is_empty() {
                self.archived_names.remove(&key);
            }
        } else if self.names.get(&key) == Some(&bot.id) {
            self.names.remove(&key);
        }
    }
}

/// Removes `bot` from the set at `key`, and removes that set from the map once it is empty.
fn remove_from_set<K: Clone + Eq + Hash>(
    bot_sets: &mut FastMap<K, OrderedBotSet>,
    key: &K,
    bot: &Bot,
) {
    let bot_set = &mut bot_sets[key];
    bot_set.remove(bot);
    if bot_set.is_empty() {
        bot_sets.remove(key);
    }
}

fn normalize_name(name: &str) -> SmolStr {
    fold_case(name).into()
}

/// A set of bot ids, ordered by serial.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OrderedBotSet(OrdSet<(Serial, BotId)>);

impl OrderedBotSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_ids(&self) -> impl DoubleEndedIterator<Item = &BotId> {
        self.0.iter().map(|(_, id)| id)
    }

    pub fn iter_from(&self, serial: Serial) -> impl Iterator<Item = &BotId> {
        let start_key = (serial, BotId::from(""));
        self.0.range(start_key..).map(|(_, id)| id)
    }

    pub fn get_next_serial(&self) -> Serial {
        self.0.get_max().map_or(1, |(serial, _)| serial + 1)
    }

    fn insert(&mut self, bot: &Bot) {
        self.0.insert((bot.serial, bot.id.clone()));
    }

    fn remove(&mut self, bot: &Bot) {
        self.0.remove(&(bot.serial, bot.id.clone()));
    }
}
