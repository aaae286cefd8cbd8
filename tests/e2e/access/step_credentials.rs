//! A step's credential acts as its bot, and only while its attempt is in progress.

use copse_core::{Identity, Namespace};
use copse_proto::v1::{
    ErrorReason::{NotPermitted, TokenExpired, TokenInvalid},
    get_whole_response_request::Read,
    host_service_client::HostServiceClient,
    lease_service_client::LeaseServiceClient,
    policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient,
    *,
};
use copse_runtime::auth::get_rules;
use copse_server::auth::Access;
use copse_tests::{Binary, Deployment, SIGNING_KEY, Storage, Token, Topology};
use prost::Message;

use super::{
    build_save_request, create_tree_client, get_error_reason, register_bot, start_deployment,
};
use crate::api::build_start_request;

/// Starts a run of a one-step workflow, and returns its step.
async fn take_step(deployment: &Deployment) -> Step {
    let channel = deployment.create_channel_as(&Token::new_owner());
    let mut workflow_client = WorkflowServiceClient::new(channel.clone());
    let save_request = build_save_request("job", "Work.");
    workflow_client.save_workflow(save_request).await.unwrap();
    let start_request = build_start_request("job", "A task");
    workflow_client.start_run(start_request).await.unwrap();
    let poll_request = PollRequest {
        host_id: "host".into(),
        ..Default::default()
    };
    let response = HostServiceClient::new(channel).poll(poll_request).await;
    response.unwrap().into_inner().steps.remove(0)
}

/// Returns the error reasons of `CheckTool` for `bot`, and of `GetRun` for the run of `step`.
async fn call_both_services(
    deployment: &Deployment,
    token: &Token,
    step: &Step,
    bot: &str,
) -> [Option<ErrorReason>; 2] {
    let channel = deployment.create_channel_as(token);
    let check_request = CheckToolRequest {
        bot: bot.into(),
        tool: "Read".into(),
    };
    let run_request = GetRunRequest {
        run: step.run_id.clone(),
        ..Default::default()
    };
    [
        get_error_reason(
            PolicyServiceClient::new(channel.clone())
                .check_tool(check_request)
                .await,
        ),
        get_error_reason(
            WorkflowServiceClient::new(channel)
                .get_run(run_request)
                .await,
        ),
    ]
}

/// Asserts that `token` is rejected by every RPC of the owner, a host or a service.
async fn assert_no_wider_rights(deployment: &Deployment, token: &Token) {
    let client =
        copse_runtime::create_http_client(&deployment.get_gateway().get_url().parse().unwrap())
            .unwrap();
    for rule in get_rules().values() {
        if matches!(
            rule.level,
            AccessLevel::Owner | AccessLevel::Host | AccessLevel::Service
        ) {
            let url = format!("{}{}", deployment.get_gateway().get_url(), rule.path);
            let request = client
                .post(url)
                .header("authorization", token.as_header_value());
            let response = request.body("{}").send().await.unwrap();
            assert_eq!(response.status(), 403, "{}", rule.path);
        }
    }
}

#[tokio::test]
async fn a_credential_acts_as_its_bot_across_a_restart_until_the_attempt_ends() {
    let keyless_deployment = async |topology| {
        let storage = Storage::create_sqlite().unwrap();
        Deployment::start(topology, storage).await.unwrap()
    };
    for mut deployment in [
        keyless_deployment(Topology::OneProcess).await,
        keyless_deployment(Topology::ThreeProcesses).await,
        start_deployment(Topology::ThreeProcesses).await,
    ] {
        let step = take_step(&deployment).await;
        let (token, bot) = (
            Token::from_text(&step.credential),
            step.bot.clone().unwrap().id,
        );
        deployment.kill().unwrap();
        deployment.restart().await.unwrap();

        assert_eq!(
            call_both_services(&deployment, &token, &step, &bot).await,
            [None; 2]
        );
        let reasons = call_both_services(&deployment, &token, &step, "owner").await;
        assert_eq!(reasons[0], Some(NotPermitted));
        assert_no_wider_rights(&deployment, &token).await;
        let damaged_token = Token::from_text(&format!("{}A", step.credential));
        let reasons = call_both_services(&deployment, &damaged_token, &step, &bot).await;
        assert_eq!(reasons, [Some(TokenInvalid); 2]);

        let host_token = Token::new_host();
        for (token, is_step) in [(&token, true), (&host_token, false)] {
            let response = create_tree_client(&deployment, token)
                .list_tools(ListToolsRequest {})
                .await;
            let tools = response.unwrap().into_inner().tools;
            assert_eq!(tools.contains(&"submit_outputs".into()), is_step);
            assert_eq!(tools.contains(&"run_workflow".into()), !is_step);
        }

        let request = GetWholeResponseRequest {
            read: Some(Read::StepToken(step.token.clone())),
        };
        let response = WorkflowServiceClient::new(deployment.create_channel_as(&token))
            .get_whole_response(request.clone())
            .await;
        assert_eq!(get_error_reason(response), Some(NotPermitted));
        let mut workflow_client =
            WorkflowServiceClient::new(deployment.create_channel_as(&host_token));
        let mut chunks = workflow_client
            .get_whole_response(request)
            .await
            .unwrap()
            .into_inner();
        let chunk = chunks.message().await.unwrap().unwrap().chunk;
        assert_eq!(Step::decode(&*chunk).unwrap().credential, step.credential);

        let run = step.run_id.clone();
        workflow_client
            .stop_run(StopRunRequest { run })
            .await
            .unwrap();
        let reasons = call_both_services(&deployment, &token, &step, &bot).await;
        assert_eq!(reasons, [Some(TokenExpired); 2]);
        if deployment.iter_servers().count() > 1 {
            let tree_channel = deployment.get_server(Binary::Tree).create_channel();
            let mut tree_client = TreeServiceClient::new(token.attach_to(tree_channel));
            let result = tree_client.list_tools(ListToolsRequest {}).await;
            assert_eq!(get_error_reason(result), Some(TokenInvalid));
        }
    }
}

#[tokio::test]
async fn the_credential_of_a_tree_bots_step_has_the_rights_of_that_incarnation() {
    let deployment = start_deployment(Topology::OneProcess).await;
    register_bot(&deployment, "chief").await;
    let step = take_step(&deployment).await;
    let request = ResolveBotsRequest {
        bots: vec!["chief".into()],
        ..Default::default()
    };
    let mut lease_client =
        LeaseServiceClient::new(deployment.create_channel_as(&Token::new_service()));
    let bot = lease_client
        .resolve_bots(request)
        .await
        .unwrap()
        .into_inner()
        .bots
        .remove(0);
    for (identity, expected) in [
        (Identity::from(&bot.identity.unwrap()), None),
        (Identity::new("chief", "earlier"), Some(TokenInvalid)),
    ] {
        let access = Access::with_keys(SIGNING_KEY).unwrap();
        let credential =
            access.sign_step_credential(&Namespace::default(), &step.token, "", identity);
        let token = Token::from_text(&credential);
        let request = CreateChildRequest {
            name: "Dev".into(),
            role: "Writes code".into(),
            ..Default::default()
        };
        let result = create_tree_client(&deployment, &token)
            .create_child(request)
            .await;
        assert_eq!(get_error_reason(result), expected);
        assert_eq!(
            call_both_services(&deployment, &token, &step, "chief").await[0],
            expected
        );
    }
}
