//! Restricts a bot token to the runs that its bot started. A run bot also reaches its own run.

use std::time::Duration;

use copse_core::{Error, Result};
use copse_proto::v1::{ErrorReason, Run};
use copse_store::Call;
use copse_workflow_core::{engine::state::view, ids::RunId};

use super::runs::RunReader;

pub async fn authorize_run_access(
    call: &Call,
    run_reader: &RunReader<'_>,
    run_id: &RunId,
) -> Result<()> {
    if let Some(bot_id) = call.get_authenticated_bot()
        && !bot_id.starts_with(&format!("run:{run_id}:"))
        && !is_started_by_caller(call, &run_reader.get_run(run_id, Duration::ZERO).await?)
    {
        let message = "a bot token reaches only the runs that its bot started";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(())
}

fn is_started_by_caller(call: &Call, run: &Run) -> bool {
    call.identity == Some(view::get_starter(run))
}

/// Redacts `run` to its ids and status if the caller has a bot token and did not start it.
/// `StartRun` and `RetryRun` can return another caller's run of the same task.
pub fn redact_run(call: &Call, run: &mut Option<Run>) {
    let must_redact =
        |run: &mut Run| call.get_authenticated_bot().is_some() && !is_started_by_caller(call, run);
    if let Some(original_run) = run.take_if(must_redact) {
        *run = Some(Run {
            id: original_run.id,
            workflow_id: original_run.workflow_id,
            status: original_run.status,
            ..Run::default()
        });
    }
}
