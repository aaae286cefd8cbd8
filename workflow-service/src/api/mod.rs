//! The gRPC handlers, which parse requests, call the engine and build responses, and the client of
//! the tree service.

mod audit;
mod bot_authorization;
mod cards;
mod control;
mod definitions;
mod delegation;
mod edits;
mod hosts;
mod leases;
mod outcomes;
mod purge;
mod run_handlers;
mod runs;
mod stage;
mod step_credentials;
mod transcripts;
mod tree;
mod triggers;
mod versions;
mod watch;
mod whole_response;
mod workflows;

use copse_core::{Error, text};
use copse_proto::v1::ErrorReason;
use copse_workflow_core::ids::HostId;
pub use hosts::HostServiceImpl;
pub use leases::reconcile_leases;
pub use purge::Purger;
pub use step_credentials::StoredSteps;
pub use tree::TreeClient;
pub use triggers::{NotificationSender, TriggerServiceImpl};
pub use workflows::WorkflowServiceImpl;

type Store = copse_store::Store<copse_workflow_core::engine::Engine>;
type RpcResult<T> = Result<tonic::Response<T>, tonic::Status>;

/// Parses the `host_id` for which `call` reserves a run.
fn parse_reserved_host(
    call: &copse_store::Call,
    host_id: &str,
) -> copse_core::Result<Option<HostId>> {
    if host_id.is_empty() {
        return Ok(None);
    }
    let host = HostId::new(text::validate_id("host_id", host_id)?);
    if call.caller.is_some() {
        let message = "a bot may not choose the host of a run; leave host_id empty";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(Some(host))
}

/// Returns the bot that makes `call`, or `None` for the owner, whose connector settings do not
/// limit a run.
fn get_acting_bot(call: &copse_store::Call) -> Option<copse_core::Identity> {
    call.identity.clone().filter(|bot| bot.get_id() != "owner")
}
