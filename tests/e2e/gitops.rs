//! `copse workflow apply DIR`, `prompt_file`, `history` and `rollback`, on real directories.

use std::{fs, path::Path};

use copse_tests::{Deployment, Storage, Topology, get_workspace_root};
use serde_json::{Value, json};

use crate::{
    doc_runner::DocRunner,
    workflow_files::{assert_exit_code, set_up_workspace},
};

fn write_files(directory: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

/// Asserts that `commands` exit with `code` and print `expected_text`.
async fn assert_output(runner: &DocRunner, code: i32, commands: &str, expected_text: &str) {
    let output = assert_exit_code(runner, code, commands).await;
    assert!(output.contains(expected_text), "{commands}\n{output}");
}

/// Runs `copse workflow apply ARGUMENTS --json`, and returns its sorted `id:change` pairs.
async fn list_changes(runner: &DocRunner, arguments: &str) -> String {
    let command = format!("copse workflow apply {arguments} --json");
    let output = runner.run_commands(&command).await;
    let format_change = |line: &str| {
        let report: Value = serde_json::from_str(line).unwrap();
        format!(
            "{}:{}",
            report["id"].as_str().unwrap(),
            report["change"].as_str().unwrap()
        )
    };
    let mut changes: Vec<_> = output.lines().map(format_change).collect();
    changes.sort();
    changes.join(" ")
}

async fn run_page_examples(mut runner: DocRunner) {
    let directory = tempfile::tempdir().unwrap();
    runner.working_directory = directory.path().into();
    let page = fs::read_to_string(get_workspace_root().join("docs/gitops.md")).unwrap();
    assert!(runner.run_markdown(&page).await.contains("rolled back"));
}

#[tokio::test]
async fn the_page_examples_print_their_documented_output() {
    run_page_examples(DocRunner::with_key().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_page_examples_work_on_separate_services_and_postgres() {
    let storage = Storage::create_postgres().await;
    let deployment = Deployment::start_with_key(Topology::ThreeProcesses, storage).await;
    let mut runner = DocRunner::from_deployment(deployment.unwrap());
    runner.export_variable("COPSE_KEY", copse_tests::SIGNING_KEY);
    run_page_examples(runner).await;
}

#[tokio::test]
async fn a_directory_is_applied_whole_and_its_other_files_are_skipped() {
    let (runner, directory) = set_up_workspace().await;
    write_files(
        directory.path(),
        &[
            ("w/ping.yaml", "id: ping\nnodes: [{id: a, workflow: pong}]"),
            (
                "w/a/b/pong.YML",
                "id: pong\nnodes: [{id: a, workflow: ping}]",
            ),
            ("w/team.yaml", "bots: [{name: Chief}]"),
            ("w/ci.yml", "test:\n  script: !reference [.setup, script]"),
            ("w/.old/ping.yaml", "id: ping\nnodes: ["),
            ("w/node_modules/x.json", ""),
            ("w/copy.yaml", "id: ping\nnodes: [{id: a}]"),
            ("outside.yaml", "id: outside\nnodes: [{id: a}]"),
        ],
    );
    let apply_command = "copse workflow apply w";
    for command in [apply_command, "copse workflow validate w"] {
        assert_output(
            &runner,
            2,
            command,
            "also names the workflow in w/copy.yaml",
        )
        .await;
    }
    let command = format!("rm w/copy.yaml; ln -s ../outside.yaml w/link.yaml; {apply_command}");
    assert_output(&runner, 2, &command, "w/link.yaml is a symbolic link").await;
    assert_exit_code(&runner, 3, "copse workflow show pong").await;

    let commands = "ln -sf ping.yaml w/link.yaml; ln -s .. w/a/cycle; ln -s .. w/parent";
    runner.run_commands(commands).await;
    assert_eq!(
        list_changes(&runner, "w").await,
        "ping:created pong:created"
    );
    assert_eq!(
        list_changes(&runner, "w --check").await,
        "ping:unchanged pong:unchanged"
    );

    let callee = "id: pong\nparams: [{name: x, required: true}]\nnodes: [{id: a}]";
    write_files(directory.path(), &[("w/a/b/pong.YML", callee)]);
    assert_output(&runner, 2, apply_command, "w/link.yaml:2:").await;
    assert_exit_code(&runner, 3, "copse workflow history pong 2").await;
}

#[tokio::test]
async fn prune_deletes_only_what_was_removed_from_the_same_directory() {
    let (runner, directory) = set_up_workspace().await;
    let commands = r#"
        write() { mkdir -p "$1"; echo "{id: $2, nodes: [{id: a}]}" >"$1/$2.yaml"; }
        write one/w a; write one/w b; write one/w c; write two/w d; write clone/w a; write clone/w b
        write new e; mkdir empty
        for name in one two clone; do git init -q $name; done
        git -C one remote add origin https://ci:secret@git.example/acme/one
        git -C clone remote add origin git@git.example:acme/one.git
        git -C two remote add origin git@git.example:acme/two.git
        copse workflow apply one/w; copse workflow apply two/w"#;
    runner.run_commands(commands).await;
    for (arguments, expected_error) in [
        ("empty", "has no workflow files"),
        ("one/typo", "cannot read one/typo"),
        ("one/w/a.yaml", "exactly one directory"),
        (
            "new --source git.example/acme/one:w",
            "add --yes to delete 3 workflows",
        ),
    ] {
        let command = format!("copse workflow apply --prune {arguments}");
        assert_output(&runner, 2, &command, expected_error).await;
    }
    for damaged_text in ["", "id: c\nnodes: [", "id: c\nsteps: [{id: a}]"] {
        write_files(directory.path(), &[("one/w/c.yaml", damaged_text)]);
        assert_output(&runner, 2, "copse workflow apply --prune one/w", "c.yaml").await;
    }
    let command = "copse workflow apply clone/w --prune --check";
    assert_output(&runner, 11, command, "c would be deleted permanently").await;
    assert_eq!(
        list_changes(&runner, "clone/w --prune").await,
        "a:unchanged b:unchanged c:deleted"
    );

    runner
        .run_commands("copse runs start b Task; rm clone/w/b.yaml")
        .await;
    assert_eq!(
        list_changes(&runner, "clone/w --prune").await,
        "a:unchanged b:kept"
    );
    assert_eq!(list_changes(&runner, "two/w --prune").await, "d:unchanged");
    assert_exit_code(&runner, 3, "copse workflow history c").await;
    assert_eq!(
        list_changes(&runner, "new --prune --yes --source git.example/acme/two:w").await,
        "d:deleted e:created"
    );
}

#[tokio::test]
async fn a_prompt_file_is_read_only_from_inside_its_repository() {
    let (runner, directory) = set_up_workspace().await;
    let write_workflow = |path: &str| {
        let text = format!("id: w\nnodes:\n  - {{id: a, prompt_file: '{path}'}}\n");
        write_files(directory.path(), &[("repo/.copse/w.yaml", &text)]);
    };
    write_files(
        directory.path(),
        &[
            ("secret.md", "SECRET"),
            ("repo/.git/config", "SECRET"),
            ("repo/.env", "SECRET"),
            ("repo/prompts/a.md", "\u{feff}Say\r\n«hello»\r\n"),
            ("repo/prompts/empty.md", "\n"),
            ("repo/prompts/long.md", &"x".repeat(65_537)),
        ],
    );
    runner
        .run_commands("ln -s ../../secret.md repo/prompts/link.md; mkfifo repo/prompts/pipe")
        .await;
    for (path, expected_error) in [
        ("../../secret.md", "is outside"),
        ("../prompts/link.md", "is outside"),
        (
            directory.path().join("secret.md").to_str().unwrap(),
            "relative to the workflow",
        ),
        ("../.git/config", "hidden"),
        ("../.env", "hidden"),
        ("../prompts/pipe", "not a regular file"),
        ("../prompts/missing.md", "cannot read"),
        ("../prompts/empty.md", "is empty"),
        ("../prompts/long.md", "limit of 65536 characters"),
    ] {
        write_workflow(path);
        let output = assert_exit_code(&runner, 2, "copse workflow export repo/.copse/w.yaml").await;
        assert!(
            output.contains("w.yaml:3:13: nodes[0].prompt_file: "),
            "{output}"
        );
        assert!(
            output.contains(expected_error) && !output.contains("SECRET"),
            "{output}"
        );
    }

    write_workflow("../prompts/a.md");
    let output = runner
        .run_commands("copse workflow export repo/.copse/w.yaml --json")
        .await;
    let workflow: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(
        workflow["nodes"],
        json!([{"id": "a", "prompt": "Say\n«hello»\n"}])
    );
    let command = "env -u COPSE_ADDRESS copse run repo/.copse/w.yaml Task --exec cat";
    assert_output(&runner, 0, command, "«hello»").await;
    let command = "cd repo/.copse; copse workflow validate - <w.yaml";
    assert_output(&runner, 2, command, "a pipe has no directory").await;
    let command = r#"copse call SaveWorkflow '{"workflow": {"nodes": [{"id": "a", "prompt_file": "a.md"}]}}'"#;
    assert_output(&runner, 2, command, "unknown field").await;
}

#[tokio::test]
async fn a_rollback_obeys_the_version_check_and_the_rules_of_a_save() {
    let (runner, _directory) = set_up_workspace().await;
    let commands = "
        echo '{id: callee, nodes: [{id: a}]}' | copse workflow apply -
        echo '{id: weekly, nodes: [{id: a, workflow: callee}]}' | copse workflow apply -
        echo '{id: weekly, nodes: [{id: b}]}' | copse workflow apply -
        copse workflow delete callee --yes
        copse bot register Chief --main; copse bot create Dev --role Codes";
    runner.run_commands(commands).await;
    for (code, arguments, expected_text) in [
        (2, "2", "callee"),
        (3, "9", "has no version 9"),
        (1, "1 --expected-version 2", "is at version 3, not 2"),
        (4, "1 --as Dev", "may change only"),
        (0, "1 --dry-run", "-  - id: b"),
        (
            0,
            "1 --expected-version 3",
            "rolled back to version 1, as version 4",
        ),
        (0, "1", "unchanged"),
    ] {
        let command = format!("copse workflow rollback weekly {arguments}");
        assert_output(&runner, code, &command, expected_text).await;
    }
    let output = runner
        .run_commands("copse workflow history weekly --json")
        .await;
    let history: Value = serde_json::from_str(&output).unwrap();
    let entries = history["versions"].as_array().unwrap().iter();
    let versions: Vec<_> = entries.map(|entry| &entry["version"]).collect();
    assert_eq!(versions, ["4", "3", "2", "1"]);
    assert_output(
        &runner,
        0,
        "copse workflow history weekly --diff --from 1",
        "are equal",
    )
    .await;
}
