//! Each error has its own exit code, and a message with a hint.

use std::time::Duration;

use copse_tests::Token;
use serde_json::Value;
use tokio::net::TcpSocket;

use super::CliFixture;

#[tokio::test]
async fn the_error_for_an_unreachable_or_unresponsive_server_has_its_address() {
    let cli = CliFixture::new().await;
    // Binding the port prevents any other server from using it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();

    for command in ["tree", "runs list", "settings", "call ListBots"] {
        let command = format!("copse {command} --address {address}");
        cli.assert_failure(&command, 5, &[&address, "copse serve"])
            .await;
    }
    let _listener = socket.listen(1).unwrap();
    let command = format!("copse tree --address {address} --timeout 1");
    cli.assert_failure(&command, 5, &[&address, "--timeout"])
        .await;
    cli.assert_failure("copse tree --address 'no such'", 2, &["--address"])
        .await;
}

#[tokio::test]
async fn the_error_for_a_missing_or_invalid_token_explains_how_to_get_one() {
    let cli = CliFixture::new().await;
    let expired_token = Token::new_owner().with_lifetime(Duration::ZERO);
    let other_key_command = "copse token --kind owner --key another-key-of-at-least-32-characters";
    for (setting, expected_text) in [
        ("unset COPSE_TOKEN".into(), "needs a token"),
        ("COPSE_TOKEN=".into(), "needs a token"),
        ("COPSE_TOKEN=nonsense".into(), "key of the server"),
        (
            format!("COPSE_TOKEN=$({other_key_command})"),
            "key of the server",
        ),
        (format!("COPSE_TOKEN={}", expired_token.as_str()), "expired"),
    ] {
        let command = format!("{setting}; copse tree");
        cli.assert_failure(&command, 4, &[expected_text, "copse token --kind owner"])
            .await;
    }
    cli.assert_failure("copse tree --namespace other", 4, &["namespace default"])
        .await;
}

#[tokio::test]
async fn a_misspelled_name_gets_a_suggestion_and_changes_nothing() {
    let cli = CliFixture::with_team().await;
    let initial_bots = cli.run_json("copse bot list").await;
    for command in [
        "tree Enginering",
        "bot show Enginering",
        "bot move Tester Enginering",
        "bot move Enginering Chief",
        "bot create Writer --role Writes --parent Enginering",
        "bot create Writer --role Writes --as Enginering",
        "bot team Docs 'A: Writes' 'B: Draws' --parent Enginering",
        "bot find tests --parent Enginering",
        "bot rename Enginering Eng",
        "bot remove Enginering --yes",
        "bot set-main Enginering",
        "bot prompt Enginering",
        "check Chief Enginering",
    ] {
        let hint = r#"Did you mean "Engineering"?"#;
        cli.assert_failure(&format!("copse {command}"), 3, &[hint])
            .await;
    }
    for (command, code, expected_text) in [
        ("bot show Zzz", 3, "copse bot list"),
        ("bot create Writer --role Writes --parent ''", 2, "empty"),
        ("runs start delivry Task", 3, "Did you mean"),
        ("runs start a/b.yaml Task", 3, "workflow apply a/b.yaml"),
        ("settings max_depth=3 maxDepth=4", 2, "given twice"),
        ("runs answer any ok=yes OK=no", 2, "given twice"),
        (
            "bot update qa --connector a=on --connector a=off",
            2,
            "given twice",
        ),
        ("bot show", 2, "Usage: copse bot show [OPTIONS] <BOT>"),
        ("runs show nothing", 3, "copse runs list"),
        ("channel show nothing", 3, "copse channel list"),
        ("undo nothing", 3, "copse journal"),
        ("settings max_dept=3", 2, "Did you mean max_depth?"),
        ("settings max_depth=deep", 2, "whole number"),
        ("call ListBot", 2, "Did you mean ListBots?"),
        (
            r#"call GetBot '{"bott": "qa"}'"#,
            2,
            r#"did you mean "bot""#,
        ),
        ("call GetBot @absent.json", 2, "cannot read absent.json"),
    ] {
        cli.assert_failure(&format!("copse {command}"), code, &[expected_text])
            .await;
    }
    assert_eq!(cli.run_json("copse bot list").await, initial_bots);
}

#[tokio::test]
async fn a_script_gets_an_error_as_json() {
    let cli = CliFixture::with_team().await;
    let output = cli.run_commands("copse bot show Testr --json").await;
    assert_eq!((output.exit_code, &*output.stdout), (3, ""));
    let error: Value = serde_json::from_str(&output.stderr).unwrap();
    assert_eq!(error["code"], 5);
    assert_eq!(error["reason"], "ERROR_REASON_BOT_NOT_FOUND");
    assert_eq!(error["advice"], r#"Did you mean "Tester"?"#);
}

#[tokio::test]
async fn global_flags_may_precede_the_subcommand() {
    let cli = CliFixture::with_team().await;
    let command = r#"at=$COPSE_ADDRESS; unset COPSE_ADDRESS
        copse --json --address "$at" --namespace=default bot show qa"#;
    let response: Value = serde_json::from_str(&cli.run_successfully(command).await).unwrap();
    assert_eq!(response["bot"]["name"], "Tester");
    cli.assert_failure("copse --namespace other tree", 4, &["namespace default"])
        .await;
}
