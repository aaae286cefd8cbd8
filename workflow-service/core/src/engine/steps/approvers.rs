//! The `approvers` of an approval: who may answer it.

use copse_core::{Actor, Error, Result, text};
use copse_proto::v1::{self, ErrorReason};

use crate::graph::{APPROVER_GROUP_PREFIX, get_approvers};

/// Fails unless `node` has no `approvers`, or they name the holder of `actor` or one of its groups.
/// A holder's name must match exactly: `alice/ci`, whose token `alice` issued, is not `alice`.
pub(super) fn check_approver(node: &v1::Node, actor: Option<&Actor>) -> Result<()> {
    let approvers = get_approvers(node);
    let actor = actor.filter(|actor| !actor.holder.is_empty());
    let is_listed = |actor: &Actor| {
        let is_match = |approver: &String| match approver.strip_prefix(APPROVER_GROUP_PREFIX) {
            Some(group) => actor
                .groups
                .iter()
                .any(|actual_group| actual_group == group),
            None => actor.holder == *approver,
        };
        approvers.iter().any(is_match)
    };
    if approvers.is_empty() || actor.is_some_and(is_listed) {
        return Ok(());
    }
    let cause = match actor {
        Some(actor) => format!("this token's holder is {:?}", actor.holder),
        None => "this call has no holder, since the server has no key; start it with --key-file, \
                 or remove approvers from the node"
            .into(),
    };
    let (id, approvers) = (text::quote_text(&node.id), approvers.join(", "));
    let message = format!("only the approvers of {id} may answer it ({approvers}), and {cause}");
    Err(Error::new(ErrorReason::NotPermitted, message))
}
