//! Operations on workflow definitions: save, update, delete, and the migration of runs in progress.

pub(super) mod apply;
pub(super) mod authorship;
mod calls;
pub(super) mod delete;
mod migrate_runs;
pub(super) mod migration;
mod prune;
pub(super) mod purge;
mod reapproval;
pub(super) mod save;
pub(super) mod settings;
mod update;
