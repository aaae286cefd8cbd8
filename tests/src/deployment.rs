//! A complete Copse deployment, with any `Topology`.

use anyhow::{Result, ensure};
use copse_proto::v1::{IssueTokenRequest, TokenKind, tree_service_client::TreeServiceClient};
use tonic::transport::Channel;

use crate::{AuthorizedChannel, Binary, ProcessSpec, SIGNING_KEY, Server, Storage, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// `copse serve` with both services embedded.
    OneProcess,
    /// `copse-tree`, `copse-workflow`, and `copse serve` as their gateway.
    ThreeProcesses,
}

#[derive(Debug)]
pub struct Deployment {
    /// The services, if they are separate processes, and then the gateway.
    servers: Vec<(Binary, Server)>,
    /// Declared after `servers`, so that the data is deleted after the servers exit.
    pub storage: Storage,
}

impl Deployment {
    /// Starts the default deployment: one process on SQLite.
    pub async fn start_on_sqlite() -> Result<Self> {
        Self::start(Topology::OneProcess, Storage::create_sqlite()?).await
    }

    pub async fn start(topology: Topology, storage: Storage) -> Result<Self> {
        Self::start_with(topology, storage, |_, spec| spec).await
    }

    /// Like `start`, but every call requires a [`Token`].
    pub async fn start_with_key(topology: Topology, storage: Storage) -> Result<Self> {
        Self::start_with(topology, storage, |_, spec| {
            spec.env("COPSE_KEY", SIGNING_KEY)
        })
        .await
    }

    /// Like `start`, but passes each server's [`ProcessSpec`] through `configure` first.
    pub async fn start_with(
        topology: Topology,
        storage: Storage,
        configure: impl Fn(Binary, ProcessSpec) -> ProcessSpec,
    ) -> Result<Self> {
        let mut servers = Vec::new();
        let mut start_server = async |binary, spec| -> Result<String> {
            let server = Server::start(configure(binary, spec)).await?;
            let url = server.get_url();
            servers.push((binary, server));
            Ok(url)
        };

        let gateway_spec = ProcessSpec::from_binary(Binary::Copse)?.arg("serve");
        let gateway_spec = match topology {
            Topology::OneProcess => gateway_spec.args(storage.to_args()),
            Topology::ThreeProcesses => {
                let tree_spec = ProcessSpec::from_binary(Binary::Tree)?.args(storage.to_args());
                let tree_url = start_server(Binary::Tree, tree_spec).await?;
                let workflow_spec = ProcessSpec::from_binary(Binary::Workflow)?
                    .args(storage.to_args())
                    .args(["--tree-url", &tree_url]);
                let workflow_url = start_server(Binary::Workflow, workflow_spec).await?;
                gateway_spec.args(["--tree-url", &tree_url, "--workflow-url", &workflow_url])
            }
        };
        start_server(Binary::Copse, gateway_spec).await?;
        Ok(Self { servers, storage })
    }

    pub fn get_gateway(&self) -> &Server {
        self.get_server(Binary::Copse)
    }

    /// Returns a new connection to the gateway.
    pub fn create_channel(&self) -> Channel {
        self.get_gateway().create_channel()
    }

    /// Returns a new connection to the gateway, whose calls carry `token`.
    pub fn create_channel_as(&self, token: &Token) -> AuthorizedChannel {
        token.attach_to(self.create_channel())
    }

    /// Issues a token for `bot`, which must be registered in the default namespace.
    pub async fn issue_bot_token(&self, bot: &str) -> Result<Token> {
        let request = IssueTokenRequest {
            kind: TokenKind::Bot.into(),
            bot: bot.into(),
            ..Default::default()
        };
        let mut tree_client = TreeServiceClient::new(self.create_channel_as(&Token::new_host()));
        let response = tree_client.issue_token(request).await?.into_inner();
        Ok(Token::from_text(&response.token))
    }

    /// Returns the server that runs `binary`'s service. With [`Topology::OneProcess`] that is the
    /// gateway.
    pub fn get_server(&self, binary: Binary) -> &Server {
        &self.servers[self.find_server_index(binary)].1
    }

    pub fn get_server_mut(&mut self, binary: Binary) -> &mut Server {
        let index = self.find_server_index(binary);
        &mut self.servers[index].1
    }

    pub fn iter_servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().map(|(_, server)| server)
    }

    /// Sends SIGKILL to every server.
    pub fn kill(&mut self) -> Result<()> {
        self.servers
            .iter_mut()
            .try_for_each(|(_, server)| server.process.kill())
    }

    /// Stops every server with SIGTERM, the gateway first. Fails unless each exits with code 0.
    pub async fn terminate(&mut self) -> Result<()> {
        for (_, Server { process, .. }) in self.servers.iter_mut().rev() {
            let status = process.terminate().await?;
            ensure!(status.success(), "{status} from {process}");
        }
        Ok(())
    }

    /// Restarts every server with the same port and data.
    pub async fn restart(&mut self) -> Result<()> {
        for (_, server) in &mut self.servers {
            server.restart().await?;
        }
        Ok(())
    }

    fn find_server_index(&self, binary: Binary) -> usize {
        let index = self
            .servers
            .iter()
            .position(|(server_binary, _)| *server_binary == binary);
        index.unwrap_or(self.servers.len() - 1)
    }
}
