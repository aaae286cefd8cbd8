//! Posts notifications. Each endpoint's batch has its own task, so a slow endpoint delays nothing
//! else.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, ensure};
use copse_core::Namespace;
use copse_proto::v1::WebhookSignature;
use copse_runtime::Shutdown;
use copse_store::Call;
use copse_workflow_core::engine::{CLAIM_TIMEOUT, Endpoint, NotificationBatch};
use reqwest::{
    Client, Url,
    header::{CONTENT_TYPE, USER_AGENT},
};
use tokio::time::Instant;

use super::signature::{self, ID_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER};
use crate::api::Store;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The time after which a batch starts no further request, so that it ends within its claim.
const BATCH_TIMEOUT: Duration = CLAIM_TIMEOUT
    .saturating_sub(REQUEST_TIMEOUT)
    .checked_div(2)
    .unwrap();
const MAX_CACHED_CLIENTS: usize = 64;

#[derive(Clone)]
pub struct NotificationSender {
    shutdown: Shutdown,
    /// Clients by origin. Creating one reads the system's certificates.
    clients: Arc<Mutex<HashMap<String, Client>>>,
}

impl NotificationSender {
    pub fn new(shutdown: Shutdown) -> Self {
        Self {
            shutdown,
            clients: Arc::default(),
        }
    }

    /// Claims the ready endpoints of `namespace`, and starts to send their notifications. It does
    /// not wait for any request.
    pub async fn start_deliveries(
        &self,
        store: &Store,
        namespace: &Namespace,
    ) -> anyhow::Result<()> {
        // A command's response must be a protobuf message, so the batches bypass it. If the store
        // runs the command again, the last result is the committed one.
        let batches = Arc::new(Mutex::new(Vec::new()));
        let (call, claimed_batches) = (Call::new_internal(namespace.clone()), batches.clone());
        let write_future = store.write(&call, move |engine, cx| {
            *claimed_batches.lock().unwrap() = engine.claim_notifications(cx);
            Ok(())
        });
        write_future.await?;
        for batch in batches.lock().unwrap().drain(..) {
            self.shutdown
                .spawn(self.clone().send_batch(store.clone(), call.clone(), batch));
        }
        Ok(())
    }

    /// Sends the notifications of `batch` in order until one fails, and records the results.
    async fn send_batch(self, store: Store, call: Call, batch: NotificationBatch) {
        let (deadline, mut results) = (Instant::now() + BATCH_TIMEOUT, Vec::new());
        for ((_, id), notification) in &batch.notifications {
            let result = self
                .post_notification(&store, &batch.endpoint, id, &notification.body)
                .await;
            let is_last = result.is_err() || Instant::now() >= deadline;
            results.push(result.map_err(|cause| format!("{cause:#}")));
            if is_last {
                break;
            }
        }
        let write_future = store.write(&call, move |engine, cx| {
            engine.record_deliveries(cx, &batch, &results);
            Ok(())
        });
        // After a failure the claim expires, and the notifications are sent again.
        let _ = write_future.await;
    }

    /// Posts one notification. The error contains neither the URL nor the response's body.
    async fn post_notification(
        &self,
        store: &Store,
        endpoint: &Endpoint,
        id: &str,
        body: &str,
    ) -> anyhow::Result<()> {
        let url = Url::parse(&endpoint.url.0)?;
        let client = self.get_client(&endpoint.origin, &url).await?;
        let key = signature::parse_secret(WebhookSignature::Standard, &endpoint.secret.0)?;
        let (id, timestamp) = (
            format!("msg_{id}"),
            (store.now().as_millis() / 1000).to_string(),
        );
        let request = client
            .post(url)
            .timeout(REQUEST_TIMEOUT)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("copse/", env!("CARGO_PKG_VERSION")))
            .header(
                SIGNATURE_HEADER,
                signature::sign_payload(&key, &id, &timestamp, body.as_bytes()),
            )
            .header(ID_HEADER, id)
            .header(TIMESTAMP_HEADER, timestamp)
            .body(body.to_owned());
        let status = request
            .send()
            .await
            .map_err(reqwest::Error::without_url)?
            .status();
        ensure!(
            !status.is_redirection(),
            "the response is {status}, and redirects are not followed"
        );
        ensure!(status.is_success(), "the response is {status}");
        Ok(())
    }

    async fn get_client(&self, origin: &str, url: &Url) -> anyhow::Result<Client> {
        if let Some(client) = self.clients.lock().unwrap().get(origin) {
            return Ok(client.clone());
        }
        let url = url.clone();
        let client = tokio::task::spawn_blocking(move || copse_runtime::create_http_client(&url));
        let client = client.await.context("creating an HTTP client panicked")??;
        let mut clients = self.clients.lock().unwrap();
        if clients.len() >= MAX_CACHED_CLIENTS {
            clients.clear();
        }
        clients.insert(origin.into(), client.clone());
        Ok(client)
    }
}
