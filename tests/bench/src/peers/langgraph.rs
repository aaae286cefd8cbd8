//! LangGraph with its SQLite checkpointer, running ten chained steps that add one to a number.

use std::time::Duration;

use anyhow::{Context, Result};
use copse_tests::{ProcessSpec, ensure_installation, get_workspace_root};

/// The keys of the JSON object in which the program prints its rates, in steps per second.
pub const SETUP_NAMES: [&str; 4] = [
    "1 process of 1 thread",
    "1 process of 4 threads",
    "2 processes of 1 thread",
    "2 processes of 4 threads",
];

const INSTALL_SCRIPT: &str = r#"
uv venv --python python3 .venv
uv pip install --python .venv --requirements "$SOURCE/tests/peers/requirements.txt""#;

/// Returns the spec of a program that measures each set-up for `duration`. The first call installs
/// LangGraph.
pub fn build_spec(duration: Duration) -> Result<ProcessSpec> {
    let source_paths = ["tests/peers/requirements.txt"];
    let directory = ensure_installation("langgraph", &source_paths, INSTALL_SCRIPT)
        .context("cannot install LangGraph; --no-peers measures Copse alone")?;
    // An empty environment has no variable that enables LangSmith's tracing.
    Ok(ProcessSpec::from_program("env")
        .args(["-i", "LANGSMITH_TRACING=false"])
        .arg(directory.join(".venv/bin/python"))
        .arg(get_workspace_root().join("tests/peers/langgraph_chain.py"))
        .arg(duration.as_secs_f64().to_string()))
}
