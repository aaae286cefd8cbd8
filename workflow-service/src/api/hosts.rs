//! Implements `HostService`.

use std::time::Duration;

use copse_core::{Result, text};
use copse_proto::v1::{
    LeaveRequest, LeaveResponse, PollRequest, PollResponse, ReportRequest, ReportResponse,
    host_service_server::HostService,
};
use copse_server::auth::Access;
use copse_store::Call;
use copse_workflow_core::{
    engine::{Engine, Poll, Report},
    ids::HostId,
};
use tonic::{Request, Response};

use super::{RpcResult, Store, step_credentials::set_credential};

/// How long a poll for notices waits before a ready step can end it. It bounds the poll rate of a
/// full host.
const FULL_HOST_WAIT: Duration = Duration::from_secs(1);

pub struct HostServiceImpl(pub Store, pub Access);

#[tonic::async_trait]
impl HostService for HostServiceImpl {
    async fn poll(&self, request: Request<PollRequest>) -> RpcResult<PollResponse> {
        let call = copse_server::parse_call(&request)?
            .with_short_commands()
            .with_quota_exemption();
        let poll = Poll::parse(request.into_inner())?;
        // The host's heartbeat and profile must be recorded before the poll starts to wait.
        let response = if poll.registers_host() {
            self.report_then_wait(&call, poll.into()).await?.poll
        } else {
            Some(self.wait_for_poll(&call, poll).await?)
        };
        let mut response = response.unwrap_or_default();
        self.set_credentials(&call, &mut response);
        Ok(Response::new(response))
    }

    async fn report(&self, request: Request<ReportRequest>) -> RpcResult<ReportResponse> {
        let call = copse_server::parse_call(&request)?
            .with_short_commands()
            .with_quota_exemption();
        let report = Report::parse(request.into_inner())?;
        let mut response = self.report_then_wait(&call, report).await?;
        if let Some(poll_response) = &mut response.poll {
            self.set_credentials(&call, poll_response);
        }
        Ok(Response::new(response))
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> RpcResult<LeaveResponse> {
        let call = copse_server::parse_call(&request)?.with_quota_exemption();
        let host_id = HostId::new(text::validate_id("host_id", &request.get_ref().host_id)?);
        let write_future = self.0.write(&call, move |engine, cx| {
            engine.remove_host(cx, &host_id);
            let revision = cx.get_revision();
            Ok(LeaveResponse { revision })
        });
        Ok(Response::new(write_future.await?))
    }
}

impl HostServiceImpl {
    fn set_credentials(&self, call: &Call, response: &mut PollResponse) {
        for step in &mut response.steps {
            set_credential(&self.1, &call.namespace, step);
        }
    }

    /// Commits `report` immediately. If it includes a poll and the commit produced no poll
    /// response, waits for one.
    async fn report_then_wait(&self, call: &Call, report: Report) -> Result<ReportResponse> {
        let poll = report.poll.clone();
        let command = move |engine: &mut Engine, cx: &mut _| engine.handle_report(cx, &report);
        let mut response = self.0.write(call, command).await?;
        if let Some(poll) = poll.filter(|_| response.poll.is_none()) {
            let poll_response = self.wait_for_poll(&call.with_phase("poll"), poll).await?;
            response.revision = poll_response.revision;
            response.poll = Some(poll_response);
        }
        Ok(response)
    }

    /// Waits until `poll` is ready or times out.
    ///
    /// A host that polls only for notices can free a slot during the poll, which only the host
    /// knows. So after `FULL_HOST_WAIT`, such a poll also returns if a step is ready for the host.
    async fn wait_for_poll(&self, call: &Call, poll: Poll) -> Result<PollResponse> {
        let timeout = poll.wait;
        if !poll.is_from_full_host() || timeout <= FULL_HOST_WAIT {
            return self
                .write_poll_when(call, poll, timeout, Engine::is_poll_ready)
                .await;
        }
        let response = self
            .write_poll_when(call, poll.clone(), FULL_HOST_WAIT, Engine::is_poll_ready)
            .await?;
        if !(response.withdrawn.is_empty() && response.releases.is_empty()) {
            return Ok(response);
        }
        let is_ready = |engine: &Engine, poll: &Poll| {
            engine.is_poll_ready(poll) || engine.has_matching_step(poll)
        };
        let call = call.with_phase("steps");
        self.write_poll_when(
            &call,
            poll,
            timeout.saturating_sub(FULL_HOST_WAIT),
            is_ready,
        )
        .await
    }

    async fn write_poll_when(
        &self,
        call: &Call,
        poll: Poll,
        timeout: Duration,
        is_ready: fn(&Engine, &Poll) -> bool,
    ) -> Result<PollResponse> {
        let pending_poll = poll.clone();
        let is_ready = move |engine: &Engine, _| is_ready(engine, &pending_poll);
        let command = move |engine: &mut Engine, cx: &mut _| engine.handle_poll(cx, &poll);
        self.0.write_when(call, timeout, is_ready, command).await
    }
}
