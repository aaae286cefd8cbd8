//! The send and tool policies, and the leases that authorize run bots under both.

mod lease;
mod send;
mod tool;

#[cfg(test)]
pub use self::lease::RELEASE_RETENTION;
#[cfg(test)]
pub use self::send::SendDecision;
pub use self::send::{Principal, SendRequest};
