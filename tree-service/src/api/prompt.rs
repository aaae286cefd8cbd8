//! The handler of `GetPrompt`.

use copse_proto::v1::{GetPromptRequest, GetPromptResponse};
use tonic::{Request, Response};

use super::{Api, RpcResult, bot_authorization, parse};

pub async fn get_prompt(
    api: &Api,
    request: Request<GetPromptRequest>,
) -> RpcResult<GetPromptResponse> {
    let call = copse_server::parse_call(&request)?;
    let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
    let roster = api.store.read(&call.namespace).await?;
    Ok(Response::new(GetPromptResponse {
        prompt: roster.render_prompt(bot_authorization::authorize_read(
            &call,
            roster.find_bot(&bot),
        )?),
        revision: roster.get_revision(),
    }))
}
