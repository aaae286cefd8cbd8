//! Extracts the target agent of each write request, for the send policy.

use copse_proto::v1::*;

/// Every channel write request implements this trait, so a new request type must declare its
/// target.
pub trait WriteRequest {
    /// Returns the id of the agent that the request admits, assigns work to or addresses.
    fn get_target(&self) -> Option<&str>;
}

macro_rules! impl_write_request {
    ($request:ty $(, $field:ident)?) => {
        impl WriteRequest for $request {
            fn get_target(&self) -> Option<&str> {
                None$(.or(Some(self.$field.as_str()).filter(|id| !id.is_empty())))?
            }
        }
    };
}

impl_write_request!(JoinChannelRequest, agent);
impl_write_request!(AddConceptRequest, owner);
impl_write_request!(SpawnChannelRequest, orchestrator);
impl_write_request!(ReclaimRequest, new_owner);
impl_write_request!(HandoffRequest, to);
impl_write_request!(PostEventRequest, to);
impl_write_request!(OpenChannelRequest);
impl_write_request!(StartConceptRequest);
impl_write_request!(FinishConceptRequest);
impl_write_request!(HeartbeatRequest);
