//! `copse notify`: manages the endpoints that receive notifications.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use copse_client::format::format_age;
use copse_core::text::format_enum_name;
use copse_proto::v1::*;
use tokio::time::{Instant, sleep};

use super::{
    connection::Clients,
    examples, input,
    output::{Page, Text},
};

const TEST_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Exceeds the server's timeout for one attempt.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct NotifyArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create or replace an endpoint, and print its signing secret
    #[command(after_help = examples![
        "copse notify set slack --url-file slack-url.txt --console-url https://copse.example.com",
        "copse notify set audit --url https://example.com/copse --on run-ended --workflow delivery",
    ])]
    Set(SetArgs),
    /// List the endpoints, with their pending and failed deliveries
    #[command(after_help = examples!["copse notify list"])]
    List,
    /// Send a test notification, and wait for the result
    #[command(after_help = examples!["copse notify test slack"])]
    Test {
        /// The endpoint's id
        endpoint: String,
    },
    /// Delete an endpoint and its pending notifications
    #[command(after_help = examples!["copse notify delete slack"])]
    Delete {
        /// The endpoint's id
        endpoint: String,
    },
}

#[derive(Args)]
struct SetArgs {
    /// An id of your choice
    endpoint: String,
    /// The URL to post to. If it is a secret, prefer --url-file: other users can read flags
    #[arg(long, required_unless_present = "url_file")]
    url: Option<String>,
    /// The same from a file, or with - from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    url_file: Option<PathBuf>,
    /// The events to send [default: all but run-ended]
    #[arg(long, value_enum, value_name = "EVENT", value_delimiter = ',')]
    on: Vec<Event>,
    /// Only this workflow's events. Repeat it for several
    #[arg(long, value_name = "NAME")]
    workflow: Vec<String>,
    /// The server's address in links to the console [default: --address]
    #[arg(long, value_name = "URL")]
    console_url: Option<String>,
    /// Read the signing secret from a file, or with - from standard input [default: the current or a
    /// generated secret]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    ApprovalRequested,
    RunFailed,
    PersonNeeded,
    RunEnded,
}

pub async fn run_command(args: NotifyArgs, clients: &Clients) -> Result<()> {
    match args.command {
        Command::Set(args) => save_endpoint(args, clients).await,
        Command::List => clients.print_response(&list_endpoints(clients).await?, render_endpoints),
        Command::Test { endpoint } => test_endpoint(endpoint, clients).await,
        Command::Delete { endpoint } => {
            let text = format!("Deleted {endpoint}.");
            let request = DeleteNotificationEndpointRequest { endpoint };
            let response = clients
                .get_trigger_client()
                .delete_notification_endpoint(request)
                .await?;
            clients.print_response(response.get_ref(), |_| Page::from_line(text))
        }
    }
}

async fn save_endpoint(args: SetArgs, clients: &Clients) -> Result<()> {
    let read_secret = |path: Option<PathBuf>| path.as_deref().map(input::read_secret).transpose();
    let events = args.on.iter().map(|event| match event {
        Event::ApprovalRequested => NotificationEvent::ApprovalRequested,
        Event::RunFailed => NotificationEvent::RunFailed,
        Event::PersonNeeded => NotificationEvent::PersonNeeded,
        Event::RunEnded => NotificationEvent::RunEnded,
    });
    let request = SaveNotificationEndpointRequest {
        id: args.endpoint,
        url: read_secret(args.url_file)?.or(args.url).unwrap_or_default(),
        events: events.map(i32::from).collect(),
        workflows: args.workflow,
        console_url: args
            .console_url
            .unwrap_or_else(|| clients.client_args.get_base_url()),
        secret: read_secret(args.secret_file)?.unwrap_or_default(),
    };
    let response = clients
        .get_trigger_client()
        .save_notification_endpoint(request)
        .await?;
    clients.print_response(response.get_ref(), |response| {
        let endpoint = response.endpoint.clone().unwrap_or_default();
        Page::default()
            .with_fields([
                ("Origin", (&endpoint.origin).into()),
                ("Events", format_events(&endpoint).into()),
                ("Workflows", endpoint.workflows.join(", ").into()),
                ("Links", (&endpoint.console_url).into()),
                ("Secret", (&response.secret).into()),
            ])
            .with_hint("`copse notify test` sends a test notification.")
    })
}

async fn list_endpoints(clients: &Clients) -> Result<ListNotificationEndpointsResponse> {
    let request = ListNotificationEndpointsRequest {};
    Ok(clients
        .get_trigger_client()
        .list_notification_endpoints(request)
        .await?
        .into_inner())
}

/// Enqueues a test notification, and waits until the endpoint accepts one or an attempt fails.
async fn test_endpoint(id: String, clients: &Clients) -> Result<()> {
    let request = SendTestNotificationRequest {
        endpoint: id.clone(),
    };
    let response = clients
        .get_trigger_client()
        .send_test_notification(request)
        .await?
        .into_inner();
    let initial_endpoint = response.endpoint.unwrap_or_default();
    let deadline = Instant::now() + TEST_TIMEOUT;
    while Instant::now() < deadline {
        let endpoints = list_endpoints(clients).await?.endpoints;
        let Some(endpoint) = endpoints.into_iter().find(|endpoint| endpoint.id == id) else {
            bail!("the endpoint {id} was deleted");
        };
        if endpoint.delivered_count > initial_endpoint.delivered_count {
            return clients.print_response(&endpoint, |_| {
                Page::from_line(format!("{id} accepted the notification."))
            });
        }
        if endpoint.last_failure_at != initial_endpoint.last_failure_at {
            bail!(
                "the attempt failed, and will be retried: {}",
                endpoint.last_error
            );
        }
        sleep(TEST_POLL_INTERVAL).await;
    }
    bail!("the notification is still pending; `copse notify list` shows its progress")
}

fn render_endpoints(response: &ListNotificationEndpointsResponse) -> Page {
    let rows = response.endpoints.iter().map(|endpoint| {
        let last_failure = match endpoint.last_failure_at {
            Some(time) => format!("{}: {}", format_age(Some(time)), endpoint.last_error),
            None => String::new(),
        };
        [
            endpoint.id.clone(),
            endpoint.origin.clone(),
            endpoint.delivered_count.to_string(),
            endpoint.pending_count.to_string(),
            endpoint.dropped_count.to_string(),
            last_failure,
        ]
        .map(Text::from)
    });
    Page::default()
        .with_table(
            [
                "ID",
                "ORIGIN",
                "DELIVERED",
                "PENDING",
                "DROPPED",
                "LAST FAILURE",
            ],
            rows,
        )
        .with_hint_if_empty("No endpoints. `copse notify set ID --url URL` creates one.")
}

fn format_events(endpoint: &NotificationEndpoint) -> String {
    let names = endpoint
        .events()
        .map(|event| format_enum_name(event.as_str_name(), "NOTIFICATION_EVENT_"));
    names.collect::<Vec<_>>().join(", ").replace('_', "-")
}
