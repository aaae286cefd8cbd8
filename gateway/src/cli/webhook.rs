//! `copse webhook`: enables and disables a workflow's inbound webhook.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use copse_proto::v1::{DeleteWebhookSecretRequest, SetWebhookSecretRequest};

use super::{connection::Clients, examples, input, name_resolution, output::Page};

#[derive(Args)]
pub struct WebhookArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Set a workflow's webhook secret, and print it with the URL
    #[command(after_help = examples![
        "copse webhook enable review",
        "copse webhook enable review --secret-file secret.txt --replace",
    ])]
    Enable {
        /// A name or an id
        workflow: String,
        /// Read the secret from a file, or with - from standard input [default: a generated secret]
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
        /// Replace the current secret, after which its signatures are rejected
        #[arg(long)]
        replace: bool,
    },
    /// Delete a workflow's webhook secret, so that every delivery is rejected
    #[command(after_help = examples!["copse webhook disable review"])]
    Disable {
        /// A name or an id
        workflow: String,
    },
}

pub async fn run_command(args: WebhookArgs, clients: &Clients) -> Result<()> {
    let mut client = clients.get_trigger_client();
    match args.command {
        Command::Enable {
            workflow,
            secret_file,
            replace,
        } => {
            let workflow = name_resolution::resolve_workflow(clients, &workflow).await?;
            if workflow.webhook.is_some_and(|webhook| webhook.enabled) && !replace {
                let message = format!(
                    "{} already has a secret; add --replace to invalidate it",
                    workflow.id
                );
                return Err(tonic::Status::invalid_argument(message).into());
            }
            let request = SetWebhookSecretRequest {
                workflow: workflow.id,
                secret: secret_file
                    .as_deref()
                    .map(input::read_secret)
                    .transpose()?
                    .unwrap_or_default(),
            };
            let response = client.set_webhook_secret(request).await?;
            clients.print_response(response.get_ref(), |response| {
                let url = clients.client_args.get_base_url() + &response.path;
                Page::default()
                    .with_fields([("URL", url.into()), ("Secret", (&response.secret).into())])
                    .with_hint("Give both to the sender, with this server's public address in the URL. The secret is not shown again.")
            })
        }
        Command::Disable { workflow } => {
            let workflow = name_resolution::resolve_workflow(clients, &workflow)
                .await?
                .id;
            let text = format!("The webhook of {workflow} is disabled.");
            let response = client
                .delete_webhook_secret(DeleteWebhookSecretRequest { workflow })
                .await?;
            clients.print_response(response.get_ref(), |_| Page::from_line(text))
        }
    }
}
