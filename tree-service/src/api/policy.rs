//! The `PolicyService` implementation, which is the hot path. Checks that arrive together share one
//! snapshot.

use std::{future::ready, sync::Arc};

use copse_core::{Error, Result, limit};
use copse_proto::v1::{
    BatchCheckSendRequest, BatchCheckSendResponse, CheckSendRequest, CheckSendResponse,
    CheckToolRequest, CheckToolResponse, ErrorReason, SendKind,
    policy_service_server::PolicyService,
};
use copse_store::Snapshot;
use copse_tree_core::roster::{Principal, Roster, SendRequest};
use futures_util::{StreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api, ResponseStream, RpcResult,
    bot_authorization::PolicyCaller,
    check_telemetry::{self, SendCheckRecorder},
    parse,
};

const MAX_BATCH_CHECKS: usize = 10_000;
/// The maximum number of checks evaluated on one snapshot. It bounds a stream's buffer and its time
/// on a worker thread.
const MAX_CHECKS_PER_SNAPSHOT: usize = 1024;

#[tonic::async_trait]
impl PolicyService for Api {
    async fn check_send(&self, request: Request<CheckSendRequest>) -> RpcResult<CheckSendResponse> {
        let caller = PolicyCaller::from_request(&request)?;
        let response = self.handle_check(&caller, request.get_ref()).await?;
        Ok(Response::new(response))
    }

    async fn batch_check_send(
        &self,
        request: Request<BatchCheckSendRequest>,
    ) -> RpcResult<BatchCheckSendResponse> {
        let caller = PolicyCaller::from_request(&request)?;
        let checks = &request.get_ref().requests;
        limit::check_batch_size("requests", checks.len(), MAX_BATCH_CHECKS)?;
        let roster = self.read_snapshot(&caller, checks).await?;
        let responses = parse::parse_each("requests", checks, |check| {
            evaluate_check(&caller, &roster, check)
        })?;
        let mut recorder = SendCheckRecorder::for_batch(&caller.namespace);
        checks
            .iter()
            .zip(&responses)
            .for_each(|(check, response)| recorder.record_check(check, response));
        Ok(Response::new(BatchCheckSendResponse {
            responses,
            omitted: Vec::new(),
        }))
    }

    async fn check_tool(&self, request: Request<CheckToolRequest>) -> RpcResult<CheckToolResponse> {
        let (caller, check) = (PolicyCaller::from_request(&request)?, request.get_ref());
        let (bot, tool) = (
            parse_principal("bot", &check.bot)?,
            parse::parse_tool_name("tool", &check.tool)?,
        );
        let roster = self.store.read(&caller.namespace).await?;
        caller.authorize_subject(&roster, &check.bot)?;
        let decision = roster.check_tool(bot, tool);
        let response = CheckToolResponse {
            verdict: decision.verdict.into(),
            reason: decision.reason.into(),
            revision: roster.get_revision(),
            explanation: decision.explanation,
            error_reason: decision.error_reason.into(),
        };
        check_telemetry::record_tool_check(&caller.namespace, check, &response);
        Ok(Response::new(response))
    }

    type StreamCheckSendStream = ResponseStream<CheckSendResponse>;

    async fn stream_check_send(
        &self,
        request: Request<Streaming<CheckSendRequest>>,
    ) -> RpcResult<Self::StreamCheckSendStream> {
        let caller = PolicyCaller::from_request(&request)?;
        let (api, shutdown) = (self.clone(), self.shutdown.clone());
        let responses = request
            .into_inner()
            .ready_chunks(MAX_CHECKS_PER_SNAPSHOT)
            .take_until(shutdown.wait_for_drain())
            .then(move |checks| api.clone().handle_stream_chunk(caller.clone(), checks))
            .flat_map(stream::iter);
        let shutdown_error = stream::once(ready(Error::shutting_down()))
            .filter(move |_| ready(shutdown.is_draining()))
            .map(|error| Err(error.into()));
        Ok(Response::new(responses.chain(shutdown_error).boxed()))
    }
}

