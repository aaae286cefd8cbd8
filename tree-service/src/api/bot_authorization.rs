//! Restrictions on calls made with a bot token, in addition to the roster's permission checks.

use std::sync::Arc;

use copse_core::{Error, Namespace, Result, Timestamp};
use copse_proto::v1::{self, CheckSendRequest, ErrorReason, SendKind};
use copse_runtime::auth::Claims;
use copse_server::auth::{self, BotLookup, BotRecord};
use copse_store::Call;
use copse_tree_core::roster::{Bot, NewChild, Roster};
use tonic::Request;

use super::Api;

impl BotLookup for Api {
    async fn find_bot(&self, namespace: &Namespace, id: &str) -> Result<Option<BotRecord>> {
        let roster = self.store.read(namespace).await?;
        Ok(roster.get_bot(id).map(|bot| BotRecord {
            identity: bot.get_identity(),
            created_at: bot.created_at,
            is_archived: bot.is_archived(),
        }))
    }
}

fn get_creation_time(roster: &Roster, id: &str) -> Option<Timestamp> {
    let bot = roster.get_bot(id)?;
    (!bot.is_archived()).then_some(bot.created_at)
}

/// The namespace and token claims of the caller of a policy check.
#[derive(Clone)]
pub struct PolicyCaller {
    pub namespace: Namespace,
    claims: Option<Arc<Claims>>,
}

impl PolicyCaller {
    pub fn from_request<T>(request: &Request<T>) -> Result<Self> {
        Ok(Self {
            namespace: copse_server::parse_namespace(request.metadata())?,
            claims: Claims::from_request(request).cloned(),
        })
    }

    pub fn is_bot(&self) -> bool {
        self.claims.as_deref().is_some_and(Claims::is_bot)
    }

    pub fn authorize_subject(&self, roster: &Roster, subject_id: &str) -> Result<()> {
        let Some(claims) = self.claims.as_deref() else {
            return Ok(());
        };
        let Some(id) = claims.get_caller_id() else {
            return Ok(());
        };
        // The auth layer has already looked up the bot of a step's credential.
        if let Some((_, created_at)) = claims.get_bot()
            && get_creation_time(roster, id) != Some(created_at)
        {
            return Err(auth::build_bot_removed_error());
        }
        (id == subject_id)
            .then_some(())
            .ok_or_else(|| create_other_bot_error(id))
    }

    pub fn authorize_send_check(&self, roster: &Roster, check: &CheckSendRequest) -> Result<()> {
        if !self.is_bot() {
            return Ok(());
        }
        self.authorize_subject(roster, &check.sender)?;
        if matches!(check.kind(), SendKind::Stopped | SendKind::Report) {
            let message = "only a host sends notices; check this send as a message";
            return Err(Error::new(ErrorReason::NotPermitted, message));
        }
        Ok(())
    }
}

/// Returns `lookup_result`. If `call` has a bot token, rejects any result other than the token's
/// bot, whether or not the requested bot exists.
pub fn authorize_read<'a>(call: &Call, lookup_result: Result<&'a Bot>) -> Result<&'a Bot> {
    match call.get_authenticated_bot() {
        Some(id)
            if !lookup_result
                .as_ref()
                .is_ok_and(|bot| bot.id.as_str() == id) =>
        {
            Err(create_other_bot_error(id))
        }
        _ => lookup_result,
    }
}

/// Rejects `child.id` if `call` has a bot token. Ids take precedence over names in lookups, so a
/// child with a chosen id could receive requests addressed to a removed bot, an agent or a bot with
/// that name.
pub fn check_child(call: &Call, child: &NewChild) -> Result<()> {
    if call.get_authenticated_bot().is_some() && child.id.is_some() {
        let message = "only a host or the owner chooses a new bot's id; leave id empty";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(())
}

/// If `call` has a bot token, clears the private fields of all `bots` except the token's bot.
pub fn redact_private_fields<'a>(call: &Call, bots: impl IntoIterator<Item = &'a mut v1::Bot>) {
    let Some(caller_id) = call.get_authenticated_bot() else {
        return;
    };
    for bot in bots.into_iter().filter(|bot| bot.id != caller_id) {
        bot.prompt.clear();
        bot.memory.clear();
        bot.connectors.clear();
    }
}

fn create_other_bot_error(id: &str) -> Error {
    let message = format!("a bot token may ask only about its own bot, {id:?}");
    Error::new(ErrorReason::NotPermitted, message)
}
