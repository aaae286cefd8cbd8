//! A run's lifecycle, from the queue to the archive.

mod chain;
mod concurrency_slot;
mod connector_limits;
mod direct_start;
mod early_end;
mod ended_run;
pub(super) mod event_format;
pub(super) mod leases;
mod pause;
pub(super) mod queue;
mod restore;
mod retry;
mod stage;
mod terminate;
