//! Runs the TypeScript SDK's own tests against its installed tarball.

use std::process::Command;

use copse_tests::{Binary, Sdk, copy_source_files};

const TEST_DIRECTORY: &str = "sdk/typescript/test";

#[test]
#[ignore = "needs Node.js, npm and openssl"]
fn the_typescript_sdk_passes_its_own_tests() {
    // Node.js resolves `copse-sdk` from the project that contains the tests.
    let project_directory = Sdk::TypeScript.ensure_project().unwrap();
    let copy_directory = tempfile::tempdir_in(project_directory).unwrap();
    copy_source_files(&[TEST_DIRECTORY], copy_directory.path()).unwrap();

    let output = Command::new("node")
        .args(["--test", "--test-reporter=tap", "--test-timeout=300000"])
        .arg("*.test.js")
        .current_dir(copy_directory.path().join(TEST_DIRECTORY))
        .env("COPSE_BIN", Binary::Copse.get_path().unwrap())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !report.contains("\n# pass 0\n"),
        "{report}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
