//! Tests of `copse team` and `copse bot import`.

use std::fs;

use copse_tests::get_workspace_root;

use super::{CliFixture, assert_contains_all};
use crate::doc_runner::DocRunner;

#[tokio::test]
async fn every_command_in_the_teams_manual_prints_its_documented_output() {
    let page = fs::read_to_string(get_workspace_root().join("docs/teams.md")).unwrap();
    let checked_output = DocRunner::new().await.run_markdown(&page).await;
    assert_contains_all(&checked_output, &["No changes.", "Translator"]);
}

#[tokio::test]
async fn a_dry_run_and_a_rejected_file_change_nothing() {
    let cli = CliFixture::with_team().await;
    let initial_bots = cli.run_json("copse bot list").await;
    let apply_children = |children: &str| {
        format!("echo '{{name: Chief, children: [{children}]}}' | copse team apply -")
    };
    let command = apply_children("{name: Tester, model: haiku}");
    assert_contains_all(
        &cli.run_successfully(&format!("{command} --dry-run")).await,
        &[
            r#"parent: "Engineering" → "Chief""#,
            r#"model: "" → "haiku""#,
        ],
    );
    let expected_text = "<stdin>:1:38: children[1].name: an earlier bot";
    cli.assert_failure(&apply_children("{name: A}, {name: a}"), 2, &[expected_text])
        .await;
    let import_command = "mkdir agents; printf -- '---\\nname: A\\n---\\n' >agents/a.md
        printf -- '---\\nname: B\\n---\\n%0100001d' 0 >agents/b.md; copse bot import agents";
    cli.assert_failure(import_command, 2, &["agents/b.md: prompt: is 100001"])
        .await;
    let create_command = "copse bot create Tester --role 'Tests each release well' --parent eng";
    cli.assert_failure(create_command, 1, &["copse bot update Tester --role"])
        .await;
    assert_eq!(cli.run_json("copse bot list").await, initial_bots);

    cli.run_successfully(&command).await;
    assert_eq!(
        cli.run_json("copse bot show qa").await["bot"]["model"],
        "haiku"
    );
}
