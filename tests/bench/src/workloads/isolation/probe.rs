//! An open-loop client for the lightly used namespace. It sends at a fixed rate without waiting for
//! responses, so a stall counts once for each call that it delays. It has its own thread, so that the
//! load generator cannot delay it.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use copse_proto::v1::{
    CheckSendRequest, StartRunRequest, Task, UpdateBotRequest, Verdict,
    policy_service_client::PolicyServiceClient, tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::{Deployment, Token};
use futures_util::future::try_join_all;
use tokio::{runtime, sync::oneshot, time::interval};
use tonic::transport::Endpoint;

use crate::fixtures::full_tree::FullTree;

/// The probe's RPCs, in the order of [`Measurement::calls`]. `UpdateBot` and `StartRun` write to
/// different services.
pub const CALLS: [&str; 3] = ["CheckSend", "UpdateBot", "StartRun"];
const INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Probe {
    url: String,
    token: Token,
}

pub struct Measurement {
    pub duration: Duration,
    pub calls: [Latency; CALLS.len()],
}

#[derive(Clone, Copy)]
pub struct Latency {
    pub p99: Duration,
    pub max: Duration,
}

impl Probe {
    pub async fn set_up(deployment: &Deployment) -> Result<Self> {
        let token = Token::new_owner().with_namespace(Some("quiet"));
        FullTree { bot_count: 2 }
            .seed_bots(deployment.create_channel_as(&token))
            .await?;
        let url = deployment.get_gateway().get_url();
        Ok(Self { url, token })
    }

    /// Sends [`CALLS`] until `load` completes. Returns an error if any call fails.
    pub async fn measure_during(
        &self,
        load: impl Future<Output = Result<()>>,
    ) -> Result<Measurement> {
        let (stop_sender, stop_receiver) = oneshot::channel();
        let (result_sender, result_receiver) = oneshot::channel();
        let probe = self.clone();
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::spawn(move || {
            result_sender.send(runtime.block_on(probe.send_calls_until(stop_receiver)))
        });
        let start_time = Instant::now();
        load.await?;
        let duration = start_time.elapsed();
        let _ = stop_sender.send(());
        let samples = result_receiver
            .await
            .map_err(|_| anyhow!("the probe's thread panicked"))??;
        let calls = std::array::from_fn(|call_index| {
            let mut latencies: Vec<_> = samples.iter().map(|sample| sample[call_index]).collect();
            latencies.sort_unstable();
            Latency {
                p99: latencies[latencies.len() * 99 / 100],
                max: latencies[latencies.len() - 1],
            }
        });
        Ok(Measurement { duration, calls })
    }

    async fn send_calls_until(
        self,
        mut stop_receiver: oneshot::Receiver<()>,
    ) -> Result<Vec<[Duration; 3]>> {
        let channel = self
            .token
            .attach_to(Endpoint::from_shared(self.url)?.connect().await?);
        let (mut ticks, mut samples) = (interval(INTERVAL), Vec::new());
        while samples.is_empty()
            || stop_receiver.try_recv() == Err(oneshot::error::TryRecvError::Empty)
        {
            ticks.tick().await;
            let mut policy_client = PolicyServiceClient::new(channel.clone());
            let mut tree_client = TreeServiceClient::new(channel.clone());
            let mut workflow_client = WorkflowServiceClient::new(channel.clone());
            let check_request = CheckSendRequest {
                sender: FullTree::get_bot_id(0),
                target: FullTree::get_bot_id(1),
                ..Default::default()
            };
            let update_request = UpdateBotRequest {
                bot: FullTree::get_bot_id(1),
                prompt: Some(format!("Prompt {}", fastrand::u64(..))),
                ..Default::default()
            };
            let start_request = StartRunRequest {
                workflow: "weekly".into(),
                task: Some(Task {
                    title: "Report".into(),
                    ..Default::default()
                }),
                ..Default::default()
            };
            samples.push(tokio::spawn(async move {
                let (check_result, update_result, start_result) = tokio::try_join!(
                    time_call(policy_client.check_send(check_request)),
                    time_call(tree_client.update_bot(update_request)),
                    time_call(workflow_client.start_run(start_request)),
                )?;
                ensure!(
                    check_result.1.get_ref().verdict() == Verdict::Allow,
                    "{:?}",
                    check_result.1
                );
                Ok([check_result.0, update_result.0, start_result.0])
            }));
        }
        try_join_all(samples).await?.into_iter().collect()
    }
}

async fn time_call<T>(
    call: impl Future<Output = Result<T, tonic::Status>>,
) -> Result<(Duration, T)> {
    let start_time = Instant::now();
    let response = call.await?;
    Ok((start_time.elapsed(), response))
}
