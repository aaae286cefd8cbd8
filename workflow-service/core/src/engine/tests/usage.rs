//! Usage accrues during an attempt, and counts once however the attempt ends.

use copse_core::telemetry::{AttributeValue, SpanKind};
use copse_proto::v1::run_change::Change;

use super::prelude::*;

/// Returns a usage whose counts are all proportional to `cost_micros`.
pub fn build_usage(cost_micros: u64) -> Option<v1::Usage> {
    Some(v1::Usage {
        input_tokens: 9 * cost_micros,
        output_tokens: cost_micros,
        cost_micros,
        cached_input_tokens: 2 * cost_micros,
    })
}

pub fn build_usage_reply(cost_micros: u64) -> v1::StepReply {
    v1::StepReply {
        usage: build_usage(cost_micros),
        ..build_reply("ok")
    }
}

impl EngineFixture {
    pub fn report_usage(&mut self, step: &v1::Step, cost_micros: u64) -> ReportStatus {
        let progress = v1::StepProgress {
            usage: build_usage(cost_micros),
            ..Default::default()
        };
        self.report_step(step, Kind::Progress(progress))
    }
}

#[test]
fn watchers_see_each_increase_and_a_repeated_total_adds_nothing() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    let step = fixture.take_step("a");
    for cost_micros in [3, 3, 5, 4] {
        assert_eq!(
            fixture.report_usage(&step, cost_micros),
            ReportStatus::Recorded
        );
        fixture.restart_service(SECOND);
    }
    assert_eq!(fixture.get_run().usage, build_usage(5));
    fixture.report_step(&step, Kind::Reply(build_usage_reply(7)));
    fixture.report_step(&step, Kind::Reply(build_usage_reply(7)));

    let events = fixture.store.take_events().into_iter();
    let watched_costs: Vec<_> = events
        .filter_map(|event| match event.change {
            Some(Change::Usage(usage)) => Some(usage.cost_micros),
            _ => None,
        })
        .collect();
    assert_eq!(watched_costs, [3, 5, 7]);
    assert_eq!(fixture.list_attempts()[0].usage, build_usage(7));
}

#[test]
fn a_deferred_attempt_and_its_successor_have_separate_totals() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.report_usage(&step, 2);
    let retry_later = Kind::RetryLater(v1::StepRetryLater {
        usage: build_usage(3),
        ..Default::default()
    });
    assert_eq!(
        fixture.report_step(&step, retry_later.clone()),
        ReportStatus::Recorded
    );
    assert_eq!(
        fixture.report_step(&step, retry_later),
        ReportStatus::Repeated
    );
    fixture.advance_time(2 * MINUTE);
    fixture.send_reply("a", build_usage_reply(1));

    let attempts = fixture.list_attempts().into_iter();
    let totals: Vec<_> = attempts
        .map(|attempt| (attempt.attempt, attempt.usage))
        .collect();
    assert_eq!(totals, [(1, build_usage(3)), (1, build_usage(1))]);
    assert_eq!(fixture.get_run().usage, build_usage(4));
}

#[test]
fn a_late_report_updates_every_copy_of_a_releasing_or_finished_run() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.report_usage(&step, 1);
    fixture.stop_tree();
    fixture.stop_run();
    assert_eq!(fixture.report_usage(&step, 2), ReportStatus::Withdrawn);
    assert!(fixture.get_run().release_pending);
    assert_eq!(fixture.get_run().usage, build_usage(2));

    fixture.start_tree();
    fixture.report_step(&step, Kind::Reply(build_usage_reply(6)));
    assert_eq!(fixture.get_run().usage, build_usage(6));
    assert_eq!(fixture.list_history()[0].usage, build_usage(6));
    assert_eq!(fixture.list_attempts()[0].usage, build_usage(6));

    fixture.advance_time(31 * DAY);
    assert_eq!(fixture.report_usage(&step, 9), ReportStatus::UnknownToken);
    let keys = fixture.store.list_archive_keys();
    assert!(
        keys.iter().all(|key| !key.as_str().starts_with("run/")),
        "{keys:?}"
    );
}

#[test]
fn random_reports_sum_to_the_highest_total_of_each_attempt() {
    let builder = WorkflowBuilder::new("a>b, c")
        .with_fail_once("a")
        .with_on_fail("b>a", 2);
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = EngineFixture::with_workflow(builder.clone());
        fixture.store.enable_tracing();
        fixture.start_run("task");
        let mut totals = Vec::new();
        for _ in 0..25 {
            fixture.take_steps();
            totals.resize(fixture.steps.len(), 0);
            let (index, cost_micros) = (rng.usize(..totals.len()), rng.u64(1..100));
            let step = fixture.steps[index].clone();
            totals[index] = cost_micros.max(totals[index]);
            let reply = v1::StepReply {
                failed: Some(rng.bool()),
                ..build_usage_reply(cost_micros)
            };
            match rng.u8(..3) {
                0 => fixture.report_step(&step, Kind::Reply(reply)),
                _ => fixture.report_usage(&step, cost_micros),
            };
            match rng.u8(..30) {
                0 => fixture.disconnect_host(HOST),
                1 => fixture.advance_time(46 * MINUTE),
                _ => {}
            }
            assert_eq!(
                fixture.get_run().usage,
                build_usage(totals.iter().sum()),
                "seed {seed}"
            );
        }
        fixture.stop_run();
        let expected: u64 = totals.iter().sum();
        let attempts = fixture.list_attempts().into_iter();
        let costs = attempts.map(|attempt| attempt.usage.unwrap_or_default().cost_micros);
        assert_eq!(costs.sum::<u64>(), expected, "seed {seed}");
        let spans = fixture
            .store
            .spans()
            .iter()
            .filter(|span| span.kind == SpanKind::Llm);
        let cached_counts = spans.map(|span| {
            match span.get_attribute("llm.token_count.prompt_details.cache_read") {
                Some(AttributeValue::Integer(count)) => *count as u64,
                value => panic!("seed {seed}: the cached token count is {value:?}"),
            }
        });
        assert_eq!(cached_counts.sum::<u64>(), 2 * expected, "seed {seed}");
        let mut keys = fixture.store.iter_resident_keys().map(|key| key.as_str());
        assert!(!keys.any(|key| key.starts_with("usage/") || key.starts_with("progress/")));
    }
}
