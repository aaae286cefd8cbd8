//! Splits a reply into clauses, excluding fenced and quoted text, and detects negated phrases.

use super::lines::{Line, LineKind};
use crate::word_boundary::is_word_character;

const QUOTE_MARKS: [(char, char); 7] = [
    ('"', '"'),
    ('`', '`'),
    ('\'', '\''),
    ('“', '”'),
    ('‘', '’'),
    ('「', '」'),
    ('«', '»'),
];
/// Words that make the remainder of a clause negated or hypothetical.
const NEGATION_WORDS: [&str; 13] = [
    "no", "not", "never", "none", "neither", "nor", "nobody", "nothing", "without", "cannot",
    "whether", "if", "unless",
];
/// Words that start a new clause, and so end the scope of a negation.
const CLAUSE_CONJUNCTIONS: [&str; 4] = ["but", "because", "since", "so"];
/// A clause that consists of one of these words negates the previous clause: "Has an open PR: no".
const NEGATIVE_ANSWERS: [&str; 4] = ["no", "false", "none", "nope"];

/// The clauses of a reply's unquoted text, which are searched for early-end and failure phrases.
pub struct Clauses(Vec<Clause>);

#[derive(Default)]
struct Clause {
    /// The words in lower case, each followed by one space, after a leading space.
    words: String,
    /// The length in bytes of the prefix of `words` that precedes any negation.
    asserted_length: usize,
}

impl Clauses {
    pub fn from_lines(lines: &[Line]) -> Self {
        let mut parser = ClauseParser::default();
        for line in lines {
            // A line that starts in lower case is treated as the continuation of a wrapped
            // sentence.
            let is_prose = line.kind == LineKind::Prose;
            if !(is_prose && line.text.trim_start().starts_with(char::is_lowercase)) {
                parser.end_clause('.');
            }
            if is_prose {
                parser.parse_line(&replace_quotations(line.text));
            }
        }
        parser.end_clause('.');
        Self(parser.clauses)
    }

    /// Returns the words of each clause, in lower case and separated by spaces.
    pub fn get_clauses(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|clause| clause.words.as_str())
    }

    /// Returns whether a clause contains the lower-case `phrase` at word boundaries.
    pub fn contains_phrase(&self, phrase: &str) -> bool {
        let phrase = format!(" {phrase} ");
        self.0.iter().any(|clause| clause.words.contains(&phrase))
    }

    /// Like `contains_phrase`, but ignores an occurrence that is negated, hypothetical or in a
    /// question.
    pub fn asserts_phrase(&self, phrase: &str) -> bool {
        let phrase = format!(" {phrase} ");
        self.0
            .iter()
            .any(|clause| clause.words[..clause.asserted_length].contains(&phrase))
    }
}

#[derive(Default)]
struct ClauseParser {
    clauses: Vec<Clause>,
    current_clause: Clause,
    is_negated: bool,
    is_last_word_negation: bool,
    /// Whether a negation directly before a comma extends to the end of the sentence, as in "I have
    /// not, so far, found".
    is_negation_extended: bool,
}

impl ClauseParser {
    fn parse_line(&mut self, line: &str) {
        let is_word_end = |c: char| !(is_word_character(c) || matches!(c, '-' | '_' | '\'' | '’'));
        for token in line.split_inclusive(is_word_end) {
            let word = token.trim_matches(|c| !is_word_character(c));
            if !word.is_empty() {
                self.push_word(&word.to_lowercase());
            }
            match token.chars().next_back() {
                _ if token.trim() == "-" => self.end_clause('-'),
                Some(delimiter) if ".,;:!?|()—–。，；：！？".contains(delimiter) => {
                    self.end_clause(delimiter)
                }
                _ => {}
            }
        }
    }

    fn push_word(&mut self, word: &str) {
        if CLAUSE_CONJUNCTIONS.contains(&word) {
            self.end_clause(' ');
        }
        self.is_last_word_negation =
            NEGATION_WORDS.contains(&word) || word.ends_with("n't") || word.ends_with("n’t");
        self.is_negated |= self.is_last_word_negation;
        if self.current_clause.words.is_empty() {
            self.current_clause.words.push(' ');
        }
        self.current_clause.words.extend([word, " "]);
        if !self.is_negated {
            self.current_clause.asserted_length = self.current_clause.words.len();
        }
    }

    fn end_clause(&mut self, delimiter: char) {
        let mut clause = std::mem::take(&mut self.current_clause);
        let is_denial = NEGATIVE_ANSWERS.contains(&clause.words.trim());
        if let Some(previous_clause) = self.clauses.last_mut().filter(|_| is_denial) {
            previous_clause.asserted_length = 0;
        }
        if matches!(delimiter, '?' | '？') {
            clause.asserted_length = 0;
        }
        if !clause.words.is_empty() {
            self.clauses.push(clause);
        }
        let is_interrupted = delimiter == ',' && self.is_last_word_negation && !is_denial;
        self.is_negation_extended =
            matches!(delimiter, ',' | ' ') && (self.is_negation_extended || is_interrupted);
        self.is_negated = self.is_negation_extended;
        self.is_last_word_negation = false;
    }
}

/// Returns `line` with each quotation replaced by a placeholder word. An unpaired quotation mark is
/// kept as text.
fn replace_quotations(line: &str) -> String {
    let mut output = String::with_capacity(line.len());
    // A quotation mark that has no closing mark is not searched for again, which keeps the scan
    // linear.
    let mut is_unpaired = [false; QUOTE_MARKS.len()];
    let mut rest = line;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        let mark_index = QUOTE_MARKS
            .iter()
            .position(|&(opening_mark, _)| opening_mark == character);
        let mark_index = mark_index
            .filter(|&mark_index| !is_unpaired[mark_index] && !output.ends_with(is_word_character));
        if let Some(mark_index) = mark_index {
            let mut closing_marks = rest.match_indices(QUOTE_MARKS[mark_index].1);
            let get_remainder = |(offset, delimiter): (usize, &str)| {
                Some(&rest[offset + delimiter.len()..])
                    .filter(|suffix| !suffix.starts_with(is_word_character))
            };
            if let Some(remainder) = closing_marks.find_map(get_remainder) {
                output.push_str(" quoted ");
                rest = remainder;
                continue;
            }
            is_unpaired[mark_index] = true;
        }
        output.push(character);
    }
    output
}
