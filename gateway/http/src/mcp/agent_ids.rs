//! Resolves a bot's name to its id in a tool argument. Channels accept any string as an agent id,
//! so an unresolved name would assign work to a nonexistent agent. The lookups use the caller's
//! permissions.

use copse_client::Api;
use copse_core::text::quote_text;
use copse_proto::v1::{
    FindBotsRequest, GetBotRequest, GetChannelRequest,
    channel_service_client::ChannelServiceClient, tree_service_client::TreeServiceClient,
};
use prost_reflect::{DynamicMessage, FieldDescriptor, Value};
use tonic::{Code, Response, Status};

/// Replaces a bot name in `field` with the bot's id. Returns a note for the model if the value is
/// neither a channel member nor a bot visible to the caller.
pub async fn resolve_agent_id(
    api: &Api,
    request: &mut DynamicMessage,
    field: &FieldDescriptor,
) -> Result<Option<String>, Status> {
    let get_string_field =
        |name| Some(request.get_field_by_name(name)?.as_str()?.trim().to_owned());
    let id_or_name = get_string_field(field.name()).unwrap_or_default();
    // Channel members take precedence, so that a bot whose name equals an agent id cannot receive
    // that agent's work.
    if id_or_name.is_empty() || is_member(api, get_string_field("channel"), &id_or_name).await? {
        return Ok(None);
    }
    let Some(id) = find_bot_id(api, &id_or_name).await? else {
        return Ok(Some(format!(
            "{} is no bot below you, so it was taken as an agent's id. If it is another bot's \
             name, that bot is not meant: use its id.",
            quote_text(&id_or_name)
        )));
    };
    request.set_field(field, Value::String(id));
    Ok(None)
}

async fn is_member(api: &Api, channel: Option<String>, agent: &str) -> Result<bool, Status> {
    let Some(channel) = channel else {
        return Ok(false);
    };
    let mut channel_client =
        ChannelServiceClient::new(api.clone()).max_decoding_message_size(usize::MAX);
    let response = default_if_rejected(
        channel_client
            .get_channel(GetChannelRequest { channel })
            .await,
    )?;
    let members = response.channel.unwrap_or_default().members;
    Ok(members.iter().any(|member| member.agent == agent))
}

/// Returns the id of the bot that `id_or_name` identifies. With a bot's token, `GetBot` returns
/// only that bot, and `FindBots` searches only its descendants.
async fn find_bot_id(api: &Api, id_or_name: &str) -> Result<Option<String>, Status> {
    let mut tree_client = TreeServiceClient::new(api.clone()).max_decoding_message_size(usize::MAX);
    let request = GetBotRequest {
        bot: id_or_name.into(),
    };
    if let Some(bot) = default_if_rejected(tree_client.get_bot(request).await)?.bot {
        return Ok(Some(bot.id));
    }
    let request = FindBotsRequest {
        query: id_or_name.into(),
        ..Default::default()
    };
    let mut descendants = default_if_rejected(tree_client.find_bots(request).await)?
        .bots
        .into_iter();
    let bot = descendants
        .find(|bot| bot.id == id_or_name || bot.name.to_lowercase() == id_or_name.to_lowercase());
    Ok(bot.map(|bot| bot.id))
}

/// Returns `T::default()` if `result` is a rejected lookup. Other errors are propagated, so that an
/// outage cannot change what a name resolves to.
fn default_if_rejected<T: Default>(result: Result<Response<T>, Status>) -> Result<T, Status> {
    use Code::{FailedPrecondition, InvalidArgument, NotFound, PermissionDenied};
    match result {
        Ok(response) => Ok(response.into_inner()),
        Err(status) => match status.code() {
            FailedPrecondition | InvalidArgument | NotFound | PermissionDenied => Ok(T::default()),
            _ => Err(status),
        },
    }
}
