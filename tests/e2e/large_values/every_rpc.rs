//! A `DefaultClient` calls every RPC on data of the maximum allowed size.

use std::{collections::BTreeSet, time::Duration};

use copse_proto::v1::{
    GetRunRequest, GetRunResponse, GetWorkflowRequest, GetWorkflowResponse, ListAttemptsRequest,
    ListAttemptsResponse, Step, get_whole_response_request::Read,
};
use copse_tests::{Deployment, Storage, Token, Topology, with_timeout};
use serde_json::{Map, Value, json};

use super::{
    MAX_TEXT_CHARS, build_text,
    client::{DefaultClient, list_methods},
    get_string, list_omitted_paths,
    namespace_rpcs::call_namespace_rpcs,
    trigger_rpcs::call_trigger_rpcs,
};

/// Returns a text of `length` characters that differs for each `index`.
fn build_unique_text(index: usize, length: usize) -> String {
    format!("{index:05}{}", build_text(length - 5))
}

fn build_unique_texts(count: usize, length: usize) -> Vec<String> {
    let indexes = 0..count;
    indexes
        .map(|index| build_unique_text(index, length))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_client_calls_every_rpc_on_data_at_its_limits() {
    let deployment =
        Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
    let deployment = deployment.await.unwrap();
    let create_client = || DefaultClient::with_token(&deployment, &Token::new_owner());
    let mut clients = [(); 3].map(|()| create_client());
    let [tree_client, channel_client, workflow_client] = &mut clients;
    // Each scenario uses a separate namespace.
    for (client, namespace) in [
        (&mut *channel_client, "channels"),
        (&mut *workflow_client, "workflows"),
    ] {
        *client = DefaultClient::with_token(
            &deployment,
            &Token::new_owner().with_namespace(Some(namespace)),
        );
    }
    tokio::join!(
        call_tree_rpcs(tree_client),
        call_channel_rpcs(channel_client),
        call_workflow_rpcs(workflow_client)
    );
    call_trigger_rpcs(workflow_client, &deployment.get_gateway().get_url()).await;
    call_namespace_rpcs(workflow_client, "workflows").await;
    let called_rpcs: BTreeSet<_> = clients
        .iter()
        .flat_map(|client| &client.called_rpcs)
        .collect();
    let mut uncalled_rpcs = list_methods();
    uncalled_rpcs.retain(|method| !called_rpcs.contains(&method.name().to_owned()));
    let uncalled_rpcs: Vec<_> = uncalled_rpcs.iter().map(|method| method.name()).collect();
    assert_eq!(uncalled_rpcs, [""; 0]);
}

async fn call_tree_rpcs(client: &mut DefaultClient) {
    let denied_tools = json!({"names": build_unique_texts(1000, 512)});
    let settings = json!({"maxChildren": 200, "runBotDeniedTools": denied_tools});
    client.call("UpdateSettings", settings).await;
    let root = client.call("EnsureRoot", json!({})).await["bot"]["id"].take();
    client.call("SetMain", json!({"bot": root})).await;

    let connector_names = build_unique_texts(1000, 128);
    let connectors: Map<_, _> = connector_names
        .iter()
        .map(|name| (name.clone(), false.into()))
        .collect();
    let (ids, prompt) = (build_unique_texts(4, 128), build_text(100_000));
    let names = ["Baker", "Lawyer", "Pilot", "Welder"];
    let mut children = Vec::new();
    for (id, name) in ids.iter().zip(names) {
        let role = format!("{name} {}", build_text(990));
        let child = json!({"id": id, "name": name, "role": role, "parent": root});
        client.call("CreateChild", child).await;
        children.push(json!({"name": name, "role": role, "parent": root}));
        let update_request = json!({
            "bot": id, "prompt": prompt, "label": build_text(60), "connectors": connectors,
            "memory": build_unique_texts(200, 1000),
        });
        client.call("UpdateBot", update_request).await;
    }
    let (bot, peer) = (&ids[0], &ids[1]);
    for index in 0..100 {
        let remote = json!({
            "handle": format!("@remote{index}"), "name": build_unique_text(index, 60),
            "role": build_text(1000), "parent": bot,
        });
        client.call("LinkRemote", remote).await;
    }
    let batch_response = client.call("BatchCreateChildren", json!({"requests": children}));
    let batch_response = batch_response.await;
    assert_eq!(batch_response["responses"][3]["reused"], true);
    assert!(list_omitted_paths(&batch_response).contains(&"responses[0].bot.prompt"));
    let full_response = client.call("GetBot", json!({"bot": bot})).await;
    assert!(full_response["bot"]["prompt"] == prompt);

    client
        .call("ListTreeAuditEvents", json!({"query": {"pageSize": 1000}}))
        .await;
    client
        .call(
            "SetTreeAuditRetention",
            json!({"auditRetentionDays": 36_500}),
        )
        .await;
    let resolve_request = json!({"bots": vec![bot; 16], "withPrompts": true});
    assert!(!list_omitted_paths(&client.call("ResolveBots", resolve_request).await).is_empty());
    let check_request = json!({"sender": build_text(128), "target": build_unique_text(9, 128)});
    let check_responses = client.call(
        "BatchCheckSend",
        json!({"requests": vec![&check_request; 10_000]}),
    );
    let check_responses = check_responses.await;
    assert_eq!(
        check_responses["responses"][9999]["verdict"],
        "VERDICT_DENY"
    );
    let events: Vec<_> = (10..10_010)
        .map(|index| json!({"botId": build_unique_text(index, 128), "tool": "search"}))
        .collect();
    let lease = json!({
        "runId": "run", "version": 1, "cappedBy": [bot],
        "bots": [{"nodeId": "node", "connectors": connector_names}],
    });
    let members: Vec<_> = (0..100)
        .map(|index| format!("Member {index}: {}", build_unique_text(index, 1000)))
        .collect();
    let duplicate_bot = json!({"name": "Pilot Bot", "role": children[2]["role"], "id": "twin"});
    for (name, request) in [
        ("CheckSend", check_request.clone()),
        ("StreamCheckSend", check_request),
        ("CheckTool", json!({"bot": bot, "tool": build_text(512)})),
        ("RecordActivity", json!({"events": events})),
        ("LeaseBots", json!({"leases": [lease]})),
        ("ReleaseBots", json!({"runIds": ["run"]})),
        ("GetSettings", json!({})),
        ("GetPrompt", json!({"bot": bot})),
        ("GetUsage", json!({})),
        ("ListTools", json!({})),
        ("WatchTree", json!({})),
        ("IssueToken", json!({"kind": "TOKEN_KIND_BOT", "bot": bot})),
        ("RevokeToken", json!({"holder": "h".repeat(512)})),
        ("ListRevocations", json!({"pageSize": 1000})),
        ("MoveBot", json!({"bot": bot, "parent": peer})),
        ("DismissReorg", json!({})),
        ("UndoReorg", json!({})),
        ("RegisterBot", duplicate_bot),
        ("Tidy", json!({})),
        ("RestoreBot", json!({"bot": "twin"})),
        ("RemoveBot", json!({"bot": "twin"})),
        ("UnlinkRemote", json!({"handle": "@remote0", "parent": bot})),
        ("CreateTeam", json!({"team": "Large", "members": members})),
        (
            "ApplyTeam",
            json!({"bots": [{"name": "Imported", "prompt": prompt}], "placeByRole": true, "dryRun": true}),
        ),
        ("ListReorgs", json!({})),
    ] {
        client.call(name, request).await;
    }
    for (name, request, field) in [
        ("ListBots", json!({}), "bots"),
        ("ListChildren", json!({"parent": root}), "children"),
        ("FindBots", json!({}), "bots"),
    ] {
        assert!(
            client.list_all_pages(name, request, field).await.len() > 1,
            "{name}"
        );
    }
}

async fn call_channel_rpcs(client: &mut DefaultClient) {
    let (goal, text) = (build_text(10_000), build_text(100_000));
    let entries = build_unique_texts(32, 2000);
    let spec =
        json!({"mission": goal, "rules": entries, "links": entries, "statusCadence": "3600s"});
    client.metadata.push(("copse-caller", "lead".into()));
    let open_request = json!({"goal": goal, "spec": spec});
    let channel = client.call("OpenChannel", open_request).await["channel"]["id"].take();
    for agent in build_unique_texts(510, 128)
        .into_iter()
        .chain(["worker".into()])
    {
        let join_request =
            json!({"channel": channel, "agent": agent, "role": "CHANNEL_ROLE_WORKER"});
        client.call("JoinChannel", join_request).await;
    }
    for index in 0..255 {
        let id = format!("concept{index}");
        let concept = json!({"channel": channel, "id": id, "goal": goal, "owner": "lead"});
        client.call("AddConcept", concept).await;
        if index < 12 {
            let concept = json!({"channel": channel, "concept": id});
            client.call("StartConcept", concept).await;
            let finish_request = json!({
                "channel": channel, "concept": id, "status": "CONCEPT_STATUS_DONE", "result": text,
            });
            client.call("FinishConcept", finish_request).await;
        }
    }
    let spawn_request = json!({"channel": channel, "concept": "concept20"});
    let child = client.call("SpawnChannel", spawn_request).await["channel"]["id"].take();
    let event = json!({"channel": channel, "kind": "CHANNEL_EVENT_KIND_STATUS", "text": text});
    for (name, request) in [
        ("PostEvent", event),
        ("Heartbeat", json!({})),
        ("GetChannel", json!({"channel": channel})),
        (
            "GetConcept",
            json!({"channel": channel, "concept": "concept0"}),
        ),
        ("WatchChannel", json!({"channel": channel, "subtree": true})),
        (
            "Handoff",
            json!({"channel": channel, "to": "worker", "note": text}),
        ),
    ] {
        client.call(name, request).await;
    }
    for (name, request, field) in [
        ("GetLineage", json!({"channel": child}), "channels"),
        ("ListChannels", json!({}), "channels"),
        ("ListConcepts", json!({}), "concepts"),
        (
            "ListEvents",
            json!({"channel": channel, "pageSize": 1000}),
            "events",
        ),
    ] {
        assert!(
            client.list_all_pages(name, request, field).await.len() > 1,
            "{name}"
        );
    }

    // The worker never sends a heartbeat, so its concept becomes reclaimable.
    let open_request = json!({"goal": goal, "spec": {"statusCadence": "1s"}});
    let channel = client.call("OpenChannel", open_request).await["channel"]["id"].take();
    let join_request =
        json!({"channel": channel, "agent": "silent", "role": "CHANNEL_ROLE_WORKER"});
    client.call("JoinChannel", join_request).await;
    let concept = json!({"channel": channel, "id": "orphan", "goal": goal, "owner": "silent"});
    client.call("AddConcept", concept).await;
    let reclaim_request = json!({"channel": channel, "concept": "orphan"});
    let reclaim_future = with_timeout("a reclaimable concept", async {
        while client
            .try_call("Reclaim", reclaim_request.clone())
            .await
            .is_err()
        {
            client.call("Heartbeat", json!({})).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    reclaim_future.await.unwrap();
}

/// Builds a workflow in which `first` and `second` run in parallel, `join` reads the outputs of
/// both, and 252 more nodes follow an approval node.
fn build_large_workflow() -> Value {
    let prompt = build_text(65_536);
    let (draft, role) = (json!([{"name": "draft"}]), build_text(4000));
    let mut nodes = vec![
        json!({"id": "first", "prompt": prompt, "role": role, "outputs": draft}),
        json!({"id": "second", "prompt": prompt, "role": role, "outputs": draft}),
        json!({"id": "join", "prompt": prompt, "inputs": draft}),
        json!({"id": "ask", "prompt": prompt, "approval": {}}),
    ];
    let mut edges = vec![
        json!({"source": "first", "target": "join"}),
        json!({"source": "second", "target": "join"}),
        json!({"source": "join", "target": "ask"}),
    ];
    for index in nodes.len()..256 {
        let id = build_unique_text(index, 64);
        let prompt = if index < 20 { &prompt } else { "" };
        nodes.push(json!({"id": id, "prompt": prompt, "tools": build_unique_texts(32, 64)}));
        edges.push(json!({"source": "ask", "target": id}));
    }
    json!({"id": "large", "description": role, "nodes": nodes, "edges": edges})
}

async fn call_workflow_rpcs(client: &mut DefaultClient) {
    let save_response = client.call("SaveWorkflow", json!({"workflow": build_large_workflow()}));
    let save_response = save_response.await;
    assert!(list_omitted_paths(&save_response).contains(&"workflow.nodes[0].prompt"));
    let mut get_response = client
        .call("GetWorkflow", json!({"workflow": "large"}))
        .await;
    let save_call = client.try_call(
        "SaveWorkflow",
        json!({"workflow": get_response["workflow"].take()}),
    );
    assert!(save_call.await.unwrap_err().message().contains("omitted"));
    let full_response = client.get_whole_response(Read::GetWorkflow(GetWorkflowRequest {
        workflow: "large".into(),
    }));
    let full_response: GetWorkflowResponse = full_response.await.unwrap();
    assert!(full_response.workflow.unwrap().nodes[0].prompt == build_text(65_536));

    let brief = build_text(MAX_TEXT_CHARS);
    let start_request =
        json!({"workflow": "large", "task": {"title": build_text(500), "brief": brief}});
    let run_id = client.call("StartRun", start_request).await["run"]["id"].take();
    let draft = build_text(MAX_TEXT_CHARS - "draft".len());
    let poll_request = json!({"hostId": "host", "maxSteps": 256});
    let mut poll_response = client.call("Poll", poll_request.clone()).await;
    let mut sent_texts = Vec::new();
    for node in ["first", "second", "join"] {
        let token = get_string(&poll_response["steps"][0]["token"]);
        let step: Step = client
            .get_whole_response(Read::StepToken(token))
            .await
            .unwrap();
        assert_eq!(step.node_id, node);
        assert!(step.text.contains(&brief));
        let mut reply = json!({"outputs": {"draft": draft}});
        client
            .call("CheckStep", json!({"stepToken": step.token}))
            .await;
        if node == "first" {
            let step_metadata = vec![("authorization", format!("Bearer {}", step.credential))];
            let owner_metadata = std::mem::replace(&mut client.metadata, step_metadata);
            client.call("SubmitOutputs", reply.clone()).await;
            client.metadata = owner_metadata;
        }
        if node == "join" {
            assert!(step.inputs["draft"].len() > 2 * draft.len());
            assert!(step.text.ends_with(&format!("{}\n", step.inputs["draft"])));
            reply = json!({"text": "Merged."});
        }
        let report = json!({
            "hostId": "host", "reports": [{"token": step.token, "reply": reply}],
            "poll": {"maxSteps": 256, "wait": "0s"},
        });
        let mut report_response = client.call("Report", report).await;
        assert_eq!(
            report_response["outcomes"][0]["status"],
            "REPORT_STATUS_RECORDED"
        );
        poll_response = report_response["poll"].take();
        sent_texts.push(step.text);
    }

    let run_request = json!({"run": run_id});
    let card = json!({
        "id": build_text(128), "title": build_text(500), "note": build_text(100_000),
        "criteria": build_unique_texts(100, 2000), "tags": build_unique_texts(100, 200),
    });
    for (name, request) in [
        ("WatchRuns", json!({})),
        ("WaitRun", json!({"run": run_id, "wait": "0s"})),
        (
            "AnswerStep",
            json!({"run": run_id, "node": "ask", "attempt": 1, "text": "Approved."}),
        ),
        ("PauseRun", run_request.clone()),
        ("ResumeRun", run_request.clone()),
        ("ListLeases", json!({})),
        ("ListLanes", json!({})),
        ("StopRun", run_request.clone()),
        ("WaitRun", run_request.clone()),
        ("GetRun", json!({"run": run_id, "withWorkflow": true})),
        ("ListRunEvents", run_request.clone()),
        ("ListRuns", json!({})),
        ("ListTemplates", json!({})),
        ("GetWorkflowSettings", json!({})),
        ("ListAuditEvents", json!({"pageSize": 1000})),
        ("UpdateWorkflowSettings", json!({"maxConcurrentCeiling": 9})),
        (
            "UpdateWorkflow",
            json!({"workflow": "large", "maxConcurrent": 9}),
        ),
        ("ListWorkflowVersions", json!({"workflow": "large"})),
        (
            "GetWorkflowVersion",
            json!({"workflow": "large", "version": 1}),
        ),
        (
            "ApplyWorkflows",
            json!({"saves": [{"workflow": build_large_workflow()}], "validateOnly": true}),
        ),
        ("IngestCard", json!({"card": card})),
        (
            "AssignCard",
            json!({"card": {"id": card["id"]}, "workflow": "weekly"}),
        ),
        ("ListCards", json!({})),
        ("Leave", json!({"hostId": "host"})),
    ] {
        client.call(name, request).await;
    }
    let full_response = client.get_whole_response(Read::GetRun(GetRunRequest {
        run: get_string(&run_id),
        with_workflow: false,
    }));
    let full_response: GetRunResponse = full_response.await.unwrap();
    assert!(full_response.run.unwrap().nodes[1].outputs["draft"] == draft);
    assert_eq!(
        client
            .list_all_pages("ListAttempts", run_request.clone(), "attempts")
            .await
            .len(),
        4
    );
    let first_page = client.call("ListAttempts", run_request.clone()).await;
    let full_response = client.get_whole_response(Read::ListAttempts(ListAttemptsRequest {
        run: get_string(&run_id),
        page_token: get_string(&first_page["nextPageToken"]),
        page_size: 0,
    }));
    let full_response: ListAttemptsResponse = full_response.await.unwrap();
    assert!(full_response.attempts[0].text == sent_texts[0]);
    let workflows = client
        .list_all_pages("ListWorkflows", json!({}), "workflows")
        .await;
    assert!(workflows.iter().any(|workflow| workflow["id"] == "large"));
    let node_id = &full_response.attempts[0].node_id;
    client
        .call("GetTranscript", json!({"run": run_id, "node": node_id}))
        .await;
    client.call("RetryRun", run_request).await;
    client
        .call("RegisterBot", json!({"id": "assignee", "name": "Assignee"}))
        .await;
    let task = json!({"brief": build_text(MAX_TEXT_CHARS)});
    client
        .call("DelegateTask", json!({"bot": "assignee", "task": task}))
        .await;
    client
        .call("ResetWorkflow", json!({"workflow": "large"}))
        .await;
    client
        .call("DeleteWorkflow", json!({"workflow": "large"}))
        .await;
}
