//! Weighs words by how rare they are in one roster, and compares roles by those weights.

use imbl::OrdMap;

use super::{
    features::{Feature, FeatureKey},
    profile::RoleProfile,
};

/// The number of a roster's bots that have each feature. It depends only on the set of roles, not on
/// the order in which they were added and removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RarityIndex {
    bot_counts: OrdMap<FeatureKey, u32>,
    total_bot_count: u32,
    total_length: u64,
}

impl RarityIndex {
    pub fn add_role(&mut self, role: &RoleProfile) {
        self.total_bot_count += 1;
        self.total_length += u64::from(role.features.length);
        for feature in role.features.iter() {
            *self.bot_counts.entry(feature.get_key()).or_default() += 1;
        }
    }

    pub fn remove_role(&mut self, role: &RoleProfile) {
        self.total_bot_count -= 1;
        self.total_length -= u64::from(role.features.length);
        for key in role.features.iter().map(Feature::get_key) {
            match self.bot_counts[&key] {
                1 => self.bot_counts.remove(&key),
                bot_count => self.bot_counts.insert(key, bot_count - 1),
            };
        }
    }

    /// Returns the inverse document frequency of `key`, as BM25 defines it. It is always positive.
    pub(super) fn get_weight(&self, key: FeatureKey) -> f32 {
        let bot_count = self.bot_counts.get(&key).copied().unwrap_or(0);
        let other_count = self.total_bot_count - bot_count;
        ((other_count as f32 + 0.5) / (bot_count as f32 + 0.5)).ln_1p()
    }

    pub(super) fn get_average_length(&self) -> f32 {
        self.total_length.max(1) as f32 / self.total_bot_count.max(1) as f32
    }
}

/// One role's TF-IDF vector, for comparison with many roles.
pub struct RoleVector {
    /// Each feature's key and its term frequency times its squared weight, scaled so that a
    /// similarity is about 1 for an equal role.
    entries: Vec<(FeatureKey, f32)>,
}

impl RoleVector {
    pub fn new(role: &RoleProfile, rarity: &RarityIndex) -> Self {
        let (mut entries, mut weighted_norm_squared) = (Vec::new(), 0.0);
        for feature in role.features.iter() {
            let (key, frequency) = (feature.get_key(), get_frequency(feature));
            let value = frequency * rarity.get_weight(key).powi(2);
            weighted_norm_squared += frequency * value;
            entries.push((key, value));
        }
        let scale = compute_unweighted_norm(role) / weighted_norm_squared;
        entries.iter_mut().for_each(|(_, value)| *value *= scale);
        Self { entries }
    }

    /// Approximates the cosine similarity with `other`. It assumes that both roles have the same
    /// average weight, so it needs no look-up for `other`. It is 0 only if they share no feature.
    pub fn get_similarity(&self, other: &RoleProfile) -> f32 {
        let products = self
            .entries
            .iter()
            .filter_map(|(key, value)| Some(value * get_frequency(other.features.get(*key)?)));
        match products.reduce(|sum, product| sum + product) {
            Some(dot_product) => dot_product / compute_unweighted_norm(other),
            None => 0.0,
        }
    }
}

/// Returns a term frequency that grows sublinearly with the feature's count.
fn get_frequency(feature: Feature) -> f32 {
    f32::from(feature.get_count()).sqrt()
}

fn compute_unweighted_norm(role: &RoleProfile) -> f32 {
    let counts = role
        .features
        .iter()
        .map(|feature| f32::from(feature.get_count()));
    counts.sum::<f32>().sqrt()
}
