//! API tests, which use generated clients, in-process routes and a real database.

mod activity;
mod allocation;
mod channel_policy;
mod channels;
mod policy;
mod replicas;
mod service;
mod tidy;
mod tree;
mod watch;
