//! Each bot's role profile, the buckets for finding its duplicates, and the rarity of each word.
//! Derived from the records, never stored.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use crate::{
    roles::{
        Bucket, GroupKey, Query, RarityIndex, Relevance, RoleProfile, RoleText, TermFilter,
        is_same_role,
    },
    roster::state::{
        FastMap, Roster, RosterTransaction,
        bot::{Bot, Origin},
        ids::{BotId, Serial},
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleIndex {
    profiles: FastMap<BotId, Arc<RoleProfile>>,
    buckets: OrdSet<(Bucket, BotId)>,
    search_entries: OrdMap<(Serial, BotId), SearchEntry>,
    rarity: RarityIndex,
}

/// The fields of a bot that a search reads. Entries are contiguous in memory; fetching each bot's
/// record instead would cause CPU cache misses on a large roster.
#[derive(Clone, Debug, PartialEq)]
pub struct SearchEntry {
    pub topmost_ancestor_id: BotId,
    pub level: u32,
    is_generated_lead: bool,
    term_filter: TermFilter,
    role: Arc<RoleProfile>,
}

pub type SearchMatch<'a> = (Relevance, Serial, &'a BotId, &'a SearchEntry);

impl RoleIndex {
    pub fn rarity(&self) -> &RarityIndex {
        &self.rarity
    }

    pub fn replace_bot(&mut self, former_bot: Option<&Bot>, bot: Option<&Bot>) {
        if former_bot.map(Bot::get_role_text) != bot.map(Bot::get_role_text) {
            self.replace_profile(former_bot, bot);
        } else if former_bot.map(Bot::get_search_position) == bot.map(Bot::get_search_position) {
            return;
        }
        let build_key = |bot: &Bot| (bot.serial, bot.id.clone());
        if let Some(former) =
            former_bot.filter(|former_bot| Some(former_bot.serial) != bot.map(|bot| bot.serial))
        {
            self.search_entries.remove(&build_key(former));
        }
        if let Some(bot) = bot {
            let role = self.profiles[&bot.id].clone();
            let entry = SearchEntry {
                topmost_ancestor_id: bot.get_topmost_ancestor().clone(),
                level: bot.get_level(),
                is_generated_lead: bot.origin == Origin::Lead,
                term_filter: TermFilter::from_profile(&role),
                role,
            };
            self.search_entries.insert(build_key(bot), entry);
        }
    }

    fn replace_profile(&mut self, former_record: Option<&Bot>, bot: Option<&Bot>) {
        if let Some((id, profile)) =
            former_record.and_then(|former_bot| self.profiles.remove_with_key(&former_bot.id))
        {
            for bucket in profile.list_index_buckets() {
                self.buckets.remove(&(bucket, id.clone()));
            }
            self.rarity.remove_role(&profile);
        }
        if let Some(bot) = bot {
            let profile = RoleProfile::from_text(bot.get_role_text());
            for bucket in profile.list_index_buckets() {
                self.buckets.insert((bucket, bot.id.clone()));
            }
            self.rarity.add_role(&profile);
            self.profiles.insert(bot.id.clone(), Arc::new(profile));
        }
    }

    /// Returns the bots that match `query`, among `candidates` or, if that is `None`, among all
    /// bots.
    pub fn search(
        &self,
        query: &Query,
        candidates: Option<Vec<&Bot>>,
    ) -> impl Iterator<Item = SearchMatch<'_>> {
        let all_entries = candidates.is_none().then(|| self.search_entries.iter());
        let get_entry = |bot: &Bot| {
            self.search_entries
                .get_key_value(&(bot.serial, bot.id.clone()))
        };
        let candidate_entries: Vec<_> = candidates
            .into_iter()
            .flatten()
            .filter_map(get_entry)
            .collect();
        let entries = all_entries.into_iter().flatten().chain(candidate_entries);
        entries.filter_map(|((serial, id), entry)| {
            let relevance =
                query.get_relevance(&entry.term_filter, &entry.role, entry.is_generated_lead)?;
            Some((relevance, *serial, id, entry))
        })
    }

    fn list_candidates(&self, role: &RoleProfile) -> impl Iterator<Item = &BotId> {
        role.get_buckets()
            .flat_map(|bucket| self.list_bucket(bucket))
    }

    fn list_bucket(&self, bucket: Bucket) -> impl Iterator<Item = &BotId> {
        let entries = self.buckets.range((bucket, BotId::from(""))..);
        let entries = entries.take_while(move |(entry_bucket, _)| *entry_bucket == bucket);
        entries.map(|(_, id)| id)
    }
}

impl Bot {
    /// Returns the fields of the bot's `SearchEntry` that do not derive from its role.
    fn get_search_position(&self) -> (Serial, &BotId, u32, Origin) {
        (
            self.serial,
            self.get_topmost_ancestor(),
            self.get_level(),
            self.origin,
        )
    }

    pub(crate) fn get_role_text(&self) -> RoleText<'_> {
        RoleText {
            name: self.get_name(),
            label: &self.profile.label,
            role: &self.profile.role,
            prompt: &self.profile.prompt,
            tools: &self.recent_tools,
            model_domain: self.model_domain,
        }
    }
}

impl Roster {
    pub(crate) fn get_role_profile(&self, bot: &Bot) -> &RoleProfile {
        &self.roles.profiles[&bot.id]
    }

    /// Returns the bots of the project `key`, in any position, ordered by id.
    pub(crate) fn list_project_bots(&self, key: &GroupKey) -> impl Iterator<Item = &Bot> + use<'_> {
        self.roles
            .list_bucket(key.to_bucket())
            .map(|id| self.expect_bot(id))
    }

    /// Returns every bot with `role`, in any position, oldest first. If `role` belongs to a bot,
    /// the result includes that bot.
    pub(crate) fn find_by_role(&self, role: &RoleProfile) -> Vec<&Bot> {
        self.filter_same_role(role, self.roles.list_candidates(role))
    }

    fn filter_same_role<'a>(
        &self,
        role: &RoleProfile,
        candidates: impl Iterator<Item = &'a BotId>,
    ) -> Vec<&Bot> {
        let matching_ids = candidates.filter(|id| is_same_role(role, &self.roles.profiles[*id]));
        let mut bots: Vec<&Bot> = matching_ids.map(|id| self.expect_bot(id)).collect();
        bots.sort_unstable_by_key(|bot| bot.serial);
        bots.dedup_by_key(|bot| bot.serial);
        bots
    }
}

impl RosterTransaction<'_> {
    /// Returns [`Roster::find_by_role`] for the role of `bot`, and charges the search to the work
    /// meter.
    pub(crate) fn find_duplicates(&self, bot: &Bot) -> Vec<&Bot> {
        let role = self.get_role_profile(bot);
        let candidates = self.roles.list_candidates(role);
        self.filter_same_role(role, candidates.inspect(|_| self.work.charge(4)))
    }
}
