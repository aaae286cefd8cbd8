//! The hosts, and the bots that they run.

use std::time::Duration;

use copse_core::Identity;
use copse_proto::v1::{self, ErrorReason, ReportStatus, step_report::Report as Kind};
use fastrand::Rng;

use super::{generator::LABEL, runner::Simulation};
use crate::engine::{
    Report, Task, Token,
    tests::{
        fixture::{SECOND, build_failed_reply, build_poll, build_reply, build_report, build_task},
        fixture_delegation::build_target,
    },
};

/// The host that has [`LABEL`], and allows commands.
pub const CAPABLE_HOST: &str = "capable";
pub const HOSTS: [&str; 2] = ["plain", CAPABLE_HOST];
/// Each bot is the parent of the next. The chain is longer than the depth limit.
pub const BOT_CHAIN: [&str; 11] = [
    "chief", "lead", "dev", "b3", "b4", "b5", "b6", "b7", "b8", "b9", "b10",
];
/// A bot that never delegates.
pub const LEAF_BOT_ID: &str = "leaf";
/// The run count of a seed at which bots stop delegating, which bounds its duration.
const MAX_RUN_COUNT: usize = 40;

#[derive(Clone, Copy)]
pub enum DelegationMode {
    Random,
    /// Each bot delegates in every turn, until the turn limit rejects it.
    EveryTurn,
    /// Each bot delegates in its first turn, until the depth limit rejects it.
    EveryLevel,
}

impl DelegationMode {
    pub fn generate(rng: &mut Rng) -> Self {
        match rng.u8(..6) {
            0 => Self::EveryTurn,
            1 => Self::EveryLevel,
            _ => Self::Random,
        }
    }
}

pub struct Job {
    host: &'static str,
    step: v1::Step,
    /// The usage of the attempt so far, in both tokens and micros.
    cost: u64,
    remaining_delegation_count: u8,
}

impl Simulation {
    pub fn poll_steps(&mut self, host: &'static str) {
        if let Some(poll) = self.build_poll(host) {
            let request = v1::ReportRequest {
                poll: Some(poll),
                ..Default::default()
            };
            self.send_request(host, request, |_, _| {});
        }
    }

    /// Returns a poll for the free capacity of `host`, if it has any.
    fn build_poll(&mut self, host: &str) -> Option<v1::PollRequest> {
        let job_count = self.jobs.iter().filter(|job| job.host == host).count();
        let is_capable = host == CAPABLE_HOST;
        (job_count < self.host_capacity).then(|| v1::PollRequest {
            max_steps: (self.host_capacity - job_count) as u32,
            allow_commands: is_capable,
            labels: is_capable.then(|| LABEL.into()).into_iter().collect(),
            ..build_poll(host)
        })
    }

    /// Sends `request`, and passes the status of its report, if any, to `record_status`. The steps
    /// in the response are checked before any timer fires.
    fn send_request(
        &mut self,
        host: &'static str,
        mut request: v1::ReportRequest,
        record_status: impl FnOnce(&mut Self, ReportStatus),
    ) {
        request.host_id = host.into();
        let (report, revision) = (Report::parse(request).unwrap(), self.store.revision());
        let response = self
            .store
            .write(|engine, cx| engine.handle_report(cx, &report))
            .unwrap();
        if let Some(outcome) = response.outcomes.first() {
            record_status(self, outcome.status());
        }
        let steps = response.poll.unwrap_or_default().steps;
        if !steps.is_empty() {
            self.check_runs();
        }
        for step in steps {
            self.checker.check_delivery(host, &step);
            let remaining_delegation_count = self.choose_delegation_count(&step);
            self.jobs.push(Job {
                host,
                step,
                cost: 0,
                remaining_delegation_count,
            });
        }
        if self.store.revision() != revision {
            self.advance_time(Duration::ZERO);
        }
    }

    fn choose_delegation_count(&mut self, step: &v1::Step) -> u8 {
        if step.turn == 0 || get_bot_id(step) == LEAF_BOT_ID {
            return 0;
        }
        match self.delegation_mode {
            DelegationMode::EveryTurn => 1,
            _ if self.checker.runs.len() > MAX_RUN_COUNT => 0,
            DelegationMode::EveryLevel => u8::from(step.turn == 1),
            DelegationMode::Random => self.rng.choice([0, 0, 0, 1, 2]).unwrap(),
        }
    }

