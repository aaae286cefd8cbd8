//! The MCP tools over standard input and output, for a client that spawns its servers.

use anyhow::{Context, Result};
use copse_client::Api;
use copse_proto::v1::ListToolsResponse;
use rmcp::{
    RoleServer, ServiceExt,
    service::{RequestContext, ServerInitializeError},
};
use tonic::Status;

use super::{Caller, CallerResolver, McpServer};

pub struct StdioServer {
    /// The client for RPCs with a client-side timeout.
    pub api: Api,
    /// The client for long-polling RPCs, which have no client-side timeout.
    pub long_poll_api: Api,
}

impl StdioServer {
    /// Fetches the tools that the caller may use, and the reason for each denied tool.
    pub async fn list_tools(&self) -> Result<ListToolsResponse, Status> {
        Ok(self.fetch_caller().await?.permissions)
    }

    /// Serves until standard input is closed.
    pub async fn serve(self) -> Result<()> {
        match McpServer(self).serve(rmcp::transport::stdio()).await {
            Ok(session) => drop(session.waiting().await?),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(error).context("the client did not begin as MCP requires"),
        }
        Ok(())
    }

    async fn fetch_caller(&self) -> Result<Caller, Status> {
        Caller::fetch_permissions(self.api.clone(), self.long_poll_api.clone()).await
    }
}

impl CallerResolver for StdioServer {
    async fn resolve_caller(&self, _: &RequestContext<RoleServer>) -> Result<Caller, Status> {
        self.fetch_caller().await
    }
}
