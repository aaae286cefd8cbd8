//! The host's RPCs to Copse. All are idempotent, so they are retried during an outage.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use copse_client::{ClientArgs, error_hints};
use copse_proto::v1::{
    LeaveRequest, PollRequest, PollResponse, ReportOutcome, ReportRequest, ReportResponse,
    StepReport, Workspace, host_service_client::HostServiceClient, step_report::Report,
};
use copse_runtime::Routes;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use crate::MAX_HEARTBEAT_SECONDS;

/// The set of steps that a host polls for.
pub enum PollScope {
    /// The steps of the listed workflows, or of all workflows if the list is empty.
    Workflows(Vec<String>),
    /// The steps of one run that is reserved for this host.
    Run(String),
}

/// The long-poll timeout: the maximum time that the server waits for a step.
const POLL_TIMEOUT: Duration = Duration::from_secs(20);
/// The time beyond `poll_timeout` after which a call without a response is retried.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long before its expiry a token counts as expiring. At least one poll starts in this time.
const TOKEN_EXPIRY_MARGIN: Duration = Duration::from_mins(1);
const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub struct HostClient {
    client: HostServiceClient<Routes>,
    args: ClientArgs,
    host_id: String,
    heartbeat_timeout: Duration,
    /// Whether an outage is in progress, so that it is logged once and not for each failed call.
    is_in_outage: AtomicBool,
    /// Whether a call has succeeded, which shows that the token file once held a valid token.
    has_succeeded: AtomicBool,
    token_rejected_at: Mutex<Option<Instant>>,
}

impl HostClient {
    pub fn new(routes: Routes, args: ClientArgs, name: &str, heartbeat_timeout: Duration) -> Self {
        Self {
            // A step contains each of its inputs twice, so it can exceed the request size limit.
            client: HostServiceClient::new(routes.request_whole_responses())
                .max_decoding_message_size(usize::MAX),
            args,
            // The random suffix prevents reusing the `host_id` of an earlier process, and
            // inheriting its step assignments.
            host_id: format!("{name}-{:012x}", fastrand::u64(..1 << 48)),
            heartbeat_timeout,
            is_in_outage: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
            token_rejected_at: Mutex::default(),
        }
    }

    pub fn args(&self) -> &ClientArgs {
        &self.args
    }

    pub fn host_id(&self) -> &str {
        &self.host_id
    }

    /// Returns a quarter of the heartbeat timeout, so that two consecutive heartbeats can be lost.
    pub fn get_heartbeat_interval(&self) -> Duration {
        self.heartbeat_timeout / 4
    }

    /// Returns whether Copse has rejected a call as unauthenticated at or after `time`.
    pub fn was_token_rejected_since(&self, time: Instant) -> bool {
        *self.token_rejected_at.lock().expect("no holder panics") >= Some(time)
    }

    /// Returns the heartbeat timeout for the next poll. An expired token cannot send heartbeats, so
    /// shortly before the expiry it is the maximum. The host's steps then outlast the renewal.
    fn get_poll_heartbeat_timeout(&self) -> Duration {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let claims = self.args.decode_claims();
        if claims.is_some_and(|claims| claims.expiry <= (now + TOKEN_EXPIRY_MARGIN).as_secs()) {
            Duration::from_secs(MAX_HEARTBEAT_SECONDS)
        } else {
            self.heartbeat_timeout
        }
    }

    /// Long-polls for up to `capacity` steps in `scope` that `filter` selects. If `capacity` is 0,
    /// the response still contains withdrawals and releases.
    pub async fn poll_steps(
        &self,
        scope: &PollScope,
        filter: PollRequest,
        capacity: u32,
    ) -> Result<PollResponse, Status> {
        let (workflows, run_id) = match scope {
            PollScope::Workflows(names) => (names.clone(), String::new()),
            PollScope::Run(id) => (Vec::new(), id.clone()),
        };
        let request = PollRequest {
            host_id: self.host_id.clone(),
            workflows,
            run: run_id,
            max_steps: capacity,
            notices_only: capacity == 0,
            wait: POLL_TIMEOUT.try_into().ok(),
            confirm: true,
            ..filter
        };
        self.call_with_retries(POLL_TIMEOUT, || async {
            let request = PollRequest {
                heartbeat_timeout: self.get_poll_heartbeat_timeout().try_into().ok(),
                ..request.clone()
            };
            self.client
                .clone()
                .poll(self.args.create_request(request))
                .await
        })
        .await
    }

