//! The result of querying the state of a server's sessions on a new connection.

use std::collections::HashMap;

use tokio::time::Instant;

use super::settings::Host;

/// The result of one probe of `address`.
pub(super) struct Probe {
    pub address: Host,
    /// A lower bound on the time at which `outcome` was observed.
    pub observed_at: Instant,
    pub outcome: ProbeOutcome,
}

pub(super) enum ProbeOutcome {
    /// Maps each session id to whether the session is active, rather than waiting for its client.
    Sessions(HashMap<String, bool>),
    /// The server responded, but had no capacity for the probe.
    Rejected,
    Unreachable(String),
}
