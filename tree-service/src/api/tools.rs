//! The handler of `ListTools`.

use copse_proto::v1::{AccessLevel, ListToolsRequest, ListToolsResponse};
use copse_runtime::auth::{Claims, get_tools};
use copse_server::auth::build_no_step_error;
use copse_tree_core::roster::Principal;
use tonic::{Request, Response};

use super::{Api, RpcResult};

pub async fn list_tools(
    api: &Api,
    request: Request<ListToolsRequest>,
) -> RpcResult<ListToolsResponse> {
    let (call, claims) = (
        copse_server::parse_call(&request)?,
        Claims::from_request(&request),
    );
    let caller = call
        .caller
        .as_deref()
        .map_or(Principal::Owner, Principal::parse);
    let roster = api.store.read(&call.namespace).await?;
    let mut response = ListToolsResponse {
        revision: roster.get_revision(),
        ..ListToolsResponse::default()
    };
    for (rule, tool) in get_tools() {
        let token_error = match claims {
            Some(claims) => claims.check_level(rule).err(),
            None => (rule.level == AccessLevel::Step).then(|| build_no_step_error(rule)),
        };
        let get_policy_denial = || roster.get_builtin_tool_denial(caller, &tool.name, rule.level);
        match token_error
            .map(|error| error.message)
            .or_else(get_policy_denial)
        {
            Some(explanation) => drop(response.denied.insert(tool.name.clone(), explanation)),
            None => response.tools.push(tool.name.clone()),
        }
    }
    Ok(Response::new(response))
}
