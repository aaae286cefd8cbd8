//! The logic of the workflow service. It performs no I/O, and the caller supplies time and ids.
//!
//! | Module | Responsibility |
//! |---|---|
//! | [`engine`] | The state machine of one namespace: workflows, runs, steps and hosts |
//! | [`graph`] | Validates a workflow definition, and compiles it once per save |
//! | `reply` | Parses a bot's reply into outputs and verdicts |
//! | [`routing`] | Extracts routing hints from a card |

pub mod command;
pub mod engine;
pub mod graph;
pub mod ids;
pub mod json_struct;
pub mod node_kind;
mod reply;
pub mod requirements;
pub mod routing;
pub mod transcript;
pub mod word_boundary;