impl Api {
    /// Returns a snapshot that is recent enough for all of `checks`.
    async fn read_snapshot(
        &self,
        caller: &PolicyCaller,
        checks: impl IntoIterator<Item = &CheckSendRequest> + Clone,
    ) -> Result<Arc<Snapshot<Roster>>> {
        let namespace = &caller.namespace;
        // A bot token always reads the latest state, so a removed bot cannot query an older
        // revision.
        let (mut min_revision, mut needs_latest) = (0, caller.is_bot());
        for check in checks.clone() {
            min_revision = min_revision.max(check.at_least_revision());
            needs_latest |= check.at_least_revision.is_none();
        }
        if !needs_latest {
            let cached_snapshot = self.store.read_at_least(namespace, min_revision).await?;
            // A bot missing from the cached snapshot may have just been created on another replica.
            if has_all_principals(&cached_snapshot, checks) {
                return Ok(cached_snapshot);
            }
        }
        let latest_snapshot = self.store.read(namespace).await?;
        if latest_snapshot.get_revision() >= min_revision {
            return Ok(latest_snapshot);
        }
        self.store.read_at_least(namespace, min_revision).await
    }

    async fn handle_check(
        &self,
        caller: &PolicyCaller,
        check: &CheckSendRequest,
    ) -> Result<CheckSendResponse> {
        let response = evaluate_check(caller, &*self.read_snapshot(caller, [check]).await?, check)?;
        SendCheckRecorder::for_single_check(&caller.namespace).record_check(check, &response);
        Ok(response)
    }

    /// Evaluates the checks that a stream has buffered. The first error ends the stream.
    async fn handle_stream_chunk(
        self,
        caller: PolicyCaller,
        checks: Vec<Result<CheckSendRequest, Status>>,
    ) -> Vec<Result<CheckSendResponse, Status>> {
        match self.read_snapshot(&caller, checks.iter().flatten()).await {
            Ok(roster) => {
                let mut recorder = SendCheckRecorder::for_batch(&caller.namespace);
                let responses = checks.into_iter().map(|check| {
                    let check = check?;
                    Ok(evaluate_check(&caller, &roster, &check)
                        .inspect(|response| recorder.record_check(&check, response))?)
                });
                responses.collect()
            }
            // A check's `min_revision` has not been reached. Evaluate `checks` individually, so
            // that the preceding checks still get responses.
            Err(error) if error.reason == ErrorReason::RevisionNotReached => {
                let mut responses = Vec::new();
                for check in checks {
                    let response = async { Ok(self.handle_check(&caller, &check?).await?) };
                    responses.push(response.await);
                    if responses.last().is_some_and(Result::is_err) {
                        break;
                    }
                }
                responses
            }
            Err(error) => vec![Err(error.into())],
        }
    }
}

fn has_all_principals<'a>(
    roster: &Roster,
    checks: impl IntoIterator<Item = &'a CheckSendRequest>,
) -> bool {
    let is_known = |id| roster.has_principal(Principal::parse(id));
    checks
        .into_iter()
        .all(|check| is_known(&check.sender) && is_known(&check.target))
}

fn evaluate_check(
    caller: &PolicyCaller,
    roster: &Snapshot<Roster>,
    check: &CheckSendRequest,
) -> Result<CheckSendResponse> {
    caller.authorize_send_check(roster, check)?;
    let decision = roster.check_send(SendRequest {
        sender: parse_principal("sender", &check.sender)?,
        target: parse_principal("target", &check.target)?,
        kind: SendKind::try_from(check.kind)
            .map_err(|_| Error::invalid_field("kind", "is not a value of SendKind"))?,
    });
    Ok(CheckSendResponse {
        verdict: decision.verdict.into(),
        reason: decision.reason.into(),
        bypass_social: decision.bypass_social,
        revision: roster.get_revision(),
        explanation: decision.explanation.into(),
    })
}

fn parse_principal<'a>(field: &str, id: &'a str) -> Result<Principal<'a>> {
    if matches!(id, "" | "@") {
        let description = "must be a bot's id, `@handle` for a remote bot, or `owner`";
        return Err(Error::invalid_field(field, description));
    }
    Ok(Principal::parse(id))
}
