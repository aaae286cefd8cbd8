//! Bot lookups in the tree service.

use std::{collections::BTreeSet, time::Duration};

use copse_core::{Error, Namespace, Result, Timestamp};
use copse_proto::v1::{ErrorReason, ResolveBotsRequest, lease_service_client::LeaseServiceClient};
use copse_runtime::Routes;
use copse_server::auth::{BotLookup, BotRecord};
use copse_workflow_core::engine::ResolvedBots;

/// The timeout of one call to the tree service.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum number of bots in one `ResolveBots` call.
const MAX_BOTS_PER_CALL: usize = 1024;

/// A client of the tree service.
#[derive(Clone)]
pub struct TreeClient(pub Routes);

/// The optional parameters of a lookup, as in `ResolveBotsRequest`.
#[derive(Default)]
pub struct LookupOptions {
    pub with_prompts: bool,
    pub suggestion_scope: Option<String>,
    pub sender: String,
}

impl TreeClient {
    /// Resolves `references`, which are bot ids or names. Makes no call if the set is empty, and
    /// fails with `UNAVAILABLE` if the tree service does not respond.
    pub async fn resolve_bots(
        &self,
        namespace: &Namespace,
        references: BTreeSet<String>,
        options: LookupOptions,
    ) -> Result<ResolvedBots> {
        let references: Vec<_> = references.into_iter().collect();
        let mut resolved_bots = ResolvedBots::default();
        for chunk in references.chunks(MAX_BOTS_PER_CALL) {
            let request = copse_runtime::create_request(
                namespace,
                ResolveBotsRequest {
                    bots: chunk.into(),
                    with_prompts: options.with_prompts,
                    suggestion_scope: options.suggestion_scope.clone(),
                    sender: options.sender.clone(),
                },
            );
            let mut client =
                LeaseServiceClient::new(self.0.clone()).max_decoding_message_size(usize::MAX);
            let response = tokio::time::timeout(CALL_TIMEOUT, client.resolve_bots(request)).await;
            let Ok(Ok(response)) = response else {
                let message = format!("the tree service did not say who {:?} is; retry", chunk[0]);
                return Err(Error::new(ErrorReason::ServiceUnavailable, message));
            };
            resolved_bots
                .0
                .extend(chunk.iter().cloned().zip(response.into_inner().bots));
        }
        Ok(resolved_bots)
    }

    /// Looks up one id or name.
    pub async fn resolve_bot(
        &self,
        namespace: &Namespace,
        reference: &str,
    ) -> Result<Option<BotRecord>> {
        let references = [reference.to_owned()].into();
        let resolved_bots = self
            .resolve_bots(namespace, references, LookupOptions::default())
            .await?;
        Ok(resolved_bots
            .find_bot(reference)
            .map(|(identity, bot)| BotRecord {
                identity,
                created_at: bot.created_at.map_or(Timestamp::EPOCH, Into::into),
                is_archived: bot.archived,
            }))
    }
}

impl BotLookup for TreeClient {
    async fn find_bot(&self, namespace: &Namespace, id: &str) -> Result<Option<BotRecord>> {
        let bot = self.resolve_bot(namespace, id).await?;
        Ok(bot.filter(|bot| bot.identity.get_id() == id))
    }
}
