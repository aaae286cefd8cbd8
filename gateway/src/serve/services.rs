//! Opens the services in this process, or connects to remote ones.

use anyhow::{Context, Result};
use clap::Args;
use copse_client::{TREE_SERVICES, WORKFLOW_SERVICES};
use copse_runtime::{Routes, Shutdown, TlsRoots};
use copse_server::{
    ServerArgs,
    auth::{Access, StepClient},
};
use copse_store::Database;

use super::drain;

/// Both or neither. A gateway runs no service, so the services' flags are a mistake beside them.
#[derive(Args)]
#[group(requires_all = ["tree_url", "workflow_url"], conflicts_with_all = ["data", "database_url", "namespace_quota", "classifier_url"])]
pub struct ServiceUrls {
    /// Be only a gateway, to the copse-tree at these comma-separated URLs
    #[arg(long, env = "COPSE_TREE_URL", value_name = "URL", required = false)]
    tree_url: String,

    /// Be only a gateway, to the copse-workflow at these comma-separated URLs
    #[arg(long, env = "COPSE_WORKFLOW_URL", value_name = "URL", required = false)]
    workflow_url: String,
}

pub struct Services {
    pub routes: Routes,
    /// The databases that this process opened. Empty if the services are remote.
    pub databases: Vec<Database>,
    /// Describes where the data is stored. Never a database URL, which may contain a password.
    pub data_location: String,
}

impl Services {
    pub async fn open_local(
        server_args: &ServerArgs,
        classifier: Option<copse_tree::Classifier>,
        access: &Access,
        shutdown: &Shutdown,
    ) -> Result<Self> {
        let databases = server_args
            .open_databases(&["tree", "workflow"], shutdown)
            .await?;
        Ok(Self {
            routes: open_services([&databases[0], &databases[1]], classifier, access, shutdown)
                .await?,
            databases,
            data_location: match server_args.get_data_directory()? {
                Some(directory) => directory.display().to_string(),
                None => "in PostgreSQL".into(),
            },
        })
    }

    pub async fn connect_remote(
        urls: &ServiceUrls,
        tls_roots: &TlsRoots,
        access: &Access,
        shutdown: &Shutdown,
    ) -> Result<Self> {
        let (tree_url, workflow_url) = (&urls.tree_url, &urls.workflow_url);
        let tree_routes =
            Routes::from_urls(tree_url, tls_roots, TREE_SERVICES).context("--tree-url is wrong")?;
        let workflow_routes = Routes::from_urls(workflow_url, tls_roots, WORKFLOW_SERVICES)
            .context("--workflow-url is wrong")?;
        access
            .follow_revocations(tree_routes.clone(), shutdown)
            .await;
        Ok(Self {
            routes: drain::abort_calls_on_shutdown(
                shutdown.clone(),
                access.require_upstream_key(merge_services(tree_routes, &workflow_routes, access)),
            ),
            databases: Vec::new(),
            data_location: format!("kept by the services at {tree_url} and {workflow_url}"),
        })
    }
}

pub async fn open_services(
    [tree_database, workflow_database]: [&Database; 2],
    classifier: Option<copse_tree::Classifier>,
    access: &Access,
    shutdown: &Shutdown,
) -> Result<Routes> {
    let tree_routes =
        copse_tree::open_service(tree_database.clone(), classifier, access, shutdown.clone())
            .await?;
    let workflow_routes = copse_workflow::open_service(
        workflow_database.clone(),
        tree_routes.clone(),
        access,
        shutdown.clone(),
    )
    .await?;
    Ok(merge_services(tree_routes, &workflow_routes, access))
}

/// Returns the routes of both services. A step's credential reaches the tree service only while the
/// workflow service reports that its attempt is in progress.
fn merge_services(tree_routes: Routes, workflow_routes: &Routes, access: &Access) -> Routes {
    let step_client = StepClient(access.with_service_token(workflow_routes.clone()));
    access
        .with_step_check(tree_routes, step_client)
        .merge(workflow_routes)
}
