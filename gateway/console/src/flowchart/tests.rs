use copse_proto::v1::{Edge, Loop, Node, NodePosition, NodeStatus, OnFail, RunNode, When};
use fastrand::Rng;

use super::{geometry::Rect, *};

const DIRECTIONS: [FlowDirection; 2] = [FlowDirection::Horizontal, FlowDirection::Vertical];

fn create_edge(source: usize, target: usize) -> Edge {
    Edge {
        source: format!("n{source}"),
        target: format!("n{target}"),
        ..Edge::default()
    }
}

fn create_conditional_edge(source: usize, target: usize, eq: &str) -> Edge {
    let when = Some(When {
        output: "verdict".into(),
        eq: eq.into(),
        otherwise: false,
    });
    let plain_edge = create_edge(source, target);
    Edge { when, ..plain_edge }
}

fn create_workflow(node_count: usize, edges: impl IntoIterator<Item = Edge>) -> Workflow {
    let create_node = |index| Node {
        id: format!("n{index}"),
        ..Node::default()
    };
    Workflow {
        nodes: (0..node_count).map(create_node).collect(),
        edges: edges.into_iter().collect(),
        ..Workflow::default()
    }
}

fn create_plain_workflow(node_count: usize, edges: &[(usize, usize)]) -> Workflow {
    create_workflow(
        node_count,
        edges.iter().map(|&(from, to)| create_edge(from, to)),
    )
}

/// Generates a random workflow in which the target index is greater than the source index for
/// forward edges, and at most the source index for back edges.
fn generate_workflow(rng: &mut Rng, node_count: usize, edge_count: usize) -> Workflow {
    let max_span = rng.usize(1..=node_count);
    let edges = (0..edge_count).map(|_| {
        let lower_index = rng.usize(..node_count);
        let upper_index = (lower_index + rng.usize(..=max_span)).min(node_count - 1);
        match rng.u8(..10) {
            0..6 if lower_index < upper_index => create_edge(lower_index, upper_index),
            6..8 if lower_index < upper_index => {
                create_conditional_edge(lower_index, upper_index, &"yes".repeat(rng.usize(1..5)))
            }
            kind if kind % 2 == 0 => Edge {
                r#loop: Some(Loop::default()),
                ..create_edge(upper_index, lower_index)
            },
            _ => Edge {
                on_fail: Some(OnFail::default()),
                ..create_edge(upper_index, lower_index)
            },
        }
    });
    create_workflow(node_count, edges)
}

fn generate_small_workflow(seed: u64) -> (Workflow, Rng) {
    let mut rng = Rng::with_seed(seed);
    let node_count = rng.usize(1..20);
    let edge_count = rng.usize(..2 * node_count);
    (generate_workflow(&mut rng, node_count, edge_count), rng)
}

fn assert_no_overlaps(layout: &Layout, case: &str) {
    let labels = layout.edges.iter().filter_map(|edge| edge.label.as_ref());
    let mut areas = layout.nodes.clone();
    areas.extend(labels.map(|label| label.area));
    for (index, &area) in areas.iter().enumerate() {
        assert_eq!(layout.bounds.union(area), layout.bounds, "{case}");
        let overlapping_area = areas[..index].iter().find(|other| other.overlaps(area));
        assert_eq!(overlapping_area, None, "{case}: overlaps {area:?}");
    }
    for edge in &layout.edges {
        let touches_node = |node: usize, position| {
            layout.nodes[node]
                .with_margin(1)
                .overlaps(Rect::from_corners(position, position))
        };
        let end = edge.path.segments.last().unwrap().1;
        assert!(
            touches_node(edge.resolved.source, edge.path.start),
            "{case}"
        );
        assert!(touches_node(edge.resolved.target, end), "{case}");
        assert_eq!(edge.label.is_none(), edge.resolved.kind == EdgeKind::Plain);
    }
}

