//! The handlers of `LinkRemote` and `UnlinkRemote`.

use copse_core::{Error, Result, text};
use copse_proto::v1::{
    LinkRemoteRequest, LinkRemoteResponse, UnlinkRemoteRequest, UnlinkRemoteResponse,
};
use copse_tree_core::roster::{Profile, Remote, RosterTransaction};
use smol_str::{SmolStr, format_smolstr};
use tonic::Request;

use super::{Api, RpcResult, parse};

pub async fn link_remote(
    api: &Api,
    request: Request<LinkRemoteRequest>,
) -> RpcResult<LinkRemoteResponse> {
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let (caller, parent) = (
        parse::parse_caller(&call),
        parse::parse_optional_parent(&request.parent)?,
    );
    let remote = Remote {
        handle: parse_handle(&request.handle)?,
        name: text::validate_name("name", &request.name, Profile::MAX_NAME_CHARS)?.into(),
        role: text::check_length("role", request.role.trim(), Profile::MAX_ROLE_CHARS)?.into(),
    };
    if remote.role.is_empty() {
        return Err(Error::invalid_field("role", "must say what the remote bot is for").into());
    }
    let command = move |transaction: &mut RosterTransaction| {
        transaction.link_remote(&caller, parent.as_deref(), &remote)
    };
    let to_response = |parent, revision| LinkRemoteResponse { parent, revision };
    api.write_bot(&call, command, to_response).await
}

pub async fn unlink_remote(
    api: &Api,
    request: Request<UnlinkRemoteRequest>,
) -> RpcResult<UnlinkRemoteResponse> {
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let (caller, parent) = (
        parse::parse_caller(&call),
        parse::parse_optional_parent(&request.parent)?,
    );
    let handle = parse_handle(&request.handle)?;
    let command = move |transaction: &mut RosterTransaction| {
        transaction.unlink_remote(&caller, parent.as_deref(), &handle)
    };
    let to_response = |parent, revision| UnlinkRemoteResponse { parent, revision };
    api.write_bot(&call, command, to_response).await
}

fn parse_handle(input: &str) -> Result<SmolStr> {
    let input = input.trim();
    let unprefixed_handle = text::validate_id("handle", input.strip_prefix('@').unwrap_or(input))?;
    Ok(format_smolstr!("@{unprefixed_handle}"))
}
