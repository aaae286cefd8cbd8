//! Splits text into words. Handles any letter case, full-width forms and Chinese text without
//! spaces.

use std::hash::{BuildHasher, Hash};

use copse_core::text::is_invisible;
use foldhash::quality::FixedState;
use smol_str::{SmolStr, StrExt};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use super::{
    stem::to_singular,
    vocabulary::{VOCABULARY, Vocabulary, WordKind},
};

/// The hash of a stem or a text. It is only compared for equality, and never persisted.
pub type Term = u64;

pub fn hash_term(value: impl Hash) -> Term {
    FixedState::default().hash_one(value)
}

#[derive(Clone, Debug)]
pub struct Word {
    pub text: SmolStr,
    pub stem: SmolStr,
    pub kind: WordKind,
    pub subdomain: Option<&'static str>,
}

impl Word {
    fn new(text: &str) -> Self {
        let entry = VOCABULARY.get_entry(&text.to_lowercase_smolstr());
        Self {
            text: text.into(),
            stem: entry.stem,
            kind: entry.kind,
            subdomain: entry.subdomain,
        }
    }

    pub fn to_term(&self) -> Term {
        hash_term(&self.stem)
    }

    pub fn is_chinese(&self) -> bool {
        self.text.starts_with(is_han)
    }

    /// Returns whether the word has a job-title suffix: "Wrangler", "Editor", "Florist".
    pub fn has_job_suffix(&self) -> bool {
        let singular = to_singular(&self.text.to_lowercase());
        ["er", "or", "ist"]
            .iter()
            .any(|suffix| singular.ends_with(suffix))
    }

    /// Returns whether the word is neither generic nor filler.
    pub fn has_content(&self) -> bool {
        !matches!(self.kind, WordKind::Generic | WordKind::Filler)
    }

    /// Returns whether the word is a number, a single letter or a symbol, as in "Worker 1" and
    /// "Worker 2".
    pub fn is_distinguishing_suffix(&self) -> bool {
        !self.text.starts_with(char::is_alphabetic) || self.text.chars().nth(1).is_none()
    }
}

/// Tokenizes a name. Single-character Chinese particles are not split off, because in a name they
/// are more likely part of a proper noun.
pub fn tokenize_name(name: &str) -> Vec<Word> {
    split_words(name, 2)
}

pub fn tokenize_prose(prose: &str) -> Vec<Word> {
    split_words(prose, 1)
}

fn normalize_text(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let visible_chars = text.chars().filter(|&c| !is_invisible(c)).nfkc();
    visible_chars
        .map(|c| if c == '’' { '\'' } else { c })
        .collect()
}

fn split_words(text: &str, min_chinese_term_chars: usize) -> Vec<Word> {
    let text = normalize_text(text);
    let mut words = Vec::new();
    let mut remaining_text = text.as_str();
    while let Some(first_char) = remaining_text.chars().next() {
        let get_run_len = |predicate: fn(char) -> bool| {
            remaining_text
                .find(|c| !predicate(c))
                .unwrap_or(remaining_text.len())
        };
        let mut end = first_char.len_utf8();
        if is_han(first_char) {
            end = get_run_len(is_han);
            split_chinese_words(&remaining_text[..end], min_chinese_term_chars, &mut words);
        } else if is_word_char(first_char) {
            end = get_run_len(|c| is_word_char(c) || c == '\'');
            let word = remaining_text[..end]
                .trim_end_matches("'s")
                .trim_end_matches("'S");
            words.push(Word::new(&word.replace('\'', "")));
        } else if !is_separator(first_char) {
            words.push(Word::new(&remaining_text[..end]));
        }
        remaining_text = &remaining_text[end..];
    }
    words
}

/// Splits `han_text` by longest match against the vocabulary. Text between two matches is one word.
fn split_chinese_words(han_text: &str, min_term_chars: usize, words: &mut Vec<Word>) {
    let mut char_offsets: Vec<usize> = han_text.char_indices().map(|(offset, _)| offset).collect();
    char_offsets.push(han_text.len());
    let (mut unknown_start, mut index) = (0, 0);
    while index + 1 < char_offsets.len() {
        let mut end_indexes =
            (index + min_term_chars..=index + Vocabulary::MAX_CHINESE_TERM_CHARS).rev();
        let is_term =
            |&end: &usize| VOCABULARY.has_term(&han_text[char_offsets[index]..char_offsets[end]]);
        let Some(end) = end_indexes.find(|end| *end < char_offsets.len() && is_term(end)) else {
            index += 1;
            continue;
        };
        if unknown_start < index {
            words.push(Word::new(
                &han_text[char_offsets[unknown_start]..char_offsets[index]],
            ));
        }
        words.push(Word::new(&han_text[char_offsets[index]..char_offsets[end]]));
        (unknown_start, index) = (end, end);
    }
    if unknown_start < index {
        words.push(Word::new(&han_text[char_offsets[unknown_start]..]));
    }
}

fn is_han(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}')
}

pub fn is_word_char(c: char) -> bool {
    (c.is_alphanumeric() || is_combining_mark(c)) && !is_han(c)
}

/// Returns whether `c` is a word separator. Other symbols are tokenized as words, because they may
/// be the only difference between names: "C++" and "C#", or two emoji.
fn is_separator(c: char) -> bool {
    let is_punctuation = matches!(c, '·' | '\u{2010}'..='\u{205e}' | '\u{3001}'..='\u{301f}');
    c.is_whitespace() || is_punctuation || (c.is_ascii() && !"+#$%<>".contains(c))
}

/// Hashes the content words of `name`, except lead words. The job suffix is included, so "Designer"
/// differs from "Design".
pub fn hash_subject(name: &[Word]) -> Term {
    let words = name.iter();
    let words = words.filter(|word| word.kind != WordKind::Lead && word.has_content());
    let words = words.map(|word| (word.to_term(), word.has_job_suffix()));
    hash_term(words.collect::<Vec<_>>())
}
