//! Detects word boundaries in text that may mix scripts.

/// Returns whether `character` can continue a word. Characters of scripts that are written without
/// spaces cannot: `notice` is a whole word in `发布notice后`.
pub fn is_word_character(character: char) -> bool {
    let is_accent = matches!(character, '\u{300}'..='\u{36f}');
    (character.is_alphanumeric() && !is_unspaced(character)) || is_accent
}

/// Returns whether `character` is Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese or Korean.
/// Korean is included because its particles attach to the word.
fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{11ff}'
        | '\u{1780}'..='\u{17ff}'
        | '\u{2e80}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7ff}'
        | '\u{f900}'..='\u{faff}'
        | '\u{ff66}'..='\u{ffdc}'
        | '\u{20000}'..='\u{3ffff}')
}
