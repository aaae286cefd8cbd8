//! The Rust client of Copse. `docs/rust.md` is its manual, and `examples/hosts/rust` is a complete
//! program.
//!
//! [`ClientArgs`] locates a server and identifies the caller. [`ClientArgs::create_api`] returns an
//! [`Api`], which is the transport of every generated client in [`v1`]. [`pages!`] reads all pages
//! of a list, and [`get_error_reason`] returns the cause of a failed call.
//!
//! The other items are shared by the CLI, the host and the gateway's interfaces, and may change in
//! any release.
//!
//! ```text
//! client_args     the flags that locate a server and identify the caller
//! token_file      a token that is reread for each call
//! rpc_client      calls any RPC with a caller's metadata
//! services        the gRPC services of each server
//! error_hints     what a user should do about a failed RPC
//! transcode       protobuf messages to and from JSON
//! json_schema     JSON Schema from the descriptors
//! workflow_file   workflows as YAML and JSON files
//! team_file       teams as YAML and JSON files
//! agent_file      Markdown agent definitions
//! bot_names       the names of bots, for views that have only ids
//! format          counts, costs and durations as text
//! escape          escapes terminal control characters
//! run_state       a run's state as views display it
//! topology        a workflow's edges and node order, for drawing
//! bot_tree        a list of bots, indexed by parent
//! ```

pub mod agent_file;
mod bot_names;
mod bot_tree;
mod client_args;
pub mod error_hints;
pub mod escape;
pub mod format;
pub mod json_schema;
pub mod node_summary;
mod rpc_client;
pub mod run_state;
mod services;
pub mod team_file;
pub mod time_argument;
mod token_file;
pub mod topology;
pub mod transcode;
pub mod workflow_file;

pub use bot_names::BotNames;
pub use bot_tree::BotForest;
pub use client_args::{CONNECTION_HEADING, ClientArgs, DEFAULT_PORT};
#[doc(hidden)]
pub use copse_core::pagination::MAX_PAGE_SIZE;
pub use copse_proto::v1;
pub use rpc_client::{Api, METHODS, get_error_reason};
pub use services::{TREE_SERVICES, WORKFLOW_SERVICES};
pub use tonic;
