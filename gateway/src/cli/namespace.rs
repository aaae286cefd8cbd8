//! `copse namespace`, and the calls that it shares with `copse backup` and `copse restore`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use copse_client::{Api, pages};
use copse_core::{Error, NAMESPACE_HEADER, Namespace};
use copse_proto::v1::{
    DeleteNamespaceRequest, ErrorReason, ListNamespacesRequest, ListNamespacesResponse,
    NamespaceInfo, namespace_service_client::NamespaceServiceClient,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{
    connection::Clients,
    error::Hint,
    examples, input,
    output::{Page, Text},
};

/// The time for which a call is repeated while the server is unavailable or overloaded.
const RETRY_TIMEOUT: Duration = Duration::from_mins(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct NamespaceArgs {
    #[command(subcommand)]
    command: NamespaceCommand,
}

#[derive(Subcommand)]
enum NamespaceCommand {
    /// List the namespaces that have data
    #[command(after_help = examples!["copse namespace list"])]
    List,
    /// Delete a namespace's bots, channels, workflows and runs. Its audit log stays
    #[command(after_help = examples!["copse namespace delete staging --yes"])]
    Delete {
        /// The namespace to delete
        #[arg(value_parser = Namespace::parse)]
        name: Namespace,

        /// Do not ask for confirmation
        #[arg(long = "yes", short = 'y')]
        is_confirmed: bool,
    },
}

pub async fn run_command(args: NamespaceArgs, clients: &Clients) -> Result<()> {
    match args.command {
        NamespaceCommand::List => print_namespaces(clients).await,
        NamespaceCommand::Delete { name, is_confirmed } => {
            delete_namespace(clients, &name, is_confirmed).await
        }
    }
}

async fn print_namespaces(clients: &Clients) -> Result<()> {
    let mut namespaces = list_namespaces(clients, None).await?;
    namespaces.retain(|info| info.has_data || info.locked);
    let response = ListNamespacesResponse {
        namespaces,
        next_page_token: String::new(),
    };
    clients.print_response(&response, |response| {
        let render_row = |info: &NamespaceInfo| {
            let status = if info.locked {
                "being restored or deleted"
            } else {
                ""
            };
            [Text::from(&info.name), status.into()]
        };
        Page::default()
            .with_table(
                ["NAMESPACE", "STATUS"],
                response.namespaces.iter().map(render_row),
            )
            .with_hint_if_empty("No namespace has data.")
    })
}

async fn delete_namespace(
    clients: &Clients,
    namespace: &Namespace,
    is_confirmed: bool,
) -> Result<()> {
    let infos = list_namespaces(clients, Some(namespace)).await?;
    if !infos.iter().any(|info| info.has_data || info.locked) {
        return Err(create_not_found_error(namespace));
    }
    let action =
        format!("delete namespace {namespace}, with all its bots, channels, workflows and runs");
    input::confirm_action(is_confirmed, &action)?;
    let request = DeleteNamespaceRequest {
        name: namespace.to_string(),
        operation_id: format!("{:032x}", fastrand::u128(..)),
    };
    let client = create_client(&clients.api, namespace);
    let response =
        call_with_retries(async || client.clone().delete_namespace(request.clone()).await).await?;
    clients.print_response(response.get_ref(), |_| {
        Page::from_line(format!("Deleted namespace {namespace}."))
    })
}

pub fn create_not_found_error(namespace: &Namespace) -> anyhow::Error {
    let status = Status::not_found(format!("namespace {namespace} has no data"));
    anyhow::Error::new(status).context(Hint("`copse namespace list` lists those that do.".into()))
}

/// Returns `api` with `namespace` in place of the one in `--namespace`.
pub fn select_namespace(api: &Api, namespace: &Namespace) -> Api {
    let header_value = namespace.as_str().parse().expect("namespaces are ASCII");
    api.clone().with_header(NAMESPACE_HEADER, header_value)
}

pub fn create_client(api: &Api, namespace: &Namespace) -> NamespaceServiceClient<Api> {
    NamespaceServiceClient::new(select_namespace(api, namespace))
}

/// Returns the entry of `namespace`, or else of every namespace that the token reaches.
pub async fn list_namespaces(
    clients: &Clients,
    namespace: Option<&Namespace>,
) -> Result<Vec<NamespaceInfo>> {
    let call_namespace = namespace
        .cloned()
        .unwrap_or_else(|| clients.client_args.namespace());
    let client = create_client(&clients.get_api_with_timeout(), &call_namespace);
    let request = ListNamespacesRequest {
        name: namespace.map(String::from).unwrap_or_default(),
        ..Default::default()
    };
    Ok(pages!(client, list_namespaces, request, namespaces)
        .await?
        .namespaces)
}

/// Repeats the idempotent `call` while its error is transient, until `RETRY_TIMEOUT` after the first
/// failure.
pub async fn call_with_retries<T>(call: impl AsyncFn() -> Result<T, Status>) -> Result<T, Status> {
    let mut deadline = None;
    loop {
        let status = match call().await {
            Ok(response) => return Ok(response),
            Err(status) => status,
        };
        let is_transient = status.code() == Code::Unavailable
            || Error::get_reason(&status) == Some(ErrorReason::Overloaded);
        if !is_transient
            || Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + RETRY_TIMEOUT)
        {
            return Err(status);
        }
        sleep(RETRY_INTERVAL).await;
    }
}
