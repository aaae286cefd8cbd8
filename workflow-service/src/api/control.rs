//! The RPCs that pause, resume or stop runs, and then wait for the resulting state.

use std::time::Duration;

use copse_core::{Result, text};
use copse_proto::v1::{EndedRuns, ResetWorkflowResponse, Run};
use copse_store::Call;
use copse_workflow_core::{
    engine::{ClearMode, Cx, Engine, MAX_ENDED_RUNS_PER_COMMIT},
    ids::RunId,
};

use super::{Store, edits::EditHandler, purge::wait_for_purges, runs::RunReader};

/// The timeout for the tree service to confirm a release, after which the response has
/// `release_pending` set.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Applies `command` to the run `run_id`. Returns the run once it has finished or `timeout` has
/// elapsed, and the revision.
pub async fn apply_run_command(
    store: &Store,
    call: Call,
    run_id: &str,
    timeout: Duration,
    command: impl Fn(&mut Engine, &mut Cx, &RunId) -> Result<()> + Send + 'static,
) -> Result<(Option<Run>, u64)> {
    let id = RunId::new(text::validate_id("run", run_id)?);
    let (call, command_run_id) = (call.with_quota_exemption(), id.clone());
    let write_future = store.write(&call, move |engine, cx| {
        command(engine, cx, &command_run_id)?;
        Ok(cx.get_revision())
    });
    let revision = write_future.await?;
    let namespace = call.namespace;
    let run = RunReader { store, namespace }.get_run(&id, timeout).await?;
    Ok((Some(run), revision))
}

/// Ends every run of `workflow`, in as many commits as needed.
pub async fn clear_lane(
    edit_handler: &EditHandler<'_>,
    workflow: &str,
    mode: ClearMode,
) -> Result<(Option<EndedRuns>, u64)> {
    let (store, call) = (
        edit_handler.store,
        edit_handler.call.clone().with_quota_exemption(),
    );
    let authorize = edit_handler.prepare_authorization(workflow).await?;
    let count_runs = |ended: &EndedRuns| ended.dequeued as usize + ended.stopped_run_ids.len();
    let mut ended_runs = EndedRuns::default();
    let revision = loop {
        let (batch_call, workflow) = (
            call.with_phase(&count_runs(&ended_runs).to_string()),
            workflow.to_owned(),
        );
        let authorize = authorize.clone();
        let write_future = store.write(&batch_call, move |engine, cx| {
            authorize(engine)?;
            let ended = Some(engine.clear_lane(cx, &workflow, mode)?);
            let revision = cx.get_revision();
            Ok(ResetWorkflowResponse { ended, revision })
        });
        let response = write_future.await?;
        let batch = response.ended.unwrap_or_default();
        ended_runs.dequeued += batch.dequeued;
        ended_runs
            .stopped_run_ids
            .extend_from_slice(&batch.stopped_run_ids);
        if count_runs(&batch) < MAX_ENDED_RUNS_PER_COMMIT {
            break response.revision;
        }
    };
    let stopped_run_ids: Vec<_> = ended_runs.stopped_run_ids.iter().map(RunId::new).collect();
    let is_released =
        move |engine: &Engine| !stopped_run_ids.iter().any(|id| engine.is_unfinished(id));
    let engine = store.wait_until(&call.namespace, RELEASE_TIMEOUT, is_released.clone());
    ended_runs.release_pending = !is_released(&engine.await?.state);
    if mode == ClearMode::Delete && !ended_runs.release_pending {
        ended_runs.release_pending =
            !wait_for_purges(store, &call.namespace, RELEASE_TIMEOUT).await?;
    }
    Ok((Some(ended_runs), revision))
}
