//! CLI output to a terminal or a pipe, and input from a file.

use super::{CliFixture, assert_contains_all};

#[tokio::test]
async fn control_characters_in_user_text_are_escaped() {
    let cli = CliFixture::with_team().await;
    let commands = r#"
        ODD=$(printf 'odd\033[2J\007\302\233\342\200\256\rtext')
        JSON='odd\u001b[2J\u0007\u009b\u202e\rtext'
        copse bot update Tester --role "$ODD" --prompt "$ODD"
        copse runs start delivery "$ODD" --brief "$ODD"
        copse call OpenChannel "{\"goal\": \"$JSON\"}" --as ana"#;
    cli.run_successfully(commands).await;

    for command in [
        "tree",
        "tree --json",
        "bot list",
        "bot show Tester",
        "bot prompt Engineering",
        "runs list",
        "runs show odd",
        "runs stop odd",
        "channel list",
        "channel show odd",
        "channel lineage odd",
        "call ListBots",
    ] {
        let output = cli.run_commands(&format!("copse {command}")).await;
        let combined_output = output.stdout + &output.stderr;
        assert_contains_all(&combined_output, &["[2J"]);
        let is_control_character = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
        assert!(
            !combined_output.contains(is_control_character),
            "{command}: {combined_output:?}"
        );
    }
}

#[tokio::test]
async fn a_closed_pipe_causes_no_error_message() {
    let cli = CliFixture::with_team().await;
    cli.run_successfully("copse runs start delivery Task").await;
    for command in [
        "tree",
        "bot list --json",
        "runs follow Task",
        "call WatchTree",
        "completions bash",
        "token --kind host",
    ] {
        // File descriptor 4 writes to a pipe whose only read end is closed.
        let script = format!("mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; copse {command} >&4");
        let output = cli.run_commands(&script).await;
        assert_eq!((output.exit_code, &*output.stderr), (141, ""), "{command}");
    }
}

#[tokio::test]
async fn a_byte_order_mark_and_crlf_in_a_file_are_normalized() {
    let cli = CliFixture::with_team().await;
    let call_command = r#"printf '\357\273\277{\r\n"bot": "Tester"\r\n}\r\n' >request.json
        copse call GetBot @request.json"#;
    assert_eq!(cli.run_json(call_command).await["bot"]["id"], "qa");

    let start_command =
        r"printf '\357\273\277One\r\nTwo' | copse runs start delivery Task --brief-file -";
    assert_eq!(
        cli.run_json(start_command).await["run"]["task"]["brief"],
        "One\nTwo"
    );
}

#[tokio::test]
async fn a_call_with_an_idempotency_key_is_applied_once() {
    let cli = CliFixture::new().await;
    let start_command =
        r#"copse call start-run '{"workflow": "weekly", "task": {"title": "Task"}}'"#;
    let start_command = format!("{start_command} --idempotency-key once");
    assert_eq!(
        cli.run_json(&start_command).await,
        cli.run_json(&start_command).await
    );
    assert_eq!(
        cli.run_successfully("copse runs list")
            .await
            .matches("Task")
            .count(),
        1
    );
}

#[tokio::test]
async fn bash_completes_commands() {
    let script = r#"bash -c 'source <(copse completions bash)
        COMP_WORDS=(copse runs app) COMP_CWORD=2; _copse copse app runs; echo "${COMPREPLY[@]}"'"#;
    assert_eq!(
        CliFixture::new().await.run_successfully(script).await,
        "approve\n"
    );
}
