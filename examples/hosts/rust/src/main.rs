//! Checks a send, and then executes the steps of the workflow `weekly` until SIGTERM or Ctrl-C.

use std::time::Duration;

use anyhow::Result;
use copse_client::{
    ClientArgs,
    v1::{CheckSendRequest, StepReply, Verdict, policy_service_client::PolicyServiceClient},
};
use copse_host::{Executor, HostBuilder, StepContext};

struct WordCounter;

impl Executor for WordCounter {
    async fn execute_step(&self, context: &StepContext<'_>) -> Result<StepReply> {
        // Call your model here, with `context.step.bot` and `context.step.text`.
        context.progress.push_log("counting the words");
        let word_count = context.step.text.split_whitespace().count();
        Ok(StepReply {
            text: format!("The step has {word_count} words."),
            ..StepReply::default()
        })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client_args = ClientArgs::from_env()?;

    let api = client_args.create_api()?;
    let mut policy = PolicyServiceClient::new(api.with_timeout(Duration::from_secs(30)));
    let request = CheckSendRequest {
        sender: "chief".into(),
        target: "tester".into(),
        ..CheckSendRequest::default()
    };
    let decision = policy.check_send(request).await?.into_inner();
    match decision.verdict() {
        Verdict::Allow => println!("allowed"),
        _ => println!("not allowed: {}", decision.explanation),
    }

    let host = HostBuilder::new(client_args).with_workflows(["weekly"]);
    host.with_concurrency(64).run(WordCounter).await
}
