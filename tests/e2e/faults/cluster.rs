//! Two replicas of each service, and optionally of the gateway, on one PostgreSQL server.

use copse_tests::{Binary, Postgres, ProcessSpec, Server};

use super::{failover::Replication, retrying_client::RetryingClient};

pub const REPLICA_COUNT: usize = 2;

/// The servers that the clients connect to.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryPoint {
    Replicas,
    Gateways,
}

pub struct Cluster {
    pub trees: Vec<Server>,
    pub workflows: Vec<Server>,
    pub gateways: Vec<Server>,
    /// The PostgreSQL primary.
    pub postgres: Postgres,
    pub replication: Option<Replication>,
}

impl Cluster {
    /// Starts the replicas. `database_url` must point to `postgres`, directly or through a pooler.
    pub async fn start(database_url: String, postgres: Postgres, entry_point: EntryPoint) -> Self {
        let build_service_spec = |binary| {
            ProcessSpec::from_binary(binary)
                .unwrap()
                .args(["--database-url", &database_url])
        };
        let trees = start_replicas(build_service_spec(Binary::Tree)).await;
        let tree_args = ["--tree-url".into(), join_urls(&trees)];
        let workflows = start_replicas(build_service_spec(Binary::Workflow).args(&tree_args)).await;
        let mut gateways = Vec::new();
        if entry_point == EntryPoint::Gateways {
            let gateway_spec = ProcessSpec::from_binary(Binary::Copse)
                .unwrap()
                .arg("serve")
                .args(&tree_args);
            gateways = start_replicas(
                gateway_spec
                    .arg("--workflow-url")
                    .arg(join_urls(&workflows)),
            )
            .await;
        }
        Self {
            trees,
            workflows,
            gateways,
            postgres,
            replication: None,
        }
    }

    /// Returns a client of the tree service, and a client of the workflow service.
    pub fn create_clients(&self) -> (RetryingClient, RetryingClient) {
        if self.gateways.is_empty() {
            (
                RetryingClient::new(&self.trees),
                RetryingClient::new(&self.workflows),
            )
        } else {
            (
                RetryingClient::new(&self.gateways),
                RetryingClient::new(&self.gateways),
            )
        }
    }
}

/// Starts the replicas concurrently, so that their migrations race.
async fn start_replicas(spec: ProcessSpec) -> Vec<Server> {
    let start_futures = (0..REPLICA_COUNT).map(|_| Server::start(spec.clone()));
    futures_util::future::try_join_all(start_futures)
        .await
        .unwrap()
}

fn join_urls(servers: &[Server]) -> String {
    servers
        .iter()
        .map(Server::get_url)
        .collect::<Vec<_>>()
        .join(",")
}
