//! The handlers of `Tidy`, `ListReorgs`, `UndoReorg`, `DismissReorg` and `RestoreBot`.

use std::sync::{Arc, Mutex};

use copse_core::{Result, Timestamp, text};
use copse_proto::v1::{self, *};
use copse_runtime::run_blocking;
use copse_store::Call;
use copse_tree_core::roster::{Caller, JobProgress, Reorg, Roster, RosterTransaction};
use tonic::{Request, Response};

use super::{
    Api, RpcResult,
    job::{JOB_WAIT_TIMEOUT, JobStart},
    parse,
};

/// The private copy of the roster that a dry run keeps between slices.
type DryRunState = Arc<Mutex<Option<Roster>>>;

impl Api {
    pub(super) async fn run_tidy(&self, request: Request<TidyRequest>) -> RpcResult<TidyResponse> {
        let call = copse_server::parse_call(&request)?;
        let caller = parse::parse_caller(&call);
        if request.get_ref().dry_run {
            return Ok(Response::new(self.preview_tidy(&call, caller).await?));
        }
        let is_ready = is_ready_to_tidy(caller.clone());
        let start_future =
            self.store
                .write_when(&call, JOB_WAIT_TIMEOUT, is_ready, move |roster, cx| {
                    let progress = run_blocking(|| {
                        roster.run_transaction(cx, |transaction| transaction.request_tidy(&caller))
                    })?;
                    let progress = progress.map(|reorg| {
                        roster.build_tidy_response(reorg.as_deref(), cx.get_revision())
                    });
                    Ok(JobStart::from(progress))
                });
        Ok(Response::new(
            self.wait_for_job(&call, start_future.await?).await?,
        ))
    }

    /// Runs each slice of a dry run as a command whose changes are discarded, so that other
    /// commands run between the slices.
    async fn preview_tidy(&self, call: &Call, caller: Caller) -> Result<TidyResponse> {
        let dry_run_state = DryRunState::default();
        let shared_state = dry_run_state.clone();
        let is_ready = is_ready_to_tidy(caller.clone());
        let start_future =
            self.store
                .write_when(call, JOB_WAIT_TIMEOUT, is_ready, move |roster, cx| {
                    let revision = cx.get_revision();
                    cx.discard_changes();
                    let progress = run_blocking(|| {
                        roster.run_transaction(cx, |transaction| transaction.request_tidy(&caller))
                    })?;
                    let reorg = store_dry_run_state(&shared_state, roster, progress);
                    Ok(TidyResponse { reorg, revision })
                });
        let mut response = start_future.await?;
        let internal_call = Call::new_internal(call.namespace.clone());
        loop {
            let Some(previous_roster) = dry_run_state
                .lock()
                .expect("dry run mutex is poisoned")
                .take()
            else {
                break;
            };
            let shared_state = dry_run_state.clone();
            let revision = response.revision;
            let slice_future = self.store.write(&internal_call, move |_, cx| {
                cx.discard_changes();
                let mut roster = previous_roster.clone();
                let progress = run_blocking(|| {
                    roster.run_transaction(cx, |transaction| Ok(transaction.continue_tidy()))
                })?;
                let reorg = store_dry_run_state(&shared_state, &roster, progress);
                Ok(TidyResponse { reorg, revision })
            });
            response = slice_future.await?;
        }
        Ok(response)
    }

    pub(super) async fn read_journal(
        &self,
        request: Request<ListReorgsRequest>,
    ) -> RpcResult<ListReorgsResponse> {
        let roster = self
            .store
            .read(&copse_server::parse_call(&request)?.namespace)
            .await?;
        Ok(Response::new(ListReorgsResponse {
            reorgs: roster
                .list_reorgs()
                .map(|reorg| roster.build_reorg_view(reorg))
                .collect(),
            next_tidy_at: roster.get_next_tidy_time().map(Into::into),
            revision: roster.get_revision(),
        }))
    }

    pub(super) async fn handle_undo_reorg(
        &self,
        request: Request<UndoReorgRequest>,
    ) -> RpcResult<UndoReorgResponse> {
        let call = copse_server::parse_call(&request)?;
        let (caller, id) = (parse::parse_caller(&call), request.into_inner().id);
        text::check_length("id", &id, text::MAX_ID_CHARS)?;
        let is_ready = {
            let (caller, id) = (caller.clone(), id.clone());
            move |roster: &Roster, _| !roster.must_undo_wait(&caller, parse::filter_non_empty(&id))
        };
        let start_future =
            self.store
                .write_when(&call, JOB_WAIT_TIMEOUT, is_ready, move |roster, cx| {
                    let undo_command = |transaction: &mut RosterTransaction| {
                        transaction.undo_reorg(&caller, parse::filter_non_empty(&id))
                    };
                    let progress = run_blocking(|| roster.run_transaction(cx, undo_command))?;
                    let progress =
                        progress.map(|undo| roster.build_undo_response(&undo, cx.get_revision()));
                    Ok(JobStart::from(progress))
                });
        Ok(Response::new(
            self.wait_for_job(&call, start_future.await?).await?,
        ))
    }

    pub(super) async fn handle_dismiss_reorg(
        &self,
        request: Request<DismissReorgRequest>,
    ) -> RpcResult<DismissReorgResponse> {
        let call = copse_server::parse_call(&request)?;
        let (caller, id) = (parse::parse_caller(&call), request.into_inner().id);
        text::check_length("id", &id, text::MAX_ID_CHARS)?;
        let write_future = self.store.write(&call, move |roster, cx| {
            let reorg = roster.run_transaction(cx, |transaction| {
                transaction.dismiss_reorg(&caller, parse::filter_non_empty(&id))
            })?;
            Ok(DismissReorgResponse {
                reorg: Some(roster.build_reorg_view(&reorg)),
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    pub(super) async fn handle_restore_bot(
        &self,
        request: Request<RestoreBotRequest>,
    ) -> RpcResult<RestoreBotResponse> {
        let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
        let (caller, bot) = (
            parse::parse_caller(&call),
            parse::parse_reference("bot", &request.bot)?,
        );
        let name = parse::parse_optional(&request.name, |value| parse::parse_name("name", value))?;
        let command = move |transaction: &mut RosterTransaction| {
            transaction.restore_bot(&caller, &bot, name.as_ref())
        };
        let to_response = |bot, revision| RestoreBotResponse { bot, revision };
        self.write_bot(&call, command, to_response).await
    }
}

fn is_ready_to_tidy(caller: Caller) -> impl Fn(&Roster, Timestamp) -> bool {
    move |roster, _| !roster.must_tidy_wait(&caller)
}

/// Stores `roster` in `dry_run_state` if the dry run is unfinished. Otherwise returns its actions,
/// if any.
fn store_dry_run_state(
    dry_run_state: &DryRunState,
    roster: &Roster,
    progress: JobProgress<Option<Arc<Reorg>>>,
) -> Option<v1::Reorg> {
    let is_running = matches!(progress, JobProgress::Running(_));
    *dry_run_state.lock().expect("dry run mutex is poisoned") = is_running.then(|| roster.clone());
    let JobProgress::Finished(Some(reorg)) = progress else {
        return None;
    };
    Some(v1::Reorg {
        id: String::new(),
        ..roster.build_reorg_view(&reorg)
    })
}
