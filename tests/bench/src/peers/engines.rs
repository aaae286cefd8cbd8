//! Restate and DBOS, each running ten chained steps that add one to a number.

use std::{any::Any, fmt};

use anyhow::{Result, ensure};
use copse_tests::{ProcessSpec, Server, Storage, find_free_addresses, wait_until};
use serde_json::json;

use super::{build_restate_service, get_installed_path};
use crate::{context::BenchContext, fixtures::chain_workflow::STEP_COUNT, h2_client::H2Client};

#[derive(Clone, Copy)]
pub enum Engine {
    Restate,
    Dbos,
}

/// An engine that is ready to start runs.
pub struct RunningEngine {
    /// The process that persists steps.
    pub server: Server,
    client: H2Client,
    /// Restate's service or DBOS's database, which must live as long as `server`.
    _dependency: Box<dyn Any>,
}

impl Engine {
    pub async fn start_server(self, context: &BenchContext) -> Result<RunningEngine> {
        context.cpus.use_both_cpus()?;
        let (server, dependency): (_, Box<dyn Any>) = match self {
            Self::Restate => {
                let service =
                    Server::start(ProcessSpec::from_program(build_restate_service()?)).await?;
                (start_restate(&service).await?, Box::new(service))
            }
            Self::Dbos => {
                let database = Storage::create_postgres().await;
                (start_dbos(&database).await?, Box::new(database))
            }
        };
        let engine = RunningEngine {
            client: H2Client::connect_to_peer(&server, "Chain/run").await?,
            server,
            _dependency: dependency,
        };
        wait_until("a peer's first run", async || engine.run_once().await.ok()).await?;
        Ok(engine)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Restate => "Restate",
            Self::Dbos => "DBOS",
        })
    }
}

impl RunningEngine {
    /// Runs the workflow once, and verifies its sum. Returns the number of steps.
    pub async fn run_once(&self) -> Result<usize> {
        let initial_value = fastrand::u32(..) as usize;
        let sum = self
            .client
            .post_json(initial_value.to_string().into())
            .await?;
        ensure!(
            sum == (initial_value + STEP_COUNT).to_string(),
            "expected {initial_value} + {STEP_COUNT}, received {sum:?}"
        );
        Ok(STEP_COUNT)
    }
}

async fn start_restate(service: &Server) -> Result<Server> {
    let [ingress_address, admin_address, fabric_address] = find_free_addresses();
    let program = "node_modules/@restatedev/restate-server-linux-x64/bin/restate-server";
    let spec = ProcessSpec::from_program(get_installed_path(program)?)
        .env("RESTATE_BIND_IP", "127.0.0.1")
        .env("RESTATE_BIND_PORT", fabric_address.port().to_string())
        .env("RESTATE_ADVERTISED_HOST", "127.0.0.1")
        .env("RESTATE_INGRESS__BIND_ADDRESS", ingress_address.to_string())
        .env("RESTATE_ADMIN__BIND_ADDRESS", admin_address.to_string())
        .env("RESTATE_DISABLE_TELEMETRY", "true")
        // At its default log level, Restate logs every run.
        .env("RESTATE_LOG_FILTER", "error")
        // On two cores, 2 partitions are much faster than the default of 24.
        .env("RESTATE_DEFAULT_NUM_PARTITIONS", "2");
    let mut server = Server::start_preconfigured(spec, admin_address).await?;
    let deployment = json!({"uri": service.get_url()}).to_string();
    wait_until("Restate to register the service", async || {
        let client = H2Client::connect_to_peer(&server, "deployments")
            .await
            .ok()?;
        let response = client.post_json(deployment.clone().into()).await.ok()?;
        let response: serde_json::Value = serde_json::from_slice(&response).ok()?;
        (response["services"][0]["name"] == "Chain").then_some(())
    })
    .await?;
    server.address = ingress_address;
    wait_until("Restate's ingress", async || {
        H2Client::connect_to_peer(&server, "").await.ok()
    })
    .await?;
    Ok(server)
}

async fn start_dbos(database: &Storage) -> Result<Server> {
    let [_, url] = database.to_args();
    let spec = ProcessSpec::from_program("node").arg(get_installed_path("dbos.js")?);
    Server::start(spec.env("DATABASE_URL", url)).await
}
