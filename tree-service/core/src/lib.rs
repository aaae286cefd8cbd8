//! The tree service's state machines. This crate does no I/O and reads no clock: the store passes
//! the time and new ids to each command.

pub mod channels;
pub mod revocations;
pub mod roles;
pub mod roster;
