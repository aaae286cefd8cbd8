//! Extracts one category from a model's free-form response. An ambiguous response is `Unclear`.

use copse_tree_core::{roles::Domain, roster::Classification};

const SENTENCE_DELIMITERS: [char; 7] = ['.', '\n', ':', '!', '?', '。', '：'];
const CLAUSE_DELIMITERS: [char; 8] = [',', ';', '(', ')', '-', '–', '—', '，'];
const EMPHASIS_CHARS: [char; 9] = ['*', '_', '`', '"', '\'', '“', '”', '‘', '’'];
/// Negation words. A category in a clause that contains one is ignored.
const NEGATIONS: [&str; 7] = ["not", "no", "cannot", "unable", "neither", "nor", "than"];
const NEGATION_SUBSTRINGS: [&str; 3] = ["n't", "n’t", "不"];

/// Parses `text`. A standalone category takes precedence; otherwise `text` must contain exactly one
/// category.
pub fn parse_classification(text: &str) -> Classification {
    let text = strip_reasoning(text).to_lowercase();
    let (mut standalone_categories, mut mentioned_categories) = (Vec::new(), Vec::new());
    for sentence in text.split(SENTENCE_DELIMITERS) {
        let clauses = sentence.split(CLAUSE_DELIMITERS);
        let clauses: Vec<_> = clauses.filter(|clause| !is_negated(clause)).collect();
        let is_list = clauses
            .iter()
            .filter_map(|clause| parse_standalone_category(clause))
            .count()
            > 1;
        for (index, clause) in clauses.iter().enumerate() {
            mentioned_categories.extend(split_words(clause).filter_map(parse_category));
            if index == 0 || is_list || clause.contains(EMPHASIS_CHARS) {
                standalone_categories.extend(
                    clause
                        .split(EMPHASIS_CHARS)
                        .filter_map(parse_standalone_category),
                );
            }
        }
    }
    let candidates = if standalone_categories.is_empty() {
        mentioned_categories
    } else {
        standalone_categories
    };
    match candidates.split_first() {
        Some((first, rest)) if rest.iter().all(|other| other == first) => *first,
        _ => Classification::Unclear,
    }
}

/// Returns the text after the `<think>` block, or an empty string if the block is unterminated.
fn strip_reasoning(text: &str) -> &str {
    match text.rsplit_once("</think>") {
        Some((_, rest)) => rest,
        None if text.contains("<think>") => "",
        None => text,
    }
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
}

fn is_negated(clause: &str) -> bool {
    NEGATION_SUBSTRINGS.iter().any(|part| clause.contains(part))
        || split_words(clause).any(|word| NEGATIONS.contains(&word))
}

/// Returns the category if it is the only word in `text`.
fn parse_standalone_category(text: &str) -> Option<Classification> {
    let mut words = split_words(text);
    words
        .next()
        .filter(|_| words.next().is_none())
        .and_then(parse_category)
}

fn parse_category(word: &str) -> Option<Classification> {
    match word {
        "none" => Some(Classification::NoDomain),
        "development" => Some(Classification::Domain(Domain::Dev)),
        _ => Domain::from_id(word).map(Classification::Domain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_category_is_parsed_regardless_of_formatting() {
        for text in [
            "dev",
            "\u{feff} DEV.\r\n",
            "**Dev**",
            "`dev`",
            "“Development”",
            "- dev",
            "## Category: __dev__",
            "```json\n{\"category\": \"dev\"}\n```",
            "The bot's category is dev.",
            "类别是dev。",
            "It belongs in **dev**, although it does some research.",
            "It isn't design, it's dev.",
            "dev (it does research on builds)",
            "Dev - writing code is its job",
            "dev\n\nThe bot is about writing code, not design.",
            "<think>Design? Research.</think>\ndev",
        ] {
            assert_eq!(
                parse_classification(text),
                Classification::Domain(Domain::Dev),
                "{text:?}"
            );
        }
        for text in ["None.", "None of these fit."] {
            assert_eq!(
                parse_classification(text),
                Classification::NoDomain,
                "{text:?}"
            );
        }
    }

    #[test]
    fn a_declined_or_ambiguous_response_is_unclear() {
        for text in [
            "",
            "gardening",
            "lifeguard",
            "dev, design",
            "Either **dev** or **design**",
            "It could be research, dev, or design.",
            "It is not finance.",
            "I'm sorry, I can’t help with writing that.",
            "<think>This looks like dev",
        ] {
            assert_eq!(
                parse_classification(text),
                Classification::Unclear,
                "{text:?}"
            );
        }
    }
}
