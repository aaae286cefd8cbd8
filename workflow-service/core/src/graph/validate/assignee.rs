//! Validation of a node's `assignee`.

use copse_core::text;
use copse_proto::v1;

use super::Validator;
use crate::routing;

impl Validator {
    pub(super) fn check_assignee(&mut self, path: &str, node: &mut v1::Node) {
        let field = format!("{path}.assignee");
        self.check_optional_line(&field, &mut node.assignee, text::MAX_ID_CHARS);
        if node.assignee.is_empty() {
            return;
        }
        if routing::is_remote(&node.assignee) {
            self.add_violation(&field, "is a remote bot; only a local bot can take a step");
        }
        if node.approval.is_some() {
            self.add_violation(&field, "must be empty, since a person answers an approval");
        }
        for (field, is_empty) in [
            ("bot_id", node.bot_id.is_empty()),
            ("tools", node.tools.is_empty()),
        ] {
            if !is_empty {
                let message = "must be empty, since the assignee has its own prompt and connectors";
                self.add_violation(&format!("{path}.{field}"), message);
            }
        }
    }
}
