//! Runs the Python SDK's own tests, in `sdk/python/tests`. They include those of `examples/python`.

use copse_tests::{Binary, Process, ProcessSpec, ensure_installation, get_workspace_root};

const REQUIREMENTS: [&str; 2] = [
    "sdk/python/requirements.txt",
    "examples/python/requirements.txt",
];

const INSTALL_REQUIREMENTS: &str = r#"
uv venv --python python3 .venv
uv pip install --python .venv \
  -r "$SOURCE/sdk/python/requirements.txt" -r "$SOURCE/examples/python/requirements.txt""#;

#[tokio::test]
#[ignore = "needs Python, uv, PyPI and openssl"]
async fn the_python_sdk_passes_its_own_tests() {
    let directory = ensure_installation("python-tests", &REQUIREMENTS, INSTALL_REQUIREMENTS);
    let spec = ProcessSpec::from_program(directory.unwrap().join(".venv/bin/python"))
        .args(["-m", "pytest", "-p", "no:cacheprovider", "--tb=short"])
        .arg(get_workspace_root().join("sdk/python"))
        .env("COPSE_BIN", Binary::Copse.get_path().unwrap());
    Process::run(&spec).await.unwrap();
}
