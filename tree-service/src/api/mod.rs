//! The gRPC handlers. They parse requests, call a state machine and convert its results. All domain
//! rules are in the state machines.

mod activity;
mod allocation;
mod audit;
mod bot_authorization;
mod channels;
mod check_telemetry;
mod job;
mod lease;
mod parse;
mod policy;
mod prompt;
mod remote;
mod revocation;
mod team;
mod tidy;
mod token;
mod tools;
mod tree;
mod watch;

use copse_runtime::Shutdown;
use copse_server::auth::Access;
use copse_store::Store;
use copse_tree_core::{revocations::Revocations, roster::Roster};
use futures_util::stream::BoxStream;
use tonic::{Response, Status};

pub use self::channels::ChannelApi;

type RpcResult<T> = Result<Response<T>, Status>;
type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Api {
    pub store: Store<Roster>,
    pub revocation_store: Store<Revocations>,
    pub access: Access,
    pub shutdown: Shutdown,
}
