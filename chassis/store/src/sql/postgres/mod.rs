//! PostgreSQL: its dialect, connecting as libpq does, and detecting a silently failed connection.

mod connector;
mod dialect;
mod parameters;
mod pooler;
mod probe;
mod server_session;
mod settings;
mod tls_tunnel;

pub(super) use self::{connector::Connector, dialect::DIALECT, server_session::ServerSession};
