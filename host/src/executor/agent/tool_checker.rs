//! Calls `CheckTool` with the host's credentials.

use std::time::Duration;

use copse_client::ClientArgs;
use copse_proto::v1::{
    CheckToolRequest, CheckToolResponse, Verdict, policy_service_client::PolicyServiceClient,
};
use copse_runtime::Routes;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

/// How long a check is retried.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct ToolChecker {
    client: PolicyServiceClient<Routes>,
    args: ClientArgs,
}

impl ToolChecker {
    pub fn new(routes: Routes, args: ClientArgs) -> Self {
        let client = PolicyServiceClient::new(routes);
        Self { client, args }
    }

    /// Fails with the last error if no call succeeds within `CHECK_TIMEOUT`. A malformed name, which
    /// a model can produce, is a denial.
    pub async fn check_tool(&self, bot_id: &str, tool: &str) -> Result<CheckToolResponse, Status> {
        let mut last_error = Status::deadline_exceeded("no response");
        let retries = async {
            loop {
                let request = self.args.create_request(CheckToolRequest {
                    bot: bot_id.into(),
                    tool: tool.into(),
                });
                match self.client.clone().check_tool(request).await {
                    Ok(response) => return response.into_inner(),
                    Err(status) if status.code() == Code::InvalidArgument => {
                        return CheckToolResponse {
                            verdict: Verdict::Deny.into(),
                            explanation: status.message().into(),
                            ..CheckToolResponse::default()
                        };
                    }
                    Err(status) => last_error = status,
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let result = timeout(CHECK_TIMEOUT, retries).await;
        result.map_err(|_| last_error)
    }
}
