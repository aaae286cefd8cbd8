//! `copse serve`: serves both services on one port.
//!
//! One `Routes` value represents the services, whether local or remote. The HTTP handlers make all
//! their calls through it.

mod drain;
mod embedded;
mod http_router;
mod services;

use anyhow::Result;
use clap::Args;
use copse_client::DEFAULT_PORT;
use copse_runtime::telemetry;
use copse_server::{self, Listener, Protocols, ServerArgs};

pub use self::embedded::EmbeddedServer;
use self::services::{ServiceUrls, Services};

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    server: ServerArgs,

    #[command(flatten)]
    classifier: copse_tree::ClassifierArgs,

    #[command(flatten)]
    urls: Option<ServiceUrls>,
}

pub async fn run_command(args: ServeArgs) -> Result<()> {
    telemetry::start_telemetry(&args.server.logs, &args.server.telemetry, "copse").await?;
    let data_directory = match args.urls {
        Some(_) => None,
        None => args.server.get_data_directory()?,
    };
    let access = args.server.access.load(data_directory.as_deref()).await?;
    let listener = args
        .server
        .create_listener(DEFAULT_PORT, Protocols::Http2AndHttp1)
        .await?;
    let shutdown = args.server.create_shutdown()?;
    let services = match &args.urls {
        Some(urls) => {
            Services::connect_remote(urls, &args.server.trust, &access, &shutdown).await?
        }
        None => {
            let classifier = args.classifier.build_classifier()?;
            let startup_future = Services::open_local(&args.server, classifier, &access, &shutdown);
            match shutdown.run_startup(startup_future).await {
                Some(services) => services?,
                None => return Ok(()),
            }
        }
    };
    print_startup_banner(&listener, &services.data_location)?;
    let http_shutdown = shutdown.clone();
    let http_access = access.clone();
    let router_factory =
        Box::new(move |routes| http_router::build_router(routes, http_access, &http_shutdown));
    let (routes, databases) = (services.routes, services.databases);
    copse_server::serve(
        listener,
        routes,
        &access,
        databases,
        shutdown,
        Some(router_factory),
    )
    .await
}

fn print_startup_banner(listener: &Listener, data_location: &str) -> Result<()> {
    let address = listener.local_addr()?;
    let (plaintext_flag, scheme) = if listener.is_tls() {
        ("", "https")
    } else {
        ("-plaintext ", "http")
    };
    // A shell would interpret the brackets of an IPv6 address as a glob pattern.
    let quote = if address.is_ipv6() { "'" } else { "" };
    // The `Host` check rejects a console request to 0.0.0.0.
    let console_host = if address.ip().is_unspecified() {
        format!("localhost:{}", address.port())
    } else {
        address.to_string()
    };
    println!(
        "copse listening on {address}\n  \
         data: {data_location}\n  \
         console: {scheme}://{console_host}/\n  \
         gRPC: grpcurl {plaintext_flag}{quote}{address}{quote} list\n  \
         JSON: curl -X POST {quote}{scheme}://{address}/copse.v1.TreeService/ListBots{quote}"
    );
    Ok(())
}
