//! Checks the clients' `History` against each guarantee in `docs/guarantees.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use copse_proto::v1::{
    FailureCode, ReportStatus, Run, RunStatus, SendReason, run_change::Change, tree_event,
};

use super::{
    history::{Commit, History, Placement, Step, WorkKind},
    load::{FAN_OUT_WORKFLOW_ID, MAX_CHANNELS, MAX_CHILDREN, MAX_CONCURRENT, NODE_IDS},
};

const MAX_RECOVERY_TIME: Duration = Duration::from_secs(15);

pub fn check_history(history: &History) {
    check_acknowledged_writes_persist(history);
    check_one_result_per_step(history);
    check_one_result_per_item(history);
    check_caps_and_budgets(history);
    check_no_stale_verdicts(history);
    check_no_leaked_leases(history);
    check_exactly_once_watch_delivery(history);
    check_run_outcomes(history);
    check_recovery_times(history);
}

fn check_recovery_times(history: &History) {
    for (fault, duration) in &history.recoveries {
        assert!(
            *duration <= MAX_RECOVERY_TIME,
            "recovery from {fault:?} took {duration:?}, expected at most {MAX_RECOVERY_TIME:?}"
        );
    }
}

fn check_acknowledged_writes_persist(history: &History) {
    let bots = history.final_state.bots.iter();
    let parents: BTreeMap<_, _> = bots.map(|bot| (&bot.id, &bot.parent_id)).collect();
    for placement in iter_created_bots(history).chain(history.moves.last()) {
        assert_eq!(
            parents.get(&placement.bot),
            Some(&&placement.parent),
            "{placement:?}"
        );
    }

    let races = history.spawn_races.iter();
    assert_same_items(
        "channels",
        races.flat_map(|race| race.winners.iter().chain([&race.parent])),
        history
            .final_state
            .channels
            .iter()
            .map(|channel| &channel.id),
    );

    // The versions must be consecutive: the next save would reuse a lost save's version, and a save
    // applied twice would skip a version.
    let last_version = history.final_state.saved_workflow.version;
    assert_same_items(
        "workflow versions",
        history.saved_versions.iter().copied(),
        1..=last_version,
    );

    // A `StartRun` that was applied twice would create a run that no client waited for.
    fn get_id_and_status(run: &Run) -> (&str, i32) {
        (&run.id, run.status)
    }
    assert_same_items(
        "runs",
        history.iter_started_runs().map(get_id_and_status),
        history.final_state.runs.iter().map(get_id_and_status),
    );
}

fn check_one_result_per_step(history: &History) {
    let mut results = BTreeMap::new();
    for step in history.steps.iter().filter(|step| step.item.is_none()) {
        let previous_result = results.insert((&*step.run, &*step.node), get_accepted_replies(step));
        assert_eq!(previous_result, None, "a step was started twice: {step:?}");
    }
    let runs = history.final_state.runs.iter();
    for run in runs.filter(|run| run.workflow_id != FAN_OUT_WORKFLOW_ID) {
        for node in &run.nodes {
            let accepted_replies = results.remove(&(&*run.id, &*node.id)).unwrap_or_default();
            let stored_outputs: Vec<_> = node.outputs.values().collect();
            assert_eq!(
                accepted_replies, stored_outputs,
                "{} of {}",
                node.id, run.id
            );
            assert!(
                stored_outputs.len() == 1 || run.status() != RunStatus::Done,
                "{run:?}"
            );
        }
    }
    assert!(
        results.is_empty(),
        "these steps belong to no run: {results:?}"
    );
}

/// Checks that no item was started twice, and that each completed fan-out has the one accepted
/// reply for each of its items, in item order.
fn check_one_result_per_item(history: &History) {
    assert!(
        history.count_completed(WorkKind::FanOuts) > 0,
        "no fan-out completed"
    );
    let mut results = BTreeMap::new();
    for step in &history.steps {
        if let Some(item) = &step.item {
            let previous_result = results.insert(item, get_accepted_replies(step));
            assert_eq!(previous_result, None, "an item was started twice: {step:?}");
        }
    }
    for fan_out in &history.fan_outs {
        if fan_out.run.status() != RunStatus::Done {
            continue;
        }
        let stored_run = history
            .final_state
            .runs
            .iter()
            .find(|run| run.id == fan_out.run.id);
        let outputs: Vec<String> =
            serde_json::from_str(&stored_run.unwrap().outputs["result"]).unwrap();
        assert_eq!(outputs.len(), fan_out.items.len(), "{fan_out:?}");
        for (item, output) in fan_out.items.iter().zip(&outputs) {
            assert_eq!(
                results.get(item),
                Some(&vec![output]),
                "{item} of {fan_out:?}"
            );
        }
    }
}

fn check_caps_and_budgets(history: &History) {
    // The counts must be exact: too few `winners` would mean that a failed attempt consumed
    // capacity.
    for race in &history.bot_races {
        assert_eq!(race.winners.len(), MAX_CHILDREN as usize, "{race:?}");
    }
    for race in &history.spawn_races {
        assert_eq!(race.winners.len() + 1, MAX_CHANNELS as usize, "{race:?}");
    }

    let (mut running_run_ids, mut max_running_count) = (BTreeSet::new(), 0);
    for commit in &history.run_commits {
        for run in iter_runs(commit).filter(|run| run.workflow_id != FAN_OUT_WORKFLOW_ID) {
            match run.status() {
                RunStatus::Running => running_run_ids.insert(&run.id),
                _ => running_run_ids.remove(&run.id),
            };
        }
        max_running_count = max_running_count.max(running_run_ids.len());
    }
    assert_eq!(
        max_running_count, MAX_CONCURRENT as usize,
        "peak number of concurrent runs"
    );
}

