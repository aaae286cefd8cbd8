//! Authentication and authorization tests.

mod bots;
mod denied_tools;
mod every_rpc;
pub mod issuer;
mod listen_address;
#[cfg(target_os = "linux")]
mod os_users;
mod outside_identities;
mod readers;
mod requests;
mod reused_ids;
mod revocation;
mod secrets;
mod step_credentials;
mod tokens;
mod tools;
mod workflows;

use std::sync::LazyLock;

use copse_core::Error;
use copse_proto::v1::{
    ErrorReason, ListTemplatesRequest, ListToolsRequest, Node, RegisterBotRequest,
    RevokeTokenRequest, SaveWorkflowRequest, Workflow, tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::{AuthorizedChannel, Deployment, Storage, Token, Topology, wait_until};
use tonic::{
    Request, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

async fn start_deployment(topology: Topology) -> Deployment {
    let storage = Storage::create_sqlite().unwrap();
    Deployment::start_with_key(topology, storage).await.unwrap()
}

fn create_tree_client(
    deployment: &Deployment,
    token: &Token,
) -> TreeServiceClient<AuthorizedChannel> {
    TreeServiceClient::new(deployment.create_channel_as(token))
}

/// Registers the bot `id` and returns its token. The first bot is the root, and later bots are its
/// children.
async fn register_bot(deployment: &Deployment, id: &str) -> Token {
    let request = RegisterBotRequest {
        id: id.into(),
        name: String::from(id).into(),
        prompt: String::from("private").into(),
        main: id == "chief",
        ..Default::default()
    };
    create_tree_client(deployment, &Token::new_host())
        .register_bot(request)
        .await
        .unwrap();
    deployment.issue_bot_token(id).await.unwrap()
}

/// Returns two channels that authenticate as the bot `id`: one with its bot token, and one with a
/// host token plus `copse-caller`.
async fn connect_as_bot(deployment: &Deployment, id: &str) -> [BotChannel; 2] {
    let tokens = [
        deployment.issue_bot_token(id).await.unwrap(),
        HOST_TOKEN.clone(),
    ];
    tokens.map(|token| {
        InterceptedService::new(
            deployment.create_channel_as(&token),
            CallerInterceptor(id.into()),
        )
    })
}

/// A shared host token, so that all connections have the same holder and share idempotency keys.
static HOST_TOKEN: LazyLock<Token> = LazyLock::new(Token::new_host);

type BotChannel = InterceptedService<AuthorizedChannel, CallerInterceptor>;

#[derive(Clone)]
struct CallerInterceptor(String);

impl Interceptor for CallerInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request
            .metadata_mut()
            .insert("copse-caller", self.0.parse().unwrap());
        Ok(request)
    }
}

/// Builds a request that saves the workflow `id`, whose only node has `prompt`.
fn build_save_request(id: &str, prompt: &str) -> SaveWorkflowRequest {
    let node = Node {
        id: "work".into(),
        prompt: prompt.into(),
        ..Default::default()
    };
    SaveWorkflowRequest {
        workflow: Some(Workflow {
            id: id.into(),
            nodes: vec![node],
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn get_error_reason<T>(result: Result<T, Status>) -> Option<ErrorReason> {
    result
        .err()
        .map(|status| Error::get_reason(&status).unwrap_or_else(|| panic!("{status}")))
}

/// Revokes the tokens of `holder` in all namespaces.
async fn revoke_holder(deployment: &Deployment, holder: &str) {
    let request = RevokeTokenRequest {
        holder: holder.into(),
        ..Default::default()
    };
    let mut client = create_tree_client(deployment, &Token::new_owner().with_namespace(None));
    client.revoke_token(request).await.unwrap();
}

/// Returns why the tree service behind `channel` rejects a read with `token`, if it does.
async fn read_tree(channel: Channel, token: &Token) -> Option<ErrorReason> {
    let mut client = TreeServiceClient::new(token.attach_to(channel));
    get_error_reason(client.list_tools(ListToolsRequest::default()).await)
}

/// Like `read_tree`, for the workflow service.
async fn read_workflows(channel: Channel, token: &Token) -> Option<ErrorReason> {
    let mut client = WorkflowServiceClient::new(token.attach_to(channel));
    get_error_reason(client.list_templates(ListTemplatesRequest::default()).await)
}

async fn wait_for_reason(
    expected: Option<ErrorReason>,
    read: impl AsyncFn() -> Option<ErrorReason>,
) {
    let has_reason = async || (read().await == expected).then_some(());
    wait_until(&format!("the reason {expected:?}"), has_reason)
        .await
        .unwrap();
}
