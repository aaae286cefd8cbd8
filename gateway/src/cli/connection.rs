//! The flags, service clients and response printing shared by all commands that call Copse.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use copse_client::{Api, CONNECTION_HEADING, ClientArgs};
use copse_proto::v1::{
    GetBotRequest, channel_service_client::ChannelServiceClient,
    policy_service_client::PolicyServiceClient, tree_service_client::TreeServiceClient,
    trigger_service_client::TriggerServiceClient, workflow_service_client::WorkflowServiceClient,
};
use prost::Name;
use tonic::Code;

use super::output::{self, Page};

#[derive(Args, Clone)]
pub struct SharedArgs {
    /// Print the API's JSON, and errors as JSON on standard error
    #[arg(long, global = true, display_order = 900)]
    pub json: bool,

    #[command(flatten)]
    pub client: ClientArgs,

    /// How long to wait for each answer
    #[arg(
        long,
        env = "COPSE_TIMEOUT",
        value_name = "SECONDS",
        default_value_t = 15
    )]
    #[arg(global = true, help_heading = CONNECTION_HEADING, value_parser = value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

#[derive(Args, Clone, Copy)]
pub struct Limit {
    /// Show at most this many
    #[arg(long, short = 'n', default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
}

impl Limit {
    pub const TRUNCATION_HINT: &str = "There may be more; --limit shows them.";

    pub fn to_usize(self) -> usize {
        self.limit as usize
    }
}

/// The service clients and output options that a command uses.
pub struct Clients {
    /// The client without a timeout, for streams and long polls.
    pub api: Api,
    pub client_args: ClientArgs,
    pub is_json: bool,
    pub timeout: Duration,
}

impl Clients {
    /// Creates the clients. Resolves a bot name in `--as` to an id, because the services accept
    /// only ids.
    pub async fn connect(shared_args: &SharedArgs) -> Result<Self> {
        let mut clients = Self::from_api(
            shared_args.client.clone().with_caller(None).create_api()?,
            shared_args,
        );
        if let Some(caller) = shared_args.client.caller() {
            let result = clients
                .get_tree_client()
                .get_bot(GetBotRequest { bot: caller.into() })
                .await;
            let id = match result {
                Ok(response) => response.into_inner().bot.unwrap_or_default().id,
                // A channel agent may be unregistered, and its token may not be authorized to read
                // the roster.
                Err(status) if matches!(status.code(), Code::NotFound | Code::PermissionDenied) => {
                    caller.into()
                }
                Err(status) => return Err(status.into()),
            };
            clients.client_args = clients.client_args.with_caller(Some(id));
            clients.api = clients.client_args.create_api()?;
        }
        Ok(clients)
    }

    pub fn from_api(api: Api, shared_args: &SharedArgs) -> Self {
        Self {
            api,
            client_args: shared_args.client.clone(),
            is_json: shared_args.json,
            timeout: Duration::from_secs(shared_args.timeout),
        }
    }

    /// Returns an `Api` whose calls time out after `--timeout`. The service clients below use it.
    pub fn get_api_with_timeout(&self) -> Api {
        self.api.with_timeout(self.timeout)
    }

    pub fn get_tree_client(&self) -> TreeServiceClient<Api> {
        TreeServiceClient::new(self.get_api_with_timeout()).max_decoding_message_size(usize::MAX)
    }

    pub fn get_policy_client(&self) -> PolicyServiceClient<Api> {
        PolicyServiceClient::new(self.get_api_with_timeout()).max_decoding_message_size(usize::MAX)
    }

    pub fn get_channel_client(&self) -> ChannelServiceClient<Api> {
        ChannelServiceClient::new(self.get_api_with_timeout()).max_decoding_message_size(usize::MAX)
    }

    pub fn get_trigger_client(&self) -> TriggerServiceClient<Api> {
        TriggerServiceClient::new(self.get_api_with_timeout())
    }

    pub fn get_workflow_client(&self) -> WorkflowServiceClient<Api> {
        WorkflowServiceClient::new(self.get_api_with_timeout())
            .max_decoding_message_size(usize::MAX)
    }

    /// Prints `response` as JSON if `--json` is set, and otherwise the page that `render` returns.
    pub fn print_response<M: Name>(
        &self,
        response: &M,
        render: impl FnOnce(&M) -> Page,
    ) -> Result<()> {
        if self.is_json {
            output::print_json(&output::to_json(response))
        } else {
            render(response).print()
        }
    }
}
