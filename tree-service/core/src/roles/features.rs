//! `Features`: the weighted terms of one role, which search and clustering compare.

use smol_str::StrExt;

use super::{
    stem::to_singular,
    tokenizer::{Term, Word, hash_term},
};

/// The number of occurrences that a word of a bot's name counts as.
const NAME_WEIGHT: u8 = 3;
const COUNT_MASK: u64 = 0xff;
const SUBDOMAIN_BIT: u64 = 0x100;

/// A stem or a subdomain, with its number of occurrences, in 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feature(u64);

/// Identifies a [`Feature`] across roles.
pub type FeatureKey = u64;

impl Feature {
    pub fn get_key(self) -> FeatureKey {
        self.0 & !COUNT_MASK
    }

    pub fn get_count(self) -> u8 {
        self.0 as u8
    }

    pub fn is_subdomain(self) -> bool {
        self.0 & SUBDOMAIN_BIT != 0
    }
}

pub fn build_stem_key(stem: Term) -> FeatureKey {
    stem & !(COUNT_MASK | SUBDOMAIN_BIT)
}

pub fn build_subdomain_key(subdomain: &str) -> FeatureKey {
    build_stem_key(hash_term(subdomain)) | SUBDOMAIN_BIT
}

/// Hashes the singular of `word` without stemming it, so "Writer" differs from "writing".
pub fn hash_form(word: &Word) -> u32 {
    hash_term(to_singular(&word.text.to_lowercase_smolstr())) as u32
}

#[derive(Clone, Debug, PartialEq)]
pub struct Features {
    /// Sorted by key.
    entries: Box<[Feature]>,
    /// The [`hash_form`] of each word, sorted.
    forms: Box<[u32]>,
    /// The sum of the stems' counts.
    pub length: u32,
}

impl Features {
    pub fn new<'a>(name: &'a [Word], description: impl Iterator<Item = &'a Word>) -> Self {
        let name_words = name.iter().map(|word| (word, NAME_WEIGHT));
        let words = name_words.chain(description.map(|word| (word, 1)));
        let (mut counts, mut forms, mut length) = (Vec::new(), Vec::new(), 0);
        for (word, weight) in words.filter(|(word, _)| word.has_content()) {
            counts.push((build_stem_key(word.to_term()), weight));
            counts.extend(
                word.subdomain
                    .map(|name| (build_subdomain_key(name), weight)),
            );
            forms.push(hash_form(word));
            length += u32::from(weight);
        }
        counts.sort_unstable();
        forms.sort_unstable();
        forms.dedup();
        let entries = counts.chunk_by(|a, b| a.0 == b.0).map(|occurrences| {
            let count = occurrences
                .iter()
                .fold(0_u8, |sum, (_, weight)| sum.saturating_add(*weight));
            Feature(occurrences[0].0 | u64::from(count))
        });
        Self {
            entries: entries.collect(),
            forms: forms.into(),
            length,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Feature> {
        self.entries.iter().copied()
    }

    pub fn get(&self, key: FeatureKey) -> Option<Feature> {
        let index = self
            .entries
            .binary_search_by_key(&key, |feature| feature.get_key());
        Some(self.entries[index.ok()?])
    }

    pub fn has_form(&self, form: u32) -> bool {
        self.forms.binary_search(&form).is_ok()
    }
}
