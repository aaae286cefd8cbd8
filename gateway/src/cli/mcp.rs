//! `copse mcp`: serves the MCP tools on standard input and output.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use copse_http::mcp::{StdioServer, count_tools};

use super::{connection::Clients, output};

#[derive(Args)]
pub struct McpArgs {}

/// Lists the tools before serving, so that an invalid address or token fails at startup.
pub async fn run_command(_: McpArgs, clients: &Clients) -> Result<()> {
    let server = StdioServer {
        api: clients.get_api_with_timeout(),
        long_poll_api: clients.api.clone(),
    };
    let listing = server.list_tools().await?;
    output::print_stderr(format!(
        "copse mcp: serving {} of {} tools on standard input and output, for {}",
        listing.tools.len(),
        count_tools(),
        clients.client_args,
    ));
    let reasons: BTreeSet<_> = listing.denied.values().collect();
    for reason in reasons {
        output::print_stderr(format!("  some are withheld: {reason}"));
    }
    server.serve().await
}
