//! The four reasons for which a step may end its run early, and their parser.

use copse_proto::v1::Node;

use super::{
    Defect, VerdictMatch,
    clauses::Clauses,
    compare::get_content_lines,
    is_same_value,
    lines::{self, EMPHASIS, Line, LineKind},
    match_verdict,
};
use crate::node_kind::NodeKind;

const KEYWORD: &str = "EARLY-END";
/// Values after the keyword that mean that the run continues.
const NO_REASON_WORDS: [&str; 4] = ["none", "no", "n/a", "false"];
const GUIDED_NODE_NAMES: [&str; 3] = ["triage", "claim", "verify"];

/// The early-end instructions in a step's text. Each marker is inside a sentence, so that a bot
/// that echoes them does not end the run.
const GUIDANCE: &str = "\
If the work should not go on, say why, then write the matching marker as your last line. That \
ends the whole run. Otherwise write none of them.
- A person must decide or act first: `EARLY-END needs-human`
- Somebody else has taken the task: `EARLY-END already-claimed`
- A pull request for the task is open: `EARLY-END open-pr`
- The branch has no commit since the last check: `EARLY-END tip-unchanged`. Report that once, and \
do not run the tests again.
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlyEnd {
    NeedsHuman,
    AlreadyClaimed,
    OpenPr,
    TipUnchanged,
}

impl EarlyEnd {
    pub(super) const ALL: [Self; 4] = [
        Self::NeedsHuman,
        Self::AlreadyClaimed,
        Self::OpenPr,
        Self::TipUnchanged,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeedsHuman => "needs-human",
            Self::AlreadyClaimed => "already-claimed",
            Self::OpenPr => "open-pr",
            Self::TipUnchanged => "tip-unchanged",
        }
    }

    /// Returns the phrases that state this reason. `NeedsHuman` and `AlreadyClaimed` have none,
    /// because they are also task labels, which bots often mention.
    fn get_phrases(self) -> &'static [&'static str] {
        match self {
            Self::NeedsHuman | Self::AlreadyClaimed => &[],
            Self::OpenPr => &["open pr already", "has an open pr", "found an open pr"],
            Self::TipUnchanged => &["tip unchanged", "unchanged tip"],
        }
    }

    /// Parses an output `value` that consists only of a reason. A report or a list of task labels
    /// does not match, even if it starts with one.
    pub(super) fn parse_value(value: &str) -> Option<Self> {
        if !value.contains('-') {
            return None;
        }
        let mut lines = get_content_lines(value);
        let line = lines.next()?;
        let early_end = Self::ALL
            .into_iter()
            .find(|early_end| is_same_value(&line, early_end.as_str()));
        early_end.filter(|_| lines.next().is_none())
    }

    /// Returns the index of the first `EARLY-END` line outside fences and block quotes, and its
    /// reason. Fails if two such lines have different reasons.
    pub(super) fn find_in_lines(lines: &[Line]) -> Result<Option<(usize, Self)>, Defect> {
        let mut first_match = None;
        for (index, line) in lines.iter().enumerate() {
            if line.kind == LineKind::Prose
                && let Some(early_end) = Self::parse_line(line.text)?
                && first_match.get_or_insert((index, early_end)).1 != early_end
            {
                return Err(Defect::UnclearEarlyEnd(line.text.into()));
            }
        }
        Ok(first_match)
    }

    /// Returns the first reason that `clauses` assert, and the matching phrase.
    pub(super) fn find_in_prose(clauses: &Clauses) -> Option<(Self, &'static str)> {
        Self::ALL.into_iter().find_map(|early_end| {
            let phrase = early_end
                .get_phrases()
                .iter()
                .find(|phrase| clauses.asserts_phrase(phrase))?;
            Some((early_end, *phrase))
        })
    }

    /// Parses `line` as an `EARLY-END` line. Fails if it starts with the keyword in upper case and
    /// has no valid reason.
    pub(super) fn parse_line(line: &str) -> Result<Option<Self>, Defect> {
        let text = lines::strip_bullet(line).trim_start_matches(EMPHASIS);
        let is_separator =
            |c: char| c.is_whitespace() || EMPHASIS.contains(&c) || matches!(c, ':' | '：');
        let Some((keyword, rest)) = text.split_at_checked(KEYWORD.len()) else {
            return Ok(None);
        };
        if !keyword.eq_ignore_ascii_case(KEYWORD) || rest.starts_with(|c| !is_separator(c)) {
            return Ok(None);
        }
        let reason = rest.trim_start_matches(is_separator);
        if NO_REASON_WORDS
            .iter()
            .any(|word| is_same_value(reason, word))
        {
            return Ok(None);
        }
        match match_verdict(reason, &Self::ALL.map(Self::as_str)) {
            VerdictMatch::Equal(name) => Ok(Self::ALL
                .into_iter()
                .find(|early_end| early_end.as_str() == name)),
            _ if keyword != KEYWORD => Ok(None),
            _ => Err(Defect::UnclearEarlyEnd(line.into())),
        }
    }
}

/// Returns the early-end instructions for the step text of `node`, if they are enabled for it.
/// Early-end phrases are recognized only for such a node.
pub fn get_guidance(node: &Node) -> Option<&'static str> {
    let is_node_name = |name: &&str| node.name.eq_ignore_ascii_case(name);
    let has_guided_name = || GUIDED_NODE_NAMES.iter().any(is_node_name);
    (NodeKind::from(node).has_bot() && node.early_end_guidance.unwrap_or_else(has_guided_name))
        .then_some(GUIDANCE)
}
