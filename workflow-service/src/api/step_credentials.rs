//! Signs the credentials of delivered steps, and identifies the step that makes a call.

use copse_core::{Identity, Namespace, Result};
use copse_proto::v1::{Step, TranscriptEntry};
use copse_runtime::auth::{Claims, STEP_CREDENTIAL_PREFIX};
use copse_server::auth::{Access, StepLookup};
use copse_workflow_core::{engine::Token, ids::StepId};
use tonic::{Request, Status};

use super::Store;

/// Sets `step.credential`. Handlers call this after the commit, because a command's response may be
/// stored under an idempotency key.
pub fn set_credential(access: &Access, namespace: &Namespace, step: &mut Step) {
    let bot = match &step.bot {
        Some(bot) => Identity::new(&bot.id, &bot.incarnation),
        // A command acts as a run bot that is not leased, to which the policies deny everything.
        None => {
            let step_id = StepId::new(&step.run_id.as_str().into(), &step.node_id.as_str().into());
            Identity::new(&step_id.bot_id(), "")
        }
    };
    step.credential = access.sign_step_credential(namespace, &step.token, &step.root_run_id, bot);
}

/// Returns the token of the attempt whose credential authorized `request`. The attempt may end
/// before a command is applied, so the command must check `is_attempt_in_progress` too.
pub fn get_calling_step<T>(request: &Request<T>) -> Option<Token> {
    Token::parse(Claims::from_request(request)?.get_step_token()?)
}

/// A `StepLookup` that reads this service's store.
#[derive(Clone)]
pub struct StoredSteps(pub Store);

impl StepLookup for StoredSteps {
    async fn is_step_in_progress(
        &self,
        namespace: &Namespace,
        step_token: &str,
    ) -> Result<bool, Status> {
        let engine = self.0.read(namespace).await?;
        Ok(Token::parse(step_token).is_some_and(|token| engine.is_attempt_in_progress(&token)))
    }
}

/// If `request` has a viewer or approver token, removes from `entries` the credentials that a step
/// has printed. With one, the caller could write as the step's bot.
pub fn redact_transcript<T>(request: &Request<T>, entries: &mut [TranscriptEntry]) {
    if !Claims::from_request(request).is_some_and(|claims| claims.is_reader()) {
        return;
    }
    let is_token_char = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    for entry in entries {
        let mut parts = entry.text.split(STEP_CREDENTIAL_PREFIX);
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            text.extend([
                STEP_CREDENTIAL_PREFIX,
                "…",
                part.trim_start_matches(is_token_char),
            ]);
        }
        entry.text = text;
    }
}