    pub async fn report_step(
        &self,
        token: &str,
        report: Report,
        workspace: Option<Workspace>,
    ) -> Result<ReportOutcome, Status> {
        let reports = vec![StepReport {
            token: token.to_owned(),
            report: Some(report),
            workspace,
        }];
        let outcome = self.send_reports(reports, Vec::new()).await?.outcomes.pop();
        outcome.ok_or_else(|| Status::internal("the Report response contains no outcome"))
    }

    pub async fn confirm_release(&self, run_id: &str) -> Result<(), Status> {
        self.send_reports(Vec::new(), vec![run_id.to_owned()])
            .await?;
        Ok(())
    }

    /// Deregisters the host. It is not retried: if it fails, the heartbeat timeout has the same
    /// effect.
    pub async fn leave(&self) -> Result<(), Status> {
        let host_id = self.host_id.clone();
        let request = self.args.create_request(LeaveRequest { host_id });
        call_with_timeout(Duration::ZERO, self.client.clone().leave(request)).await?;
        Ok(())
    }

    async fn send_reports(
        &self,
        reports: Vec<StepReport>,
        released_run_ids: Vec<String>,
    ) -> Result<ReportResponse, Status> {
        let request = ReportRequest {
            host_id: self.host_id.clone(),
            reports,
            released_run_ids,
            poll: None,
        };
        self.call_with_retries(Duration::ZERO, || async {
            self.client
                .clone()
                .report(self.args.create_request(request.clone()))
                .await
        })
        .await
    }

    /// Retries `call` with exponential backoff until it succeeds or fails with a non-retryable
    /// status.
    async fn call_with_retries<T, F>(
        &self,
        poll_timeout: Duration,
        call: impl Fn() -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let max_backoff = MAX_BACKOFF.min(self.get_heartbeat_interval());
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let result = call_with_timeout(poll_timeout, call()).await;
            let is_token_rejected =
                matches!(&result, Err(status) if status.code() == Code::Unauthenticated);
            if is_token_rejected {
                *self.token_rejected_at.lock().expect("no holder panics") = Some(Instant::now());
            }
            self.has_succeeded
                .fetch_or(result.is_ok(), Ordering::Relaxed);
            match result {
                Err(status)
                    if is_token_rejected
                        && self.args.has_token_file()
                        && self.has_succeeded.load(Ordering::Relaxed) =>
                {
                    if !self.is_in_outage.swap(true, Ordering::Relaxed) {
                        tracing::warn!(
                            cause = status.message(),
                            "waiting for a new token in --token-file"
                        );
                    }
                }
                Err(status) if is_retryable(&status) => {
                    if !self.is_in_outage.swap(true, Ordering::Relaxed) {
                        tracing::warn!(
                            cause = status.message(),
                            advice = error_hints::get_hint(&status, &self.args),
                            "cannot reach Copse at {}, and will keep trying",
                            self.args.address()
                        );
                    }
                }
                result => {
                    if self.is_in_outage.swap(false, Ordering::Relaxed) {
                        tracing::info!("Copse is reachable again");
                    }
                    return result;
                }
            }
            // Jitter prevents many hosts from retrying simultaneously.
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = (backoff * 2).min(max_backoff);
        }
    }
}

async fn call_with_timeout<T>(
    poll_timeout: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    match timeout(poll_timeout + RESPONSE_TIMEOUT, call).await {
        Ok(result) => result.map(Response::into_inner),
        Err(_) => Err(Status::deadline_exceeded("it did not answer in time")),
    }
}

/// Whether `status` may be transient. A broken connection yields `Cancelled`, `Internal` or
/// `Unknown`, depending on when it broke.
fn is_retryable(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable
            | Code::ResourceExhausted
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::Cancelled
            | Code::Internal
            | Code::Unknown
    )
}
