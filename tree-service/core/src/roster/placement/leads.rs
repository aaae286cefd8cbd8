//! Finds, marks and creates leads: the bots that coordinate a group.

use std::iter;

use copse_core::Result;
use smol_str::{SmolStr, format_smolstr};

use crate::{
    roles::{GroupKey, RoleProfile},
    roster::state::{
        ArchiveReason, Bot, BotId, LeadGroup, Origin, ParentlessPosition, Profile, Roster,
        RosterTransaction,
    },
};

/// The maximum number of member names in the role of a generated lead.
const MAX_MEMBERS_IN_ROLE: usize = 8;

impl LeadGroup {
    /// Returns the name of a generated lead for this group.
    pub fn format_name(&self) -> SmolStr {
        let suffix = " Lead";
        let max_label_chars = Profile::MAX_NAME_CHARS - suffix.len();
        let label: String = self.label.chars().take(max_label_chars).collect();
        format_smolstr!("{}{suffix}", label.trim_end())
    }

    fn format_role(&self, members: &[SmolStr]) -> SmolStr {
        let examples = members[..members.len().min(MAX_MEMBERS_IN_ROLE)].join(", ");
        let label = &self.label;
        format_smolstr!("Lead of the {label} group: coordinates bots such as {examples}")
    }
}

/// The reason why a bot qualifies as a group's lead, in descending order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LeadQualification {
    Marked,
    NamedForGroup,
    HasChildren,
    NamedAsLead,
}

impl Roster {
    /// Returns the group in `bot.lead` or, if that is `None`, the group inferred from the bot's
    /// name. Returns `None` for the lead of a cluster, which excludes no bot.
    pub(super) fn get_led_group(&self, bot: &Bot) -> Option<GroupKey> {
        if bot.is_cluster_lead() {
            return None;
        }
        let role = self.get_role_profile(bot);
        let find_named_group = || {
            role.keys()
                .iter()
                .find(|key| role.has_lead_name() && role.is_named_for(key))
        };
        bot.lead
            .as_ref()
            .map(|lead| &lead.key)
            .or_else(find_named_group)
            .cloned()
    }

    /// Returns whether `bot` must not be placed under `lead`: it is an executive, or both are
    /// directors and `lead` is only a member of the group `key`, not named for it.
    pub(super) fn outranks_lead(&self, bot: &Bot, lead: &Bot, key: &GroupKey) -> bool {
        let (role, lead_role) = (self.get_role_profile(bot), self.get_role_profile(lead));
        let is_director =
            |bot: &Bot, role: &RoleProfile| bot.origin != Origin::Lead && role.is_lead_role();
        role.is_executive()
            || (is_director(bot, role)
                && is_director(lead, lead_role)
                && !lead_role.is_named_for(key))
    }

    /// Returns all bots that are marked as leads of `key`, oldest first.
    pub(crate) fn list_leads(&self, key: &GroupKey) -> impl Iterator<Item = &Bot> + use<'_> {
        self.index().list_leads(key).map(|id| self.expect_bot(id))
    }

    /// Returns the bot in `candidates` with the best `LeadQualification` for `group`. Ties are
    /// broken by lowest depth, then by lowest serial.
    pub(crate) fn choose_lead<'a>(
        &self,
        group: &LeadGroup,
        candidates: impl IntoIterator<Item = &'a Bot>,
    ) -> Option<&'a Bot> {
        let subject = group.key.get_subject();
        let bots_named_for_group: Vec<&Bot> = self.find_by_group_name(group).collect();
        let qualified_candidates = candidates.into_iter().filter_map(|bot| {
            let role = self.get_role_profile(bot);
            let is_named_for_group = role.has_subject(subject)
                && (group.key.is_specific() || role.has_lead_name())
                || bots_named_for_group
                    .iter()
                    .any(|named_bot| named_bot.id == bot.id);
            Some((
                self.get_lead_qualification(bot, group, is_named_for_group)?,
                bot,
            ))
        });
        let best_candidate = qualified_candidates
            .min_by_key(|(qualification, bot)| (*qualification, bot.get_level(), bot.serial));
        best_candidate.map(|(_, bot)| bot)
    }

    /// Returns the bots named `<label> Lead` or `<label>`.
    pub(crate) fn find_by_group_name(
        &self,
        group: &LeadGroup,
    ) -> impl Iterator<Item = &Bot> + use<'_> {
        [
            self.find_by_name(&group.format_name()),
            self.find_by_name(&group.label),
        ]
        .into_iter()
        .flatten()
    }

    /// Returns the names of the first `max_children` bots of `members`.
    pub(crate) fn list_member_names(&self, members: &[BotId]) -> Vec<SmolStr> {
        let first_members = members.iter().take(self.settings().max_children as usize);
        first_members
            .map(|id| self.expect_bot(id).get_name().into())
            .collect()
    }

    /// Returns the `LeadQualification` of `bot` for `group`, if any. A bot leads at most one group.
    /// If `group.key` is not specific, only a marked or name-matched bot qualifies.
    fn get_lead_qualification(
        &self,
        bot: &Bot,
        group: &LeadGroup,
        is_named_for_group: bool,
    ) -> Option<LeadQualification> {
        if bot.lead.is_some() || bot.is_root() {
            return bot
                .is_lead_of(&group.key)
                .then_some(LeadQualification::Marked);
        }
        let role = self.get_role_profile(bot);
        if is_named_for_group {
            Some(LeadQualification::NamedForGroup)
        } else if !group.key.is_specific() || !role.has_key(&group.key) {
            None
        } else if self.index().count_children(&bot.id) > 0 {
            Some(LeadQualification::HasChildren)
        } else {
            // An "Audio Director" whose role mentions music does not lead the whole Life domain.
            let is_in_name = role.is_domain_in_name() || !matches!(group.key, GroupKey::Domain(_));
            (role.is_lead_role() && is_in_name).then_some(LeadQualification::NamedAsLead)
        }
    }
}

