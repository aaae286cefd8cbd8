//! What hosts report while they work: usage, which budgets limit, and transcripts.

mod accrual;
pub(super) mod budget;
mod reports;
mod spans;
pub(super) mod transcript;
