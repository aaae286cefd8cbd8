//! `copse runs signal`: completes a `wait` step.

use anyhow::Result;
use clap::Args;
use copse_proto::v1::SignalRunRequest;

use super::{approval, format_summary};
use crate::cli::{connection::Clients, input, output::Page};

#[derive(Args)]
pub struct SignalArgs {
    /// The run's id, or its task's id
    #[arg(value_parser = input::parse_non_empty)]
    run: String,
    /// The `wait.signal` of a node
    signal: String,
    /// The outputs that the node declares
    #[arg(value_name = "OUTPUT=VALUE", value_parser = approval::parse_output)]
    outputs: Vec<(String, String)>,
}

/// Sends the signal. Unlike other commands it accepts no part of an id or title, because a script
/// whose task has ended must not signal a similar task.
pub async fn send_signal(args: SignalArgs, clients: &Clients) -> Result<()> {
    input::check_unique_names(args.outputs.iter().map(|(name, _)| name.as_str()))?;
    let request = SignalRunRequest {
        run: args.run,
        signal: args.signal,
        outputs: args.outputs.into_iter().collect(),
    };
    let response = clients.get_workflow_client().signal_run(request).await?;
    clients.print_response(response.get_ref(), |response| {
        Page::from_line(format_summary(&response.run))
    })
}
