//! Generates workflows that call one another. The last node of each is its only final node, and
//! has the output [`OUTPUT`].

use copse_proto::v1;
use fastrand::Rng;
use serde_json::json;

use crate::{
    engine::tests::fixture::SECOND,
    graph::{self, test_builder::WorkflowBuilder},
};

/// Each of these workflows calls only later ones, and [`RECURSIVE_WORKFLOW_ID`].
pub const WORKFLOW_IDS: [&str; 3] = ["outer", "middle", "inner"];
pub const RECURSIVE_WORKFLOW_ID: &str = "recursive";
pub const ASSIGNEE_IDS: [&str; 2] = ["lead", "dev"];
pub const OUTPUT: &str = "out";
pub const SIGNAL: &str = "go";
pub const LABEL: &str = "gpu";

/// Returns a workflow that calls itself without end.
pub fn build_recursive_workflow() -> v1::Workflow {
    let builder = create_builder(RECURSIVE_WORKFLOW_ID, "z", 0)
        .with_max_concurrent(1)
        .with_call("z", RECURSIVE_WORKFLOW_ID)
        .with_output("z", OUTPUT);
    graph::validate_workflow(builder.0).unwrap()
}

/// Returns a random version of the workflow `WORKFLOW_IDS[level]`.
pub fn generate_workflow(rng: &mut Rng, level: usize) -> v1::Workflow {
    let paths = rng.choice(["z", "a>z", "a>z", "a>b>z", "a>z, b>z", "a>b>z, a>c>z"]);
    let mut builder = create_builder(WORKFLOW_IDS[level], paths.unwrap(), rng.usize(..4))
        .with_max_concurrent(rng.choice([1, 1, 2]).unwrap());
    builder.0.nodes.sort_by_key(|node| node.id.clone());
    let ids: Vec<_> = builder.0.nodes.iter().map(|node| node.id.clone()).collect();
    for id in &ids {
        builder = generate_node(rng, builder, id, level);
    }
    if rng.u8(..5) == 0 {
        builder.0.budget = Some(v1::Budget {
            max_cost_micros: Some(rng.u64(2..30)),
            max_tokens: None,
        });
    }
    let builder = match rng.u8(..10) {
        0 if ids.len() > 1 => builder.with_loop("z>a", 2),
        1 | 2 if ids.len() > 1 => builder.with_on_fail("z>a", 1),
        3 if ids.len() > 3 => builder.with_on_fail("b>a", 1),
        _ => builder,
    };
    graph::validate_workflow(builder.0).unwrap()
}

fn create_builder(id: &str, paths: &str, item_count: usize) -> WorkflowBuilder {
    let items: Vec<_> = (0..item_count).map(|index| format!("i{index}")).collect();
    WorkflowBuilder::new(paths)
        .with_id(id)
        .with_param("list", Some(&json!(items).to_string()))
        .with_param("item", Some("none"))
}

fn generate_node(
    rng: &mut Rng,
    builder: WorkflowBuilder,
    id: &str,
    level: usize,
) -> WorkflowBuilder {
    let callee = rng.choice(&WORKFLOW_IDS[level + 1..]);
    let builder = builder.with_output(id, OUTPUT);
    let mut builder = match (rng.u8(..40), callee) {
        (0, _) => builder.with_call(id, RECURSIVE_WORKFLOW_ID),
        (1..12, Some(callee)) => builder.with_call(id, callee),
        (12..16, _) => builder.modify_node(id, |node| node.command = "make".into()),
        (16..19, _) if id != "z" => builder
            .with_delay(id, 3 * SECOND)
            .modify_node(id, |node| node.outputs.clear()),
        (19..23, _) => builder.with_signal(id, SIGNAL),
        (23..31, _) => builder.with_assignee(id, rng.choice(ASSIGNEE_IDS).unwrap()),
        (31..34, _) => builder.with_choices(id, "color", &["red", "green"]),
        (34..37, _) => builder.with_schema(id, "count", &json!({"type": "integer"})),
        _ => builder,
    };
    if rng.u8(..3) == 0 {
        builder = builder.with_for_each(id, rng.u32(1..=2));
    }
    builder.modify_node(id, |node| {
        if node.wait.is_some() {
            return;
        }
        if node.workflow.is_empty() && rng.u8(..5) == 0 {
            node.runs_on = vec![LABEL.into()];
        }
        match rng.u8(..4) {
            0 => node.fail_once = true,
            1 | 2 => {
                node.retry = Some(v1::Retry {
                    max_attempts: Some(rng.u32(2..=3)),
                    initial_delay: (rng.u32(..3) * SECOND).try_into().ok(),
                    max_delay: None,
                });
            }
            _ => {}
        }
    })
}
