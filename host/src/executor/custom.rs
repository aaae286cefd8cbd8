//! Executes a step with the [`Executor`] of a program that uses this crate as a library.

use std::{any::Any, fmt, panic::AssertUnwindSafe, time::Duration};

use anyhow::Result;
use copse_proto::v1::{StepReply, StepRetryLater};
use copse_workflow_core::engine::MAX_DEFERRAL_TIME;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    StepContext, StepOutcome,
    agent::{PermissionMode, StepPermissions},
    create_failure_reply,
};

/// Produces the reply to each step of a [`HostBuilder`](crate::HostBuilder)'s host.
pub trait Executor: Send + Sync + 'static {
    /// Whether the executor applies the `permissions` of the step's bot. Otherwise the step of a node
    /// that narrows them fails, and is not executed.
    const ENFORCES_PERMISSIONS: bool = false;

    /// Executes one attempt. Calls run concurrently, each in its own task.
    ///
    /// A [`RetryLater`] error defers the step. Any other error, or a panic, fails it. If the step is
    /// withdrawn, `context.cancellation` is cancelled and the future is dropped.
    fn execute_step(
        &self,
        context: &StepContext<'_>,
    ) -> impl Future<Output = Result<StepReply>> + Send;
}

/// The error with which an [`Executor`] defers its step, as for a rate limit. That uses no attempt,
/// and the host takes no step until the delay has elapsed.
#[derive(Clone, Debug)]
pub struct RetryLater {
    /// If `None`, 5 seconds, doubled for each consecutive deferral up to 5 minutes.
    pub delay: Option<Duration>,
    pub reason: String,
}

impl fmt::Display for RetryLater {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "retry later: {}", self.reason)
    }
}

impl std::error::Error for RetryLater {}

/// The dyn-compatible form of [`Executor`].
pub trait DynExecutor: Send + Sync {
    fn run_attempt<'a>(&'a self, context: &'a StepContext<'_>) -> BoxFuture<'a, StepOutcome>;
}

impl<E: Executor> DynExecutor for E {
    fn run_attempt<'a>(&'a self, context: &'a StepContext<'_>) -> BoxFuture<'a, StepOutcome> {
        Box::pin(async move {
            let mode = StepPermissions::new(PermissionMode::Full, context.step).get_mode();
            if mode != PermissionMode::Full && !E::ENFORCES_PERMISSIONS {
                return StepOutcome::Reply(create_failure_reply(format!(
                    "The node has `permissions: {mode}`, and the host's executor does not set \
                     `ENFORCES_PERMISSIONS`."
                )));
            }
            let execution = AssertUnwindSafe(async { self.execute_step(context).await });
            match context
                .cancellation
                .run_until_cancelled(execution.catch_unwind())
                .await
            {
                None => StepOutcome::Cancelled,
                Some(Ok(Ok(reply))) => StepOutcome::Reply(reply),
                Some(Ok(Err(error))) => convert_error(&error),
                Some(Err(payload)) => StepOutcome::Reply(create_failure_reply(format!(
                    "The executor panicked: {}",
                    get_panic_message(&*payload)
                ))),
            }
        })
    }
}

fn convert_error(error: &anyhow::Error) -> StepOutcome {
    match error.downcast_ref::<RetryLater>() {
        Some(RetryLater { delay, reason }) => StepOutcome::RetryLater(StepRetryLater {
            delay: delay.and_then(|delay| delay.min(MAX_DEFERRAL_TIME).try_into().ok()),
            reason: reason.clone(),
            usage: None,
        }),
        None => StepOutcome::Reply(create_failure_reply(format!(
            "The executor failed: {error:#}"
        ))),
    }
}

fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted_message = payload.downcast_ref::<String>().map(String::as_str);
    formatted_message
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("the payload is not a string")
}

#[cfg(test)]
mod tests {
    use std::{future::pending, path::Path};

    use anyhow::{Context, bail};
    use copse_proto::v1::{Permissions, Step, StepBot};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::progress::ProgressBuffer;

    /// Does what the step's text names.
    struct ScriptedExecutor<const IS_ENFORCED: bool>;

    impl<const IS_ENFORCED: bool> Executor for ScriptedExecutor<IS_ENFORCED> {
        const ENFORCES_PERMISSIONS: bool = IS_ENFORCED;

        async fn execute_step(&self, context: &StepContext<'_>) -> Result<StepReply> {
            match context.step.text.as_str() {
                "fail" => bail!("no model"),
                "panic" => panic!("index {} is out of range", context.step.attempt),
                "defer" => Err(RetryLater {
                    delay: Some(Duration::from_secs(90)),
                    reason: "rate limit".into(),
                })
                .context("cannot call the model"),
                "withdraw" => {
                    context.cancellation.cancel();
                    pending().await
                }
                _ => Ok(StepReply::default()),
            }
        }
    }

    async fn run_step(
        executor: impl Executor,
        text: &str,
        permissions: Permissions,
    ) -> StepOutcome {
        let step = Step {
            text: text.into(),
            bot: Some(StepBot {
                permissions: permissions.into(),
                ..StepBot::default()
            }),
            ..Step::default()
        };
        let context = StepContext {
            step: &step,
            workspace_directory: Path::new(""),
            run_directory: Path::new(""),
            state_directory: Path::new(""),
            git_directories: &[],
            variables: &[],
            progress: &ProgressBuffer::default(),
            cancellation: &CancellationToken::new(),
        };
        executor.run_attempt(&context).await
    }

    fn get_failure_text(outcome: StepOutcome) -> Option<String> {
        let StepOutcome::Reply(reply) = outcome else {
            panic!("expected a reply");
        };
        reply.failed().then_some(reply.text)
    }

    #[tokio::test]
    async fn an_error_or_a_panic_fails_the_step_with_its_message() {
        for (text, expected) in [
            ("fail", "The executor failed: no model"),
            ("panic", "The executor panicked: index 0 is out of range"),
        ] {
            let outcome = run_step(ScriptedExecutor::<false>, text, Permissions::Full).await;
            assert_eq!(get_failure_text(outcome).as_deref(), Some(expected));
        }
    }

    #[tokio::test]
    async fn retry_later_defers_the_step_even_with_added_context() {
        let outcome = run_step(ScriptedExecutor::<false>, "defer", Permissions::Full).await;
        let StepOutcome::RetryLater(report) = outcome else {
            panic!("expected a deferral");
        };
        assert_eq!(
            (report.delay.unwrap().seconds, report.reason.as_str()),
            (90, "rate limit")
        );
    }

    #[tokio::test]
    async fn a_withdrawal_drops_an_executor_that_ignores_it() {
        let outcome = run_step(ScriptedExecutor::<false>, "withdraw", Permissions::Full).await;
        assert!(matches!(outcome, StepOutcome::Cancelled));
    }

    #[tokio::test]
    async fn narrowed_permissions_need_an_executor_that_enforces_them() {
        let outcome = run_step(ScriptedExecutor::<false>, "", Permissions::ReadOnly).await;
        assert!(get_failure_text(outcome).unwrap().contains("read-only"));
        let outcome = run_step(ScriptedExecutor::<true>, "", Permissions::ReadOnly).await;
        assert_eq!(get_failure_text(outcome), None);
    }
}