fn assert_valid_layout(workflow: &Workflow, direction: FlowDirection, case: &str) {
    let layout = Layout::new(workflow, direction);
    assert_eq!(layout.nodes.len(), workflow.nodes.len());
    assert_eq!(layout.edges.len(), workflow.edges.len());
    assert_no_overlaps(&layout, case);
    for edge in &layout.edges {
        assert_eq!(
            edge.path.count_intersections(&layout.nodes),
            0,
            "{case}: {edge:?}"
        );
        let get_flow_coordinate =
            |node: usize| direction.to_layout_size(layout.nodes[node].top_left()).x;
        let is_advancing =
            get_flow_coordinate(edge.resolved.source) < get_flow_coordinate(edge.resolved.target);
        assert!(
            is_advancing || !edge.resolved.is_forward(),
            "{case}: {edge:?}"
        );
    }
}

fn count_crossings(workflow: &Workflow) -> usize {
    let layout = Layout::new(workflow, FlowDirection::Horizontal);
    let segments = layout.edges.iter().flat_map(|edge| {
        let polyline = edge.path.to_polyline();
        (1..polyline.len()).map(move |end| [polyline[end - 1], polyline[end]])
    });
    let segments: Vec<_> = segments.collect();
    let pairs = segments
        .iter()
        .flat_map(|&a| segments.iter().map(move |&b| (a, b)));
    pairs
        .filter(|&(a, b)| geometry::segments_cross(a, b))
        .count()
        / 2
}

#[test]
fn no_edge_intersects_a_node_and_nothing_overlaps() {
    for seed in 0..300 {
        for direction in DIRECTIONS {
            assert_valid_layout(
                &generate_small_workflow(seed).0,
                direction,
                &format!("seed {seed}, {direction:?}"),
            );
        }
    }
}

#[test]
fn maximum_size_graphs_have_valid_layouts() {
    let chain = create_workflow(256, (1..256).map(|node| create_edge(node - 1, node)));
    let fan_out = create_workflow(
        256,
        (1..255).flat_map(|node| [create_edge(0, node), create_edge(node, 255)]),
    );
    let dense_graph = generate_workflow(&mut Rng::with_seed(1), 256, 1024);
    for (case, workflow) in [("chain", chain), ("fan", fan_out), ("dense", dense_graph)] {
        assert_valid_layout(&workflow, FlowDirection::Horizontal, case);
    }
}

