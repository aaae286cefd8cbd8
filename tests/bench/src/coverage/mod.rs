//! Workloads that cover the entire API, to find calls that are slow or whose cost grows with the
//! data set's size.
//!
//! [`calls`] and [`soak`] run the [`scenarios`] through a [`client`], on a [`dataset`].

pub mod calls;
mod client;
pub mod contention;
mod dataset;
mod operations;
mod response;
mod scenarios;
pub mod soak;
pub mod startup;
