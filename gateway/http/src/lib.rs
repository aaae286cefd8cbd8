//! The gateway's HTTP interfaces for programs. Each is derived from the protobuf descriptors.
//!
//! ```text
//! json           JSON over HTTP for every RPC, and the OpenAPI document
//! grpc_web       gRPC-Web, on the same paths
//! mcp            the Model Context Protocol, over HTTP and over standard input and output
//! webhook        signed deliveries that start runs
//! request_body   reads a body within its size, time and memory limits
//! error          a gRPC status as an HTTP response
//! ```

mod error;
mod grpc_web;
pub mod json;
pub mod mcp;
mod request_body;
pub mod webhook;

pub use error::HttpError;
pub use json::sse::EVENT_HEADERS;
pub use request_body::BodyReader;