#[test]
fn stored_positions_are_used_unless_they_overlap_a_node() {
    for seed in 0..300 {
        let (mut workflow, mut rng) = generate_small_workflow(seed);
        for node in &mut workflow.nodes {
            let [x, y] = [900, 400].map(|bound| rng.i32(-bound..bound).into());
            node.position = (rng.u8(..4) > 0).then_some(NodePosition { x, y });
        }
        let layout = Layout::new(&workflow, FlowDirection::Horizontal);
        assert_no_overlaps(&layout, &format!("seed {seed}"));
        for (index, node) in workflow.nodes.iter().enumerate() {
            let Some(position) = node.position else {
                continue;
            };
            let expected_area =
                Rect::from_top_left(point(position.x as i32, position.y as i32), NODE_SIZE);
            let padded_area = expected_area.with_margin(node_placement::MIN_NODE_GAP);
            let is_occupied = layout.nodes[..index]
                .iter()
                .any(|area| area.overlaps(padded_area));
            assert!(
                layout.nodes[index] == expected_area || is_occupied,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn storing_computed_positions_does_not_change_the_chart() {
    for seed in 0..100 {
        let (mut workflow, _) = generate_small_workflow(seed);
        let original_markup = render_full_size(&workflow).into_string();
        let layout = Layout::new(&workflow, FlowDirection::Horizontal);
        for (node, area) in workflow.nodes.iter_mut().zip(layout.nodes) {
            let (x, y) = (area.left.into(), area.top.into());
            node.position = Some(NodePosition { x, y });
        }
        assert_eq!(
            render_full_size(&workflow).into_string(),
            original_markup,
            "seed {seed}"
        );
    }
}

#[test]
fn an_invalid_draft_has_a_layout() {
    let mut draft = create_plain_workflow(5, &[(0, 1), (1, 2), (2, 0), (3, 3), (0, 9)]);
    draft.nodes[4].id = "n0".into();
    for x in [f64::MAX, f64::MIN, f64::NAN] {
        draft.nodes[1].position = Some(NodePosition { x, y: x });
        for direction in DIRECTIONS {
            let layout = Layout::new(&draft, direction);
            assert_eq!((layout.nodes.len(), layout.edges.len()), (5, 4));
            assert_no_overlaps(&layout, "draft");
        }
    }
    assert!(
        Layout::new(&Workflow::default(), FlowDirection::Horizontal)
            .nodes
            .is_empty()
    );
}

#[test]
fn trees_have_no_crossings_in_any_node_order() {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let mut tree =
            create_workflow(14, (1..14).map(|node| create_edge(rng.usize(..node), node)));
        rng.shuffle(&mut tree.nodes);
        assert_eq!(count_crossings(&tree), 0, "seed {seed}");
    }
}

#[test]
fn the_example_pipeline_has_no_crossings() {
    let mut pipeline =
        create_plain_workflow(7, &[(0, 1), (1, 2), (2, 3), (2, 4), (3, 5), (4, 5), (5, 6)]);
    pipeline.edges.extend((3..7).map(|source| Edge {
        r#loop: Some(Loop::default()),
        ..create_edge(source, 2)
    }));
    assert_eq!(count_crossings(&pipeline), 0);
}

#[test]
fn edges_avoid_vertically_stacked_nodes() {
    let mut diamond = create_plain_workflow(5, &[(0, 1), (1, 2), (1, 3), (2, 4), (3, 4), (0, 4)]);
    diamond.edges.push(Edge {
        r#loop: Some(Loop::default()),
        ..create_edge(4, 1)
    });
    let cells = [(1, 0), (1, 1), (0, 2), (2, 2), (1, 3)];
    for (node, cell) in diamond.nodes.iter_mut().zip(cells) {
        let [x, y] = <[i32; 2]>::from(cell).map(|coordinate| f64::from(100 * coordinate));
        node.position = Some(NodePosition { x, y });
    }
    let layout = Layout::new(&diamond, FlowDirection::Horizontal);
    assert_no_overlaps(&layout, "diamond");
    for edge in &layout.edges {
        assert_eq!(edge.path.count_intersections(&layout.nodes), 0, "{edge:?}");
    }
}

#[test]
fn only_nodes_that_start_together_share_a_frame() {
    let count_frames = |edges: [Edge; 2]| {
        Layout::new(&create_workflow(3, edges), FlowDirection::Horizontal)
            .frames
            .len()
    };
    assert_eq!(count_frames([create_edge(0, 1), create_edge(0, 2)]), 1);
    assert_eq!(
        count_frames([
            create_conditional_edge(0, 1, "yes"),
            create_conditional_edge(0, 2, "yes")
        ]),
        1
    );
    assert_eq!(
        count_frames([
            create_conditional_edge(0, 1, "yes"),
            create_conditional_edge(0, 2, "no")
        ]),
        0
    );
    assert_eq!(count_frames([create_edge(0, 1), create_edge(1, 2)]), 0);
}

#[test]
fn markup_is_escaped_and_statuses_have_text_labels() {
    let mut workflow = create_workflow(2, [create_conditional_edge(0, 1, "<b>")]);
    (workflow.nodes[0].name, workflow.nodes[0].role) = ("\"><b>".into(), "<b>".into());
    let mut run = Run::default();
    run.nodes.push(RunNode {
        id: "n1".into(),
        status: NodeStatus::Running.into(),
        attempts: 2,
        ..RunNode::default()
    });
    let run_chart = render_responsive(&workflow, &run).into_string();
    assert!(run_chart.contains("Running ×2") && run_chart.contains("Not started"));
    for chart in [render_full_size(&workflow).into_string(), run_chart] {
        assert!(chart.contains("&lt;b&gt;") && !chart.contains("<b>"));
    }
}
