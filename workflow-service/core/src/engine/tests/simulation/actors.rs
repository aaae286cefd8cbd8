//! The random actions of the simulated hosts, bots and owner.

use std::{collections::BTreeSet, time::Duration};

use copse_proto::v1::{
    self, FailureCode, NodeStatus, ReportStatus, RunStatus, step_report::Report as Kind,
};
use fastrand::Rng;

use super::{
    generator::{self, REJECTION, VERDICT, VERDICTS, WORKFLOW},
    run_checker::has_stopped_work,
    run_model::{self, OutputValues, StepResult},
    runner::Simulation,
};
use crate::{
    engine::{
        Answer, ClearMode, Poll, Report, Task,
        tests::fixture::{build_failed_reply, build_poll, build_reply, build_report, build_task},
    },
    ids::RunId,
};

/// Only the first host sends heartbeats.
pub const HOSTS: [&str; 3] = ["watched", "plain", "spare"];
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(333);
const MAX_RUNS: usize = 4;
/// Text that a value may contain after its first paragraph. `#` is replaced by a unique word. The
/// first [`PLAIN_PARAGRAPH_COUNT`] entries need no delimiter.
const PARAGRAPHS: [&str; 8] = [
    "A second paragraph, #.",
    "```sh\necho #\n```\nProse after the block.",
    "    indented # 周报",
    "OUTPUT y: #",
    "EARLY-END open-pr",
    "<think>#",
    "````\n#",
    "From n0v0:\n```\n# ",
];
const PLAIN_PARAGRAPH_COUNT: usize = 3;

pub struct HostJob {
    host: &'static str,
    step: v1::Step,
    is_offer: bool,
}

/// Host actions. Hosts ignore withdrawals, so that late reports are common.
impl Simulation {
    pub fn poll_steps(&mut self, host: &'static str) {
        let needs_confirmation = self.rng.u8(..4) == 0;
        let poll = Poll::parse(v1::PollRequest {
            confirm: needs_confirmation,
            max_steps: self.rng.u32(1..=4),
            heartbeat_timeout: (host == HOSTS[0]).then(|| HEARTBEAT_TIMEOUT.try_into().unwrap()),
            ..build_poll(host)
        });
        let poll = poll.unwrap();
        if !self.store.state().is_poll_ready(&poll) {
            return;
        }
        let response = self
            .store
            .write(|engine, cx| engine.handle_poll(cx, &poll))
            .unwrap();
        for step in response.steps {
            self.log_trace(|| format!("{host} gets {}, confirm {needs_confirmation}", step.token));
            self.checker.on_delivery(host, &step, needs_confirmation);
            let is_offer = needs_confirmation;
            self.jobs.push(HostJob {
                host,
                step,
                is_offer,
            });
        }
        for release in response.releases {
            self.checker.on_host_release(host, &release);
            self.send_report(v1::ReportRequest {
                host_id: host.into(),
                released_run_ids: vec![release.run_id],
                ..v1::ReportRequest::default()
            });
        }
        self.check_runs(&[]);
    }

    /// Advances one random job: rejects or accepts an offer, or replies to an accepted step.
    pub fn advance_job(&mut self) {
        let Some(index) = self.rng.choice(0..self.jobs.len()) else {
            return;
        };
        let mut job = self.jobs.swap_remove(index);
        if !job.is_offer {
            let step_result = generate_result(&mut self.rng, &job.step);
            let reply = format_reply(&mut self.rng, &step_result);
            let recorded_result = self
                .report_job(&job, Kind::Reply(reply))
                .then_some(step_result);
            let step = &job.step;
            self.checker
                .on_reply(&step.run_id, &step.node_id, step.attempt, recorded_result);
            self.checker.coverage.record_event("reply");
        } else if self.rng.u8(..3) == 0 {
            self.report_job(&job, Kind::Refused(v1::StepRefused::default()));
            self.checker.coverage.record_event("rejected offer");
            return self.check_runs(&[FailureCode::DispatchFailed]);
        } else if self.report_job(&job, Kind::Accepted(v1::StepAccepted {})) {
            self.checker.on_accept(&job.step);
            job.is_offer = false;
            self.jobs.push(job);
        }
        self.check_runs(&[]);
    }

    pub fn disconnect_host(&mut self, host: &str) {
        self.log_trace(|| format!("{host} leaves"));
        self.apply_infallible_command(|engine, cx| engine.remove_host(cx, &host.into()));
        self.checker.on_host_leave(host);
        self.check_runs_and_lost_steps(&[FailureCode::DispatchFailed]);
    }

