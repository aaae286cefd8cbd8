//! The hashes of a role's name and description that decide whether two roles are the same.

use copse_core::case_fold::fold_case;
use smol_str::StrExt;

use super::{
    text::RoleText,
    tokenizer::{Term, Word, hash_term},
    vocabulary::WordKind,
};

#[derive(Clone, Debug, PartialEq)]
pub struct RoleIdentity {
    /// The hash of the name's non-generic words, in order and unstemmed: "Reporter" differs from
    /// "Reports".
    pub name: Term,
    pub name_stems: Box<[Term]>,
    /// The hash of the name's numbers and contrasting words.
    pub name_qualifiers: Term,
    pub label: Option<Term>,
    pub prompt: Option<Term>,
    pub description: Box<[DescriptionWord]>,
}

/// One word of a description.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DescriptionWord {
    pub term: Term,
    /// Whether a description without this word denotes a different role.
    is_decisive: bool,
}

impl RoleIdentity {
    pub fn new(text: &RoleText, name: &[Word], label: &[Word], description: &[Word]) -> Self {
        let specific_words: Vec<&Word> = name
            .iter()
            .filter(|word| word.kind != WordKind::Generic)
            .collect();
        let lowercase_words = specific_words
            .iter()
            .map(|word| word.text.to_lowercase_smolstr());
        let qualifiers = specific_words.iter().filter(|word| is_qualifier(word));
        let label: Vec<Term> = label.iter().map(Word::to_term).collect();
        let prompt = text.prompt.trim();
        Self {
            name: if specific_words.is_empty() {
                hash_term(fold_case(text.name))
            } else {
                hash_term(lowercase_words.collect::<Vec<_>>())
            },
            name_stems: specific_words.iter().map(|word| word.to_term()).collect(),
            name_qualifiers: hash_term(qualifiers.map(|word| word.to_term()).collect::<Vec<_>>()),
            label: (!label.is_empty()).then(|| hash_term(label)),
            prompt: (!prompt.is_empty()).then(|| hash_term(prompt)),
            description: extract_description_words(description),
        }
    }

    /// Returns the difference in word count between the descriptions of `self` and `other`, if the
    /// shorter is a subsequence of the longer and no extra word has `is_decisive` set. A
    /// substitution ("billing", "shipping") or a transposition ("English to French") returns
    /// `None`.
    pub fn count_added_words(&self, other: &Self) -> Option<usize> {
        let mut pair = [&self.description, &other.description];
        pair.sort_by_key(|description| description.len());
        let [shorter_description, longer_description] = pair;
        let mut expected_words = shorter_description.iter().peekable();
        let is_compatible = |word: &DescriptionWord| {
            expected_words
                .next_if(|next_word| next_word.term == word.term)
                .is_some()
                || !word.is_decisive
        };
        let is_match =
            longer_description.iter().all(is_compatible) && expected_words.next().is_none();
        is_match.then_some(longer_description.len() - shorter_description.len())
    }
}

fn is_qualifier(word: &Word) -> bool {
    word.kind == WordKind::Contrast
        || word.is_distinguishing_suffix()
        || word.text.contains(char::is_numeric)
}

/// Returns the content words of `description`, in order.
fn extract_description_words(description: &[Word]) -> Box<[DescriptionWord]> {
    let words = description.iter().enumerate();
    let content_words = words
        .filter(|(_, word)| word.has_content())
        .map(|(index, word)| {
            // Chinese has no capitalization to mark a proper noun, so any unknown word may be one.
            let is_proper_noun = word.kind == WordKind::Unknown
                && (word.is_chinese() || (index > 0 && word.text.starts_with(char::is_uppercase)));
            DescriptionWord {
                term: word.to_term(),
                is_decisive: is_proper_noun || is_qualifier(word),
            }
        });
    content_words.collect()
}
