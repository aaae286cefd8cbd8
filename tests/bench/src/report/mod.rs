//! The output of the benchmark.

pub mod chart;
pub mod table;
pub mod targets;
