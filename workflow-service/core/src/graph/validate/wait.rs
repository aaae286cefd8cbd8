//! Validation of `wait` nodes.

use std::time::Duration;

use copse_core::parse_duration;
use copse_proto::v1;

use super::Validator;

const MIN_WAIT: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_hours(90 * 24);

impl Validator {
    pub(super) fn check_wait(&mut self, path: &str, node: &mut v1::Node) {
        let Some(wait) = &mut node.wait else {
            return;
        };
        for (name, value) in [("duration", wait.duration), ("timeout", wait.timeout)] {
            let field = format!("{path}.wait.{name}");
            self.record_result(parse_duration(&field, value, MIN_WAIT, MAX_WAIT));
        }
        match (wait.duration, wait.signal.as_str()) {
            (Some(_), "") => {
                if wait.timeout.is_some() {
                    let message = "applies only to a signal; remove it";
                    self.add_violation(&format!("{path}.wait.timeout"), message);
                }
                if !node.outputs.is_empty() {
                    let message = "must be empty, since a wait for a duration has no outputs";
                    self.add_violation(&format!("{path}.outputs"), message);
                }
            }
            (None, "") | (Some(_), _) => {
                let message = "needs exactly one of duration and signal";
                self.add_violation(&format!("{path}.wait"), message);
            }
            (None, _) => self.check_name_list(
                |_| format!("{path}.wait.signal"),
                [&mut wait.signal].into_iter(),
            ),
        }
        for (field, is_empty) in [
            ("approval", node.approval.is_none()),
            ("workflow", node.workflow.is_empty()),
            ("assignee", node.assignee.is_empty()),
            ("model", node.model.is_empty()),
            ("tools", node.tools.is_empty()),
            ("bot_id", node.bot_id.is_empty()),
            ("permissions", node.permissions == 0),
        ] {
            if !is_empty {
                let message = "must be empty, since a wait node executes nothing";
                self.add_violation(&format!("{path}.{field}"), message);
            }
        }
    }
}
