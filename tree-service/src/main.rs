//! The `copse-tree` binary, which runs only the tree service, on its own port.

use clap::Parser;
use copse_server::{self, ServerArgs};

const DEFAULT_PORT: u16 = 7071;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
struct Args {
    #[command(flatten)]
    server: ServerArgs,

    #[command(flatten)]
    classifier: copse_tree::ClassifierArgs,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let classifier = args.classifier.build_classifier()?;
    let access = args.server.access.load(None).await?;
    let open_routes = async |database, shutdown| {
        copse_tree::open_service(database, classifier, &access, shutdown).await
    };
    copse_server::run_service(&args.server, "tree", DEFAULT_PORT, &access, open_routes).await
}
