//! The client that runs a `for_each` node. The hosts in `runs` execute its items.

use copse_proto::v1::{ForEach, Node, NodeOutput, Param, Task, Workflow};

use super::Load;
use crate::faults::history::FanOut;

pub const FAN_OUT_WORKFLOW_ID: &str = "fan-out";
const ITEM_COUNT: usize = 3;
/// Less than `ITEM_COUNT`, so that the end of one item starts another.
const MAX_PARALLEL: u32 = 2;

impl Load {
    pub(super) async fn prepare_fan_out(&self) {
        let node = Node {
            id: "each".into(),
            for_each: Some(ForEach {
                input: "list".into(),
                max_parallel: Some(MAX_PARALLEL),
            }),
            outputs: vec![NodeOutput {
                name: "result".into(),
                ..Default::default()
            }],
            ..Default::default()
        };
        self.save_workflow(Workflow {
            id: FAN_OUT_WORKFLOW_ID.into(),
            params: vec![Param {
                name: "list".into(),
                required: true,
                ..Default::default()
            }],
            nodes: vec![node],
            ..Default::default()
        })
        .await;
    }

    /// Runs the workflow on items that no other fan-out has.
    pub(super) async fn complete_fan_out(&self) {
        let fan_out_index = self.borrow_history().fan_outs.len();
        let items: Vec<_> = (0..ITEM_COUNT)
            .map(|index| format!("item-{fan_out_index}-{index}"))
            .collect();
        let task = Task {
            title: "Process each item".into(),
            params: [("list".into(), items.join("\n"))].into(),
            ..Default::default()
        };
        let run = self.start_run(FAN_OUT_WORKFLOW_ID, task).await;
        let run = self.wait_for_run_end(run).await;
        self.borrow_history().fan_outs.push(FanOut { items, run });
    }
}
