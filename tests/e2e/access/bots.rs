//! Tests the restrictions on a bot token.

use copse_proto::v1::{
    ErrorReason::{NotPermitted, TokenInvalid},
    policy_service_client::PolicyServiceClient,
    workflow_service_client::WorkflowServiceClient,
    *,
};
use copse_tests::{Token, Topology, with_timeout};
use tonic::Request;

use super::{create_tree_client, get_error_reason, register_bot, start_deployment};
use crate::api::build_send_request;

#[tokio::test]
async fn a_bot_token_acts_and_reads_only_as_its_bot() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let (chief_token, dev_token) = (
        register_bot(&deployment, "chief").await,
        register_bot(&deployment, "dev").await,
    );

    let mut policy_client = PolicyServiceClient::new(deployment.create_channel_as(&dev_token));
    assert_eq!(
        get_error_reason(
            policy_client
                .check_send(build_send_request("dev", "chief"))
                .await
        ),
        None
    );
    assert_eq!(
        get_error_reason(
            policy_client
                .check_send(build_send_request("chief", "dev"))
                .await
        ),
        Some(NotPermitted)
    );
    let report_request = CheckSendRequest {
        kind: SendKind::Report.into(),
        ..build_send_request("dev", "chief")
    };
    let batch_request = BatchCheckSendRequest {
        requests: vec![report_request],
    };
    assert_eq!(
        get_error_reason(policy_client.batch_check_send(batch_request).await),
        Some(NotPermitted)
    );
    let tool_request = CheckToolRequest {
        bot: "chief".into(),
        tool: "move_bot".into(),
    };
    assert_eq!(
        get_error_reason(policy_client.check_tool(tool_request).await),
        Some(NotPermitted)
    );

    let mut dev_client = create_tree_client(&deployment, &dev_token);
    for (bot, expected) in [
        ("dev", None),
        ("chief", Some(NotPermitted)),
        ("nobody", Some(NotPermitted)),
    ] {
        assert_eq!(
            get_error_reason(dev_client.get_bot(GetBotRequest { bot: bot.into() }).await),
            expected
        );
        assert_eq!(
            get_error_reason(
                dev_client
                    .get_prompt(GetPromptRequest { bot: bot.into() })
                    .await
            ),
            expected
        );
    }
    let mut impersonating_request = Request::new(ListChildrenRequest::default());
    impersonating_request
        .metadata_mut()
        .insert("copse-caller", "chief".parse().unwrap());
    assert_eq!(
        get_error_reason(dev_client.list_children(impersonating_request).await),
        Some(NotPermitted)
    );
    let parent_request = ListChildrenRequest {
        parent: "chief".into(),
        ..Default::default()
    };
    assert_eq!(
        get_error_reason(dev_client.list_children(parent_request.clone()).await),
        Some(NotPermitted)
    );

    for (token, prompt) in [(chief_token, ""), (Token::new_host(), "private")] {
        let response = create_tree_client(&deployment, &token)
            .list_children(parent_request.clone())
            .await;
        assert_eq!(response.unwrap().into_inner().children[0].prompt, prompt);
    }
}

