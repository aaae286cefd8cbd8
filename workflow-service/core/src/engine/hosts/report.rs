//! Handles `Report`, with which a host reports on its steps. One result is accepted for each
//! attempt.

use copse_core::{Error, Result, limit, pagination::INCOMPLETE_TOKEN_PREFIX, text};
use copse_proto::v1::{self, AttemptEnd, FailureCode, ReportStatus, step_report::Report as Kind};

use super::{poll::Poll, workspace_binding::check_workspace};
use crate::{
    engine::{
        Cx, Engine,
        progress::transcript::check_progress,
        state::{
            archive::{self, StoredMessage},
            records::NodeState,
            step_token::Token,
        },
        steps::{attempt::check_reply, deferral::parse_delay},
    },
    ids::{HostId, StepId},
};

const MAX_REPORTS: usize = 1024;
const MAX_REASON_CHARS: usize = 1000;

/// A validated `ReportRequest`.
#[derive(Debug)]
pub struct Report {
    pub poll: Option<Poll>,
    host: HostId,
    reports: Vec<v1::StepReport>,
    released_run_ids: Vec<String>,
}

/// A report's status, and the message that explains it.
type Outcome = (ReportStatus, String);

const RECORDED: Outcome = (ReportStatus::Recorded, String::new());
const REPEATED: Outcome = (ReportStatus::Repeated, String::new());

impl Report {
    pub fn parse(request: v1::ReportRequest) -> Result<Self> {
        let host = HostId::from(text::validate_id("host_id", &request.host_id)?);
        limit::check_batch_size("reports", request.reports.len(), MAX_REPORTS)?;
        let released_count = request.released_run_ids.len();
        limit::check_batch_size("released_run_ids", released_count, MAX_REPORTS)?;
        let has_reports = !(request.reports.is_empty() && request.released_run_ids.is_empty());
        let poll = request.poll.map(|mut poll| {
            if !poll.host_id.is_empty() && poll.host_id != request.host_id {
                return Err(Error::invalid_field(
                    "poll.host_id",
                    "must be empty, or the same as host_id",
                ));
            }
            poll.host_id = request.host_id;
            let mut poll = Poll::parse(poll)?;
            poll.has_reports = has_reports;
            Ok(poll)
        });
        Ok(Self {
            poll: poll.transpose()?,
            host,
            reports: request.reports,
            released_run_ids: request.released_run_ids,
        })
    }
}

impl From<Poll> for Report {
    fn from(poll: Poll) -> Self {
        Self {
            host: poll.host.clone(),
            poll: Some(poll),
            reports: Vec::new(),
            released_run_ids: Vec::new(),
        }
    }
}