    /// Sends a report and returns whether it was recorded. One in ten is resent, as if its response
    /// were lost.
    fn report_job(&mut self, job: &HostJob, kind: Kind) -> bool {
        self.log_trace(|| format!("{} reports {kind:?}", job.step.token));
        let request = v1::ReportRequest {
            host_id: job.host.into(),
            ..build_report(&job.step, kind)
        };
        let is_recorded = self.send_report(request.clone())[0].status() == ReportStatus::Recorded;
        if is_recorded && self.rng.u8(..10) == 0 {
            assert_eq!(
                self.send_report(request)[0].status(),
                ReportStatus::Repeated
            );
        }
        is_recorded
    }

    fn send_report(&mut self, request: v1::ReportRequest) -> Vec<v1::ReportOutcome> {
        let report = Report::parse(request).unwrap();
        self.store
            .write(|engine, cx| engine.handle_report(cx, &report))
            .unwrap()
            .outcomes
    }
}

/// Owner actions.
impl Simulation {
    pub fn start_run(&mut self) {
        if self.checker.runs.len() < MAX_RUNS {
            let task =
                Task::parse(Some(&build_task(&format!("t{}", self.checker.runs.len())))).unwrap();
            let start_response = self
                .store
                .write(|engine, cx| engine.start_run(cx, WORKFLOW, &task, ""))
                .unwrap();
            self.log_trace(|| "start".into());
            self.checker.on_start(&start_response.run.unwrap());
            self.check_runs(&[]);
        }
    }

    pub fn retry_run(&mut self) {
        let has_capacity = self.checker.runs.len() < MAX_RUNS;
        if let Some(id) = self.pick_run("retry", |run| {
            has_capacity && run.status() == RunStatus::Failed
        }) {
            let retry_response = self
                .store
                .write(|engine, cx| engine.retry_run(cx, &id, None, Default::default()))
                .unwrap();
            if !retry_response.already {
                self.checker.on_start(&retry_response.run.unwrap());
                self.check_runs(&[]);
            }
        }
    }

    pub fn edit_workflow(&mut self) {
        let mut workflow = self.checker.graph.workflow.clone();
        generator::mutate_workflow(&mut self.rng, &mut workflow);
        if workflow != self.checker.graph.workflow && self.save_workflow(workflow) {
            self.checker.coverage.record_event("edit");
        }
    }

    pub fn pause_run(&mut self) {
        if let Some(id) = self.pick_run("pause", is_active) {
            self.store
                .write(|engine, cx| engine.pause_run(cx, &id))
                .unwrap();
            self.check_runs(&[]);
        }
    }

    pub fn resume_run(&mut self) {
        if let Some(id) = self.pick_run("resume", |run| is_active(run) && run.paused) {
            self.store
                .write(|engine, cx| engine.resume_run(cx, &id))
                .unwrap();
            self.check_runs(&[]);
        }
    }

    pub fn stop_run(&mut self) {
        if let Some(id) = self.pick_run("stop", |run| !has_stopped_work(run)) {
            self.apply_infallible_command(|engine, cx| engine.stop_run(cx, &id));
            self.checker.on_stop(id.as_str(), FailureCode::Stopped);
            self.check_runs(&[]);
        }
    }

    pub fn reset_workflow(&mut self) {
        self.log_trace(|| "reset".into());
        self.store
            .write(|engine, cx| engine.clear_lane(cx, WORKFLOW, ClearMode::Reset))
            .unwrap();
        for id in self
            .list_unfinished_runs()
            .iter()
            .map(|run| run.id.clone())
            .collect::<Vec<_>>()
        {
            self.checker.on_stop(&id, FailureCode::Reset);
        }
        self.check_runs(&[]);
    }

    pub fn answer_approval(&mut self) {
        let open_approvals = self.list_unfinished_runs().into_iter().flat_map(|run| {
            let waiting_nodes = run
                .nodes
                .iter()
                .filter(|node| node.status() == NodeStatus::AwaitingAnswer);
            waiting_nodes.map(|node| (run.id.clone(), node.id.clone(), node.attempts))
        });
        let open_approvals: Vec<_> = open_approvals.collect();
        let Some((run, node, attempt)) = self.rng.choice(open_approvals) else {
            return;
        };
        let ports = self.checker.graph.get_node(&node).outputs.iter();
        let mut outputs = ports
            .map(|port| generate_output(&mut self.rng, &port.name))
            .collect::<OutputValues>();
        let is_failed = self.rng.u8(..8) == 0;
        let build_request = |outputs: &OutputValues| v1::AnswerStepRequest {
            run: run.clone(),
            node: node.clone(),
            attempt,
            outputs: outputs.clone(),
            failed: is_failed,
            ..v1::AnswerStepRequest::default()
        };
        if !is_failed && run_model::is_unhandled_verdict(&self.checker.graph, &node, &outputs) {
            assert!(!self.try_answer(build_request(&outputs)));
            // `no` is a choice only where the conditions name a single value.
            let conditions = self
                .checker
                .graph
                .get_outgoing_edges(&node)
                .flat_map(|edge| &edge.when);
            let condition_values: BTreeSet<_> = conditions.map(|when| &when.eq).collect();
            let verdict = if condition_values.len() == 1 {
                "no"
            } else {
                VERDICTS[0]
            };
            outputs.insert(VERDICT.into(), format!("{verdict}\n{}", outputs[VERDICT]));
        }
        if !is_failed && run_model::is_ambiguous_decision(&self.checker.graph, &node, &outputs) {
            assert!(!self.try_answer(build_request(&outputs)));
            outputs.insert(
                VERDICT.into(),
                outputs[VERDICT].replace(VERDICTS[1], VERDICTS[0]),
            );
        }
        assert!(self.try_answer(build_request(&outputs)));
        let step_result = if is_failed {
            StepResult::Failure
        } else {
            StepResult::Outputs(outputs)
        };
        self.checker
            .on_reply(&run, &node, attempt, Some(step_result));
        self.checker.coverage.record_event("approval");
        self.check_runs(&[]);
    }

