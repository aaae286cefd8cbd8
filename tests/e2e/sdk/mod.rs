//! Tests the Python and TypeScript SDKs as installed packages, and the Rust library, against a server
//! with a key.
//!
//! ```text
//! host_scenarios    one table of scenarios, which runs against both SDKs
//!   fixture         a server, and `scenario_host.py` or `scenario_host.ts` as its host
//!   lossy_proxy     drops selected responses
//! packaging         installs each SDK as its page shows, and runs the page's examples
//! python_tests      runs the Python SDK's own tests
//! rust_library      runs the example in `docs/rust.md`
//! typescript_suite  runs the TypeScript SDK's own tests
//! ```

mod fixture;
mod host_scenarios;
mod lossy_proxy;
mod packaging;
mod python_tests;
mod rust_library;
mod typescript_suite;

pub use packaging::link_built_package;
