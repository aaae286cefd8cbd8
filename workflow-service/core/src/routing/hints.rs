//! Extracts routing hints from a card's text: tokens such as `workflow:weekly`, and the text to
//! search for triggers.

use copse_core::case_fold::fold_case;
use copse_proto::v1::Card;

use crate::word_boundary::is_word_character;

/// The maximum number of token names in one card. Each name requires a lookup, and a bot lookup
/// calls the tree service.
const MAX_TOKEN_NAMES: usize = 16;

/// The routing hints of one card. They are computed before the write, so that a long card does not
/// block its namespace.
pub struct RoutingHints {
    /// The candidate names from the tokens, in order of appearance.
    pub workflows: Vec<String>,
    pub bots: Vec<String>,
    /// The title, note, criteria and tags, case-folded and joined by newlines.
    pub(super) text: String,
}

impl RoutingHints {
    pub fn from_card(card: &Card) -> Self {
        let iter_fields = || {
            let list_entries = card.criteria.iter().chain(&card.tags);
            [&card.title, &card.note].into_iter().chain(list_entries)
        };
        let find_names = |keyword| {
            let text_names = iter_fields().flat_map(|field| find_token_names(field, keyword));
            // A tag is a single value, so its name may contain spaces.
            let tag_names = card.tags.iter().filter_map(|tag| {
                let (label, name) = tag.split_once(COLONS)?;
                label
                    .trim()
                    .eq_ignore_ascii_case(keyword)
                    .then_some(name.trim())
            });
            let mut unique_names: Vec<String> = Vec::new();
            for name in tag_names.chain(text_names).filter(|name| !name.is_empty()) {
                if unique_names.len() < MAX_TOKEN_NAMES
                    && !unique_names
                        .iter()
                        .any(|existing_name| existing_name == name)
                {
                    unique_names.push(name.into());
                }
            }
            unique_names
        };
        Self {
            workflows: find_names("workflow"),
            bots: find_names("bot"),
            text: iter_fields()
                .map(|field| fold_case(field))
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }
}

const COLONS: [char; 2] = [':', '：'];

/// Returns the name after each `keyword:`. Chinese text may follow a name without a space, so the
/// prefix before that text is returned as a candidate too.
fn find_token_names<'a>(text: &'a str, keyword: &'a str) -> impl Iterator<Item = &'a str> {
    let is_joiner = |c: char| matches!(c, '-' | '_' | '.');
    let get_suffix = move |(offset, colon): (usize, &str)| {
        let (prefix, word) = text[..offset].split_at_checked(offset.checked_sub(keyword.len())?)?;
        let prefix = prefix.trim_end_matches(['-', '_']);
        let is_token = word.eq_ignore_ascii_case(keyword) && !prefix.ends_with(is_word_character);
        is_token.then(|| &text[offset + colon.len()..])
    };
    let suffixes = text.match_indices(COLONS).filter_map(get_suffix);
    suffixes.flat_map(move |suffix| {
        [char::is_alphanumeric, is_word_character].map(|is_letter| {
            let end = suffix.find(|c| !(is_letter(c) || is_joiner(c)));
            suffix[..end.unwrap_or(suffix.len())].trim_end_matches(is_joiner)
        })
    })
}
