//! Calls every RPC in the descriptors as bots to which `CheckTool` denies tools.

use copse_proto::v1::{AccessLevel, ErrorReason};
use copse_runtime::auth::{Rule, get_rules};
use copse_tests::{Deployment, Storage, Topology};
use serde_json::{Value, json};

use super::requests::{Rejection, call_grpc, post_json};

const RUN_BOT: &str = "run:r1:coder";
const RUN_BOT_EXPLANATION: &str = "A run bot works only on its own step.";

/// An RPC whose name starts with none of these prefixes is treated as a write.
const READ_PREFIXES: [&str; 9] = [
    "resolve_",
    "get_",
    "list_",
    "find_",
    "watch_",
    "wait_",
    "check_",
    "batch_check_",
    "stream_check_",
];

/// The write RPCs that the default list of denied tools does not cover. Every other write RPC needs
/// `option (rule).equivalent_tools`.
const WRITES_NOT_DENIED: &[&str] = &[
    // RPCs that act in a channel that another agent opened.
    "join_channel",
    "add_concept",
    "start_concept",
    "finish_concept",
    "heartbeat",
    "reclaim",
    "handoff",
    "post_event",
    // The host protocol.
    "poll",
    "report",
    "leave",
    "record_activity",
    // This RPC affects only the calling step.
    "submit_outputs",
    // These RPCs reject every caller except the owner.
    "answer_step",
    "back_up_namespace",
    "upload_backup_block",
    "restore_namespace",
    "delete_namespace",
    "set_webhook_secret",
    "delete_webhook_secret",
    "save_notification_endpoint",
    "send_test_notification",
    "delete_notification_endpoint",
    // This RPC requires the signature of the webhook's sender.
    "deliver_webhook",
    // The tool policy denies this RPC to a run bot whatever the list says.
    "delegate_task",
];

struct DeniedToolsFixture(Deployment);

impl DeniedToolsFixture {
    /// Starts a deployment with `chief{lead{leaf}}` at the maximum depth, the standalone bot
    /// `loner`, and a run bot.
    async fn start(topology: Topology) -> Self {
        let deployment = Deployment::start(topology, Storage::create_sqlite().unwrap()).await;
        let fixture = Self(deployment.unwrap());
        for (rpc, request) in [
            ("TreeService/UpdateSettings", json!({"maxDepth": 3})),
            (
                "TreeService/RegisterBot",
                json!({"id": "chief", "name": "Chief", "main": true}),
            ),
            (
                "TreeService/RegisterBot",
                json!({"id": "loner", "name": "Loner", "standalone": true}),
            ),
            (
                "TreeService/CreateChild",
                json!({"id": "lead", "name": "Lead", "role": "Plans"}),
            ),
            (
                "TreeService/CreateChild",
                json!({"id": "leaf", "name": "Leaf", "role": "Tests", "parent": "lead"}),
            ),
            (
                "LeaseService/LeaseBots",
                json!({"leases": [{"runId": "r1", "version": 1, "bots": [{"nodeId": "coder"}]}]}),
            ),
        ] {
            fixture.call_rpc("", rpc, request).await.unwrap();
        }
        fixture
    }

    async fn call_rpc(&self, caller: &str, rpc: &str, request: Value) -> Result<Value, Rejection> {
        let url = format!("{}/copse.v1.{rpc}", self.0.get_gateway().get_url());
        post_json(&url, caller, request).await
    }

    async fn set_denied_tools(&self, names: &[String]) {
        let request = json!({"runBotDeniedTools": {"names": names}});
        self.call_rpc("", "TreeService/UpdateSettings", request)
            .await
            .unwrap();
    }

    /// Asserts that gRPC, JSON and, for an MCP tool, MCP all reject `caller`'s call to the RPC of
    /// `rule` with `explanation`.
    async fn assert_rejected(
        &self,
        caller: &str,
        rule: &Rule,
        reason: ErrorReason,
        explanation: &str,
    ) {
        let case = format!("{} as {caller}", rule.path);
        let rejection = call_grpc(&self.0.create_channel(), &rule.path, caller)
            .await
            .expect_err(&case);
        assert_eq!(rejection.reason, reason, "{case}");
        assert!(
            rejection.message.starts_with(explanation),
            "{case}: {rejection:?}"
        );

        let base_url = self.0.get_gateway().get_url();
        let json_result = post_json(&format!("{base_url}{}", rule.path), caller, json!({})).await;
        assert_eq!(json_result, Err(rejection), "{case}");

        if let Some(tool) = &rule.tool {
            let params = json!({"name": tool.name});
            let request =
                json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
            let response = post_json(&format!("{base_url}/mcp"), caller, request)
                .await
                .unwrap();
            assert_eq!(response["result"]["isError"], true, "{case}");
            let text = response["result"]["content"][0]["text"].as_str().unwrap();
            assert!(text.starts_with(explanation), "{case}: {text}");
        }
    }
}

