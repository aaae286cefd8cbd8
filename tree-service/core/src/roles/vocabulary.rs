//! Parses `vocabulary.txt` into a lookup table.

use std::sync::LazyLock;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::{
    domain::Domain,
    stem::{stem_word, to_singular},
};

/// The category of a word. `vocabulary.txt` documents each variant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WordKind {
    Domain(Domain),
    Generic,
    Lead,
    Filler,
    Contrast,
    Plain,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VocabularyEntry {
    pub kind: WordKind,
    /// The subdivision of its domain that the word belongs to, such as "Testing".
    pub subdomain: Option<&'static str>,
    /// The stem that all forms of the word and its synonyms share.
    pub stem: SmolStr,
}

#[derive(Default)]
pub struct Vocabulary {
    entries_by_word: HashMap<SmolStr, VocabularyEntry>,
    entries_by_stem: HashMap<SmolStr, VocabularyEntry>,
}

pub static VOCABULARY: LazyLock<Vocabulary> =
    LazyLock::new(|| Vocabulary::parse(include_str!("vocabulary.txt")));

impl Vocabulary {
    /// The maximum length of a Chinese vocabulary term, in characters.
    pub const MAX_CHINESE_TERM_CHARS: usize = 3;

    /// Returns the entry for the lowercase `word`, or an `Unknown` entry if it is not listed.
    pub fn get_entry(&self, word: &str) -> VocabularyEntry {
        let singular = to_singular(word);
        if let Some(entry) = self
            .entries_by_word
            .get(word)
            .or_else(|| self.entries_by_word.get(&*singular))
        {
            return entry.clone();
        }
        let stem = SmolStr::from(stem_word(&singular));
        let (kind, subdomain) = (WordKind::Unknown, None);
        let known_entry = self.entries_by_stem.get(&stem).cloned();
        known_entry.unwrap_or(VocabularyEntry {
            kind,
            subdomain,
            stem,
        })
    }

    pub fn has_term(&self, term: &str) -> bool {
        self.entries_by_word.contains_key(term)
    }

    fn parse(file_content: &'static str) -> Self {
        let mut vocabulary = Self::default();
        let (mut kind, mut subdomain) = (WordKind::Unknown, None);
        let lines = file_content.lines().filter(|line| !line.starts_with('#'));
        for entry in lines.flat_map(str::split_whitespace) {
            match entry
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
            {
                Some(heading) => {
                    let mut parts = heading.split(':');
                    kind = parse_heading(parts.next().unwrap_or(heading));
                    subdomain = parts.next();
                }
                None => vocabulary.add_synonyms(entry, kind, subdomain),
            }
        }
        vocabulary
    }

    fn add_synonyms(&mut self, synonyms: &str, kind: WordKind, subdomain: Option<&'static str>) {
        let first_synonym = synonyms.split('/').next().unwrap_or(synonyms);
        let entry = VocabularyEntry {
            kind,
            subdomain,
            stem: first_synonym.into(),
        };
        for word in synonyms.split('/') {
            let unprefixed_word = word.trim_start_matches('=');
            let previous_entry = self
                .entries_by_word
                .insert(unprefixed_word.into(), entry.clone());
            assert!(
                previous_entry.is_none(),
                "the vocabulary lists {unprefixed_word:?} twice"
            );
            // Words that are ignored are not matched by stem, so that "can" does not also match
            // "canning".
            let is_ignored =
                kind == WordKind::Generic || (kind == WordKind::Filler && word.len() <= 4);
            if unprefixed_word == word && !is_ignored {
                let stem = stem_word(&to_singular(word)).into();
                self.entries_by_stem
                    .entry(stem)
                    .or_insert_with(|| entry.clone());
            }
        }
    }
}

fn parse_heading(heading: &str) -> WordKind {
    match heading {
        "generic" => WordKind::Generic,
        "lead" => WordKind::Lead,
        "filler" => WordKind::Filler,
        "contrast" => WordKind::Contrast,
        "plain" => WordKind::Plain,
        domain => WordKind::Domain(
            Domain::from_id(domain).expect("heading must be a word kind or a domain"),
        ),
    }
}
