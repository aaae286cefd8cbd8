//! Generates random workflows and random edits, including invalid definitions that a save rejects.

use copse_proto::v1::{
    Approval, Condition, Edge, Loop, Node, NodeInput, NodeOutput, OnFail, When, Workflow,
};
use fastrand::Rng;

use super::graph_model::{GraphModel, is_forward};

pub const WORKFLOW: &str = "flow";
pub const VERDICT: &str = "verdict";
/// The verdicts that conditions compare with. Neither is a rejection.
pub const VERDICTS: [&str; 2] = ["pass", "other"];
pub const REJECTION: &str = "reject";
/// The input and output names. There are only two, so that most inputs have several providers.
const PORTS: [&str; 2] = ["x", "y"];

pub fn generate_workflow(rng: &mut Rng) -> Workflow {
    let mut workflow = Workflow {
        id: WORKFLOW.into(),
        max_concurrent: Some(rng.u32(1..=2)),
        same_host: rng.u8(..6) == 0,
        ..Workflow::default()
    };
    let max_nodes = if rng.u8(..8) == 0 { 9 } else { 5 };
    for _ in 0..rng.u8(2..=max_nodes) {
        add_node(rng, &mut workflow);
    }
    for _ in 0..rng.u8(..=2) {
        add_back_edges(rng, &mut workflow);
    }
    rng.shuffle(&mut workflow.edges);
    workflow
}

pub fn mutate_workflow(rng: &mut Rng, workflow: &mut Workflow) {
    let node_index = rng.usize(..workflow.nodes.len());
    match rng.u8(..9) {
        0 => add_node(rng, workflow),
        1 => add_back_edges(rng, workflow),
        2 | 3 => add_incoming_edge(rng, workflow, node_index),
        4 if !workflow.edges.is_empty() => {
            workflow.edges.remove(rng.usize(..workflow.edges.len()));
        }
        5 if workflow.nodes.len() > 1 => {
            let id = workflow.nodes.remove(node_index).id;
            workflow
                .edges
                .retain(|edge| edge.source != id && edge.target != id);
        }
        6 => {
            let approval = &mut workflow.nodes[node_index].approval;
            *approval = approval.take().xor(Some(Approval::default()));
        }
        7 => workflow.nodes[node_index].prompt = format!("Version {}", workflow.version),
        _ => workflow.max_concurrent = Some(rng.u32(1..=3)),
    }
}

fn add_node(rng: &mut Rng, workflow: &mut Workflow) {
    let names = PORTS.into_iter().chain([VERDICT]).filter(|_| rng.bool());
    let outputs = names
        .map(|name| NodeOutput {
            name: name.into(),
            ..NodeOutput::default()
        })
        .collect();
    let id = format!("n{}v{}", workflow.nodes.len(), workflow.version);
    workflow.nodes.push(Node {
        id: id.clone(),
        outputs,
        fail_once: rng.u8(..4) == 0,
        approval: (rng.u8(..8) == 0).then(Approval::default),
        ..Node::default()
    });
    let last_index = workflow.nodes.len() - 1;
    for _ in 0..[0, 1, 1, 1, 1, 2, 2, 3][rng.usize(..8)] {
        add_incoming_edge(rng, workflow, last_index);
    }
    let graph = GraphModel::new(workflow.clone());
    for name in PORTS {
        let is_provided = graph
            .get_ancestors(&id)
            .any(|ancestor| has_output(graph.get_node(ancestor), name));
        if is_provided && rng.u8(..4) > 0 {
            let (name, required) = (name.into(), rng.bool());
            workflow.nodes[last_index]
                .inputs
                .push(NodeInput { name, required });
        }
    }
}

/// Adds an edge from an earlier node to the node at `target_index`, so forward edges form no cycle.
fn add_incoming_edge(rng: &mut Rng, workflow: &mut Workflow, target_index: usize) {
    let Some(source) = rng.choice(&workflow.nodes[..target_index]) else {
        return;
    };
    let mut edge = build_edge(&source.id, &workflow.nodes[target_index].id);
    if has_output(source, VERDICT) {
        let Condition { output, eq } = generate_condition(rng);
        edge.when = match rng.u8(..4) {
            0 => None,
            1 => Some(When {
                otherwise: true,
                ..When::default()
            }),
            _ => Some(When {
                output,
                eq,
                otherwise: false,
            }),
        };
    }
    add_edge(workflow, edge);
}

/// Adds up to three back edges to one target, which form nested or overlapping loops.
fn add_back_edges(rng: &mut Rng, workflow: &mut Workflow) {
    let graph = GraphModel::new(workflow.clone());
    let ids: Vec<_> = graph.list_node_ids().collect();
    let target = ids[rng.usize(..ids.len()).min(rng.usize(..ids.len()))];
    let sources: Vec<_> = ids.iter().filter(|id| graph.has_path(target, id)).collect();
    for _ in 0..rng.u8(1..=3) {
        let source = graph.get_node(sources[rng.usize(..sources.len())]);
        add_edge(workflow, generate_back_edge(rng, source, target));
    }
}

fn generate_back_edge(rng: &mut Rng, source: &Node, target: &str) -> Edge {
    let mut edge = build_edge(&source.id, target);
    if rng.u8(..3) == 0 {
        let max = Some(rng.u32(1..=2));
        edge.on_fail = Some(OnFail { max });
    } else {
        let until = has_output(source, VERDICT).then(|| generate_condition(rng));
        edge.r#loop = Some(Loop {
            max: Some([1, 2, 2, 3][rng.usize(..4)]),
            fail_at_max: [None, None, Some(false), Some(until.is_some())][rng.usize(..4)],
            until,
        });
    }
    edge
}

fn add_edge(workflow: &mut Workflow, edge: Edge) {
    let get_kind = |edge: &Edge| (is_forward(edge), edge.on_fail.is_some());
    let is_duplicate = |other_edge: &Edge| {
        other_edge.source == edge.source
            && other_edge.target == edge.target
            && get_kind(other_edge) == get_kind(&edge)
    };
    if !workflow.edges.iter().any(is_duplicate) {
        workflow.edges.push(edge);
    }
}

fn build_edge(source: &str, target: &str) -> Edge {
    Edge {
        source: source.into(),
        target: target.into(),
        ..Edge::default()
    }
}

fn generate_condition(rng: &mut Rng) -> Condition {
    Condition {
        output: VERDICT.into(),
        eq: VERDICTS[rng.usize(..VERDICTS.len())].into(),
    }
}

fn has_output(node: &Node, name: &str) -> bool {
    node.outputs.iter().any(|output| output.name == name)
}
