//! A save of a workflow with many large runs migrates them over several commits.

use super::prelude::*;
use crate::{
    engine::{ClearMode, workflows::migration::MIGRATION_BUDGET},
    graph,
    ids::RunId,
};

const NODE_COUNT: usize = 256;
const RUN_COUNT: usize = 12;

/// Builds a chain of nodes that starts with an approval, so that its runs need no slot.
fn build_chain(prompt: &str) -> WorkflowBuilder {
    let ids: Vec<_> = (0..NODE_COUNT).map(|index| format!("n{index}")).collect();
    let builder = WorkflowBuilder::new(&ids.join(">")).with_approval("n0");
    builder.modify_node("n1", |node| node.prompt = prompt.into())
}

/// Saves version 2, and commits nothing after that.
fn start_migration() -> (EngineFixture, Vec<RunId>) {
    let mut fixture = EngineFixture::with_workflow(build_chain("old"));
    let runs = (0..RUN_COUNT)
        .map(|index| fixture.start_run(&index.to_string()))
        .collect();
    let workflow = graph::validate_workflow(build_chain("new").0).unwrap();
    fixture
        .store
        .write(|engine, cx| engine.save_workflow(cx, &workflow, None))
        .unwrap();
    (fixture, runs)
}

fn count_migrated_runs(fixture: &EngineFixture, runs: &[RunId]) -> usize {
    let views = runs
        .iter()
        .filter_map(|run| fixture.store.state().build_run_view(run));
    views.filter(|run| run.workflow_version == 2).count()
}

#[test]
fn one_commit_migrates_a_bounded_number_of_runs_and_a_restart_migrates_the_rest() {
    let (mut fixture, runs) = start_migration();
    let expected_count = MIGRATION_BUDGET.div_ceil(2 * NODE_COUNT - 1);
    assert!(expected_count < RUN_COUNT);
    assert_eq!(count_migrated_runs(&fixture, &runs), expected_count);
    assert!(fixture.store.state().is_migrating("flow"));
    assert_eq!(fixture.store.state(), &fixture.store.load_state());
    let next_workflow = graph::validate_workflow(build_chain("newer").0).unwrap();
    let engine = fixture.store.state().clone();
    let result = fixture
        .store
        .write(|_, cx| engine.clone().save_workflow(cx, &next_workflow, None));
    assert_eq!(result.unwrap_err().reason, ErrorReason::Overloaded);

    fixture.restart_service(MINUTE);
    fixture.advance_time(SECOND);
    assert!(!fixture.store.state().is_migrating("flow"));
    assert_eq!(count_migrated_runs(&fixture, &runs), RUN_COUNT);
    for run in &runs {
        assert_eq!(
            fixture.select_run(run).get_node("n0").attempts,
            2,
            "each run is asked again once"
        );
    }
    fixture.answer_approval("n0", "", "yes").unwrap();
    assert_eq!(fixture.take_step("n1").bot.unwrap().prompt, "new");
}

#[test]
fn deleting_the_workflow_leaves_no_migration() {
    let (mut fixture, runs) = start_migration();
    fixture.clear_lane("flow", ClearMode::Delete);
    fixture.advance_time(SECOND);
    assert_eq!(
        fixture.select_run(&runs[RUN_COUNT - 1]).get_failure_code(),
        FailureCode::Deleted
    );
    fixture.run_purges();
    assert_eq!(fixture.store.iter_resident_keys().count(), 0);
}
