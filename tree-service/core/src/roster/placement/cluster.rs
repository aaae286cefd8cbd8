//! Clustering: moves the most similar bots of a full level under a new lead.

use copse_core::Result;
use smol_str::format_smolstr;

use super::{join_cluster::MAX_COMPARED_MEMBERS, regroup::Grouping};
use crate::{
    roles::{GroupKey, RoleVector, rank_topics},
    roster::state::{Bot, BotId, EVALUATION_COST, LeadGroup, RosterTransaction},
};

/// The average similarity above which bots belong in one cluster.
pub const MIN_SIMILARITY: f32 = 0.06;
/// A bot joins a new cluster only if its similarity to it is at least this fraction of its
/// similarity to the remaining bots.
const MIN_RELATIVE_SIMILARITY: f32 = 0.6;
/// The number of a level's newest bots that are compared pairwise.
const MAX_CLUSTERED_BOTS: usize = 32;

impl RosterTransaction<'_> {
    /// Frees capacity under the full `parent` by forming a cluster, then places the new bot, which is
    /// the last of `level_ids`. Returns false and changes nothing if no two bots are more similar
    /// than `min_similarity`. That limit does not apply under a lead whose group relates them all.
    pub(super) fn cluster_and_place(
        &mut self,
        level_ids: &[BotId],
        parent: &BotId,
        min_similarity: f32,
    ) -> Result<bool> {
        let Some((grouping, lead_parent)) = self.plan_cluster(level_ids, parent, min_similarity)
        else {
            return Ok(false);
        };
        let lead = self.apply_grouping(&grouping, &lead_parent)?;
        self.cx
            .log_debug(|| format!("clustered the full level of {parent} under lead {lead}"));
        let new_bot = &level_ids[level_ids.len() - 1];
        let is_placed = self.expect_bot(new_bot).get_parent().is_some();
        Ok(is_placed || self.move_under_parent(new_bot, parent).is_ok())
    }

    /// Returns a new cluster, and the parent of its lead.
    fn plan_cluster(
        &self,
        level_ids: &[BotId],
        parent: &BotId,
        min_similarity: f32,
    ) -> Option<(Grouping, BotId)> {
        let parent = self.expect_bot(parent);
        // A cluster splits into two siblings while there is capacity, which keeps the tree shallow.
        let grandparent = parent.get_parent().map(|id| self.expect_bot(id));
        let split_parent =
            grandparent.filter(|bot| parent.is_cluster_lead() && self.has_capacity(bot));
        let lead_parent = split_parent.unwrap_or(parent);
        let lead_level = lead_parent.get_level() + 1;
        if lead_level >= self.settings().max_depth || !self.can_create_bot() {
            return None;
        }
        let parent_group = parent.lead.as_ref().filter(|_| !parent.is_root());
        let related_group = parent_group.filter(|group| !matches!(group.key, GroupKey::Area(_)));

        let newest_ids = &level_ids[level_ids.len().saturating_sub(MAX_CLUSTERED_BOTS)..];
        let mut bots: Vec<&Bot> = newest_ids.iter().map(|id| self.expect_bot(id)).collect();
        bots.retain(|bot| self.can_regroup(bot, lead_level));
        // Leads are nested only as a last resort, because that deepens their whole branches.
        let worker_count = bots.iter().filter(|bot| bot.lead.is_none()).count();
        if worker_count >= 2 || related_group.is_none() {
            bots.retain(|bot| bot.lead.is_none());
        }
        let min_similarity = related_group.is_none().then_some(min_similarity);
        let max_size = level_ids.len().saturating_sub(2).max(2);
        let (mut members, other_bots) = self.find_cluster(&bots, min_similarity, max_size)?;

        // After a split, the existing lead keeps the half that its name describes better.
        if let Some(group) =
            parent_group.filter(|_| split_parent.is_some() && other_bots.len() >= 2)
        {
            let count_mentions = |bots: &[&Bot]| {
                bots.iter()
                    .filter(|bot| self.get_role_profile(bot).mentions_topic(&group.key))
                    .count()
            };
            if count_mentions(&members) > count_mentions(&other_bots) {
                members = other_bots;
            }
        }
        let group = self.name_cluster(&members, parent_group)?;
        let members = members.iter().map(|bot| bot.id.clone()).collect();
        Some((Grouping::new(group, None, members), lead_parent.id.clone()))
    }

    /// Partitions `bots` into a cluster and the others, each in the given order. The cluster grows
    /// from the most similar pair by average linkage.
    fn find_cluster<'a>(
        &self,
        bots: &[&'a Bot],
        min_similarity: Option<f32>,
        max_size: usize,
    ) -> Option<(Vec<&'a Bot>, Vec<&'a Bot>)> {
        self.work
            .charge(bots.len() * (EVALUATION_COST + 2 * bots.len()));
        let roles: Vec<_> = bots.iter().map(|bot| self.get_role_profile(bot)).collect();
        let rows = roles.iter().map(|role| {
            let vector = RoleVector::new(role, self.roles().rarity());
            roles
                .iter()
                .map(|other| vector.get_similarity(other))
                .collect()
        });
        let matrix: Vec<Vec<f32>> = rows.collect();
        let get_linkage = |index: usize, indexes: &[usize]| {
            let others = indexes.iter().filter(|other| **other != index);
            let similarities =
                others.map(|&other| matrix[index][other].midpoint(matrix[other][index]));
            compute_mean(similarities)
        };
        let pairs =
            (0..bots.len()).flat_map(|a| (0..a).map(move |b| (get_linkage(a, &[b]), [a, b])));
        let (similarity, pair) = pairs.max_by(|a, b| a.0.total_cmp(&b.0))?;
        if min_similarity.is_some_and(|min_similarity| similarity <= min_similarity) {
            return None;
        }
        let mut cluster = pair.to_vec();
        let mut others: Vec<usize> = (0..bots.len())
            .filter(|index| !pair.contains(index))
            .collect();
        while cluster.len() < max_size {
            let linkages = others
                .iter()
                .map(|&index| (get_linkage(index, &cluster), index));
            let Some((linkage, index)) = linkages.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                break;
            };
            if linkage < MIN_SIMILARITY.max(MIN_RELATIVE_SIMILARITY * get_linkage(index, &others)) {
                break;
            }
            cluster.push(index);
            others.retain(|other| *other != index);
        }
        cluster.sort_unstable();
        let to_bots = |indexes: Vec<usize>| indexes.into_iter().map(|index| bots[index]).collect();
        Some((to_bots(cluster), to_bots(others)))
    }

    /// Names a cluster after the best topic that its members share and no lead is named for, or else
    /// after its two best topics, or else after `parent_group`.
    fn name_cluster(
        &self,
        members: &[&Bot],
        parent_group: Option<&LeadGroup>,
    ) -> Option<LeadGroup> {
        // A lead's own text only repeats names, so its members represent it.
        let described_bots = members.iter().flat_map(|&bot| {
            let children = self.list_newest_children(&bot.id, MAX_COMPARED_MEMBERS);
            if bot.lead.is_some() && !children.is_empty() {
                children
            } else {
                vec![bot]
            }
        });
        let members: Vec<&Bot> = described_bots.take(MAX_CLUSTERED_BOTS).collect();
        self.work.charge(10 * EVALUATION_COST * members.len());
        let roles = members
            .iter()
            .map(|bot| (bot.get_role_text(), self.get_role_profile(bot)));
        let topics = rank_topics(&roles.collect::<Vec<_>>(), self.roles().rarity());
        let shared_topics = topics.iter().filter(|topic| topic.is_shared);
        let single_groups = shared_topics.map(|topic| LeadGroup::from(topic.key.clone()));
        let best_group = topics
            .first()
            .map(|topic| LeadGroup::from(topic.key.clone()));
        let paired_group = best_group.clone().and_then(|group| {
            // Two forms of one word, such as "Test" and "Testing", would be redundant.
            let is_distinct = |label: &&str| !label.chars().take(4).eq(group.label.chars().take(4));
            let label = topics
                .iter()
                .map(|topic| topic.key.get_label())
                .find(is_distinct)?;
            Some(LeadGroup {
                label: format_smolstr!("{} and {label}", group.label),
                ..group
            })
        });
        let mut groups = single_groups.chain(paired_group);
        let group = groups
            .find(|group| self.find_by_name(&group.format_name()).is_none())
            .or(best_group)
            .or_else(|| Some(LeadGroup::from(GroupKey::from_label(&parent_group?.label))))?;
        Some(LeadGroup {
            is_cluster: true,
            ..group
        })
    }
}

/// Returns the mean of `values`, or 0 if there are none.
pub(super) fn compute_mean(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) = values.fold((0.0, 0_u16), |(sum, count), value| (sum + value, count + 1));
    sum / f32::from(count.max(1))
}
