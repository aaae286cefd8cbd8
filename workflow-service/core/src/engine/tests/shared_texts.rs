//! Long substrings of step texts are deduplicated per run.

use std::time::Duration;

use super::prelude::*;

#[test]
fn parallel_steps_share_a_long_brief_until_the_run_ends() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a, b, c"));
    let brief = "A long brief. ".repeat(1000);
    let task = v1::Task {
        brief: brief.clone(),
        ..v1::Task::default()
    };
    let run_id = fixture.start_task("flow", task).unwrap().run.unwrap().id;
    let run_id = run_id.as_str().into();
    fixture.select_run(&run_id);
    let count_passages = |fixture: &mut EngineFixture| {
        fixture.apply_infallible_command(|engine, _| engine.shared_texts().count(&run_id))
    };
    for node in ["a", "b", "c"] {
        assert!(fixture.take_step(node).text.contains(brief.trim()));
    }
    fixture.restart_service(Duration::ZERO);
    assert_eq!(count_passages(&mut fixture), 1);

    fixture.complete_steps("a b c");
    assert_eq!(count_passages(&mut fixture), 0);
    let attempts = fixture.list_attempts();
    assert_eq!(attempts.len(), 3);
    assert!(attempts.iter().all(|attempt| attempt.text.len() < 1000));
}
