//! The reasons why a reply is unusable. The `Display` text is written to the run's log and sent in
//! the repair attempt.

use std::fmt;

use copse_core::text::quote_text;

use super::EarlyEnd;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    /// An output that a condition reads is missing. Contains the output's name.
    MissingVerdict(String),
    /// The reply is blank, although the node declares an output. Contains the output's name.
    Empty(String),
    /// The reply has text, and none of the node's outputs.
    NoOutputs,
    /// The verdict `value` of the output `name` is similar but not equal to `expected`.
    NearVerdict {
        name: String,
        value: String,
        expected: String,
    },
    SentenceVerdict(String),
    /// The later `line` of a verdict contradicts its first line.
    ContradictedVerdict {
        name: String,
        line: String,
    },
    ConflictingValues(String),
    Placeholder(String),
    /// A marker in the reply is also in the step's text. Contains the marker's line.
    CopiedMarker(String),
    /// An output's only marker is in a block quote or a code block. Contains the output's name.
    QuotedMarker(String),
    EchoedStepText,
    TruncatedReasoning,
    /// The only markers precede a closing reasoning tag that has no opening tag.
    UnmatchedClosingTag,
    UnclosedFence,
    /// An `EARLY-END` line has no valid reason, contradicts another `EARLY-END` line, or is inside
    /// a value. Contains the line.
    UnclearEarlyEnd(String),
    /// An unmarked reply has an early-end phrase and other content. Contains the phrase and its
    /// reason.
    UnclearEndPhrase(&'static str, EarlyEnd),
    /// An unmarked reply has a failure phrase and other content. Contains the phrase.
    UnclearFailurePhrase(&'static str),
    /// The `line` before the verdict `name` introduces a quotation.
    IntroducedVerdict {
        name: String,
        line: String,
    },
    /// A reasoning block opens in an unfenced output value. Contains the output's name.
    ReasoningInValue(String),
    /// The undeclared marker name `actual` is similar to `expected`, the name of a missing output.
    MisspelledMarker {
        actual: String,
        expected: String,
    },
    /// The last line of a value is also the marker of an undeclared output. Contains the line.
    UndeclaredMarker(String),
    /// An output with a `schema` or `choices` is missing or invalid. Contains the description.
    InvalidOutput(String),
}

impl fmt::Display for Defect {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::MissingVerdict(name) => write!(
                formatter,
                "the reply has no OUTPUT {name}, which a condition reads"
            ),
            Self::Empty(name) => {
                write!(formatter, "the reply is empty, so it has no OUTPUT {name}")
            }
            Self::InvalidOutput(description) => formatter.write_str(description),
            Self::NoOutputs => formatter.write_str("the reply marks none of the step's outputs"),
            Self::NearVerdict {
                name,
                value,
                expected,
            } => write!(
                formatter,
                "{name} is {}, which may or may not mean {}",
                quote_text(value),
                quote_text(expected)
            ),
            Self::SentenceVerdict(name) => write!(
                formatter,
                "the first line of {name} is a sentence, but a condition needs a single value"
            ),
            Self::ContradictedVerdict { name, line } => write!(
                formatter,
                "the first line of {name} is contradicted by its later line {}",
                quote_text(line)
            ),
            Self::ConflictingValues(name) => {
                write!(formatter, "the reply gives different values for {name}")
            }
            Self::Placeholder(name) => {
                write!(formatter, "{name} is the placeholder from the step's text")
            }
            Self::CopiedMarker(line) => write!(
                formatter,
                "{} is also in the task or an input, so it may be a quotation",
                quote_text(line)
            ),
            Self::QuotedMarker(name) => write!(
                formatter,
                "OUTPUT {name} is inside a block quote or a code block, so it may be a quotation"
            ),
            Self::EchoedStepText => formatter.write_str("the reply only repeats the step's text"),
            Self::TruncatedReasoning => {
                formatter.write_str("the reply ends inside a reasoning block")
            }
            Self::UnmatchedClosingTag => formatter.write_str(
                "a closing tag follows the markers, so they may be part of the reasoning",
            ),
            Self::UnclosedFence => formatter
                .write_str("a code fence is never closed, so the end of a value is unknown"),
            Self::UnclearEndPhrase(phrase, end) => write!(
                formatter,
                "it is unclear whether \"{phrase}\" ends the run; to end it, make the last line \
                 EARLY-END {}; to continue, mark each output with OUTPUT, or omit that phrase",
                end.as_str()
            ),
            Self::UnclearFailurePhrase(phrase) => write!(
                formatter,
                "it is unclear whether \"{phrase}\" reports that this step failed; if it does \
                 not, mark each output with OUTPUT, or omit that phrase"
            ),
            Self::IntroducedVerdict { name, line } => write!(
                formatter,
                "{name} follows {}, so it may be a quotation",
                quote_text(line)
            ),
            Self::ReasoningInValue(name) => write!(
                formatter,
                "a reasoning block opens inside {name}, so it may be part of that value; omit the \
                 block, or put the whole value between lines of backticks"
            ),
            Self::MisspelledMarker { actual, expected } => write!(
                formatter,
                "the reply has no OUTPUT {expected}, and marks {}, which the step does not declare",
                quote_text(actual)
            ),
            Self::UndeclaredMarker(line) => write!(
                formatter,
                "{} marks no declared output, so it may be part of the value before it; omit the \
                 line, or put the whole value between lines of backticks",
                quote_text(line)
            ),
            Self::UnclearEarlyEnd(line) => write!(
                formatter,
                "it is unclear whether or why {} ends the run; to end it, make the last line \
                 EARLY-END and one of needs-human, already-claimed, open-pr and tip-unchanged",
                quote_text(line)
            ),
        }
    }
}
