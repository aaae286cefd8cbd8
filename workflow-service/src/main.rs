//! `copse-workflow`: runs the workflow service as a standalone server.

use clap::Parser;
use copse_proto::v1::{
    lease_service_server, namespace_service_server, policy_service_server, tree_service_server,
};
use copse_runtime::{Routes, Shutdown};
use copse_server::{self, ServerArgs};

const DEFAULT_PORT: u16 = 7072;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves Copse's WorkflowService, HostService and TriggerService
#[derive(Parser)]
#[command(name = "copse-workflow", version)]
struct Args {
    #[command(flatten)]
    server: ServerArgs,

    /// Where the tree service listens: a URL, or several with commas between
    #[arg(
        long,
        env = "COPSE_TREE_URL",
        default_value = "http://127.0.0.1:7071",
        value_name = "URL"
    )]
    tree_url: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let tree_routes = Routes::from_urls(
        &args.tree_url,
        &args.server.trust,
        &[
            lease_service_server::SERVICE_NAME,
            namespace_service_server::SERVICE_NAME,
            policy_service_server::SERVICE_NAME,
            tree_service_server::SERVICE_NAME,
        ],
    )?;
    let access = args.server.access.load(None).await?;
    let open_service = async |database, shutdown: Shutdown| {
        access
            .follow_revocations(tree_routes.clone(), &shutdown)
            .await;
        copse_workflow::open_service(database, tree_routes, &access, shutdown).await
    };
    copse_server::run_service(
        &args.server,
        "workflow",
        DEFAULT_PORT,
        &access,
        open_service,
    )
    .await
}
