//! Tests how a run's connector limits propagate from `SaveWorkflow` or `StartRun`, through the
//! lease, to `CheckTool`.

use copse_proto::v1::*;
use copse_tests::{Deployment, Storage, Topology, wait_until};
use tonic::Request;

use crate::{
    api::{ApiClient, build_start_request},
    doc_runner::DocRunner,
};

const GITHUB_TOOL: &str = "mcp__github__x";

fn with_caller<T>(caller: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("copse-caller", caller.parse().unwrap());
    request
}

/// Creates the bots `Ann`, with the `github` connector disabled, and `Bob`, with it enabled.
async fn create_bots(deployment: &Deployment) -> ApiClient {
    let api = ApiClient::from_deployment(deployment);
    api.create_child("Ann", "").await;
    api.create_child("Bob", "").await;
    api.set_github_enabled("Ann", false).await;
    api
}

impl ApiClient {
    async fn set_github_enabled(&self, bot: &str, is_enabled: bool) {
        let request = UpdateBotRequest {
            bot: bot.into(),
            connectors: [("github".into(), is_enabled)].into(),
            ..Default::default()
        };
        self.get_tree_client().update_bot(request).await.unwrap();
    }

    /// Saves the workflow `code` as `author`. Its only node uses the `github` and `slack`
    /// connectors.
    async fn save_workflow_as(&self, author: &str) -> Workflow {
        let workflow = Workflow {
            id: "code".into(),
            authored_by: "somebody else".into(),
            max_concurrent: Some(8),
            nodes: vec![Node {
                id: "coder".into(),
                tools: vec!["github".into(), "slack".into()],
                ..Default::default()
            }],
            ..Default::default()
        };
        let request = SaveWorkflowRequest {
            workflow: Some(workflow),
            ..Default::default()
        };
        let save_result = self
            .get_workflow_client()
            .save_workflow(with_caller(author, request))
            .await;
        save_result.unwrap().into_inner().workflow.unwrap()
    }

    async fn start_run_as(&self, caller: &str) -> StepBot {
        let start_request = with_caller(caller, build_start_request("code", "Fix it"));
        self.get_workflow_client()
            .start_run(start_request)
            .await
            .unwrap();
        self.poll_step_bot().await
    }

    async fn poll_step_bot(&self) -> StepBot {
        let request = PollRequest {
            host_id: "host".into(),
            wait: Some(Default::default()),
            ..Default::default()
        };
        let poll_bot = async || {
            let response = self.get_host_client().poll(request.clone()).await.unwrap();
            response.into_inner().steps.pop()?.bot
        };
        wait_until("a step", poll_bot).await.unwrap()
    }

    async fn check_tool(&self, bot: &StepBot, tool: &str) -> CheckToolResponse {
        let request = CheckToolRequest {
            bot: bot.id.clone(),
            tool: tool.into(),
        };
        self.get_policy_client()
            .check_tool(request)
            .await
            .unwrap()
            .into_inner()
    }

    async fn wait_for_github_reason(&self, bot: &StepBot, reason: ToolReason) {
        let has_reason =
            async || (self.check_tool(bot, GITHUB_TOOL).await.reason() == reason).then_some(());
        wait_until(reason.as_str_name(), has_reason).await.unwrap();
    }
}

#[tokio::test]
async fn a_connector_that_the_caller_turned_off_is_denied_and_absent_from_the_lease() {
    let deployment = Deployment::start(Topology::ThreeProcesses, Storage::create_sqlite().unwrap());
    let mut deployment = deployment.await.unwrap();
    let api = create_bots(&deployment).await;
    assert_eq!(api.save_workflow_as("owner").await.authored_by, "");
    let bot = api.start_run_as("Ann").await;
    assert_eq!(bot.tools, ["slack"]);
    assert!(bot.ordinary_file_and_shell_rights && bot.cannot_ask_for_approval);

    deployment.restart().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let denial = api.check_tool(&bot, GITHUB_TOOL).await;
    assert_eq!(denial.verdict(), Verdict::Deny);
    assert!(denial.explanation.contains("turned off for Ann"));
    let list_result = api
        .get_workflow_client()
        .list_leases(ListLeasesRequest::default())
        .await;
    assert_eq!(
        list_result.unwrap().get_ref().leases[0].bots[0].connectors,
        ["slack"]
    );
    for (tool, verdict) in [
        ("mcp__slack__x", Verdict::Allow),
        ("mcp__composio__x", Verdict::Deny),
        ("run_workflow", Verdict::Deny),
        ("bash", Verdict::Abstain),
    ] {
        assert_eq!(
            api.check_tool(&bot, tool).await.verdict(),
            verdict,
            "{tool}"
        );
    }

    api.set_github_enabled("Ann", true).await;
    assert_eq!(
        api.check_tool(&bot, GITHUB_TOOL).await.verdict(),
        Verdict::Allow
    );
    let remove_request = RemoveBotRequest { bot: "Ann".into() };
    api.get_tree_client()
        .remove_bot(remove_request)
        .await
        .unwrap();
    assert_eq!(
        api.check_tool(&bot, GITHUB_TOOL).await.reason(),
        ToolReason::CeilingRemoved
    );
}

