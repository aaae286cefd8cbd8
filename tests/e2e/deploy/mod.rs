//! Tests of the files in `deploy/` and of the commands in `docs/operations.md` that run without a
//! container engine.

mod backup;
mod chart;
mod chart_routing;
mod cluster;
mod compose;
mod kubelet;
mod monitoring;
mod volumes;

use std::fs;

use copse_tests::{Process, ProcessSpec, get_workspace_root};

/// Returns a `ProcessSpec` that runs the first `sh` block after `heading` in `docs/operations.md`.
fn build_documented_shell(heading: &str) -> ProcessSpec {
    let page = fs::read_to_string(get_workspace_root().join("docs/operations.md")).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (_, rest) = section.split_once("```sh\n").unwrap();
    let (commands, _) = rest.split_once("```").unwrap();
    ProcessSpec::from_program("sh").args(["-euc", commands])
}

fn set_workspace_directory(spec: ProcessSpec) -> ProcessSpec {
    spec.with_wrapper([
        "env".as_ref(),
        "-C".as_ref(),
        get_workspace_root().as_os_str(),
    ])
}

/// Runs `spec` and returns its output, as `Err` if the exit code is not 0.
async fn capture_output(spec: ProcessSpec) -> Result<String, String> {
    let mut process = Process::spawn(&spec).unwrap();
    if process.wait_for_exit().await.unwrap().success() {
        Ok(process.read_log())
    } else {
        Err(process.read_log())
    }
}
