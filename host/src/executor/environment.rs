//! The environment variables that a step's processes receive.

use std::{ffi::OsString, path::Path};

use copse_proto::v1::Step;

use super::agent::{PermissionMode, StepPermissions};

/// Returns the variables that describe `step`, followed by `connection_variables`.
pub fn build_step_variables(
    step: &Step,
    host_id: &str,
    run_directory: &Path,
    connection_variables: &[(&'static str, OsString)],
) -> Vec<(&'static str, OsString)> {
    let bot = step.bot.clone().unwrap_or_default();
    let node_mode = StepPermissions::new(PermissionMode::Full, step).get_mode();
    let mut variables: Vec<(_, OsString)> = vec![
        ("COPSE_TOKEN", (&step.credential).into()),
        ("COPSE_HOST_ID", host_id.into()),
        ("COPSE_WORKFLOW_ID", (&step.workflow_id).into()),
        ("COPSE_RUN_ID", (&step.run_id).into()),
        ("COPSE_RUN_DIR", run_directory.into()),
        ("COPSE_NODE_ID", (&step.node_id).into()),
        ("COPSE_TURN", step.turn.to_string().into()),
        ("COPSE_ATTEMPT", step.attempt.to_string().into()),
        ("COPSE_OUTPUTS", step.outputs.join(" ").into()),
        ("TRACEPARENT", (&step.traceparent).into()),
        ("COPSE_BOT_ID", bot.id.into()),
        ("COPSE_BOT_NAME", bot.name.into()),
        ("COPSE_MODEL", bot.model.into()),
        ("COPSE_NODE_PERMISSIONS", node_mode.to_string().into()),
        ("COPSE_TOOLS", bot.tools.join(" ").into()),
    ];
    variables.extend_from_slice(connection_variables);
    variables
}
