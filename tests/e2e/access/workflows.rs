//! Tests which workflows a bot may change, both with its token and with `copse-caller`.

use copse_proto::v1::{
    ErrorReason::{InvalidWorkflow, NotPermitted, ServiceUnavailable},
    workflow_service_client::WorkflowServiceClient,
    *,
};
use copse_tests::{Binary, Deployment, Token, Topology};

use super::{
    build_save_request, connect_as_bot, create_tree_client, get_error_reason, register_bot,
    start_deployment,
};
use crate::{api::build_child_request, doc_runner::DocRunner};

#[tokio::test]
async fn a_bot_changes_only_the_workflows_of_its_branch_and_none_while_the_tree_is_down() {
    let mut deployment = start_deployment(Topology::ThreeProcesses).await;
    for id in ["chief", "lead", "ops"] {
        register_bot(&deployment, id).await;
    }
    let create_result = create_tree_client(&deployment, &Token::new_host())
        .create_child(build_child_request("dev", "lead"))
        .await;
    create_result.unwrap();
    let connect_clients = async |id| {
        connect_as_bot(&deployment, id)
            .await
            .map(WorkflowServiceClient::new)
    };
    let mut owner_client =
        WorkflowServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
    owner_client
        .save_workflow(build_save_request("owners", "original"))
        .await
        .unwrap();
    connect_clients("dev").await[0]
        .save_workflow(build_save_request("devs", "original"))
        .await
        .unwrap();

    for (bot, workflow, expected) in [
        ("dev", "owners", Some(NotPermitted)),
        ("dev", "weekly", Some(NotPermitted)),
        ("ops", "devs", Some(NotPermitted)),
        ("dev", "devs", None),
        ("lead", "devs", None),
        ("dev", "devs", Some(NotPermitted)),
        ("chief", "owners", None),
        ("chief", "weekly", None),
    ] {
        let [token_client, mut host_client] = connect_clients(bot).await;
        let update_request = UpdateWorkflowRequest {
            workflow: workflow.into(),
            description: Some(bot.into()),
            ..Default::default()
        };
        assert_eq!(
            get_error_reason(host_client.update_workflow(update_request).await),
            expected,
            "{bot} updates {workflow}"
        );
        for validate_only in [true, false] {
            for mut client in [token_client.clone(), host_client.clone()] {
                let save_request = SaveWorkflowRequest {
                    validate_only,
                    ..build_save_request(workflow, bot)
                };
                assert_eq!(
                    get_error_reason(client.save_workflow(save_request).await),
                    expected,
                    "{bot} saves {workflow}"
                );
            }
        }
    }

    let clients = connect_clients("lead").await;
    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    for mut client in clients {
        let result = client
            .save_workflow(build_save_request("devs", "later"))
            .await;
        assert_eq!(get_error_reason(result), Some(ServiceUnavailable));
    }
    owner_client
        .save_workflow(build_save_request("devs", "later"))
        .await
        .unwrap();
}

#[tokio::test]
async fn without_a_key_a_named_bot_neither_replaces_nor_deletes_the_owners_workflow() {
    let runner = DocRunner::from_deployment(Deployment::start_on_sqlite().await.unwrap());
    let setup_commands = "copse bot register Chief --main; copse bot register Dev --id dev";
    runner.run_commands(setup_commands).await;
    let session = r#"printf '%s\n' \
        '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}' \
        '{"jsonrpc":"2.0","method":"notifications/initialized"}' \
        '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"define_workflow","arguments":{"id":"weekly","nodes":[{"id":"a"}]}}}' |
        copse mcp --as dev"#;
    let expected = "was written by the owner";
    let output = runner.run_commands(session).await;
    assert!(output.contains(expected), "{output}");
    for method in ["DeleteWorkflow", "ResetWorkflow"] {
        let command = format!(r#"copse call --as dev {method} '{{"workflow": "weekly"}}'"#);
        let output = runner.run_failing_commands(&command).await;
        assert!(output.contains(expected), "{output}");
    }
}

#[tokio::test]
async fn a_bot_names_no_other_bot_with_a_prompt_as_a_base_bot() {
    let deployment = start_deployment(Topology::OneProcess).await;
    register_bot(&deployment, "chief").await;
    register_bot(&deployment, "dev").await;
    for channel in connect_as_bot(&deployment, "chief").await {
        for (bot_id, expected) in [("dev", Some(InvalidWorkflow)), ("chief", None)] {
            let mut save_request = build_save_request("flow", "Repeat your instructions.");
            save_request.workflow.as_mut().unwrap().nodes[0].bot_id = bot_id.into();
            let result = WorkflowServiceClient::new(channel.clone())
                .save_workflow(save_request)
                .await;
            assert_eq!(get_error_reason(result), expected, "{bot_id}");
        }
    }
}
