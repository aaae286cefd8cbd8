//! Streams an attempt's `ProgressBuffer` to Copse. The reports are also the step's heartbeats.

use std::{convert::Infallible, time::Duration};

use copse_proto::v1::{ReportStatus, StepProgress, step_report::Report};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{client::HostClient, executor::StepOutcome, progress::ProgressBuffer};

/// The delay from a change to its report, during which further changes join the report.
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// The timeout for the last reports of a withdrawn step, which delay the host's shutdown.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ProgressReporter<'a> {
    pub client: &'a HostClient,
    /// The step's token.
    pub token: &'a str,
    pub buffer: &'a ProgressBuffer,
    /// Cancelled by the reporter if a response says that the step is no longer assigned to this
    /// host.
    pub withdrawal_token: &'a CancellationToken,
}

impl ProgressReporter<'_> {
    /// Reports progress until `execution` finishes, and then the rest of the transcript. Returns the
    /// outcome, with the buffer's usage if it has none of its own.
    pub async fn report_during(&self, execution: impl Future<Output = StepOutcome>) -> StepOutcome {
        let mut outcome = tokio::select! {
            outcome = execution => outcome,
            never = self.report_continuously() => match never {},
        };
        let outcome_usage = match &mut outcome {
            StepOutcome::Reply(reply) => &mut reply.usage,
            StepOutcome::RetryLater(retry_later) => &mut retry_later.usage,
            StepOutcome::Cancelled => return outcome,
        };
        *outcome_usage = outcome_usage.or(self.buffer.get_usage());
        if let Some(usage) = *outcome_usage {
            self.buffer.set_usage(usage);
        }
        let flush_entries = async {
            while self.buffer.has_entries() {
                // The usage is left for the reply. If it spent a budget here, Copse would withdraw
                // the step and discard its finished work.
                let report = StepProgress {
                    usage: None,
                    ..self.buffer.build_report()
                };
                if !self.send_report(report).await {
                    break;
                }
            }
        };
        self.withdrawal_token
            .run_until_cancelled(flush_entries)
            .await;
        outcome
    }

    /// Sends the remaining entries and usage if the step was withdrawn.
    pub async fn flush_if_withdrawn(&self) {
        let flush = async {
            loop {
                let report = self.buffer.build_report();
                if report == StepProgress::default() || !self.send_report(report).await {
                    break;
                }
            }
        };
        if self.withdrawal_token.is_cancelled()
            && timeout(FINAL_FLUSH_TIMEOUT, flush).await.is_err()
        {
            tracing::warn!(
                "the last transcript entries and usage of the withdrawn step were not reported"
            );
        }
    }

    async fn report_continuously(&self) -> Infallible {
        let heartbeat_interval = self.client.get_heartbeat_interval();
        loop {
            if self.buffer.has_entries()
                || timeout(heartbeat_interval, self.buffer.wait_for_change())
                    .await
                    .is_ok()
            {
                sleep(BATCH_DELAY.min(heartbeat_interval)).await;
            }
            if !self.send_report(self.buffer.build_report()).await {
                sleep(heartbeat_interval).await;
            }
        }
    }

    /// Sends `report`, with retries during an outage. Returns whether Copse responded to it.
    async fn send_report(&self, report: StepProgress) -> bool {
        let result = self
            .client
            .report_step(self.token, Report::Progress(report.clone()), None)
            .await;
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(status) => {
                tracing::warn!("cannot report progress: {}", status.message());
                return false;
            }
        };
        self.buffer.confirm_report(&report);
        match outcome.status() {
            ReportStatus::Recorded | ReportStatus::Repeated => {}
            ReportStatus::Invalid => tracing::warn!("progress was rejected: {}", outcome.message),
            _ if self.withdrawal_token.is_cancelled() => {}
            _ => {
                tracing::warn!("no longer this host's step: {}", outcome.message);
                self.withdrawal_token.cancel();
            }
        }
        true
    }
}