#[tokio::test]
async fn the_default_list_denies_a_run_bot_every_write_outside_its_step() {
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let fixture = DeniedToolsFixture::start(topology).await;
        let response = fixture
            .call_rpc("", "TreeService/GetSettings", json!({}))
            .await
            .unwrap();
        let denied_tools: Vec<String> =
            serde_json::from_value(response["settings"]["runBotDeniedTools"]["names"].clone())
                .unwrap();
        // `message_bot` maps to a field of several channel write RPCs, not to an RPC. The tree
        // service's `channel_policy` tests cover it.
        for name in denied_tools.iter().filter(|name| *name != "message_bot") {
            let is_mapped = get_rules()
                .values()
                .any(|rule| rule.policy_tools.contains(name));
            assert!(is_mapped, "no RPC declares the denied tool {name}");
        }

        for rule in get_rules().values() {
            let name = rule.snake_case_name.as_str();
            let is_denied = rule
                .policy_tools
                .iter()
                .any(|tool| denied_tools.contains(tool));
            if !READ_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                assert_eq!(
                    is_denied,
                    !WRITES_NOT_DENIED.contains(&name),
                    "{}",
                    rule.path
                );
            }
            if is_denied {
                fixture
                    .assert_rejected(
                        RUN_BOT,
                        rule,
                        ErrorReason::NotPermitted,
                        RUN_BOT_EXPLANATION,
                    )
                    .await;
            }
        }
    }
}

#[tokio::test]
async fn a_run_bot_ingests_a_card_only_if_the_owner_allows_it() {
    let fixture = DeniedToolsFixture::start(Topology::OneProcess).await;
    let card = json!({"card": {"id": "42", "title": "Report, workflow:weekly"}});
    let ingest_card = || fixture.call_rpc(RUN_BOT, "WorkflowService/IngestCard", card.clone());
    let count_runs = async || {
        let response = fixture
            .call_rpc("", "WorkflowService/ListRuns", json!({}))
            .await;
        response.unwrap()["runs"].as_array().unwrap().len()
    };
    assert_eq!(
        ingest_card().await.unwrap_err().reason,
        ErrorReason::NotPermitted
    );
    assert_eq!(count_runs().await, 0);

    fixture.set_denied_tools(&[]).await;
    assert_eq!(ingest_card().await.unwrap()["workflowId"], "weekly");
    assert_eq!(count_runs().await, 1);
}

#[tokio::test]
async fn the_owner_can_deny_a_run_bot_any_rpc_by_name() {
    let fixture = DeniedToolsFixture::start(Topology::OneProcess).await;
    let is_policy_check = |rule: &&Rule| rule.path.starts_with("/copse.v1.PolicyService/");
    for rule in get_rules().values().filter(|rule| !is_policy_check(rule)) {
        let name = rule
            .tool
            .as_ref()
            .map_or(&rule.snake_case_name, |tool| &tool.name);
        for name_variant in [name.clone(), format!("mcp__copse__{}", name.to_uppercase())] {
            fixture.set_denied_tools(&[name_variant]).await;
            let result = call_grpc(&fixture.0.create_channel(), &rule.path, RUN_BOT).await;
            assert_eq!(
                result.expect_err(name).reason,
                ErrorReason::NotPermitted,
                "{name}"
            );
        }
    }
    fixture.set_denied_tools(&["get_run".into()]).await;
    let response = fixture
        .call_rpc(RUN_BOT, "WorkflowService/ListRuns", json!({}))
        .await;
    assert_eq!(response.unwrap()["runs"], json!([]));
}

#[tokio::test]
async fn a_tool_denied_to_any_other_bot_fails_with_the_reason_that_check_tool_gives() {
    let fixture = DeniedToolsFixture::start(Topology::OneProcess).await;
    for (caller, sample_rpc, expected_reason) in [
        ("lead", "set_main", ErrorReason::NotPermitted),
        ("leaf", "batch_create_children", ErrorReason::TooDeep),
        ("loner", "find_bots", ErrorReason::NotAMember),
        ("@remote", "list_children", ErrorReason::NotAMember),
        ("unregistered", "start_run", ErrorReason::BotNotFound),
        ("run:ended:coder", "ingest_card", ErrorReason::NotPermitted),
    ] {
        let mut sample_reason = None;
        for rule in get_rules()
            .values()
            .filter(|rule| !matches!(rule.level, AccessLevel::Agent | AccessLevel::Step))
        {
            for tool in &rule.policy_tools {
                let request = json!({"bot": caller, "tool": tool});
                let check_response = fixture
                    .call_rpc("", "PolicyService/CheckTool", request)
                    .await
                    .unwrap();
                if check_response["verdict"] != "VERDICT_DENY" {
                    continue;
                }
                let reason =
                    ErrorReason::from_str_name(check_response["errorReason"].as_str().unwrap());
                let explanation = check_response["explanation"].as_str().unwrap();
                fixture
                    .assert_rejected(caller, rule, reason.unwrap(), explanation)
                    .await;
                if rule.snake_case_name == sample_rpc {
                    sample_reason = reason;
                }
                break;
            }
        }
        assert_eq!(sample_reason, Some(expected_reason), "{caller}");
    }
}

#[tokio::test]
async fn only_a_root_changes_the_main_by_registering() {
    let fixture = DeniedToolsFixture::start(Topology::OneProcess).await;
    let register_main = |caller, id| {
        fixture.call_rpc(
            caller,
            "TreeService/RegisterBot",
            json!({"id": id, "main": true}),
        )
    };
    let rejection = register_main("leaf", "leaf").await.unwrap_err();
    assert_eq!(rejection.reason, ErrorReason::NotPermitted);
    assert_eq!(
        register_main("leaf", "chief").await.unwrap()["bot"]["main"],
        true
    );
    assert_eq!(
        register_main("chief", "lead").await.unwrap()["bot"]["main"],
        true
    );
}
