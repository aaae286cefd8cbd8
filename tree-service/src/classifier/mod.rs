//! Uses a model to find the domain of each bot whose role has no match in the vocabulary.
//!
//! ```text
//!   a role changes ─▶ claim (a write) ─▶ call the endpoint ─▶ store the result (a write)
//! ```
//!
//! No write blocks on the model, and the claim prevents other replicas from sending the same
//! request.

mod endpoint;
mod response;

use std::time::Duration;

use anyhow::Result;
use copse_core::Namespace;
use copse_store::{Call, Store};
use copse_tree_core::roster::{Classification, Roster};
use tokio::{
    sync::Mutex,
    time::{Instant, Interval, MissedTickBehavior, interval, sleep_until},
};

use self::endpoint::Endpoint;

/// The flags of the model classifier. Not `Debug`, since they hold a key.
#[derive(clap::Args)]
pub struct ClassifierArgs {
    /// The base URL of an OpenAI-compatible API, such as http://localhost:11434/v1. It classifies
    /// unfamiliar roles, in the namespaces that set model_classify
    #[arg(
        long,
        env = "COPSE_CLASSIFIER_URL",
        hide_env_values = true,
        value_name = "URL",
        requires = "classifier_model"
    )]
    classifier_url: Option<String>,

    /// The model that classifies
    #[arg(
        long,
        env = "COPSE_CLASSIFIER_MODEL",
        value_name = "NAME",
        requires = "classifier_url"
    )]
    classifier_model: Option<String>,

    /// The API's key. Prefer the variable, since other users can see a flag
    #[arg(
        long,
        env = "COPSE_CLASSIFIER_KEY",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "KEY",
        requires = "classifier_url"
    )]
    classifier_key: Option<String>,

    /// The most calls that this process makes to the classifier in a minute
    #[arg(
        long,
        env = "COPSE_CLASSIFIER_CALLS_PER_MINUTE",
        value_name = "N",
        default_value_t = 30,
        value_parser = clap::value_parser!(u32).range(1..=60_000)
    )]
    classifier_calls_per_minute: u32,
}

pub struct Classifier {
    endpoint: Endpoint,
    /// The request rate limiter. All namespaces share it, and acquire it in FIFO order.
    rate_limiter: Mutex<Interval>,
}

impl ClassifierArgs {
    /// Builds the classifier. Returns `None` if the flags specify no endpoint.
    pub fn build_classifier(&self) -> Result<Option<Classifier>> {
        let (Some(url), Some(model)) = (&self.classifier_url, &self.classifier_model) else {
            return Ok(None);
        };
        let mut rate_limiter = interval(Duration::from_mins(1) / self.classifier_calls_per_minute);
        rate_limiter.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Some(Classifier {
            endpoint: Endpoint::new(url, model, self.classifier_key.as_deref())?,
            rate_limiter: Mutex::new(rate_limiter),
        }))
    }
}

impl Classifier {
    /// Waits until both the configured rate and the endpoint's `Retry-After` allow a call.
    async fn wait_for_rate_limit(&self) {
        let mut rate_limiter = self.rate_limiter.lock().await;
        rate_limiter.tick().await;
        // A request in flight can postpone the retry time.
        while self.endpoint.get_retry_time() > Instant::now() {
            sleep_until(self.endpoint.get_retry_time()).await;
            rate_limiter.reset();
        }
    }

    /// Classifies the next bot in the namespace's classification queue.
    pub(crate) async fn classify_next_bot(
        &self,
        store: &Store<Roster>,
        namespace: Namespace,
    ) -> Result<()> {
        self.wait_for_rate_limit().await;
        let call = Call::new_internal(namespace.clone());
        let claim_future = store.write(&call, |roster, cx| {
            roster.run_transaction(cx, |transaction| {
                Ok(transaction.claim_classification().unwrap_or_default())
            })
        });
        let bot = claim_future.await?;
        if bot.id.is_empty() {
            return Ok(());
        }
        let classification = match self.endpoint.request_classification(&bot).await {
            Ok(text) => response::parse_classification(&text),
            Err(cause) => {
                // The claim expires, and the request is then retried.
                tracing::warn!(%namespace, bot = bot.id, "the classifier failed: {cause:#}");
                return Ok(());
            }
        };
        if classification == Classification::Unclear {
            tracing::warn!(%namespace, bot = bot.id, "the classifier named no single domain");
        }
        let write_future = store.write(&call, move |roster, cx| {
            roster.run_transaction(cx, |transaction| {
                transaction.complete_classification(&bot, classification)
            })
        });
        Ok(write_future.await?)
    }
}
