//! Recognizes verdicts that reject the work or report its failure.

use super::{
    compare::{Statement, get_content_lines, is_in_phrase_list, normalize_line},
    failure_sentence::is_failure_sentence,
    json,
    markers::parse_label,
};

/// Verdicts that reject the work, from either a bot or an approver.
#[rustfmt::skip]
const FAILURE_VERDICTS: &[&str] = &[
    "reject", "rejected", "deny", "denied", "decline", "declined", "refuse", "refused",
    "fail", "failed", "fails", "revise", "changes requested", "changes needed",
    "changes required", "request changes", "needs changes", "needs work",
    "needs revision", "not approved", "disapproved", "do not merge", "blocked", "abort",
    "aborted", "veto", "no go", "拒绝", "驳回", "否决", "失败", "不通过", "未通过", "不批准", "不同意",
    "需要修改", "中止",
];
/// Values that are a rejection from an approver, but ordinary data from a bot.
#[rustfmt::skip]
const NEGATIVE_ANSWERS: &[&str] = &[
    "no", "n", "nope", "false", "stop", "cancel", "否", "不", "不行", "取消",
];
/// Answers that postpone the work. Unlike [`NEGATIVE_ANSWERS`], they are ignored in a title.
#[rustfmt::skip]
const DEFERRALS: &[&str] = &[
    "not yet", "not now", "don't", "don’t", "dont", "do not", "wait", "please wait", "hold",
    "hold off", "hold on", "等等", "先不要", "不要", "暂缓",
];
/// The labels under which a report states its verdict, in its first or last line or as JSON.
const VERDICT_LABELS: [&str; 4] = ["verdict", "decision", "结论", "决定"];

/// Returns whether `value` is a failure verdict, a plain negative answer such as `no`, or a
/// deferral.
pub fn is_rejection(value: &str) -> bool {
    is_failure_verdict(value)
        || has_matching_statement(value, |statement, is_title| {
            is_in_phrase_list(statement.head, NEGATIVE_ANSWERS)
                || (!is_title && is_in_phrase_list(statement.head, DEFERRALS))
        })
}

/// Returns whether `value` is a verdict that rejects the work, excluding plain negative answers.
pub fn is_failure_verdict(value: &str) -> bool {
    has_matching_statement(value, |statement, is_title| {
        is_failure_phrase(statement.head) || (!is_title && is_failure_sentence(statement))
    })
}

/// Returns whether `head`, the normalized head of a [`Statement`], is a rejection.
pub fn is_rejection_phrase(head: &str) -> bool {
    is_failure_phrase(head) || is_in_phrase_list(head, NEGATIVE_ANSWERS)
}

/// Returns whether `head`, the normalized head of a [`Statement`], is a failure verdict.
pub fn is_failure_phrase(head: &str) -> bool {
    is_in_phrase_list(head, FAILURE_VERDICTS)
}

/// A predicate on a statement. The `bool` is whether the statement is the title of a document.
type StatementPredicate = fn(&Statement, bool) -> bool;

fn has_matching_statement(value: &str, predicate: StatementPredicate) -> bool {
    let Some(first_line) = get_content_lines(value).next() else {
        return false;
    };
    if first_line.starts_with('{') {
        let mut verdicts = json::find_member_sources(value, &VERDICT_LABELS);
        return verdicts.any(|verdict| matches_line(verdict, false, predicate));
    }
    let last_line = value.trim_end().rsplit('\n').next().unwrap_or_default();
    let mut labelled_verdicts = [&first_line, last_line]
        .into_iter()
        .filter_map(get_labelled_verdict);
    matches_line(&first_line, starts_with_title(value), predicate)
        || labelled_verdicts.any(|verdict| matches_line(verdict, false, predicate))
}

/// Returns whether the first line of `value` is a heading, or is in title case and followed by more
/// lines.
fn starts_with_title(value: &str) -> bool {
    let mut lines = get_content_lines(value);
    let first_line = lines.next().unwrap_or_default();
    let first_line = first_line.trim().trim_matches(['*', '_']);
    let is_title_case = first_line.ends_with(char::is_lowercase)
        && !first_line
            .split(' ')
            .any(|word| word.starts_with(char::is_lowercase));
    first_line.starts_with('#') || (is_title_case && lines.next().is_some())
}

fn get_labelled_verdict(line: &str) -> Option<&str> {
    let label = parse_label(line).filter(|_| !line.starts_with('>'))?;
    let is_label_name = |name: &&str| name.eq_ignore_ascii_case(label.name);
    VERDICT_LABELS
        .iter()
        .any(is_label_name)
        .then_some(label.rest)
}

fn matches_line(line: &str, is_title: bool, predicate: StatementPredicate) -> bool {
    let statement = Statement::parse(line);
    // `Failed: 0` and `Blocked: none` are rows of a report.
    let is_negated = || {
        let comment = statement.get_comment_text();
        let is_comment = |word: &&str| word.eq_ignore_ascii_case(comment);
        statement.comment.starts_with([':', '：'])
            && (comment.split([' ', ',']).next() == Some("0")
                || ["no", "none", "false"].iter().any(is_comment))
    };
    matches!(normalize_line(line), "❌" | "👎")
        || (predicate(&statement, is_title) && !is_negated())
}
