//! SQLite: its dialect, its connections and its files.

mod connector;
mod dialect;
pub(super) mod files;
pub(super) mod wal;

pub(super) use self::{connector::Connector, dialect::DIALECT};
