//! Detects a verdict that the adjacent text quotes or retracts.

use super::{
    compare::Statement, failure_sentence::is_failure_sentence, lines::parse_fence,
    rejection::is_failure_phrase,
};

/// Verbs that introduce a quotation, with or without a colon after them.
const REPORTING_VERBS: [&str; 7] = [
    "printed", "prints", "said", "says", "wrote", "returned", "reported",
];
/// Words that introduce a quotation in a clause that ends with a colon.
const QUOTATION_WORDS: [&str; 8] = [
    "previous",
    "previously",
    "earlier",
    "prior",
    "example",
    "sample",
    "template",
    "would",
];
const CONTRAST_WORDS: [&str; 2] = ["but", "however"];
/// Words that retract an approval when they follow a contrast word.
const OBJECTION_WORDS: [&str; 8] = [
    "cannot", "can't", "red", "stale", "fail", "fails", "failing", "reject",
];

/// Returns the last line of `preceding_text`, if it introduces a quotation.
pub fn find_introduction(preceding_text: &str) -> Option<&str> {
    let mut lines = preceding_text.lines().rev().map(str::trim);
    let line = lines.find(|line| !line.is_empty() && parse_fence(line).is_none())?;
    let clause = line.rsplit(['.', ',', ';', '!']).next()?.to_lowercase();
    let has_colon = clause.trim_end_matches(['*', '_']).ends_with([':', '：']);
    let is_introduction = if has_colon {
        split_words(&clause)
            .any(|word| REPORTING_VERBS.contains(&word) || QUOTATION_WORDS.contains(&word))
    } else {
        // A marker line, such as `OUTPUT notes: nothing printed`, does not introduce a quotation.
        !line.contains([':', '：'])
            && REPORTING_VERBS.contains(&clause.rsplit(' ').next().unwrap_or_default())
    };
    is_introduction.then_some(line)
}

/// Returns whether a sentence of `line` retracts a preceding approval.
pub fn withdraws_approval(line: &str) -> bool {
    let line = line.to_lowercase().replace('’', "'");
    line.split(['.', ';']).any(|sentence| {
        let mut words = split_words(sentence);
        let is_contrast = words
            .next()
            .is_some_and(|word| CONTRAST_WORDS.contains(&word));
        let restatement = sentence.split_once("verdict is ");
        (is_contrast && words.any(|word| OBJECTION_WORDS.contains(&word)))
            || restatement
                .is_some_and(|(_, verdict)| is_failure_phrase(Statement::parse(verdict).head))
            || is_failure_sentence(&Statement::parse(sentence))
    })
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '\'')
        .filter(|word| !word.is_empty())
}
