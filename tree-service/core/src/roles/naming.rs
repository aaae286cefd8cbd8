//! Chooses the topic after which the lead of a cluster of similar bots is named.

use std::collections::BTreeMap;

use super::{
    domain::Domain,
    features::FeatureKey,
    group::{GroupKey, Topic},
    profile::{RoleProfile, is_topic},
    rarity::RarityIndex,
    text::RoleText,
    tokenizer::{self, Word},
    vocabulary::WordKind,
};

/// How well a word from each source names a group, relative to a word of a member's name.
const SUBDOMAIN_FACTOR: f32 = 0.8;
const ROLE_FACTOR: f32 = 0.4;
const JOB_TITLE_FACTOR: f32 = 0.3;

pub struct RankedTopic {
    pub key: GroupKey,
    /// Whether at least two members, and at least half of them, have the topic.
    pub is_shared: bool,
    score: f32,
}

/// Returns the topics of `members`, best first: those that many members and few other bots have. A
/// domain's label is left for the domain's lead.
pub fn rank_topics(members: &[(RoleText, &RoleProfile)], rarity: &RarityIndex) -> Vec<RankedTopic> {
    let mut candidates = BTreeMap::<Topic, (f32, Topic)>::new();
    for (factor, topic) in members
        .iter()
        .flat_map(|(text, profile)| list_topics(text, profile))
    {
        let candidate = candidates
            .entry(topic.clone())
            .or_insert((factor, topic.clone()));
        candidate.0 = candidate.0.max(factor);
        // "SEO" in a role is a better spelling than "seo" in a name.
        if topic.count_capitals() > candidate.1.count_capitals() {
            candidate.1 = topic;
        }
    }
    let count_members = |key: FeatureKey| {
        members
            .iter()
            .filter(|(_, role)| role.features.get(key).is_some())
            .count()
    };
    let mut topics: Vec<RankedTopic> = candidates
        .into_values()
        .map(|(factor, topic)| {
            let feature_key = topic.get_feature_key();
            let member_count = count_members(feature_key);
            RankedTopic {
                key: GroupKey::Word(topic),
                is_shared: member_count >= 2 && 2 * member_count >= members.len(),
                score: factor * member_count.pow(2) as f32 * rarity.get_weight(feature_key),
            }
        })
        .filter(|topic| Domain::from_id(topic.key.get_label()).is_none())
        .collect();
    topics.sort_by(|a, b| {
        b.is_shared
            .cmp(&a.is_shared)
            .then(b.score.total_cmp(&a.score))
    });
    topics
}

/// Returns the topics of one bot, each with its factor. Of its role, only acronyms, names such as
/// "GraphQL" and the nouns of a domain count, because any other word may be filler.
fn list_topics(text: &RoleText, profile: &RoleProfile) -> Vec<(f32, Topic)> {
    let (name, role) = (
        tokenizer::tokenize_name(text.name),
        tokenizer::tokenize_prose(text.role),
    );
    let has_inner_capital = |word: &Word| word.text.chars().skip(1).any(char::is_uppercase);
    let is_role_topic = |word: &&Word| {
        let is_listed_form = word.text.eq_ignore_ascii_case(&word.stem);
        has_inner_capital(word) || (matches!(word.kind, WordKind::Domain(_)) && is_listed_form)
    };
    let name_words = name.iter().map(|word| (1.0, word));
    let role_words = role
        .iter()
        .filter(is_role_topic)
        .map(|word| (ROLE_FACTOR, word));
    let words = name_words
        .chain(role_words)
        .filter(|(_, word)| is_topic(word));
    let word_topics = words.map(|(factor, word): (f32, &Word)| {
        let factor = if word.has_job_suffix() {
            factor.min(JOB_TITLE_FACTOR)
        } else {
            factor
        };
        (factor, Topic::from_word(word))
    });
    let subdomain_topics = profile.keys().iter().filter_map(|key| match key {
        GroupKey::Word(topic) if key.is_subdomain() => Some((SUBDOMAIN_FACTOR, topic.clone())),
        _ => None,
    });
    word_topics.chain(subdomain_topics).collect()
}
