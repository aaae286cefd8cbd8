//! End-to-end tests, which run real processes and call them over loopback.
//!
//! Tests that need external tools are ignored by default, and fail if those are missing.

mod access;
mod api;
mod classifier;
mod cli;
mod command_probe;
mod compression;
mod connector_limits;
mod console;
mod delivery;
mod deploy;
mod doc_runner;
mod example_hosts;
mod faults;
mod gateway;
mod grpcurl;
mod host_command;
mod host_directories;
mod host_lifecycle;
mod host_workspaces;
mod json;
mod large_tidy;
mod large_values;
mod logs;
mod mcp;
mod metrics;
mod otel_variables;
mod overload;
mod phoenix;
mod pipeline;
mod proxies;
mod quota;
mod readme;
mod releases;
mod review_loop;
mod rolling_restart;
mod routing;
mod run_command;
mod run_control;
mod serving;
mod system_prompt;
mod tls;
mod traces;
mod transcripts;
mod workflow_files;
