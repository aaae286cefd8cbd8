//! The case folding used to compare names, triggers and search phrases.
//!
//! The stem of a team's group key is derived from the folded name and is stored, so the output of
//! `fold_case` is part of the stored format.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use unicode_normalization::{
    IsNormalized, UnicodeNormalization, char::canonical_combining_class, is_nfc_quick,
};

use crate::text::is_invisible;

/// Returns a form of `text` that is equal for texts that differ only in letter case, character
/// width or composition, spacing, the kind of apostrophe, or invisible characters.
///
/// The result is in upper case and NFC, with single spaces between words and none at either end.
/// It is for comparison, not for display.
pub fn fold_case(text: &str) -> String {
    let mut output = FoldedText::with_capacity(text.len());
    let mut buffer = String::new();
    let mut characters = text.char_indices();
    // The offset in `text` of the last character, if a combining mark could attach to it.
    let mut base_offset = None;
    while let Some((offset, character)) = characters.next() {
        if let Some(folded_char) = get_simple_fold(character) {
            output.push(folded_char);
            base_offset = (folded_char != ' ').then_some(offset);
            continue;
        }
        let start = base_offset.take().unwrap_or(offset);
        if start < offset {
            output.text.pop();
            output.is_after_space = output.text.is_empty() || output.text.ends_with(' ');
        }
        while characters
            .clone()
            .next()
            .is_some_and(|(_, next)| get_simple_fold(next).is_none())
        {
            characters.next();
        }
        fold_segment(&text[start..characters.offset()], &mut buffer, &mut output);
    }
    output.finish()
}

/// Folds `segment` into `output` with full Unicode normalization. `buffer` is scratch space.
#[inline(never)]
fn fold_segment(segment: &str, buffer: &mut String, output: &mut FoldedText) {
    buffer.clear();
    for character in decompose_visible(segment.chars()) {
        match get_simple_fold(character) {
            Some(folded_char) => buffer.push(folded_char),
            None => buffer.extend(map_case(character)),
        }
    }
    buffer
        .nfc()
        .for_each(|folded_char| output.push(folded_char));
}

fn decompose_visible(characters: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    characters
        .filter(|&character| !is_invisible(character))
        .nfkd()
}

/// Folds one character of decomposed text. Mapping to both cases also unifies the letters that have
/// two forms in one case, such as `ß` and final sigma.
fn map_case(character: char) -> impl Iterator<Item = char> {
    let character = match character {
        '’' => '\'',
        _ if character.is_whitespace() => ' ',
        _ => character,
    };
    character.to_lowercase().flat_map(char::to_uppercase)
}

/// Returns the case fold of `character`, if it is a single character that cannot combine with the
/// preceding text. Text can be split before such a character and folded in parts.
#[inline]
fn get_simple_fold(character: char) -> Option<char> {
    const UNKNOWN: u32 = 0;
    const NOT_SIMPLE: u32 = u32::MAX;
    /// Memoizes [`compute_simple_fold`] for Unicode planes 0 and 1. Untouched memory pages are not
    /// allocated.
    static CACHE: [AtomicU32; 0x2_0000] = [const { AtomicU32::new(UNKNOWN) }; _];
    const ASCII_FOLDS: [u8; 128] = {
        let (mut folds, mut byte) = ([b' '; _], 0u8);
        while byte < 128 {
            if !(byte as char).is_whitespace() {
                folds[byte as usize] = byte.to_ascii_uppercase();
            }
            byte += 1;
        }
        folds
    };

    if let Some(&folded_char) = ASCII_FOLDS.get(character as usize) {
        return Some(folded_char.into());
    }
    let entry = CACHE.get(character as usize)?;
    match entry.load(Relaxed) {
        UNKNOWN => {
            let folded_char = compute_simple_fold(character);
            entry.store(folded_char.map_or(NOT_SIMPLE, u32::from), Relaxed);
            folded_char
        }
        cached_code => char::from_u32(cached_code),
    }
}

