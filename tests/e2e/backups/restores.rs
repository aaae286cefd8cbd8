//! What `copse backup` and `copse restore` reject, and what a restore preserves.

use std::{fs, os::unix::fs::PermissionsExt};

use copse_tests::{Binary, Deployment, Token, Topology, get_workspace_root};

use super::{Shell, start_with_key};
use crate::{api::ApiClient, command_probe::CommandProbe};

const CREATE_BOTS: &str =
    "copse bot register Ada --namespace a; copse bot register Bob --namespace b";

#[tokio::test]
async fn an_empty_or_single_namespace_backup_does_not_replace_a_full_one() {
    let (shell, deployment) = (Shell::new(), start_with_key(Topology::OneProcess).await);
    let commands = format!(
        "copse backup all.backup; copse backup all.backup; {CREATE_BOTS}; copse backup all.backup
        copse backup a.backup --namespace a; copse backup a.backup --namespace a"
    );
    shell.run_commands(&deployment, &commands).await;
    let expected_bytes = fs::read(shell.get_path("all.backup")).unwrap();
    for (commands, expected_text) in [
        (
            "copse backup all.backup --namespace a",
            "it is a backup of namespace b",
        ),
        (
            "copse namespace delete a --yes; copse namespace delete b --yes; copse backup all.backup",
            "the server has no data",
        ),
    ] {
        shell
            .assert_failure(&deployment, commands, expected_text)
            .await;
    }
    assert_eq!(
        fs::read(shell.get_path("all.backup")).unwrap(),
        expected_bytes
    );
}

#[tokio::test]
async fn a_damaged_file_or_existing_data_stops_a_restore_before_any_change() {
    let (shell, deployment) = (Shell::new(), start_with_key(Topology::OneProcess).await);
    let commands =
        format!("{CREATE_BOTS}; copse backup all.backup; copse namespace delete a --yes");
    shell.run_commands(&deployment, &commands).await;
    let path = shell.get_path("all.backup");
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    // The damage is in namespace b, which follows a.
    let bytes = fs::read(&path).unwrap();
    let mut altered_bytes = bytes.clone();
    altered_bytes[bytes.len() - 100] ^= 1;
    for (bytes, expected_text) in [
        (&bytes[..bytes.len() - 100], "it is truncated"),
        (&altered_bytes[..], "it is altered"),
        (
            &b"name: a workflow file\n"[..],
            "not a file from `copse backup`",
        ),
    ] {
        fs::write(shell.get_path("damaged"), bytes).unwrap();
        shell
            .assert_failure(
                &deployment,
                "copse restore damaged --replace",
                expected_text,
            )
            .await;
    }
    for (commands, expected_text) in [
        (
            "copse restore all.backup",
            "already has data in 1 namespace: b",
        ),
        (
            "copse restore all.backup --namespace c",
            "it has no namespace c",
        ),
        ("copse backup damaged", "it exists and is not a backup"),
        (
            "copse backup new.backup --namespace c",
            "namespace c has no data",
        ),
        ("copse namespace delete b", "add --yes"),
    ] {
        shell
            .assert_failure(&deployment, commands, expected_text)
            .await;
    }
    assert_eq!(
        shell
            .run_commands(&deployment, "copse namespace list; ls -A")
            .await,
        "NAMESPACE\nb\nall.backup\ndamaged\n"
    );

    // A repeated command skips what an earlier one restored.
    let commands = "copse restore all.backup --namespace a; copse namespace delete b --yes; copse restore all.backup";
    let output = shell.run_commands(&deployment, commands).await;
    assert!(
        output.contains("Namespace a was already restored from this file.\nRestored namespace b."),
        "{output}"
    );
    let commands = "copse bot register Later --namespace b >/dev/null 2>&1; copse restore all.backup --replace; copse bot list --namespace b";
    let output = shell.run_commands(&deployment, commands).await;
    assert!(
        output.contains("Bob") && !output.contains("Later"),
        "{output}"
    );
}