impl Engine {
    /// Applies the reports, and includes the poll's response if the poll need not wait. The
    /// heartbeat is recorded in either case.
    pub fn handle_report(&mut self, cx: &mut Cx, report: &Report) -> Result<v1::ReportResponse> {
        let timeout = report.poll.as_ref().and_then(|poll| poll.heartbeat_timeout);
        self.record_heartbeat(cx, &report.host, timeout)?;
        if let Some(poll) = &report.poll {
            self.record_host_profile(cx, poll);
        }
        for run_id in &report.released_run_ids {
            self.confirm_release(cx, &report.host, run_id);
        }
        let outcomes = report.reports.iter().map(|report| {
            let (status, message) = self.report_step(cx, report);
            v1::ReportOutcome {
                token: report.token.clone(),
                status: status.into(),
                message,
            }
        });
        let outcomes = outcomes.collect();
        let poll = match &report.poll {
            Some(poll) if poll.wait.is_zero() || self.is_poll_ready(poll) => {
                Some(self.handle_poll(cx, poll)?)
            }
            _ => None,
        };
        Ok(v1::ReportResponse {
            outcomes,
            poll,
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    }

    fn report_step(&mut self, cx: &mut Cx, report: &v1::StepReport) -> Outcome {
        let kind = match validate_report(report) {
            Ok(kind) => kind,
            Err(description) => return (ReportStatus::Invalid, description),
        };
        let incomplete_token = report.token.strip_prefix(INCOMPLETE_TOKEN_PREFIX);
        let Some(token) = Token::parse(incomplete_token.unwrap_or(&report.token)) else {
            return create_unknown_token_outcome();
        };
        let node = self.get_node_run(&token.step.run, &token.step.node);
        if node.delivery_count == token.delivery && node.state.get_host_assignment().is_some() {
            if incomplete_token.is_some() && !matches!(kind, Kind::Refused(_)) {
                return self.reject_incomplete_step(cx, &token.step);
            }
            if let Some(cause) =
                self.record_workspace(cx, &token.step, kind, report.workspace.as_ref())
            {
                return (ReportStatus::Withdrawn, cause);
            }
            let charged_runs = self.record_progress(cx, &token, kind);
            let outcome = self.report_active_attempt(cx, &token.step, kind);
            if self.enforce_budgets(cx, &charged_runs) && matches!(kind, Kind::Progress(_)) {
                return (ReportStatus::Withdrawn, "the budget is spent".into());
            }
            return outcome;
        }
        let Some(StoredMessage(attempt)) = cx.get_archived(&archive::get_attempt_key(&token))
        else {
            return create_unknown_token_outcome();
        };
        let outcome = report_ended_attempt(&attempt, kind);
        if matches!(kind, Kind::Reply(_)) && outcome != REPEATED {
            self.log_late_reply(cx, &token.step);
        }
        self.record_late_progress(cx, &token, attempt, kind);
        outcome
    }

    /// Ends the attempt of `step` because its host has not fetched the values omitted from the poll
    /// response.
    fn reject_incomplete_step(&mut self, cx: &mut Cx, step: &StepId) -> Outcome {
        const REASON: &str = "the step exceeds 4 MiB, and its host did not read the omitted \
            values; the host must call GetWholeResponse, or raise its receive limit and send the \
            metadata `copse-whole-responses: true`";
        if matches!(self.get_node_state(step), NodeState::Offered(_)) {
            self.record_missed_offer(cx, step, AttemptEnd::Lapsed, REASON);
            return (ReportStatus::OfferLapsed, REASON.into());
        }
        self.record_attempt(cx, step, AttemptEnd::Withdrawn, REASON, None);
        self.fail_step(cx, step, FailureCode::StepFailed, REASON.into(), REASON);
        (ReportStatus::Withdrawn, REASON.into())
    }

    fn report_active_attempt(&mut self, cx: &mut Cx, step: &StepId, kind: &Kind) -> Outcome {
        self.mark_served(cx, &self.runs()[&step.run].workflow.clone());
        match kind {
            Kind::Accepted(_) if self.accept_offer(cx, step) => {}
            Kind::Accepted(_) => return REPEATED,
            Kind::Refused(_) if matches!(self.get_node_state(step), NodeState::Dispatched(_)) => {
                let description = "the step is already this host's; send a reply with failed set";
                return (ReportStatus::Invalid, description.into());
            }
            Kind::Refused(step_refusal) => {
                let reason = match step_refusal.reason.trim() {
                    "" => "the host refused the step".into(),
                    reason => format!("the host refused the step: {reason}"),
                };
                self.record_missed_offer(cx, step, AttemptEnd::Refused, &reason);
            }
            Kind::RetryLater(retry_later) => self.defer_step(cx, step, retry_later),
            Kind::Progress(_) => _ = self.accept_offer(cx, step),
            Kind::Reply(reply) => {
                self.accept_offer(cx, step);
                if !self.fail_if_usage_is_missing(cx, step, reply) {
                    self.apply_reply(cx, step, reply);
                }
            }
        }
        RECORDED
    }
}

fn validate_report(report: &v1::StepReport) -> Result<&Kind, String> {
    report.workspace.as_ref().map_or(Ok(()), check_workspace)?;
    match &report.report {
        None => Err("set one of accepted, refused, progress, reply and retry_later".into()),
        Some(
            Kind::Refused(v1::StepRefused { reason })
            | Kind::RetryLater(v1::StepRetryLater { reason, .. }),
        ) if reason.chars().count() > MAX_REASON_CHARS => Err(format!(
            "the reason may have at most {MAX_REASON_CHARS} characters"
        )),
        Some(kind @ Kind::Reply(reply)) => check_reply(reply).map(|()| kind),
        Some(kind @ Kind::RetryLater(retry_later)) => parse_delay(retry_later).map(|_| kind),
        Some(kind @ Kind::Progress(progress)) => check_progress(progress).map(|()| kind),
        Some(kind) => Ok(kind),
    }
}

/// Returns the outcome of a report on the ended `attempt`: `REPEATED` if `kind` duplicates the
/// recorded report, and otherwise a status derived from `attempt.end`.
fn report_ended_attempt(attempt: &v1::Attempt, kind: &Kind) -> Outcome {
    let status = match (attempt.end(), kind) {
        (_, Kind::Reply(reply)) if attempt.reply.as_ref() == Some(reply) => return REPEATED,
        (AttemptEnd::Refused, Kind::Refused(_)) | (AttemptEnd::Deferred, Kind::RetryLater(_)) => {
            return REPEATED;
        }
        (AttemptEnd::Done | AttemptEnd::Failed, _) => {
            let message = "this attempt already has a reply, which stands";
            return (ReportStatus::AlreadyAnswered, message.into());
        }
        (AttemptEnd::Refused | AttemptEnd::Lapsed, _) => ReportStatus::OfferLapsed,
        (AttemptEnd::TimedOut, _) => ReportStatus::TimedOut,
        (AttemptEnd::HostLost, _) => ReportStatus::HostLost,
        (AttemptEnd::Withdrawn | AttemptEnd::Deferred | AttemptEnd::Unspecified, _) => {
            ReportStatus::Withdrawn
        }
    };
    (status, attempt.reason.clone())
}

fn create_unknown_token_outcome() -> Outcome {
    let message = "no step of this namespace has this token; send it exactly as Poll gave it";
    (ReportStatus::UnknownToken, message.into())
}