#[tokio::test]
async fn the_authors_ceiling_applies_to_every_run_until_the_owner_overwrites_the_workflow() {
    let runner = DocRunner::from_deployment(Deployment::start_on_sqlite().await.unwrap());
    let api = create_bots(&runner.deployment).await;
    api.save_workflow_as("Ann").await;
    let rename_request = UpdateWorkflowRequest {
        workflow: "code".into(),
        name: Some("Coding".into()),
        ..Default::default()
    };
    let rename_response = api
        .get_workflow_client()
        .update_workflow(rename_request)
        .await
        .unwrap();
    assert_eq!(
        rename_response.into_inner().workflow.unwrap().authored_by,
        "Ann"
    );

    let edit_command = r#"copse workflow export code | sed 's/^nodes:/description: Fixes bugs\nnodes:/' |
        copse workflow apply -"#;
    assert!(runner.run_commands(edit_command).await.contains("updated"));
    assert_eq!(api.start_run_as("Bob").await.tools, ["slack"]);
    let edit_command =
        "copse workflow export code | sed s/coder/fixer/ | copse workflow apply - 2>&1";
    let output = runner.run_commands(edit_command).await;
    assert!(output.contains("ceiling of Ann still applies"), "{output}");
    assert_eq!(api.start_run_as("Bob").await.tools, ["slack"]);
    let card = Some(Card {
        id: "1".into(),
        title: "workflow:code".into(),
        ..Default::default()
    });
    api.get_workflow_client()
        .ingest_card(IngestCardRequest { card })
        .await
        .unwrap();
    let bot = api.poll_step_bot().await;
    assert_eq!(
        api.check_tool(&bot, GITHUB_TOOL).await.reason(),
        ToolReason::ConnectorTurnedOff
    );

    let remove_request = RemoveBotRequest { bot: "Ann".into() };
    api.get_tree_client()
        .remove_bot(remove_request)
        .await
        .unwrap();
    assert_eq!(
        api.check_tool(&bot, GITHUB_TOOL).await.reason(),
        ToolReason::CeilingRemoved
    );
    api.create_child("Ann", "").await;
    assert_eq!(
        api.check_tool(&bot, GITHUB_TOOL).await.reason(),
        ToolReason::CeilingRemoved
    );
    assert!(api.start_run_as("owner").await.tools.is_empty());

    runner
        .run_commands("copse workflow export code | copse workflow apply --force -")
        .await;
    api.wait_for_github_reason(&bot, ToolReason::ConnectorNamed)
        .await;
    assert_eq!(api.start_run_as("Bob").await.tools, ["github", "slack"]);
}

#[tokio::test]
async fn the_owners_retry_keeps_the_first_callers_ceiling() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = create_bots(&deployment).await;
    api.save_workflow_as("owner").await;
    let bot = api.start_run_as("Ann").await;
    let run_id = bot.id.split(':').nth(1).unwrap().to_owned();
    let stop_request = StopRunRequest {
        run: run_id.clone(),
    };
    api.get_workflow_client()
        .stop_run(stop_request)
        .await
        .unwrap();
    api.wait_until_failed(&run_id).await;
    assert_eq!(
        api.check_tool(&bot, "bash").await.reason(),
        ToolReason::UnknownBot
    );
    let retry_request = with_caller(
        "owner",
        RetryRunRequest {
            run: run_id,
            budget: None,
        },
    );
    api.get_workflow_client()
        .retry_run(retry_request)
        .await
        .unwrap();
    assert_eq!(api.poll_step_bot().await.tools, ["slack"]);
}

#[tokio::test]
async fn the_owner_sets_and_clears_the_denied_tools() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = create_bots(&deployment).await;
    api.save_workflow_as("owner").await;
    let bot = api.start_run_as("owner").await;
    let names = vec!["bash".into()];
    let set_request = UpdateSettingsRequest {
        run_bot_denied_tools: Some(ToolNames { names }),
        ..Default::default()
    };
    let clear_request = UpdateSettingsRequest {
        clear: vec!["run_bot_denied_tools".into()],
        ..Default::default()
    };
    for (update_request, denied_tool, other_tool) in [
        (set_request, "bash", "message_bot"),
        (clear_request, "message_bot", "bash"),
    ] {
        api.get_tree_client()
            .update_settings(update_request)
            .await
            .unwrap();
        assert_eq!(
            api.check_tool(&bot, denied_tool).await.verdict(),
            Verdict::Deny
        );
        assert_eq!(
            api.check_tool(&bot, other_tool).await.verdict(),
            Verdict::Abstain
        );
    }
}
