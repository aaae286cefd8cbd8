//! The restrictions on MCP tools also apply to a caller that uses the RPCs directly.

use copse_proto::v1::{
    ErrorReason::NotPermitted, channel_service_client::ChannelServiceClient,
    workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{Token, Topology, wait_until};
use tonic::Request;

use super::{create_tree_client, get_error_reason, register_bot, start_deployment};

fn build_request_as<T>(caller: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("copse-caller", caller.parse().unwrap());
    request
}

#[tokio::test]
async fn a_run_bot_cannot_call_the_rpc_of_a_denied_tool() {
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let (deployment, host_token) = (start_deployment(topology).await, Token::new_host());
        let mut workflow_client =
            WorkflowServiceClient::new(deployment.create_channel_as(&host_token));
        let mut channel_client =
            ChannelServiceClient::new(deployment.create_channel_as(&host_token));
        let start_request = StartRunRequest {
            workflow: "weekly".into(),
            task: Some(Task {
                title: "A task".into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let open_request = OpenChannelRequest {
            goal: "A goal".into(),
            ..Default::default()
        };
        let start_result = workflow_client
            .start_run(start_request.clone())
            .await
            .unwrap();
        let run = start_result.into_inner().run.unwrap();
        let bot_id = format!("run:{}:{}", run.id, run.nodes[0].id);

        let tools_future = wait_until("the run's bots to be leased", async || {
            let mut tree = create_tree_client(&deployment, &host_token);
            let result = tree
                .list_tools(build_request_as(&bot_id, ListToolsRequest {}))
                .await;
            Some(result.unwrap().into_inner()).filter(|response| !response.tools.is_empty())
        });
        let tool_list = tools_future.await.unwrap();
        assert!(tool_list.tools.contains(&"list_workflows".into()));
        let list_call = workflow_client
            .list_workflows(build_request_as(&bot_id, ListWorkflowsRequest::default()));
        assert_eq!(get_error_reason(list_call.await), None);

        let start_result = workflow_client
            .start_run(build_request_as(&bot_id, start_request))
            .await;
        let open_result = channel_client
            .open_channel(build_request_as(&bot_id, open_request))
            .await;
        for (tool, error) in [
            ("run_workflow", start_result.unwrap_err()),
            ("open_channel", open_result.unwrap_err()),
        ] {
            assert_eq!(error.message(), tool_list.denied[tool]);
            assert_eq!(get_error_reason::<()>(Err(error)), Some(NotPermitted));
        }
    }
}

#[tokio::test]
async fn batch_create_children_with_a_bot_token_rejects_ids_and_redacts_prompts() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let chief_token = register_bot(&deployment, "chief").await;
    let build_batch_request = |id: &str| BatchCreateChildrenRequest {
        requests: vec![CreateChildRequest {
            id: id.into(),
            name: "dev".into(),
            role: "writes code".into(),
            ..Default::default()
        }],
    };
    let result = create_tree_client(&deployment, &chief_token)
        .batch_create_children(build_batch_request("dev"))
        .await;
    assert_eq!(get_error_reason(result), Some(NotPermitted));

    let dev_request = RegisterBotRequest {
        name: String::from("dev").into(),
        role: String::from("writes code").into(),
        prompt: String::from("private").into(),
        ..Default::default()
    };
    create_tree_client(&deployment, &Token::new_host())
        .register_bot(dev_request)
        .await
        .unwrap();
    for (token, prompt) in [(chief_token, ""), (Token::new_host(), "private")] {
        let response = create_tree_client(&deployment, &token)
            .batch_create_children(build_batch_request(""))
            .await;
        let child = response.unwrap().into_inner().responses.remove(0);
        assert!(child.reused, "{child:?}");
        assert_eq!(child.bot.unwrap().prompt, prompt);
    }
}
