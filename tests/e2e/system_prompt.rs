//! A node's `role`, and the prompt of its `bot_id`, on the standard input of a host's command.

use crate::workflow_files::{assert_exit_code, set_up_workspace};

const WRITE_WORKFLOW_COMMAND: &str = "echo 'id: edit
nodes: [{id: fix, bot_id: Editor, role: Corrects drafts, prompt: Fix the typos.}]' > edit.yaml";
const RUN_COMMAND: &str = "copse run edit.yaml 'A draft' --exec \"cat > $PWD/stdin; echo Fixed\"";

#[tokio::test]
async fn the_command_reads_the_base_bots_current_prompt_and_the_run_fails_once_that_bot_is_removed()
{
    let (runner, _directory) = set_up_workspace().await;
    runner.run_commands(WRITE_WORKFLOW_COMMAND).await;
    for prompt in ["Be terse.", "Be kind."] {
        let bot = serde_json::json!({"id": "ed", "name": "Editor", "prompt": prompt});
        runner
            .run_commands(&format!("copse call RegisterBot '{bot}'; {RUN_COMMAND}"))
            .await;
        let stdin = runner.run_commands("cat stdin; rm stdin").await;
        let expected = format!("{prompt}\n\nYour role: Corrects drafts\n\nFix the typos.\n\n");
        assert!(stdin.starts_with(&expected), "{stdin}");

        runner
            .run_commands(r#"copse call RemoveBot '{"bot": "ed"}'"#)
            .await;
        let output = assert_exit_code(&runner, 8, RUN_COMMAND).await;
        assert!(
            output.contains(r#"no registered bot has the id or name "Editor""#),
            "{output}"
        );
        runner.run_commands("test ! -e stdin").await;
    }
}

#[tokio::test]
async fn an_unknown_base_bot_is_reported_at_its_line() {
    let (runner, _directory) = set_up_workspace().await;
    runner.run_commands(WRITE_WORKFLOW_COMMAND).await;
    runner.run_commands("copse bot register Editors").await;
    for (command, expected) in [
        (
            "copse workflow apply edit.yaml".into(),
            r#"did you mean "Editors"?"#,
        ),
        (
            format!("env -u COPSE_ADDRESS {RUN_COMMAND}"),
            "add --address",
        ),
    ] {
        let output = assert_exit_code(&runner, 2, &command).await;
        assert!(
            output.contains("edit.yaml:2:") && output.contains(expected),
            "{output}"
        );
    }
}
