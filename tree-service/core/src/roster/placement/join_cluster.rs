//! Moves a bot into the existing cluster whose members are most similar to it.

use copse_core::Result;

use super::cluster::{MIN_SIMILARITY, compute_mean};
use crate::{
    roles::{GroupKey, RoleVector},
    roster::state::{Bot, BotId, EVALUATION_COST, LeadGroup, Origin, RosterTransaction},
};

/// The maximum number of clusters that one search compares a bot with. A domain's lead has at most
/// 72 under the default limits.
const MAX_COMPARED_CLUSTERS: usize = 80;
/// The number of a cluster's newest members that represent it.
pub const MAX_COMPARED_MEMBERS: usize = 8;
/// The number of a lead's newest children that are searched for clusters.
const MAX_SEARCHED_CHILDREN: usize = 256;
/// Lowers a cluster's score for each member, so that weak matches do not accumulate in it.
const PENALTY_PER_MEMBER: f32 = 0.005;

struct RankedCluster {
    lead: BotId,
    /// The average similarity of the bot to the members. It is 0 if they share no word.
    similarity: f32,
    score: f32,
}

impl RosterTransaction<'_> {
    /// Moves `id` into the branch of `lead`: into a similar cluster, else under `lead`, else into any
    /// of its clusters. Returns whether it succeeded.
    pub(super) fn join_group(
        &mut self,
        id: &BotId,
        lead: &BotId,
        group: &LeadGroup,
    ) -> Result<bool> {
        let mut clusters = self.rank_clusters(id, self.list_nested_clusters(lead));
        if self.join_best_cluster(id, &clusters)? || self.join_level(id, lead)? {
            return Ok(true);
        }
        // The bots of an area have nothing else in common.
        if matches!(group.key, GroupKey::Area(_)) {
            clusters.retain(|cluster| cluster.similarity > 0.0);
        }
        self.join_first_cluster(id, &clusters)
    }

    /// Moves `id` into the most similar cluster in the tree of `root`, if that is similar enough.
    pub(super) fn join_similar_cluster(&mut self, id: &BotId, root: &BotId) -> Result<bool> {
        let clusters = self.rank_clusters(id, self.list_open_clusters(id, root));
        self.join_best_cluster(id, &clusters)
    }

    /// Moves `id` into any cluster in the tree of `root` with which it shares a word.
    pub(super) fn join_related_cluster(&mut self, id: &BotId, root: &BotId) -> Result<bool> {
        let mut clusters = self.rank_clusters(id, self.list_open_clusters(id, root));
        clusters.retain(|cluster| cluster.similarity > 0.0);
        self.join_first_cluster(id, &clusters)
    }

    fn join_best_cluster(&mut self, id: &BotId, clusters: &[RankedCluster]) -> Result<bool> {
        match clusters
            .first()
            .filter(|cluster| cluster.score >= MIN_SIMILARITY)
        {
            Some(cluster) => self.join_level(id, &cluster.lead),
            None => Ok(false),
        }
    }

    fn join_first_cluster(&mut self, id: &BotId, clusters: &[RankedCluster]) -> Result<bool> {
        for cluster in clusters {
            if self.join_level(id, &cluster.lead)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the cluster leads under `lead`, and those nested in them.
    fn list_nested_clusters(&self, lead: &BotId) -> Vec<&Bot> {
        let mut clusters = Vec::new();
        if self.index().cluster_leads.is_empty() {
            return clusters;
        }
        let (mut parent, mut visited_count) = (Some(lead), 0);
        while let Some(id) = parent.filter(|_| clusters.len() < MAX_COMPARED_CLUSTERS) {
            let children = self.list_newest_children(id, MAX_SEARCHED_CHILDREN);
            clusters.extend(children.into_iter().filter(|bot| bot.is_cluster_lead()));
            parent = clusters
                .get(visited_count)
                .copied()
                .map(|bot: &Bot| &bot.id);
            visited_count += 1;
        }
        clusters.truncate(MAX_COMPARED_CLUSTERS);
        clusters
    }

    /// Returns those of the newest clusters in the tree of `root` whose ancestors all admit the bot
    /// `id`. A domain's generated lead also admits a bot whose name implies no other domain.
    fn list_open_clusters(&self, id: &BotId, root: &BotId) -> Vec<&Bot> {
        let bot = self.expect_bot(id);
        let (role, groups) = (self.get_role_profile(bot), self.list_groups(bot));
        let admits_bot = |ancestor: &Bot| match self.get_led_group(ancestor) {
            _ if ancestor.is_root() => true,
            None | Some(GroupKey::Area(_)) => true,
            Some(GroupKey::Domain(_))
                if ancestor.origin == Origin::Lead && !role.is_domain_in_name() =>
            {
                true
            }
            Some(key) => groups.contains(&key),
        };
        let ids = self
            .index()
            .cluster_leads
            .iter_ids()
            .rev()
            .take(MAX_COMPARED_CLUSTERS);
        ids.map(|id| self.expect_bot(id))
            .inspect(|_| self.work.charge(4))
            .filter(|lead| lead.get_root() == Some(root) && !lead.is_root())
            .filter(|lead| self.iter_self_and_ancestors(lead).all(&admits_bot))
            .collect()
    }

    /// Scores the clusters of `leads` for the bot `id`, and returns them best first.
    fn rank_clusters(&self, id: &BotId, leads: Vec<&Bot>) -> Vec<RankedCluster> {
        let role = self.get_role_profile(self.expect_bot(id));
        if leads.is_empty() || role.is_executive() {
            return Vec::new();
        }
        self.work.charge(EVALUATION_COST);
        let vector = RoleVector::new(role, self.roles().rarity());
        let clusters = leads.into_iter().map(|lead| {
            let mut members = self.list_newest_children(&lead.id, MAX_COMPARED_MEMBERS);
            members.retain(|member| member.lead.is_none());
            self.work.charge(2 * members.len());
            let roles = members.iter().map(|member| self.get_role_profile(member));
            let similarity = compute_mean(roles.map(|role| vector.get_similarity(role)));
            RankedCluster {
                lead: lead.id.clone(),
                similarity,
                score: similarity - PENALTY_PER_MEMBER * members.len() as f32,
            }
        });
        let mut clusters: Vec<_> = clusters.collect();
        clusters.sort_by(|a, b| b.score.total_cmp(&a.score));
        clusters
    }

    pub(super) fn list_newest_children(&self, parent: &BotId, max_count: usize) -> Vec<&Bot> {
        let child_set = self.index().get_child_set(parent).into_iter();
        let ids = child_set
            .flat_map(|ids| ids.iter_ids().rev())
            .take(max_count);
        ids.map(|id| self.expect_bot(id))
            .inspect(|_| self.work.charge(1))
            .collect()
    }
}
