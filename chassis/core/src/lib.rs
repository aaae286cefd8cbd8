//! Types shared by the state machines and the servers. This crate does no I/O and reads no clock.

mod actor;
pub mod agent_tools;
pub mod audit;
pub mod budget;
pub mod case_fold;
mod error;
#[cfg(feature = "grpc")]
mod error_status;
mod id;
mod identity;
pub mod limit;
mod namespace;
pub mod pagination;
pub mod set;
pub mod state;
pub mod telemetry;
pub mod text;
mod time;
pub mod timer_queue;
pub mod usage;

pub use actor::Actor;
pub use error::{Error, Result, Violation};
#[cfg(feature = "grpc")]
pub use error_status::{VIOLATION_COUNT, VIOLATION_OFFSET};
pub use identity::Identity;
pub use namespace::{NAMESPACE_HEADER, Namespace};
pub use smol_str::SmolStr;
pub use time::{Timestamp, parse_duration};
