//! Runtime support for every Copse process: RPC routing and balancing, tokens, TLS, telemetry and
//! shutdown.

mod abort;
pub mod auth;
mod balancer;
mod blocking;
mod http_client;
pub mod logging;
mod metadata;
pub mod routes;
mod shutdown;
mod target;
pub mod telemetry;
pub mod tls;

pub use abort::abort_call_on;
pub use blocking::run_blocking;
pub use http_client::{create_client_builder, create_http_client, is_loopback_url};
pub use metadata::{CALLER_HEADER, STEP_TURNS_HEADER, create_request};
pub use routes::{MAX_MESSAGE_BYTES, Routes};
pub use shutdown::Shutdown;
pub use tls::TlsRoots;