#[tokio::test]
async fn a_token_reaches_only_its_namespace_and_stays_revoked() {
    let (source, target) = tokio::join!(
        start_with_key(Topology::ThreeProcesses),
        start_with_key(Topology::OneProcess)
    );
    let shell = Shell::new();
    let with_token = |token: &Token, commands: &str| {
        format!("export COPSE_TOKEN={}; {commands}", token.as_str())
    };
    let (token, leaked_token) = (
        Token::new_owner().with_namespace(Some("a")),
        Token::new_host().with_namespace(Some("a")),
    );
    let commands = format!(
        "{CREATE_BOTS}; copse backup before.backup; copse token revoke {}; copse backup after.backup",
        leaked_token.as_str()
    );
    shell.run_commands(&source, &commands).await;

    let commands = with_token(
        &token,
        "copse namespace list; copse backup a.backup; copse restore before.backup --replace",
    );
    let output = shell.run_commands(&source, &commands).await;
    assert!(
        output.starts_with("NAMESPACE\na\nBacked up namespace a to"),
        "{output}"
    );
    assert!(!output.contains("namespace b"), "{output}");
    for commands in [
        "copse namespace delete b --yes",
        "copse restore before.backup --namespace b --replace",
        "copse backup b.backup --namespace b",
    ] {
        shell
            .assert_failure(&source, &with_token(&token, commands), "can only be")
            .await;
    }
    shell
        .assert_failure(
            &source,
            &with_token(&Token::new_host(), "copse backup host.backup"),
            "needs an owner token",
        )
        .await;

    let output = shell
        .run_commands(
            &source,
            "copse namespace delete a --yes; copse audit --namespace a",
        )
        .await;
    for action in [
        "BackUpNamespace",
        "RestoreNamespace",
        "DeleteNamespace",
        "RegisterBot",
    ] {
        let expected_count = if action == "BackUpNamespace" { 3 } else { 1 };
        assert_eq!(output.matches(action).count(), expected_count, "{output}");
    }
    shell
        .run_commands(&target, "copse restore after.backup")
        .await;
    for deployment in [&source, &target] {
        shell
            .assert_failure(
                deployment,
                &with_token(&leaked_token, "copse bot list"),
                "revoked",
            )
            .await;
    }
}

#[tokio::test]
async fn a_restore_completes_after_its_command_and_a_service_are_killed() {
    let (shell, mut deployment) = (Shell::new(), start_with_key(Topology::ThreeProcesses).await);
    // Enough rows for the replacement to span many transactions.
    let commands = "copse bot register Ada
        head -c 150000 /dev/urandom | base64 | tr -d '\\n' >brief
        for index in $(seq 12); do
            printf '{\"workflow\": \"weekly\", \"task\": {\"brief\": \"%s\"}}' \"$(cat brief)\" | copse call StartRun - >/dev/null
        done
        copse backup copse.backup; copse bot register Later; copse workflow delete delivery --yes";
    shell.run_commands(&deployment, commands).await;

    let commands = "copse restore copse.backup --replace & restore=$!
        until copse namespace list | grep -q restored || ! kill -0 $restore; do :; done
        kill -KILL $restore || true";
    shell.run_commands(&deployment, commands).await;
    deployment
        .get_server_mut(Binary::Workflow)
        .restart()
        .await
        .unwrap();
    let commands = "until copse namespace list >list && ! grep -q restored list; do sleep 0.2; done
        copse bot list; copse workflow list; copse runs list";
    let output = shell.run_commands(&deployment, commands).await;
    assert!(
        output.contains("Ada") && !output.contains("Later") && output.contains("delivery"),
        "{output}"
    );
}

#[tokio::test]
async fn a_file_of_the_first_format_is_restored() {
    let (shell, deployment) = (Shell::new(), Deployment::start_on_sqlite().await.unwrap());
    let path = get_workspace_root().join("tests/e2e/backups/format-1.backup");
    fs::copy(path, shell.get_path("old.backup")).unwrap();
    let commands = "copse restore old.backup; copse bot list; copse channel list; copse token revocations; copse runs list --json";
    let output = shell.run_commands(&deployment, commands).await;
    for expected_text in ["Chief", "Plan the release", "former-employee"] {
        assert!(output.contains(expected_text), "{output}");
    }
    let response: serde_json::Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let probe = CommandProbe::new();
    let _host = probe.spawn_host(&deployment, "echo ok");
    let run_id = response["runs"][0]["id"].as_str().unwrap();
    ApiClient::from_deployment(&deployment)
        .wait_until_done(run_id)
        .await;
}