    /// Performs the next action of a random job.
    pub fn advance_job(&mut self) {
        let mut job = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
        if job.remaining_delegation_count > 0 {
            job.remaining_delegation_count -= 1;
            self.delegate_task(&job.step);
            return self.jobs.push(job);
        }
        job.cost += 1;
        let usage = Some(v1::Usage {
            output_tokens: job.cost,
            cost_micros: job.cost,
            ..Default::default()
        });
        let value = self.generate_value();
        let (kind, is_valid) = match self.rng.u8(..30) {
            0..3 => {
                let progress = v1::StepProgress {
                    usage,
                    ..Default::default()
                };
                let (host, request) = (job.host, build_report(&job.step, Kind::Progress(progress)));
                self.checker.record_cost(&job.step, job.cost);
                self.jobs.push(job);
                return self.send_request(host, request, |_, _| {});
            }
            3 | 4 => {
                let retry_later = v1::StepRetryLater {
                    delay: (2 * SECOND).try_into().ok(),
                    reason: "rate limit".into(),
                    usage,
                };
                (Kind::RetryLater(retry_later), false)
            }
            5..8 => {
                let reply = build_failed_reply("broken");
                (Kind::Reply(v1::StepReply { usage, ..reply }), false)
            }
            choice => {
                let is_valid = choice > 13 || job.step.outputs.len() == 1;
                let reply = build_output_reply(&job.step, &value, is_valid);
                (Kind::Reply(v1::StepReply { usage, ..reply }), is_valid)
            }
        };
        self.checker.record_cost(&job.step, job.cost);
        self.send_final_report(&job, &kind, is_valid.then_some(value));
    }

    /// Reports `kind`, sometimes with a poll, and sometimes twice. `value` is that of a valid reply.
    fn send_final_report(&mut self, job: &Job, kind: &Kind, value: Option<String>) {
        let mut request = build_report(&job.step, kind.clone());
        if self.rng.bool() {
            request.poll = self.build_poll(job.host);
        }
        self.send_request(job.host, request, |simulation, status| {
            let checker = &mut simulation.checker;
            checker.check_report(&job.step, kind, value, status);
        });
        if self.rng.u8(..8) == 0 {
            let request = build_report(&job.step, kind.clone());
            self.send_request(job.host, request, |simulation, status| {
                assert_ne!(status, ReportStatus::Recorded, "{}", job.step.token);
                simulation.checker.coverage.record_event("repeated report");
            });
        }
    }

    fn delegate_task(&mut self, step: &v1::Step) {
        let bot_id = get_bot_id(step);
        let mut later_bots = BOT_CHAIN.into_iter().skip_while(|id| *id != bot_id);
        let target = build_target(match self.delegation_mode {
            DelegationMode::EveryTurn => LEAF_BOT_ID,
            _ => later_bots.nth(1).unwrap_or(LEAF_BOT_ID),
        });
        // With few titles, a later attempt often repeats a request.
        let title = format!("part {}", self.rng.u8(..3));
        let task = Task::parse(Some(&build_task(&title))).unwrap();
        let (token, caller) = (Token::parse(&step.token), Identity::new(bot_id, "1"));
        let result = self.store.write(|engine, cx| {
            engine.delegate_task(cx, &target, &task, caller.clone(), token.as_ref())
        });
        let event = match result {
            Ok((_, true)) => "repeated delegation",
            Ok((run, false)) => {
                self.checker.record_delegation(step, run.id);
                "delegation"
            }
            Err(error) => match error.reason {
                ErrorReason::LimitReached if step.turn == 8 => "delegation in the last turn",
                ErrorReason::LimitReached => "delegation past the depth limit",
                ErrorReason::WrongRunState => "delegation after the turn",
                _ => panic!("{error:?}"),
            },
        };
        self.checker.log_trace(|| format!("{event} {}", step.token));
        self.checker.coverage.record_event(event);
        self.advance_time(Duration::ZERO);
    }
}

fn get_bot_id(step: &v1::Step) -> &str {
    step.bot.as_ref().map_or("", |bot| &bot.id)
}

/// Builds a reply with `value`. Unless `is_valid`, it violates the step's `choices` or `schema`.
fn build_output_reply(step: &v1::Step, value: &str, is_valid: bool) -> v1::StepReply {
    if step.workflow_id == "@delegation" {
        return build_reply(value);
    }
    let get_value = |name: &str| match name {
        "color" | "count" if !is_valid => "purple",
        "color" => "red",
        "count" => "7",
        _ => value,
    };
    let names = step.outputs.iter();
    v1::StepReply {
        outputs: names
            .map(|name| (name.clone(), get_value(name).into()))
            .collect(),
        ..Default::default()
    }
}
