//! Ranks roles by relevance to a search query.

use std::cmp::Reverse;

use copse_core::case_fold::fold_case;

use super::{
    domain::Domain,
    equivalence::is_same_role,
    features::{FeatureKey, build_stem_key, hash_form},
    profile::RoleProfile,
    rarity::RarityIndex,
    text::RoleText,
    tokenizer::{is_word_char, tokenize_prose},
};

/// BM25's `k1`: how slowly repetitions of a word stop adding to a score.
const SATURATION: f32 = 1.2;
/// BM25's `b`: how much a long role lowers a score, from 0 to 1.
const LENGTH_NORMALIZATION: f32 = 0.5;
/// The weight of a shared subdomain, relative to that of a shared stem.
const SUBDOMAIN_FACTOR: f32 = 0.5;
/// The factor for a word that matches in form as well as in stem.
const EXACT_FORM_FACTOR: f32 = 1.4;
/// The factor for a generated lead, whose role only repeats the names of its members.
const GENERATED_LEAD_FACTOR: f32 = 0.4;

/// How a role matches a query. Variants are ordered from most to least relevant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    SameRole,
    InName,
    InRole,
    SharedWords,
    SameDomain,
    /// The query is empty.
    EmptyQuery,
}

/// A match's tier, and then the bits of its BM25 score, which sort like the score because it is not
/// negative. The most relevant match is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relevance(Tier, Reverse<u32>);

impl Relevance {
    fn new(tier: Tier, score: f32) -> Self {
        Self(tier, Reverse(score.to_bits()))
    }
}

/// A compact summary of a profile that suffices to evaluate most queries, so that a search over all
/// bots does not have to dereference each profile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TermFilter {
    /// A Bloom filter with one bit per term. Several terms may share a bit.
    term_bits: [u64; 4],
    domain: Option<Domain>,
}

impl TermFilter {
    pub fn from_profile(role: &RoleProfile) -> Self {
        let mut term_bits = [0; 4];
        for feature in role.features.iter() {
            let term = feature.get_key() >> 32;
            term_bits[(term / 64 % 4) as usize] |= 1 << (term % 64);
        }
        let domain = role.domain();
        Self { term_bits, domain }
    }

    fn may_intersect(&self, other: &Self) -> bool {
        self.term_bits
            .iter()
            .zip(other.term_bits)
            .any(|(a, b)| a & b != 0)
    }
}

/// A stem or a subdomain of a query.
struct QueryTerm {
    key: FeatureKey,
    weight: f32,
    /// The word's [`hash_form`], or `None` for a subdomain.
    form: Option<u32>,
}

/// A parsed search query. It may be a name or a description, so it is profiled as both.
pub struct Query {
    phrase: String,
    name_profile: RoleProfile,
    domain: Option<Domain>,
    terms: Vec<QueryTerm>,
    average_length: f32,
    /// `None` if `phrase` could match a profile that shares no term with the query.
    term_filter: Option<TermFilter>,
}

impl Query {
    pub fn new(query: &str, rarity: &RarityIndex) -> Self {
        let name = RoleText {
            name: query,
            ..RoleText::default()
        };
        let role = RoleText {
            role: query,
            ..RoleText::default()
        };
        let (phrase, role_profile) = (fold_case(query), RoleProfile::from_text(role));
        let words = tokenize_prose(query);
        let terms = role_profile.features.iter().map(|feature| {
            let key = feature.get_key();
            let factor = if feature.is_subdomain() {
                SUBDOMAIN_FACTOR
            } else {
                1.0
            };
            let word = words
                .iter()
                .find(|word| build_stem_key(word.to_term()) == key);
            QueryTerm {
                key,
                weight: factor * rarity.get_weight(key),
                form: word.map(hash_form),
            }
        });
        let terms: Vec<_> = terms.collect();
        let requires_term_match = phrase.is_ascii() && !terms.is_empty();
        Self {
            term_filter: requires_term_match.then(|| TermFilter::from_profile(&role_profile)),
            phrase,
            name_profile: RoleProfile::from_text(name),
            domain: role_profile.domain(),
            terms,
            average_length: rarity.get_average_length(),
        }
    }

    pub fn get_relevance(
        &self,
        term_filter: &TermFilter,
        role: &RoleProfile,
        is_generated_lead: bool,
    ) -> Option<Relevance> {
        let domain_match = (term_filter.domain.is_some() && term_filter.domain == self.domain)
            .then_some(Relevance::new(Tier::SameDomain, 0.0));
        if self
            .term_filter
            .is_some_and(|query_filter| !query_filter.may_intersect(term_filter))
        {
            return domain_match;
        }
        if self.phrase.is_empty() {
            return Some(Relevance::new(Tier::EmptyQuery, 0.0));
        }
        let (score, has_all_stems) = self.compute_score(role);
        if score == 0.0 && self.term_filter.is_some() {
            return domain_match;
        }
        // An ASCII `phrase` can match only if all stems match, and stem lookup is much faster than
        // substring search.
        let is_in_name = (has_all_stems || !self.phrase.is_ascii())
            .then(|| find_phrase(&role.folded_text, &self.phrase))
            .flatten()
            .map(|offset| !role.folded_text[..offset].contains('\n'));
        let tier = match is_in_name {
            _ if is_same_role(&self.name_profile, role) => Tier::SameRole,
            Some(true) => Tier::InName,
            Some(false) if !is_generated_lead => Tier::InRole,
            None if score == 0.0 => return domain_match,
            _ => Tier::SharedWords,
        };
        let factor = if is_generated_lead {
            GENERATED_LEAD_FACTOR
        } else {
            1.0
        };
        Some(Relevance::new(tier, factor * score))
    }

    /// Returns the BM25 score of `role`, and whether it has every stem of the query.
    fn compute_score(&self, role: &RoleProfile) -> (f32, bool) {
        let relative_length = role.features.length as f32 / self.average_length;
        let damping = SATURATION * (1.0 + LENGTH_NORMALIZATION * (relative_length - 1.0));
        let (mut score, mut has_all_stems) = (0.0, true);
        for term in &self.terms {
            let Some(feature) = role.features.get(term.key) else {
                has_all_stems &= term.form.is_none();
                continue;
            };
            let is_exact = term.form.is_some_and(|form| role.features.has_form(form));
            let factor = if is_exact { EXACT_FORM_FACTOR } else { 1.0 };
            let count = f32::from(feature.get_count());
            score += factor * term.weight * count / (count + damping);
        }
        (score, has_all_stems)
    }
}

/// Returns the offset of the first match of `phrase` in `text` at word boundaries: "repo" does not
/// match "report".
fn find_phrase(text: &str, phrase: &str) -> Option<usize> {
    let mut match_offsets = text.match_indices(phrase).map(|(offset, _)| offset);
    match_offsets.find(|&offset| {
        let (prefix, suffix) = (&text[..offset], &text[offset + phrase.len()..]);
        let is_inside_word = (prefix.ends_with(is_word_char) && phrase.starts_with(is_word_char))
            || (phrase.ends_with(is_word_char) && suffix.starts_with(is_word_char));
        !is_inside_word
    })
}