impl RosterTransaction<'_> {
    /// Returns the leads of the project or domain `key` that are reachable from `branch_root_id`,
    /// in any order. It scans the branch or the group's leads, whichever is smaller, so that a tidy
    /// does not test every lead on every level.
    pub(super) fn find_descendant_leads<'a>(
        &'a self,
        key: &GroupKey,
        branch_root_id: &BotId,
    ) -> Vec<&'a Bot> {
        if !key.is_specific() {
            return Vec::new();
        }
        let check_reachable = |lead: &&Bot| {
            self.work.charge(4);
            self.is_reachable(lead, key, &[], branch_root_id)
        };
        let mut iterator_stack = vec![self.iter_children(branch_root_id)];
        let mut branch = iter::from_fn(|| {
            loop {
                if let Some(bot) = iterator_stack.last_mut()?.next() {
                    if bot
                        .lead
                        .as_ref()
                        .is_none_or(|lead| lead.is_cluster || key.is_shared_outside(&lead.key))
                    {
                        iterator_stack.push(self.iter_children(&bot.id));
                    }
                    return Some(bot);
                }
                iterator_stack.pop();
            }
        });
        let mut leads = Vec::new();
        for _ in self.index().list_leads(key) {
            self.work.charge(2);
            let Some(bot) = branch.next() else {
                return leads;
            };
            leads.extend(Some(bot).filter(|bot| bot.is_lead_of(key) && check_reachable(bot)));
        }
        self.list_leads(key).filter(check_reachable).collect()
    }

    /// Archives `id` if it is a generated lead without members, and then its ancestors likewise.
    pub(crate) fn archive_emptied_leads(&mut self, mut id: BotId) {
        loop {
            let bot = self.expect_bot(&id);
            let is_emptied_lead = bot.origin == Origin::Lead
                && !bot.is_declared()
                && self.count_used_slots(bot) == 0
                && !self.is_in_use(bot);
            let Some(parent) = bot.get_parent().filter(|_| is_emptied_lead).cloned() else {
                return;
            };
            self.archive_bot(&id, ArchiveReason::Replaced);
            id = parent;
        }
    }

    pub(crate) fn mark_lead(&mut self, id: &BotId, group: &LeadGroup) {
        if !self.expect_bot(id).is_lead_of(&group.key) {
            self.update_bot(id, |bot| bot.lead = Some(group.clone()));
        }
    }

    /// Creates a lead for `group`, with a numeric suffix if its name is in use. The lead is left
    /// waiting, so that members can move under it before the caller moves it into the tree.
    pub(crate) fn create_lead(&mut self, group: &LeadGroup, members: &[SmolStr]) -> Result<BotId> {
        let profile = Profile {
            name: self.generate_unique_name(&group.format_name()),
            role: group.format_role(members),
            ..Profile::default()
        };
        let id = self.create_bot(None, profile, Origin::Lead)?;
        self.mark_lead(&id, group);
        self.detach_bot(&id, ParentlessPosition::Waiting);
        self.cx.log_debug(|| format!("created lead {id}"));
        Ok(id)
    }
}