#[cold]
fn compute_simple_fold(character: char) -> Option<char> {
    let starts_segment = |character: char| {
        character.nfkd().next().is_some_and(|first_char| {
            canonical_combining_class(first_char) == 0
                && is_nfc_quick([first_char].into_iter()) == IsNormalized::Yes
        })
    };
    let mut normalized_chars = decompose_visible([character].into_iter())
        .flat_map(map_case)
        .nfc();
    let folded_char = normalized_chars.next()?;
    (normalized_chars.next().is_none() && starts_segment(character) && starts_segment(folded_char))
        .then_some(folded_char)
}

/// A string that drops leading, repeated and trailing spaces.
struct FoldedText {
    text: String,
    /// Whether `text` is empty or ends with a space.
    is_after_space: bool,
}

impl FoldedText {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            text: String::with_capacity(capacity),
            is_after_space: true,
        }
    }

    #[inline]
    fn push(&mut self, character: char) {
        let is_space = character == ' ';
        // The non-short-circuiting `&` compiles to one predictable branch. A branch on `is_space`
        // alone would be mispredicted at word boundaries.
        if !(is_space & self.is_after_space) {
            self.text.push(character);
        }
        self.is_after_space = is_space;
    }

    fn finish(mut self) -> String {
        if self.is_after_space {
            self.text.pop();
        }
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference implementation of `fold_case`, without fast paths.
    fn fold_reference(text: &str) -> String {
        let visible_chars = text.chars().filter(|&c| !is_invisible(c));
        let normalized_chars = visible_chars.nfkc().collect::<String>().replace('’', "'");
        let spaced_text = normalized_chars
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let decomposed_text: String = spaced_text.nfd().collect();
        decomposed_text
            .to_lowercase()
            .to_uppercase()
            .nfc()
            .collect()
    }

    #[test]
    fn equivalent_spellings_have_one_fold() {
        for (text, expected) in [
            ("ＦＬＹ　ｂｏｔ", "FLY BOT"),
            (" Fly\u{a0}\n B\u{200b}ot\t", "FLY BOT"),
            ("Straße", "STRASSE"),
            ("οδος", "ΟΔΟΣ"),
            ("cafe\u{200d}\u{301}", "CAFÉ"),
            ("don’t", "DON'T"),
            ("本周，周报", "本周,周报"),
            (" \u{200b} ", ""),
        ] {
            assert_eq!(fold_case(text), expected, "{text:?}");
        }
    }

    #[test]
    fn every_cached_character_matches_the_reference() {
        // Omits most Han characters and Hangul syllables, which are uniform, to save time.
        let ranges = [
            '\0'..='\u{3500}',
            '\u{9f00}'..='\u{ad00}',
            '\u{d700}'..='\u{20100}',
        ];
        for character in ranges.into_iter().flatten() {
            let text = format!("e{character}\u{323} {character}");
            assert_eq!(fold_case(&text), fold_reference(&text), "{text:?}");
        }
    }

    #[test]
    fn random_texts_match_the_reference() {
        // Spaces, marks, cased letters, and the scripts whose starters compose with each other.
        let ranges = [
            '\0'..='\u{7f}',
            ' '..=' ',
            'a'..='z',
            '\u{80}'..='\u{24f}',
            '\u{300}'..='\u{36f}',
            '\u{340}'..='\u{3ff}',
            '\u{9be}'..='\u{9d7}',
            '\u{f70}'..='\u{f81}',
            '\u{1100}'..='\u{11c2}',
            '\u{1e00}'..='\u{1fff}',
            '\u{2000}'..='\u{218f}',
            '\u{3000}'..='\u{318f}',
            '\u{3099}'..='\u{309c}',
            '\u{4e00}'..='\u{4eff}',
            '\u{ac00}'..='\u{ac38}',
            '\u{fb00}'..='\u{ffef}',
            '\0'..=char::MAX,
        ];
        for seed in 0..10_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let alphabet = [(); 3].map(|()| &ranges[random.usize(..ranges.len())]);
            let text: String = (0..random.usize(..12))
                .map(|_| {
                    let range = alphabet[random.usize(..alphabet.len())];
                    random.char(range.clone())
                })
                .collect();
            assert_eq!(
                fold_case(&text),
                fold_reference(&text),
                "seed {seed}: {text:?}"
            );
        }
    }
}
