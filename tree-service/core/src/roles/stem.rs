//! An English stemmer. It strips common suffixes, so that "test", "tests" and "tester" share a
//! stem.

const MIN_STEM_LEN: usize = 3;

/// Returns the singular form of the lowercase `word`.
pub fn to_singular(word: &str) -> String {
    let is_singular = ["ss", "us", "is"]
        .iter()
        .any(|suffix| word.ends_with(suffix));
    let es_suffixes = ["sses", "xes", "ches", "shes"];
    match word.strip_suffix("ies") {
        Some(base) if base.len() > 1 => format!("{base}y"),
        _ if es_suffixes.iter().any(|suffix| word.ends_with(suffix)) => {
            word[..word.len() - 2].into()
        }
        _ if is_singular || word.len() <= 2 => word.into(),
        _ => word.strip_suffix('s').unwrap_or(word).into(),
    }
}

/// Returns the stem of `word`, which must be lowercase and singular.
pub fn stem_word(word: &str) -> String {
    if !word.is_ascii() {
        return word.into();
    }
    let base = strip_any_suffix(word, &["ing", "ed"]);
    let base = strip_any_suffix(base, &["er", "or"]);
    let base = match base.strip_suffix("ion") {
        Some(verb) if verb.ends_with('t') && verb.len() > 4 => verb,
        _ => base,
    };
    let is_shortened = base.len() < word.len();
    match *base.as_bytes() {
        // Removes a doubled consonant: "planning" becomes "plan", but "billing" becomes "bill".
        [_, _, .., a, b] if is_shortened && a == b && !b"aeioulsfz".contains(&b) => {
            base[..base.len() - 1].into()
        }
        // Restores a final "e": "coding" becomes "code", not "cod".
        [a, b, c] if is_shortened && !is_vowel(a) && is_vowel(b) && !b"aeiouwxy".contains(&c) => {
            format!("{base}e")
        }
        // Maps "movie" to "movy", which is what `to_singular` returns for "movies".
        [_, _, .., b'i', b'e'] => format!("{}y", &base[..base.len() - 2]),
        [_, _, _, _, .., b'e'] => base[..base.len() - 1].into(),
        _ => base.into(),
    }
}

fn strip_any_suffix<'a>(word: &'a str, suffixes: &[&str]) -> &'a str {
    let mut bases = suffixes
        .iter()
        .filter_map(|suffix| word.strip_suffix(suffix));
    let base = bases.find(|base| base.len() >= MIN_STEM_LEN && base.bytes().any(is_vowel));
    base.unwrap_or(word)
}

fn is_vowel(letter: u8) -> bool {
    b"aeiouy".contains(&letter)
}