fn check_no_stale_verdicts(history: &History) {
    for check in &history.checks {
        assert!(check.response.revision >= check.move_revision, "{check:?}");
        assert_eq!(check.response.verdict(), check.expected, "{check:?}");
    }
    for step in history
        .steps
        .iter()
        .filter(|step| !get_accepted_replies(step).is_empty())
    {
        assert_eq!(step.send_reason, SendReason::RunBot, "{step:?}");
    }
}

fn check_no_leaked_leases(history: &History) {
    assert_eq!(history.final_state.leases, []);
    assert_eq!(
        history.final_state.run_bots.len(),
        history.runs.len() * NODE_IDS.len()
    );
    for (bot, reason) in &history.final_state.run_bots {
        assert_eq!(*reason, SendReason::UnknownBot, "{bot}");
    }
}

fn check_exactly_once_watch_delivery(history: &History) {
    assert_revisions_increase(&history.tree_commits);
    assert_revisions_increase(&history.run_commits);
    assert_revisions_increase(&history.channel_commits);

    // A rejected `CreateChild` that still took effect would be an extra item in `placements`.
    let placements =
        iter_events(&history.tree_commits).filter_map(|(revision, event)| match &event.change {
            Some(tree_event::Change::Bot(bot)) if !bot.parent_id.is_empty() => Some(Placement {
                revision,
                bot: bot.id.clone(),
                parent: bot.parent_id.clone(),
            }),
            _ => None,
        });
    assert_same_items(
        "placements",
        iter_created_bots(history).chain(&history.moves).cloned(),
        placements,
    );

    let versions = iter_events(&history.run_commits).filter_map(|(_, event)| match event.change {
        Some(Change::WorkflowVersion(version)) => Some(version),
        _ => None,
    });
    assert_same_items(
        "watched versions",
        history.saved_versions.iter().copied(),
        versions,
    );

    let ended_runs = history
        .run_commits
        .iter()
        .flat_map(iter_runs)
        .filter(|run| run.ended_at.is_some() && run.parent_run_id.is_empty());
    assert_same_items(
        "ended runs",
        history.iter_started_runs().map(|run| &run.id),
        ended_runs.map(|run| &run.id),
    );

    let logged_events = history
        .final_state
        .channels
        .iter()
        .flat_map(|channel| (1..=channel.event_count).map(|number| (&channel.id, number)));
    // The last commit is only an end marker.
    let (_, commits) = history.channel_commits.split_last().unwrap();
    let watched_events = iter_events(commits).map(|(_, event)| (&event.channel, event.number));
    assert_same_items("channel events", logged_events, watched_events);
}

/// No host in this test fails a step, so a run may fail only with `DispatchFailed`, after three
/// consecutive lost offers.
fn check_run_outcomes(history: &History) {
    for run in &history.final_state.runs {
        match &run.failure {
            None => assert_eq!(run.status(), RunStatus::Done, "{run:?}"),
            Some(failure) => assert_eq!(failure.code(), FailureCode::DispatchFailed, "{run:?}"),
        }
    }
}

fn iter_created_bots(history: &History) -> impl Iterator<Item = &Placement> {
    history.bot_races.iter().flat_map(|race| &race.winners)
}

fn get_accepted_replies(step: &Step) -> Vec<&String> {
    let is_accepted = |status| matches!(status, ReportStatus::Recorded | ReportStatus::Repeated);
    let replies = step
        .replies
        .iter()
        .filter(|(_, status)| is_accepted(*status));
    replies.map(|(text, _)| text).collect()
}

fn iter_events<E>(commits: &[Commit<E>]) -> impl Iterator<Item = (u64, &E)> {
    commits
        .iter()
        .flat_map(|commit| commit.events.iter().map(|event| (commit.revision, event)))
}

fn iter_runs(commit: &Commit<copse_proto::v1::RunChange>) -> impl Iterator<Item = &Run> {
    commit
        .events
        .iter()
        .filter_map(|event| match &event.change {
            Some(Change::Run(run)) => Some(run),
            _ => None,
        })
}

fn assert_revisions_increase<E>(commits: &[Commit<E>]) {
    for pair in commits.windows(2) {
        let (previous_revision, next_revision) = (pair[0].revision, pair[1].revision);
        assert!(
            previous_revision < next_revision,
            "a watcher saw revision {next_revision} after {previous_revision}"
        );
    }
}

/// Asserts that `expected` and `actual` are equal as multisets, and not empty.
fn assert_same_items<T: Ord + std::fmt::Debug>(
    description: &str,
    expected: impl Iterator<Item = T>,
    actual: impl Iterator<Item = T>,
) {
    let mut count_differences = BTreeMap::new();
    for (item, count) in expected
        .map(|item| (item, -1))
        .chain(actual.map(|item| (item, 1)))
    {
        *count_differences.entry(item).or_insert(0) += count;
    }
    assert!(!count_differences.is_empty(), "there are no {description}");
    count_differences.retain(|_, count| *count != 0);
    assert!(
        count_differences.is_empty(),
        "{description} are missing (-) or unexpected (+): {count_differences:?}"
    );
}
