//! Workloads that measure one feature in depth, and compare the results with a target.

pub mod channels;
pub mod check;
pub mod check_json;
pub mod child_runs;
pub mod isolation;
pub mod sdk;
pub mod steps;
pub mod tree;
