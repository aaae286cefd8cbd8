//! Tests of the CLI commands that read and change the tree.

use copse_proto::v1::{ApplyTeamRequest, TeamBot, tree_service_client::TreeServiceClient};
use serde_json::json;

use super::{CliFixture, assert_contains_all};

#[tokio::test]
async fn commands_resolve_a_bot_by_name_from_creation_to_removal() {
    let cli = CliFixture::with_team().await;
    let duplicate_command =
        "copse bot create 'Tester Bot' --role 'Tests each release' --parent Engineering";
    assert_contains_all(
        &cli.run_successfully(duplicate_command).await,
        &["Reused Tester"],
    );

    let commands = "copse bot rename tester QA
        copse bot update qa --role 'Tests each commit' --granted on --connector github=off
        copse bot move qa chief";
    cli.run_successfully(commands).await;
    let bot = &cli.run_json("copse bot show QA").await["bot"];
    assert_eq!(bot["path"], json!(["Chief", "QA"]));
    assert_eq!(bot["connectors"], json!({"github": false}));
    assert_contains_all(
        &cli.run_successfully("copse bot find commit").await,
        &["QA", "[granted]"],
    );
    let find_output = cli.run_commands("copse bot find chief").await;
    assert_contains_all(&find_output.stderr, &["copse bot show Chief"]);
    assert_contains_all(
        &cli.run_successfully("copse bot prompt QA").await,
        &["Chief"],
    );

    cli.assert_failure("copse bot remove QA", 2, &["--yes"])
        .await;
    assert_eq!(
        cli.run_successfully("copse bot remove QA --yes").await,
        "Removed QA\n"
    );
    cli.run_successfully("copse bot set-main Engineering").await;
    let tree_output = cli.run_successfully("copse tree").await;
    assert_eq!(
        tree_output,
        "Engineering  [main]  Builds the product\n└─ Chief\n"
    );
}

#[tokio::test]
async fn a_tidy_can_be_previewed_applied_and_undone() {
    let cli = CliFixture::with_team().await;
    cli.run_successfully("for name in Cooking Shopping Grocery; do copse bot register $name; done")
        .await;
    let get_parent_id =
        async || cli.run_json("copse bot show Cooking").await["bot"]["parentId"].clone();

    assert_contains_all(
        &cli.run_successfully("copse tidy --dry-run").await,
        &["Life Lead"],
    );
    assert_eq!(get_parent_id().await, "chief");
    cli.run_successfully("copse tidy").await;
    assert_ne!(get_parent_id().await, "chief");
    assert_eq!(
        cli.run_successfully("copse tidy").await,
        "Nothing to tidy.\n"
    );

    cli.run_successfully("copse bot move Tester Chief; copse undo 'Life Lead'")
        .await;
    assert_eq!(get_parent_id().await, "chief");
    assert_contains_all(
        &cli.run_successfully("copse journal").await,
        &["undone", "Tester"],
    );
    assert_contains_all(
        &cli.run_successfully("copse bot list --archived").await,
        &["Life Lead"],
    );
    let restore_output = cli.run_successfully("copse bot restore 'life lead'").await;
    assert_eq!(restore_output, "Restored Life Lead, under Chief\n");
}

#[tokio::test]
async fn a_check_exits_with_its_verdict() {
    let cli = CliFixture::with_team().await;
    for (arguments, code, expected_text) in [
        ("engineering tester", 0, "parent and child"),
        ("Chief Tester", 6, "not adjacent"),
        ("Chief @stranger", 7, "abstain"),
    ] {
        let output = cli.run_commands(&format!("copse check {arguments}")).await;
        assert_eq!(output.exit_code, code, "{output:#?}");
        assert_contains_all(&output.stdout, &[expected_text]);
    }
}

#[tokio::test]
async fn settings_are_updated_atomically() {
    let cli = CliFixture::with_team().await;
    let invalid_command = "copse settings max_children=3 max_depth=2";
    cli.assert_failure(invalid_command, 1, &["Tester"]).await;
    assert_eq!(
        cli.run_successfully("copse settings max-children").await,
        "8\n"
    );

    let commands = "copse settings maxChildren=3 daily_tidy=OFF 'run_bot_denied_tools=a, b'
        copse settings max_concurrent_ceiling=16";
    cli.run_successfully(commands).await;
    let settings = &cli.run_json("copse settings").await["settings"];
    assert_eq!(settings["maxChildren"], 3);
    assert_eq!(settings["dailyTidy"], false);
    assert_eq!(settings["runBotDeniedTools"]["names"], json!(["a", "b"]));
    assert_eq!(settings["maxConcurrentCeiling"], 16);
}

#[tokio::test]
async fn a_bot_sees_its_own_branch_and_has_only_its_tokens_permissions() {
    let mut cli = CliFixture::with_team().await;
    cli.assert_failure("copse bot move Tester Chief --as Tester", 4, &["--as"])
        .await;

    cli.token = cli.deployment.issue_bot_token("eng").await.unwrap();
    let tree_output = cli.run_successfully("copse tree").await;
    assert!(tree_output.starts_with("Engineering") && tree_output.contains("└─ Tester"));
    cli.run_successfully(
        "copse tree tester; copse check Engineering Tester; copse check Engineering Chief",
    )
    .await;
    cli.assert_failure("copse tree Testr", 3, &[r#"Did you mean "Tester"?"#])
        .await;
    cli.assert_failure("copse settings max_depth=9", 4, &["--kind owner"])
        .await;
}

#[tokio::test]
async fn the_largest_default_tree_is_printed_completely_across_pages() {
    let cli = CliFixture::new().await;
    let build_bot = |index: usize| TeamBot {
        name: format!("bot-{index}"),
        role: Some(format!("bot-{index}")),
        parent: index
            .checked_sub(1)
            .map(|previous| format!("bot-{}", previous / 8))
            .unwrap_or_default(),
        ..Default::default()
    };
    let request = ApplyTeamRequest {
        bots: (0..4681).map(build_bot).collect(),
        ..Default::default()
    };
    TreeServiceClient::new(cli.deployment.create_channel_as(&cli.token))
        .apply_team(request)
        .await
        .unwrap();

    assert_eq!(
        cli.run_successfully("copse tree").await.lines().count(),
        4681
    );
    assert_eq!(
        cli.run_successfully("copse tree bot-9")
            .await
            .lines()
            .count(),
        73
    );
    let collapsed_output = cli.run_successfully("copse tree --depth 2").await;
    assert_eq!(collapsed_output.matches("+584 below").count(), 8);
    let response = cli.run_json("copse bot list").await;
    assert_eq!(response["bots"].as_array().unwrap().len(), 4681);

    // The output exceeds the pipe's buffer, so `head` exits while `copse tree` is still writing.
    let script = "{ copse tree || echo $? >code; } | head -1 >/dev/null; cat code";
    let output = cli.run_commands(script).await;
    assert_eq!((&*output.stdout, &*output.stderr), ("141\n", ""));
}
