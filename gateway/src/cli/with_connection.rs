//! Runs a command that needs a connection to Copse.

use anyhow::Result;
use clap::Args;
use copse_core::Error;
use copse_proto::v1::ErrorReason;

use super::{
    connection::{Clients, SharedArgs},
    error::{self, ExitStatus},
    name_resolution,
};

// The command's arguments, followed by the shared connection arguments.
#[derive(Args)]
pub struct WithConnection<A: Args> {
    #[command(flatten)]
    pub args: A,

    #[command(flatten)]
    pub shared: SharedArgs,
}

impl<A: Args> WithConnection<A> {
    /// Connects to the server that the flags specify, runs `command`, and reports its error.
    pub async fn run<T: Into<ExitStatus>>(
        self,
        command: impl AsyncFnOnce(A, &Clients) -> Result<T>,
    ) -> ExitStatus {
        let command_future = async {
            let clients = Clients::connect(&self.shared).await?;
            let result = command(self.args, &clients).await;
            let status = result.as_ref().err().and_then(|error| error.downcast_ref());
            // `BotNotFound` may refer to the caller in `--as`.
            if status.and_then(Error::get_reason) == Some(ErrorReason::BotNotFound)
                && let Some(caller) = clients.client_args.caller()
            {
                // An unregistered caller may not list bots, so the name lookup omits `--as`.
                let api = clients.client_args.clone().with_caller(None).create_api()?;
                name_resolution::resolve_bot(&Clients::from_api(api, &self.shared), caller).await?;
            }
            result
        };
        error::report_result(
            command_future.await,
            Some(&self.shared.client),
            self.shared.json,
        )
    }
}