#[tokio::test]
async fn a_bot_token_accesses_only_its_own_runs_and_cannot_remove_an_approval() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let create_client =
        |token: &Token| WorkflowServiceClient::new(deployment.create_channel_as(token));
    let (mut bot_client, mut owner_client) = (
        create_client(&register_bot(&deployment, "dev").await),
        create_client(&Token::new_owner()),
    );
    let build_save_request = |approval| SaveWorkflowRequest {
        workflow: Some(Workflow {
            id: "ship".into(),
            name: "Ship".into(),
            nodes: vec![Node {
                id: "ask".into(),
                prompt: "Ship?".into(),
                approval,
                ..Default::default()
            }],
            ..Default::default()
        }),
        ..Default::default()
    };
    owner_client
        .save_workflow(build_save_request(Some(Approval::default())))
        .await
        .unwrap();
    for mut non_owner_client in [bot_client.clone(), create_client(&Token::new_host())] {
        let result = non_owner_client
            .save_workflow(build_save_request(None))
            .await;
        assert_eq!(get_error_reason(result), Some(NotPermitted));
    }
    let result = bot_client.assign_card(AssignCardRequest::default()).await;
    assert_eq!(get_error_reason(result), Some(NotPermitted));

    let build_start_request = |id: &str| StartRunRequest {
        workflow: "ship".into(),
        task: Some(Task {
            id: id.into(),
            title: "A task".into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    owner_client
        .start_run(build_start_request("theirs"))
        .await
        .unwrap();
    for (id, expected) in [("theirs", Some(NotPermitted)), ("mine", None)] {
        let run = bot_client
            .start_run(build_start_request(id))
            .await
            .unwrap()
            .into_inner()
            .run
            .unwrap();
        assert_eq!(run.task.is_some(), expected.is_none());
        let get_request = GetRunRequest {
            run: run.id,
            ..Default::default()
        };
        assert_eq!(
            get_error_reason(bot_client.get_run(get_request).await),
            expected
        );
    }
}

#[tokio::test]
async fn a_removed_bots_token_is_invalid_even_if_the_id_is_reused() {
    let deployment = start_deployment(Topology::ThreeProcesses).await;
    let old_token = register_bot(&deployment, "dev").await;
    let mut workflow_client = WorkflowServiceClient::new(deployment.create_channel_as(&old_token));
    let task = Some(Task {
        title: "A task".into(),
        ..Default::default()
    });
    let start_result = workflow_client
        .start_run(StartRunRequest {
            workflow: "weekly".into(),
            task,
            ..Default::default()
        })
        .await;
    let wait_request = WaitRunRequest {
        run: start_result.unwrap().into_inner().run.unwrap().id,
        wait: None,
    };
    let wait_task = tokio::spawn(async move { workflow_client.wait_run(wait_request).await });

    let remove_request = RemoveBotRequest { bot: "dev".into() };
    create_tree_client(&deployment, &Token::new_owner())
        .remove_bot(remove_request)
        .await
        .unwrap();
    let new_token = register_bot(&deployment, "dev").await;
    for (token, expected) in [(old_token, Some(TokenInvalid)), (new_token, None)] {
        let channel = deployment.create_channel_as(&token);
        let response = create_tree_client(&deployment, &token)
            .list_children(ListChildrenRequest::default())
            .await;
        assert_eq!(get_error_reason(response), expected);
        let check_result = PolicyServiceClient::new(channel.clone())
            .check_send(build_send_request("dev", "owner"))
            .await;
        assert_eq!(get_error_reason(check_result), expected);
        let response = WorkflowServiceClient::new(channel)
            .list_workflows(ListWorkflowsRequest::default())
            .await;
        assert_eq!(get_error_reason(response), expected);
    }
    let wait_result = with_timeout("the wait to end", wait_task)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(get_error_reason(wait_result), Some(TokenInvalid));
}

#[tokio::test]
async fn a_bot_token_cannot_give_a_child_the_id_of_a_removed_bot() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let chief_token = register_bot(&deployment, "chief").await;
    register_bot(&deployment, "dev").await;
    let remove_request = RemoveBotRequest { bot: "dev".into() };
    let remove_result = create_tree_client(&deployment, &Token::new_owner())
        .remove_bot(remove_request)
        .await;
    assert_eq!(get_error_reason(remove_result), None);

    for (token, id, name, expected) in [
        (&chief_token, "dev", "Tester", Some(NotPermitted)),
        (&chief_token, "", "Tester", None),
        (&Token::new_host(), "dev", "Painter", None),
    ] {
        let child_request = CreateChildRequest {
            id: id.into(),
            name: name.into(),
            role: name.into(),
            ..Default::default()
        };
        let create_result = create_tree_client(&deployment, token)
            .create_child(child_request)
            .await;
        assert_eq!(
            get_error_reason(create_result),
            expected,
            "{name} with the id {id:?}"
        );
    }
}
