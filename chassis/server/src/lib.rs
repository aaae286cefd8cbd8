//! The serving stack that the services and the gateway share. A request passes these in order:
//!
//! 1. `listener`: accepts the connection, and dispatches by protocol.
//! 2. `admission`: enforces the budgets for open calls and request bytes, and the deadline.
//! 3. [`auth`]: verifies the token and authorizes the RPC.
//! 4. The service's handler, which reads its metadata with [`parse_call`].
//!
//! [`run_service`] and [`serve`] assemble the stack from [`ServerArgs`], with health and reflection.

mod admission;
mod args;
pub mod audit;
pub mod auth;
mod call_context;
mod health;
pub mod json_status;
mod lifecycle;
mod listener;
mod namespace_service;
pub mod omission;
mod reflection;

pub use self::{
    admission::{
        BODY_PROGRESS_BYTES, BODY_TIMEOUT, Permit, build_body_timeout_error, decompress_gzip,
    },
    args::ServerArgs,
    call_context::{parse_call, parse_namespace},
    lifecycle::{run_service, serve},
    listener::{HttpRouterFactory, Listener, Protocols},
    namespace_service::start_namespace_service,
};
