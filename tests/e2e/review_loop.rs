//! The tracing tests' fixture: a workflow with a loop, and a host that reports token usage.

use copse_proto::v1::{step_report::Report, *};
use copse_tests::wait_until;

use crate::api::ApiClient;

pub const BRIEF: &str = "Fix the rounding of refunds";
pub const USAGE: Usage = Usage {
    input_tokens: 1200,
    output_tokens: 300,
    cost_micros: 6000,
    cached_input_tokens: 0,
};
/// The replies of a run with two loop iterations.
pub const REPLIES: [&str; 5] = [
    "Refunds now round to the nearest cent.",
    "Half a cent rounds the wrong way.\nOUTPUT verdict: changes",
    "Halves now round to even.",
    "OUTPUT verdict: approved",
    "Released as 2.4.1.",
];

impl ApiClient {
    pub async fn start_review_loop(&self) -> String {
        let build_node = |id: &str, output: &str| Node {
            id: id.into(),
            model: "gpt-4o".into(),
            outputs: vec![NodeOutput {
                name: output.into(),
                ..NodeOutput::default()
            }],
            ..Default::default()
        };
        let build_edge = |source: &str, target: &str, r#loop| Edge {
            source: source.into(),
            target: target.into(),
            r#loop,
            ..Default::default()
        };
        let until = Some(Condition {
            output: "verdict".into(),
            eq: "approved".into(),
        });
        let retry_loop = Loop {
            until,
            ..Default::default()
        };
        let nodes = vec![
            build_node("code", "patch"),
            build_node("review", "verdict"),
            build_node("ship", "note"),
        ];
        let edges = vec![
            build_edge("code", "review", None),
            build_edge("review", "ship", None),
            build_edge("review", "code", Some(retry_loop)),
        ];
        self.save_workflow("bugfix", nodes, edges).await;
        self.start_run("bugfix", BRIEF).await
    }

    pub async fn poll_step(&self) -> Step {
        let try_poll = async || {
            let request = PollRequest {
                host_id: "laptop".into(),
                ..Default::default()
            };
            self.get_host_client()
                .poll(request)
                .await
                .unwrap()
                .into_inner()
                .steps
                .pop()
        };
        wait_until("a step", try_poll).await.unwrap()
    }

    pub async fn reply_with_usage(&self, step: &Step, text: &str) {
        let reply = StepReply {
            text: text.into(),
            usage: Some(USAGE),
            ..Default::default()
        };
        self.report_step(step, Report::Reply(reply)).await;
    }

    pub async fn report_step(&self, step: &Step, report: Report) {
        let request = ReportRequest {
            host_id: "laptop".into(),
            reports: vec![StepReport {
                token: step.token.clone(),
                report: Some(report),
                ..StepReport::default()
            }],
            ..Default::default()
        };
        self.get_host_client().report(request).await.unwrap();
    }

    /// Reports `replies` for the next steps, and returns those steps.
    pub async fn complete_steps(&self, replies: &[&str]) -> Vec<Step> {
        let mut steps = Vec::new();
        for reply in replies {
            let step = self.poll_step().await;
            self.reply_with_usage(&step, reply).await;
            steps.push(step);
        }
        steps
    }
}
