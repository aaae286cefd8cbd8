//! Validation of an approval's `approvers`.

use copse_core::text;
use copse_proto::v1;

use super::Validator;

/// The prefix of an approver that is a group of outside identities.
pub const APPROVER_GROUP_PREFIX: &str = "group:";
const MAX_APPROVERS: usize = 64;
const MAX_APPROVER_CHARS: usize = 512;

/// Returns the `approvers` of `node`, which are empty unless it is an approval that names some.
pub fn get_approvers(node: &v1::Node) -> &[String] {
    let approval = node.approval.as_ref();
    approval.map_or(&[], |approval| &approval.approvers)
}

impl Validator {
    pub(super) fn check_approvers(&mut self, path: &str, approvers: &mut [String]) {
        self.check_count(path, approvers.len(), MAX_APPROVERS);
        for index in 0..approvers.len().min(MAX_APPROVERS) {
            let (field, approver) = (format!("{path}[{index}]"), &mut approvers[index]);
            self.check_line(&field, approver, MAX_APPROVER_CHARS);
            match approver.strip_prefix(APPROVER_GROUP_PREFIX).map(str::trim) {
                Some("") => self.add_violation(&field, "needs a group's name after `group:`"),
                Some(group) => *approver = format!("{APPROVER_GROUP_PREFIX}{group}"),
                None => {}
            }
            if approvers[..index].contains(&approvers[index]) {
                let name = text::quote_text(&approvers[index]);
                self.add_violation(&field, format!("repeats {name}"));
            }
        }
    }
}
