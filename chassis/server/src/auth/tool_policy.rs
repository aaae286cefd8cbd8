//! Rejects an RPC if the tool policy denies its caller a tool with the same effect.
//!
//! gRPC, JSON and MCP calls all pass this layer. Calls without `copse-caller` cost one header lookup.

use std::sync::Arc;

use copse_core::{Error, text};
use copse_proto::v1::{
    AccessLevel, CheckToolRequest, CheckToolResponse, ErrorReason, ToolReason, Verdict,
    policy_service_client::PolicyServiceClient,
};
use copse_runtime::{
    CALLER_HEADER, Routes,
    auth::{Claims, Rule, get_rules},
};
use futures_util::FutureExt;
use tonic::{Code, Request, Status, metadata::MetadataMap};

use super::{RUN_BOT_PREFIX, build_bot_removed_error};
use crate::call_context::parse_namespace;

/// Calls `CheckTool` on `policy` before each call to `routes` that the policy could deny. It must
/// run after the auth layer, which sets `copse-caller` from the token.
pub fn enforce_tool_policy(routes: Routes, policy: Routes) -> Routes {
    routes.with_layer(move |request, next| {
        // The handler rejects a malformed caller.
        let caller = request.headers().get(CALLER_HEADER).and_then(|value| {
            let caller = str::from_utf8(value.as_bytes()).ok()?;
            text::validate_id(CALLER_HEADER, caller).ok()
        });
        let Some((caller, rule)) = caller.and_then(|caller| {
            let rule = get_rules().get(request.uri().path())?;
            can_be_denied(caller, rule).then(|| (caller.to_owned(), rule))
        }) else {
            return next(request);
        };
        let metadata = MetadataMap::from_headers(request.headers().clone());
        let claims = request.extensions().get::<Arc<Claims>>();
        let has_bot_token = claims.is_some_and(|claims| claims.is_bot());
        let (policy, next) = (policy.clone(), next.clone());
        async move {
            match check_call(policy, &metadata, &caller, rule).await {
                Ok(()) => next(request).await,
                // The token's bot was removed after the auth layer admitted the call.
                Err(status) if has_bot_token && status.code() == Code::NotFound => {
                    Ok(Status::from(build_bot_removed_error()).into_http())
                }
                Err(status) => Ok(status.into_http()),
            }
        }
        .boxed()
    })
}

/// Applies the access level and the tool policy of the RPC at `path` to `request`, for a handler
/// that returns that RPC's data.
pub async fn authorize_as(
    path: &str,
    request: &Request<()>,
    policy: &Routes,
) -> Result<(), Status> {
    let rule = &get_rules()[path];
    if let Some(claims) = Claims::from_request(request) {
        claims.check_level(rule)?;
    }
    let caller = request.metadata().get(CALLER_HEADER);
    match caller.and_then(|value| str::from_utf8(value.as_encoded_bytes()).ok()) {
        Some(caller) if can_be_denied(caller, rule) => {
            check_call(policy.clone(), request.metadata(), caller, rule).await
        }
        _ => Ok(()),
    }
}

/// Whether the tool policy can deny the RPC of `rule` to `caller`. Channel RPCs accept any id as an
/// agent, so they can be denied only to a run bot. An RPC that affects only the calling step is
/// never denied.
fn can_be_denied(caller: &str, rule: &Rule) -> bool {
    match rule.level {
        AccessLevel::Step => false,
        _ if caller.starts_with(RUN_BOT_PREFIX) => true,
        AccessLevel::Agent => false,
        _ => !rule.policy_tools.is_empty(),
    }
}

async fn check_call(
    policy: Routes,
    metadata: &MetadataMap,
    caller: &str,
    rule: &Rule,
) -> Result<(), Status> {
    let namespace = parse_namespace(metadata)?;
    let check_tool = |tool: &str| {
        let mut client = PolicyServiceClient::new(policy.clone());
        let request = copse_runtime::create_request(
            &namespace,
            CheckToolRequest {
                bot: caller.into(),
                tool: tool.into(),
            },
        );
        async move { Ok::<_, Status>(client.check_tool(request).await?.into_inner()) }
    };
    for tool in &rule.policy_tools {
        let response = check_tool(tool).await?;
        if response.verdict() == Verdict::Deny {
            return Err(build_error(response, rule, tool).into());
        }
    }
    // Only `run_bot_denied_tools` can deny an RPC that is not a tool. `UNKNOWN_BOT` is ignored
    // here: `ListTools` must succeed for a run bot whose run has ended.
    let rpc_name = &rule.snake_case_name;
    if caller.starts_with(RUN_BOT_PREFIX) && !rule.policy_tools.contains(rpc_name) {
        let response = check_tool(rpc_name).await?;
        if response.reason() == ToolReason::DeniedToRunBots {
            return Err(build_error(response, rule, rpc_name).into());
        }
    }
    Ok(())
}

fn build_error(denial: CheckToolResponse, rule: &Rule, tool: &str) -> Error {
    let reason = match denial.error_reason() {
        // A tree service of release 0.1.0 does not set the error reason.
        ErrorReason::Unspecified => ErrorReason::NotPermitted,
        reason => reason,
    };
    tracing::debug!(
        reason = reason.as_str_name(),
        tool,
        "rejected by the tool policy"
    );
    let is_rpc_name = tool == rule.snake_case_name
        || rule
            .tool
            .as_ref()
            .is_some_and(|mcp_tool| mcp_tool.name == tool);
    let mut message = denial.explanation;
    if !is_rpc_name {
        message += &format!(" This call has the effect of the tool {tool}.");
    }
    Error::new(reason, message)
}
