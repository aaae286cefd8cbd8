//! Scheduled runs. The fake clock starts on Friday 2027-01-15 at 08:00 UTC.

use std::time::Duration;

use copse_core::Timestamp;

use super::prelude::*;
use crate::{
    engine::{ClearMode, Editor, ResolvedBots, SaveCommand},
    graph::{self, Graph, Recurrence},
};

const HOUR: Duration = Duration::from_hours(1);

fn build_schedule(cron: &str, time_zone: &str) -> v1::Schedule {
    v1::Schedule {
        cron: cron.into(),
        time_zone: time_zone.into(),
        task: Some(v1::Task {
            title: "Audit".into(),
            ..v1::Task::default()
        }),
        ..v1::Schedule::default()
    }
}

fn build_workflow(cron: &str) -> WorkflowBuilder {
    let schedule = build_schedule(cron, "Europe/Paris");
    WorkflowBuilder::new("ask")
        .with_approval("ask")
        .modify_workflow(|workflow| workflow.schedule = Some(schedule))
}

impl EngineFixture {
    fn get_scheduled_workflow(&self) -> v1::Workflow {
        let engine = self.store.state();
        engine.with_trigger_status(engine.get_workflow("flow").unwrap().definition.clone())
    }

    fn format_next_run(&self) -> String {
        let schedule = self.get_scheduled_workflow().schedule.unwrap();
        let next_run_at = schedule.next_run_at.unwrap().into();
        Recurrence::parse(&schedule)
            .unwrap()
            .format_time(next_run_at)
            .unwrap()
    }

    pub fn count_unfinished_runs(&self) -> usize {
        self.store.state().runs().len()
    }
}