    fn try_answer(&mut self, request: v1::AnswerStepRequest) -> bool {
        self.log_trace(|| format!("{request:?}"));
        let answer = Answer::parse(request, None).unwrap();
        let result = self
            .store
            .write(|engine, cx| engine.answer_step(cx, &answer));
        result.is_ok()
    }

    fn pick_run(&mut self, action: &str, is_eligible: impl Fn(&v1::Run) -> bool) -> Option<RunId> {
        let views = self.checker.runs.iter().map(|run| &run.view);
        let candidates: Vec<_> = views.filter(|run| is_eligible(run)).collect();
        let id = RunId::new(&self.rng.choice(candidates)?.id);
        self.log_trace(|| format!("{action} {id}"));
        self.checker.coverage.record_event(action);
        Some(id)
    }
}

fn is_active(run: &v1::Run) -> bool {
    run.status() == RunStatus::Running && !run.release_pending
}

/// Chooses a bot's result. It usually returns all outputs, but may omit one, fail, or end the run.
fn generate_result(rng: &mut Rng, step: &v1::Step) -> StepResult {
    let ports = &step.outputs;
    // A bot that omitted an output often omits it again in the repair attempt.
    let omission_odds = if step.text.contains("cannot be used") {
        2
    } else {
        14
    };
    match rng.u8(..100) {
        0..2 => StepResult::EarlyEnd,
        2..12 => StepResult::Failure,
        _ => {
            let mut outputs = ports
                .iter()
                .map(|port| generate_output(rng, port))
                .collect::<OutputValues>();
            outputs.retain(|_, _| rng.u8(..omission_odds) > 0);
            StepResult::Outputs(outputs)
        }
    }
}

fn generate_output(rng: &mut Rng, port: &str) -> (String, String) {
    let unique_word = format!("{:016x}", rng.u64(..));
    let value = match port {
        VERDICT if rng.u8(..16) == 0 => format!("{REJECTION}\n{unique_word}"),
        VERDICT => format!("{}\n{unique_word}", VERDICTS[rng.usize(..VERDICTS.len())]),
        _ => {
            let mut paragraphs = vec![unique_word.clone()];
            for _ in 0..rng.u8(..3) {
                paragraphs
                    .push(PARAGRAPHS[rng.usize(..PARAGRAPHS.len())].replace('#', &unique_word));
            }
            paragraphs.join("\n\n")
        }
    };
    (port.into(), value)
}

fn format_reply(rng: &mut Rng, step_result: &StepResult) -> v1::StepReply {
    match step_result {
        StepResult::EarlyEnd => build_reply("EARLY-END needs-human"),
        StepResult::Failure if rng.bool() => build_reply("The model call failed."),
        StepResult::Failure => build_failed_reply("It broke."),
        StepResult::Outputs(outputs) if rng.bool() => v1::StepReply {
            outputs: outputs.clone(),
            ..v1::StepReply::default()
        },
        StepResult::Outputs(outputs) => {
            let formatted_outputs = outputs
                .iter()
                .map(|(name, value)| format_output(rng, name, value));
            build_reply(&formatted_outputs.collect::<String>())
        }
    }
}

/// Formats an output as the manual specifies: in a longer fence, which is optional for plain text.
fn format_output(rng: &mut Rng, name: &str, value: &str) -> String {
    let needs_fence = PARAGRAPHS[PLAIN_PARAGRAPH_COUNT..].iter().any(|paragraph| {
        let paragraph_prefix = paragraph.split('#').next().unwrap();
        value.contains(paragraph_prefix)
    });
    if needs_fence || rng.u8(..4) == 0 {
        format!("OUTPUT {name}:\n`````\n{value}\n`````\n\n")
    } else {
        format!("OUTPUT {name}: {value}\n\n")
    }
}
