//! Executes one step: accepts the offer, runs the command, sends heartbeats and reports the reply.

use std::borrow::Cow;

use anyhow::{Result, bail};
use copse_proto::v1::{
    ReportStatus, Step, StepAccepted, StepRefused, StepReply, StepReport, StepRetryLater,
    Workspace, step_report::Report,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::{
    Host,
    executor::{
        StepContext, StepOutcome, build_step_variables, create_failure_reply, execute_command_node,
    },
    progress::ProgressBuffer,
    progress_reporter::ProgressReporter,
    undelivered,
    workspace::StepWorkspace,
};

pub struct StepExecution<'a> {
    pub host: &'a Host,
    pub step: &'a Step,
    /// When the throttle admitted the step.
    pub admitted_at: Instant,
    /// Cancelled when the step is no longer assigned to this host.
    pub withdrawal_token: &'a CancellationToken,
}

impl StepExecution<'_> {
    /// Accepts the step, waits for `earlier_steps` to finish, and runs the command. The command has
    /// exited on return.
    pub async fn execute_step(&self, earlier_steps: impl Future<Output = ()>) -> Result<()> {
        let accept_result = self
            .withdrawal_token
            .run_until_cancelled(self.accept_step())
            .await;
        earlier_steps.await;
        let Some(workspace) = accept_result.transpose()? else {
            return Ok(());
        };
        let initial_state = workspace.initial_state.clone();
        let preparation = self
            .withdrawal_token
            .run_until_cancelled(workspace.prepare_files());
        let workspace = match preparation.await {
            Some(Ok(workspace)) if !self.withdrawal_token.is_cancelled() => workspace,
            Some(Err(error)) => {
                let text = format!("The host cannot prepare the run's workspace: {error:#}");
                tracing::warn!("{text}");
                return self
                    .send_reply(create_failure_reply(text), initial_state)
                    .await;
            }
            _ => return Ok(()),
        };

        tracing::info!("started");
        let Self {
            host,
            step,
            withdrawal_token,
            ..
        } = self;
        let reporter = ProgressReporter {
            client: &host.client,
            token: &step.token,
            buffer: &ProgressBuffer::default(),
            withdrawal_token,
        };
        let mut step = Cow::Borrowed(*step);
        if !workspace.notice.is_empty() {
            step.to_mut().text.push_str(&workspace.notice);
        }
        let mut variables = build_step_variables(
            &step,
            host.client.host_id(),
            &workspace.run_directory,
            &host.connection_variables,
        );
        variables.extend_from_slice(&workspace.variables);
        let context = StepContext {
            step: &step,
            workspace_directory: &workspace.working_directory,
            run_directory: &workspace.run_directory,
            state_directory: &workspace.state_directory,
            git_directories: &workspace.git_directories,
            variables: &variables,
            progress: reporter.buffer,
            cancellation: withdrawal_token,
        };
        let outcome = reporter.report_during(self.run_executor(&context)).await;
        let final_state = workspace.inspect_files().await;
        let result = self.report_outcome(outcome, final_state).await;
        reporter.flush_if_withdrawn().await;
        result
    }

    async fn report_outcome(&self, outcome: StepOutcome, final_state: Workspace) -> Result<()> {
        let reply = match outcome {
            StepOutcome::Reply(reply) => reply,
            StepOutcome::RetryLater(retry_later) => {
                return self.hand_back_step(retry_later, Some(final_state)).await;
            }
            StepOutcome::Cancelled => {
                tracing::info!("terminated the command");
                return Ok(());
            }
        };
        let send_result = self
            .withdrawal_token
            .run_until_cancelled(self.send_reply(reply.clone(), final_state.clone()))
            .await;
        if !matches!(send_result, Some(Ok(())))
            && self.host.client.was_token_rejected_since(self.admitted_at)
        {
            self.save_undelivered_reply(reply, final_state);
        }
        send_result.unwrap_or(Ok(()))
    }

    /// Returns the step to Copse, which offers it again after the delay in `report`.
    pub async fn hand_back_step(
        &self,
        report: StepRetryLater,
        workspace: Option<Workspace>,
    ) -> Result<()> {
        let delay_seconds = report.delay.map(|delay| delay.seconds);
        tracing::info!(delay_seconds, "deferred: {}", report.reason);
        let send_future = self.send_report(Report::RetryLater(report), workspace);
        self.withdrawal_token
            .run_until_cancelled(send_future)
            .await
            .unwrap_or(Ok(()))
    }

    /// Runs the step's executor, and records its outcome in the throttle.
    async fn run_executor(&self, context: &StepContext<'_>) -> StepOutcome {
        let Self { host, step, .. } = self;
        if !step.command.is_empty() {
            return execute_command_node(context, &host.capabilities).await;
        }
        let outcome = host.executor.execute_step(context).await;
        let (agent, now) = (
            host.capabilities.get_step_agent(step).unwrap_or_default(),
            Instant::now(),
        );
        match outcome {
            StepOutcome::RetryLater(report) => {
                StepOutcome::RetryLater(host.throttle.record_deferral(agent, report, now))
            }
            StepOutcome::Reply(reply) => {
                let failure_text = reply.failed().then_some(reply.text.as_str());
                host.throttle.record_reply(
                    agent,
                    &step.run_id,
                    failure_text,
                    self.admitted_at,
                    now,
                );
                StepOutcome::Reply(reply)
            }
            StepOutcome::Cancelled => outcome,
        }
    }

    fn save_undelivered_reply(&self, reply: StepReply, workspace: Workspace) {
        let Self { host, step, .. } = self;
        let report = StepReport {
            token: step.token.clone(),
            report: Some(Report::Reply(reply)),
            workspace: Some(workspace),
        };
        match undelivered::save_report(host.workspaces.root(), &host.client, &report) {
            Ok(path) => tracing::error!(
                "Copse rejected the token, so the reply is saved in {}; a host that starts with a valid token delivers it",
                path.display()
            ),
            Err(error) => {
                tracing::error!("cannot save the undelivered reply: {error:#}; it was: {report:?}")
            }
        }
    }

    /// Accepts the step, unless its workspace cannot be locked or has been deleted.
    async fn accept_step(&self) -> Result<StepWorkspace> {
        let workspace = match self.host.workspaces.acquire_workspace(self.step).await {
            Ok(workspace) => workspace,
            Err(error) => {
                let reason = "the host cannot create the run's working directory".to_owned();
                self.send_report(Report::Refused(StepRefused { reason }), None)
                    .await?;
                return Err(error);
            }
        };
        let state = Some(workspace.initial_state.clone());
        if let Some(path) = &workspace.lost_directory {
            let reason = format!("{}, which held the run's work, was deleted", path.display());
            let report = Report::Refused(StepRefused {
                reason: reason.clone(),
            });
            self.send_report(report, state).await?;
            bail!("{reason}");
        }
        self.send_report(Report::Accepted(StepAccepted {}), state)
            .await?;
        Ok(workspace)
    }

    async fn send_reply(&self, reply: StepReply, workspace: Workspace) -> Result<()> {
        let (failed, bytes, usage) = (reply.failed(), reply.text.len(), reply.usage);
        match self
            .send_report(Report::Reply(reply), Some(workspace.clone()))
            .await
        {
            Ok(()) => tracing::info!(failed, bytes, "replied"),
            Err(error) if self.withdrawal_token.is_cancelled() => return Err(error),
            // The reply itself is valid, and may be delivered later.
            Err(error)
                if error
                    .downcast_ref::<Status>()
                    .is_some_and(|status| status.code() == Code::Unauthenticated) =>
            {
                return Err(error);
            }
            // Without a valid reply, the step would block its run until it timed out.
            Err(error) => {
                tracing::warn!("{error:#}");
                let reply =
                    create_failure_reply(format!("The command's reply was refused. {error:#}"));
                self.send_report(Report::Reply(StepReply { usage, ..reply }), Some(workspace))
                    .await?;
            }
        }
        Ok(())
    }

    async fn send_report(&self, report: Report, workspace: Option<Workspace>) -> Result<()> {
        let outcome = match self
            .host
            .client
            .report_step(&self.step.token, report, workspace)
            .await
        {
            Ok(outcome) => outcome,
            Err(status) if status.code() == Code::Unauthenticated => return Err(status.into()),
            Err(status) => bail!("{}", status.message()),
        };
        match outcome.status() {
            ReportStatus::Recorded | ReportStatus::Repeated => Ok(()),
            ReportStatus::Invalid => bail!("{}", outcome.message),
            _ => {
                self.withdrawal_token.cancel();
                bail!("no longer this host's step: {}", outcome.message)
            }
        }
    }
}
