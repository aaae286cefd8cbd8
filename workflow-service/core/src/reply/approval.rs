//! Recognizes verdicts that approve.

use super::{
    VerdictMatch,
    compare::{Statement, get_first_line, is_in_phrase_list, normalize_line},
    match_verdict,
};

#[rustfmt::skip]
const APPROVALS: &[&str] = &[
    "approve", "approved", "accept", "accepted", "yes", "y", "yep", "true", "ok", "okay", "lgtm",
    "good", "looks good", "looks good to me", "pass", "passed", "passes", "success", "successful",
    "succeeded", "go", "go ahead", "proceed", "ship", "ship it", "confirm", "confirmed", "通过",
    "批准", "同意", "接受", "确认", "成功", "可以", "是", "是的", "好", "好的", "行",
];

/// Returns whether the first line of `value` is an unqualified approval.
pub fn is_approval(value: &str) -> bool {
    let line = get_first_line(value);
    let head = Statement::parse(&line).head;
    matches!(normalize_line(&line), "✅" | "👍")
        || (is_approval_phrase(head) && match_verdict(&line, &[head]) == VerdictMatch::Equal(head))
}

/// Returns whether `head`, the normalized head of a [`Statement`], is an approval.
pub fn is_approval_phrase(head: &str) -> bool {
    is_in_phrase_list(head, APPROVALS)
}