/// Returns the first `count` times of `cron` in Paris after `start`, without the date.
fn list_times(cron: &str, start: &str, count: usize) -> String {
    let recurrence = Recurrence::parse(&build_schedule(cron, "Europe/Paris")).unwrap();
    let start = Timestamp::from(start.parse::<prost_types::Timestamp>().unwrap());
    let times = std::iter::successors(Some(start), |&time| recurrence.find_next_time(time));
    let times = times
        .skip(1)
        .take(count)
        .map(|time| recurrence.format_time(time).unwrap());
    times
        .map(|text| text[..4].to_owned() + &text[15..])
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn a_schedule_starts_one_run_at_its_local_time() {
    let mut fixture = EngineFixture::with_workflow(build_workflow("0 10 * * FRI"));
    assert_eq!(fixture.format_next_run(), "Fri 2027-01-15 10:00 CET");
    fixture.advance_time(HOUR - SECOND);
    assert_eq!(fixture.count_unfinished_runs(), 0);
    fixture.advance_time(SECOND);
    fixture.restart_service(SECOND);
    assert_eq!(fixture.count_unfinished_runs(), 1);
    assert_eq!(fixture.format_next_run(), "Fri 2027-01-22 10:00 CET");
    let task = &fixture.store.state().runs().values().next().unwrap().task;
    assert_eq!(task.title, "Audit");
    assert_eq!(task.id, Some("schedule:flow".into()));
}

#[test]
fn a_time_is_skipped_while_the_previous_run_is_unfinished() {
    let mut fixture = EngineFixture::with_workflow(build_workflow("@hourly"));
    fixture.advance_time(3 * HOUR);
    assert_eq!(fixture.count_unfinished_runs(), 1);
    assert_eq!(
        fixture
            .get_scheduled_workflow()
            .schedule
            .unwrap()
            .skipped_count,
        2
    );
    fixture.clear_lane("flow", ClearMode::Reset);
    fixture.advance_time(HOUR);
    assert_eq!(fixture.count_unfinished_runs(), 1);
    assert_eq!(
        fixture
            .get_scheduled_workflow()
            .schedule
            .unwrap()
            .skipped_count,
        0
    );
}

#[test]
fn the_times_of_an_outage_start_one_run() {
    let mut fixture = EngineFixture::with_workflow(build_workflow("0 * * * *"));
    fixture.restart_service(DAY + 30 * MINUTE);
    fixture.advance_time(SECOND);
    assert_eq!(fixture.count_unfinished_runs(), 1);
    assert_eq!(
        fixture
            .get_scheduled_workflow()
            .schedule
            .unwrap()
            .skipped_count,
        0
    );
    assert_eq!(fixture.format_next_run(), "Sat 2027-01-16 10:00 CET");
}

#[test]
fn a_fixed_time_runs_once_on_a_daylight_saving_day_and_a_wildcard_follows_the_clock() {
    let (spring, autumn) = ("2027-03-27T23:45:00Z", "2027-10-30T23:45:00Z");
    assert_eq!(
        list_times("30 2 * * *", spring, 2),
        "Sun 03:00 CEST, Mon 02:30 CEST"
    );
    assert_eq!(
        list_times("0 2,3 * * *", spring, 2),
        "Sun 03:00 CEST, Mon 02:00 CEST"
    );
    assert_eq!(
        list_times("30 * * * *", spring, 2),
        "Sun 01:30 CET, Sun 03:30 CEST"
    );
    assert_eq!(
        list_times("30 2 * * *", autumn, 2),
        "Sun 02:30 CEST, Mon 02:30 CET"
    );
    assert_eq!(
        list_times("30 2,3 * * *", autumn, 2),
        "Sun 02:30 CEST, Sun 03:30 CET"
    );
    assert_eq!(
        list_times("30 * * * *", autumn, 3),
        "Sun 02:30 CEST, Sun 02:30 CET, Sun 03:30 CET"
    );
}

#[test]
fn a_save_ignores_the_status_and_follows_only_a_changed_schedule() {
    let mut fixture = EngineFixture::with_workflow(build_workflow("0 10 * * FRI"));
    fixture.advance_time(HOUR);
    let workflow = fixture.get_scheduled_workflow();
    assert_eq!(
        graph::strip_defaults(workflow.clone()).schedule,
        build_workflow("0 10 * * FRI").0.schedule
    );
    assert_eq!(
        fixture
            .save_workflow(WorkflowBuilder(workflow))
            .unwrap()
            .version,
        1
    );
    fixture.save_workflow(build_workflow("0 11 * * *")).unwrap();
    assert_eq!(fixture.format_next_run(), "Fri 2027-01-15 11:00 CET");
    fixture.clear_lane("flow", ClearMode::Delete);
    assert_eq!(fixture.store.get_next_deadline(), None);

    fixture.save_workflow(build_workflow("* * * * *")).unwrap();
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    assert_eq!(fixture.store.get_next_deadline(), None);
}

#[test]
fn an_invalid_schedule_is_rejected_at_save() {
    let task_with_param = v1::Task {
        title: "Audit".into(),
        params: [("repo".into(), "app".into())].into(),
        ..v1::Task::default()
    };
    for (schedule, expected) in [
        (build_schedule("0 9 * * ? *", ""), "it has 6 fields"),
        (build_schedule("0 25 * * *", ""), "schedule.cron"),
        (build_schedule("@reboot", ""), "schedule.cron"),
        (build_schedule("0 0 30 2 *", ""), "matches no date"),
        (
            build_schedule("0 9 * * *", "Paris"),
            "is not an IANA time zone",
        ),
        (
            v1::Schedule {
                task: None,
                ..build_schedule("@daily", "")
            },
            "schedule.task: needs a title",
        ),
        (
            v1::Schedule {
                task: Some(task_with_param),
                ..build_schedule("@daily", "")
            },
            "\"repo\"",
        ),
    ] {
        let builder = WorkflowBuilder::new("a")
            .modify_workflow(|workflow| workflow.schedule = Some(schedule));
        let message = graph::validate_workflow(builder.0).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
    let param = v1::Param {
        name: "repo".into(),
        required: true,
        ..Default::default()
    };
    let builder = build_workflow("@daily").modify_workflow(|workflow| workflow.params.push(param));
    assert!(
        graph::validate_workflow(builder.0)
            .unwrap_err()
            .message
            .contains("\"repo\"")
    );
}

#[test]
fn only_the_owner_schedules_and_the_authors_still_limit_the_runs() {
    let mut fixture = EngineFixture::new();
    let plain_workflow = WorkflowBuilder::new("a").0;
    let scheduled_workflow = v1::Workflow {
        schedule: Some(build_schedule("@hourly", "")),
        ..plain_workflow.clone()
    };
    let bot = Editor::Bot("writer".into());
    for (workflow, editor, is_allowed) in [
        (&scheduled_workflow, &bot, false),
        (&scheduled_workflow, &Editor::Host, false),
        (&plain_workflow, &bot, true),
        (&scheduled_workflow, &Editor::Owner, true),
        (&plain_workflow, &bot, false),
    ] {
        let command = SaveCommand {
            workflow: graph::validate_workflow(workflow.clone()).unwrap(),
            expected_version: None,
            take_over: false,
            editor: editor.clone(),
            bots: ResolvedBots::default(),
        };
        let result = fixture.apply_command(|engine, cx| engine.submit_workflow(cx, &command));
        assert_eq!(
            result.err().map(|error| error.reason),
            (!is_allowed).then_some(ErrorReason::NotPermitted)
        );
    }
    fixture.advance_time(HOUR);
    assert_eq!(
        fixture.tree.leases.values().next().unwrap().capped_by,
        ["writer"]
    );
}

#[test]
fn no_built_in_workflow_appears_to_be_scheduled() {
    for mut workflow in graph::template_definitions() {
        assert_eq!(
            (&workflow.schedule, workflow.schedule_label.as_str()),
            (&None, "")
        );
        if workflow.id == "weekly" {
            workflow.schedule_label = "Friday 17:00".into();
            assert_eq!(Graph::compile(workflow).definition.schedule_label, "");
        }
    }
}
