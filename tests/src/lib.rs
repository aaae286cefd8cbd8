//! Runs real Copse processes on loopback, for the end-to-end tests and the benchmark.
//!
//! ```text
//! Deployment         one process or three, on a Storage
//!   Server           a listening process; can be killed, and restarted on its port
//!     Process        any child process: its log, signals and exit status
//!       ProcessSpec  the program, arguments and environment, optionally with a wrapper
//! ```
//!
//! Dropping any of these kills its processes and deletes its files. A panic also prints their logs.

mod binary;
mod collector;
mod deployment;
mod installation;
mod postgres;
mod process;
mod process_spec;
mod raw_call;
pub mod release;
mod sdk;
mod server;
mod storage;
mod tcp_proxy;
mod token;
mod wait;

pub use binary::{Binary, RUST_EXAMPLE_NAME, get_workspace_root};
pub use collector::{Collector, OtlpProtocol, ReceivedSpan};
pub use deployment::{Deployment, Topology};
pub use installation::{copy_source_files, ensure_installation};
pub use postgres::{PgBouncer, Postgres};
pub use process::Process;
pub use process_spec::ProcessSpec;
pub use raw_call::{RawCall, RawClient, encode_message, encode_prefix};
pub use sdk::Sdk;
pub use server::{Server, find_free_addresses};
pub use storage::Storage;
pub use tcp_proxy::TcpProxy;
pub use token::{AuthorizedChannel, SIGNING_KEY, Token};
pub use wait::{WAIT_TIMEOUT, wait_until, with_timeout};
