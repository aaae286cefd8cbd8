//! Decides whether two roles are equivalent. A false positive prevents the creation of a requested
//! bot, while a false negative only leaves a duplicate, so uncertain cases are not equivalent.

use super::{
    group::GroupKey,
    identity::RoleIdentity,
    profile::RoleProfile,
    tokenizer::{Term, hash_term},
};

/// The minimum number of description words needed to match roles that have different names.
const MIN_DESCRIPTION_WORDS: usize = 4;

/// A hash bucket for finding candidates. Equivalent profiles share at least one bucket.
pub type Bucket = u64;

pub fn is_same_role(a: &RoleProfile, b: &RoleProfile) -> bool {
    let (x, y) = (&a.identity, &b.identity);
    let are_different = |x: Option<Term>, y: Option<Term>| x.zip(y).is_some_and(|(x, y)| x != y);
    if are_different(x.label, y.label) || are_different(x.prompt, y.prompt) {
        return false;
    }
    let min_word_count = x.description.len().min(y.description.len());
    if x.name == y.name {
        return min_word_count == 0
            || x.count_added_words(y)
                .is_some_and(|added_count| added_count <= min_word_count);
    }
    // A shared description does not make "Frontend Dev" equivalent to "Backend Dev", even if it
    // mentions both. The `name_stems` of `x` must be a subset or superset of those of `y`.
    let contains_name = |x: &RoleIdentity, y: &RoleIdentity| {
        y.name_stems.iter().all(|stem| x.name_stems.contains(stem))
    };
    x.name_qualifiers == y.name_qualifiers
        && (contains_name(x, y) || contains_name(y, x))
        && x.name_stems.iter().all(|stem| b.has_term(stem))
        && y.name_stems.iter().all(|stem| a.has_term(stem))
        && min_word_count >= MIN_DESCRIPTION_WORDS
        && a.domain().is_some()
        && a.domain() == b.domain()
        && a.get_projects() == b.get_projects()
        && a.has_lead_name() == b.has_lead_name()
        && x.count_added_words(y)
            .is_some_and(|added_count| added_count <= 1)
}

impl GroupKey {
    /// Returns the bucket that lists the bots of this project.
    pub fn to_bucket(&self) -> Bucket {
        hash_term(self)
    }
}

impl RoleProfile {
    /// Returns the buckets under which the role is indexed: those of [`Self::get_buckets`], and one
    /// for each of its projects.
    pub fn list_index_buckets(&self) -> impl Iterator<Item = Bucket> {
        self.get_buckets()
            .chain(self.get_projects().iter().map(GroupKey::to_bucket))
    }

    /// Returns one bucket for the name and two for the description. The description's words are
    /// split into two partitions by hash, so adding one word leaves one partition unchanged.
    pub fn get_buckets(&self) -> impl Iterator<Item = Bucket> {
        let identity = &self.identity;
        let is_comparable =
            self.domain().is_some() && identity.description.len() >= MIN_DESCRIPTION_WORDS;
        let description_buckets = (0..2).filter(move |_| is_comparable).map(move |partition| {
            let words = identity.description.iter().map(|word| word.term);
            let words = words.filter(|term| term % 2 == partition);
            let words = words.fold(0, |sum, term| term.wrapping_add(sum));
            let context = (self.domain(), self.get_projects(), identity.name_qualifiers);
            hash_term((partition, words, context))
        });
        description_buckets.chain([identity.name])
    }
}
