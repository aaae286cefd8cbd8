//! Validation of the fields that say how a node's step is dispatched: `agent`, `runs_on`, `command`
//! and `retry`.

use std::{collections::HashSet, ops::RangeInclusive, time::Duration};

use copse_core::parse_duration;
use copse_proto::v1;

use super::Validator;
use crate::{
    command::format_input_variable,
    node_kind::NodeKind,
    requirements::{MAX_AGENT_NAME_CHARS, MAX_HOST_LABEL_CHARS},
};

const MAX_NODE_LABELS: usize = 16;
/// A command is one argument of `sh`, and Linux limits an argument to 128 KiB.
const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_ATTEMPTS_RANGE: RangeInclusive<u32> = 1..=100;
const MAX_RETRY_DELAY: Duration = Duration::from_hours(24);

impl Validator {
    pub(super) fn check_requirements(&mut self, path: &str, node: &mut v1::Node) {
        let (agent_field, labels_field) = (format!("{path}.agent"), format!("{path}.runs_on"));
        self.check_optional_line(&agent_field, &mut node.agent, MAX_AGENT_NAME_CHARS);
        self.check_count(&labels_field, node.runs_on.len(), MAX_NODE_LABELS);
        for (index, label) in node.runs_on.iter_mut().enumerate().take(MAX_NODE_LABELS) {
            let field = format!("{labels_field}[{index}]");
            self.check_line(&field, label, MAX_HOST_LABEL_CHARS);
            if label.contains(',') {
                self.add_violation(
                    &field,
                    "must not contain a comma; list each label separately",
                );
            }
        }
        if v1::Permissions::try_from(node.permissions).is_err() {
            self.add_violation(
                &format!("{path}.permissions"),
                "must be read-only, workspace or full",
            );
        }
        let is_for_host = NodeKind::from(&*node).needs_host();
        if !is_for_host && !node.runs_on.is_empty() {
            self.add_violation(
                &labels_field,
                "must be empty, since no host executes this node",
            );
        }
        if !is_for_host && node.permissions() != v1::Permissions::Unspecified {
            self.add_violation(
                &format!("{path}.permissions"),
                "must be unset, since no host executes this node",
            );
        }
        if !is_for_host && !node.agent.is_empty() {
            self.add_violation(
                &agent_field,
                "must be empty, since no host executes this node",
            );
        }
    }

    pub(super) fn check_command(&mut self, path: &str, node: &v1::Node) {
        if node.command.is_empty() {
            return;
        }
        let field = format!("{path}.command");
        if node.command.trim().is_empty() {
            self.add_violation(&field, "must not be blank");
        } else if node.command.contains('\0') {
            self.add_violation(&field, "must not contain a NUL character");
        } else if node.command.len() > MAX_COMMAND_BYTES {
            let byte_count = node.command.len();
            self.add_violation(
                &field,
                format!("has {byte_count} bytes, and the limit is {MAX_COMMAND_BYTES}"),
            );
        }
        for (field, is_unset) in [
            ("approval", node.approval.is_none()),
            ("workflow", node.workflow.is_empty()),
            ("wait", node.wait.is_none()),
            ("assignee", node.assignee.is_empty()),
            ("prompt", node.prompt.is_empty()),
            ("role", node.role.is_empty()),
            ("model", node.model.is_empty()),
            ("agent", node.agent.is_empty()),
            (
                "permissions",
                node.permissions() == v1::Permissions::Unspecified,
            ),
            ("tools", node.tools.is_empty()),
            ("bot_id", node.bot_id.is_empty()),
        ] {
            if !is_unset {
                self.add_violation(
                    &format!("{path}.{field}"),
                    "cannot be combined with command, which runs with no bot",
                );
            }
        }
        let mut variables = HashSet::new();
        for (index, input) in node.inputs.iter().enumerate() {
            let variable = format_input_variable(input.name.trim());
            if !variables.insert(variable.clone()) {
                let message =
                    format!("is passed as {variable}, and so is an earlier input; rename one");
                self.add_violation(&format!("{path}.inputs[{index}].name"), message);
            }
        }
    }

    pub(super) fn check_retry(&mut self, path: &str, node: &v1::Node) {
        let Some(retry) = &node.retry else {
            return;
        };
        let path = format!("{path}.retry");
        if node.fail_once {
            self.add_violation(&path, "cannot be combined with fail_once; remove fail_once");
        }
        if let Some(max_attempts) = retry.max_attempts {
            self.check_range(
                &format!("{path}.max_attempts"),
                max_attempts,
                MAX_ATTEMPTS_RANGE,
            );
        }
        let [initial_delay, max_delay] = [
            ("initial_delay", retry.initial_delay),
            ("max_delay", retry.max_delay),
        ]
        .map(|(name, delay)| {
            let field = format!("{path}.{name}");
            self.record_result(parse_duration(
                &field,
                delay,
                Duration::ZERO,
                MAX_RETRY_DELAY,
            ))
            .flatten()
        });
        if max_delay.is_some() && max_delay < initial_delay {
            self.add_violation(
                &format!("{path}.max_delay"),
                "must not be less than initial_delay",
            );
        }
    }
}
