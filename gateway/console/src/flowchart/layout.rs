//! Computes the rectangles, paths and labels of a workflow's chart. The layout is deterministic.

use std::{cmp, collections::BTreeMap};

use copse_client::topology::ResolvedEdge;
use copse_proto::v1::Workflow;

use super::{
    direction::FlowDirection,
    edge_routing::{EdgeRouter, Route},
    geometry::{Path, Point, Rect, point},
    graph::Graph,
    labels,
    node_placement::place_nodes,
};

const FRAME_PADDING: i32 = 8;
const FRAME_TITLE_HEIGHT: i32 = 14;
const MARGIN: i32 = 12;

#[derive(Debug)]
pub struct Layout {
    /// The rectangle of each node, in the workflow's order.
    pub nodes: Vec<Rect>,
    /// The frame around each group of nodes that run in parallel.
    pub frames: Vec<Rect>,
    pub edges: Vec<RoutedEdge>,
    pub bounds: Rect,
}

#[derive(Debug)]
pub struct RoutedEdge {
    pub resolved: ResolvedEdge,
    pub path: Path,
    pub label: Option<Label>,
}

#[derive(Debug)]
pub struct Label {
    pub text: String,
    pub area: Rect,
    /// Whether the text is rotated to follow a vertical track.
    pub is_rotated: bool,
    /// The point on the edge where the leader line starts, if the label is not on the edge.
    pub anchor: Option<Point>,
}

impl Layout {
    pub fn new(workflow: &Workflow, direction: FlowDirection) -> Self {
        let graph = Graph::new(workflow);
        let nodes = place_nodes(&graph, direction);
        let frames = compute_frames(&graph, &nodes, direction);
        let edges = route_edges(&graph, &nodes, &frames, direction);
        let path_bounds = edges.iter().map(|edge| edge.path.compute_bounds());
        let label_areas = edges
            .iter()
            .filter_map(|edge| Some(edge.label.as_ref()?.area));
        let areas = nodes
            .iter()
            .chain(&frames)
            .copied()
            .chain(path_bounds.chain(label_areas));
        let bounds = areas
            .reduce(Rect::union)
            .unwrap_or_default()
            .with_margin(MARGIN);
        let mut layout = Self {
            nodes,
            frames,
            edges,
            bounds,
        };
        if direction == FlowDirection::Vertical {
            layout.transpose();
        }
        layout
    }

    fn transpose(&mut self) {
        for area in self
            .nodes
            .iter_mut()
            .chain(&mut self.frames)
            .chain([&mut self.bounds])
        {
            *area = area.to_transposed();
        }
        for edge in &mut self.edges {
            edge.path = edge.path.to_transposed();
            if let Some(label) = &mut edge.label {
                label.area = label.area.to_transposed();
                label.anchor = label.anchor.map(Point::to_transposed);
            }
        }
    }
}

/// Returns a frame for each group, except where it would overlap another node or frame.
fn compute_frames(graph: &Graph, nodes: &[Rect], direction: FlowDirection) -> Vec<Rect> {
    let mut groups: BTreeMap<usize, Vec<Rect>> = BTreeMap::new();
    for (&group, &node) in graph.groups.iter().zip(nodes) {
        groups.entry(group).or_default().push(node);
    }
    let title_size = direction.to_layout_size(point(0, FRAME_TITLE_HEIGHT));
    let mut frames: Vec<Rect> = Vec::new();
    for members in groups.values().filter(|members| members.len() > 1) {
        let bounds = members.iter().copied().fold(members[0], Rect::union);
        let mut frame = bounds.with_margin(FRAME_PADDING);
        (frame.left, frame.top) = (frame.left - title_size.x, frame.top - title_size.y);
        let overlapping_areas = nodes
            .iter()
            .chain(&frames)
            .filter(|area| area.overlaps(frame));
        if overlapping_areas.count() == members.len() {
            frames.push(frame);
        }
    }
    frames
}

fn route_edges(
    graph: &Graph,
    nodes: &[Rect],
    frames: &[Rect],
    direction: FlowDirection,
) -> Vec<RoutedEdge> {
    let get_span =
        |resolved: &ResolvedEdge| (nodes[resolved.source].left - nodes[resolved.target].left).abs();
    let mut resolved_edges = graph.topology.edges.clone();
    resolved_edges.sort_by_key(|resolved| (get_span(resolved), !resolved.is_forward()));
    let mut router = EdgeRouter::new(
        nodes,
        frames,
        direction.get_column_gap(),
        resolved_edges.len(),
    );
    let mut occupied_areas = nodes.to_vec();
    let mut edges = Vec::new();
    let mut unlabeled_edges = Vec::new();
    for resolved in resolved_edges {
        let texts =
            labels::format_edge_labels(graph.workflow, &graph.workflow.edges[resolved.index]);
        let get_width = |text: &String| labels::estimate_label_size(text).x;
        let fitting_text = texts
            .iter()
            .find(|text| get_width(text) <= get_span(&resolved));
        let text = fitting_text.or(texts.last());
        let Route { path, track_center } = router.route_edge(resolved, text.map_or(0, get_width));
        let label = track_center.zip(text).map(|(center, text)| Label {
            text: text.clone(),
            area: Rect::from_center(center, labels::estimate_label_size(text)),
            is_rotated: direction == FlowDirection::Vertical,
            anchor: None,
        });
        match &label {
            Some(label) => occupied_areas.push(label.area),
            None if texts.is_empty() => {}
            None => unlabeled_edges.push((edges.len(), texts)),
        }
        edges.push(RoutedEdge {
            resolved,
            path,
            label,
        });
    }
    for (index, texts) in unlabeled_edges {
        let label = place_curve_label(&edges, index, &texts, &occupied_areas, direction);
        occupied_areas.push(label.area);
        edges[index].label = Some(label);
    }
    edges.sort_by_key(|edge| edge.resolved.index);
    edges
}

/// Places the longest of `texts` that fits on the curve of `edges[edge_index]`, where it covers the
/// fewest other edges. If none fits, places the shortest at the first free position above or below,
/// with a leader line.
fn place_curve_label(
    edges: &[RoutedEdge],
    edge_index: usize,
    texts: &[String],
    occupied_areas: &[Rect],
    direction: FlowDirection,
) -> Label {
    let polyline = edges[edge_index].path.to_polyline();
    let middle_index = (polyline.len() - 1) / 2;
    let positions = [
        middle_index,
        middle_index + 1,
        middle_index - 1,
        middle_index + 2,
    ]
    .map(|index| polyline[index]);
    let find_obstacle = |area: Rect| {
        occupied_areas
            .iter()
            .find(|occupied_area| occupied_area.overlaps(area.with_margin(2)))
    };
    let count_covered_edges = |label: &Label| -> usize {
        let other_edges = edges[..edge_index].iter().chain(&edges[edge_index + 1..]);
        other_edges
            .map(|edge| edge.path.count_intersections(&[label.area]))
            .sum()
    };
    let create_label = |text: &String, center| Label {
        text: text.clone(),
        area: Rect::from_center(
            center,
            direction.to_layout_size(labels::estimate_label_size(text)),
        ),
        is_rotated: false,
        anchor: None,
    };
    let place_off_curve = |is_above: bool| {
        let mut label = create_label(&texts[texts.len() - 1], positions[0]);
        let size = label.area.get_size();
        while let Some(obstacle) = find_obstacle(label.area) {
            let top = if is_above {
                obstacle.top - 2 - size.y
            } else {
                obstacle.bottom + 2
            };
            label.area = Rect::from_top_left(point(label.area.left, top), size);
        }
        label.anchor = Some(positions[0]);
        label
    };
    let on_curve_labels = texts
        .iter()
        .flat_map(|text| positions.map(|position| create_label(text, position)));
    let fitting_labels = on_curve_labels.filter(|label| find_obstacle(label.area).is_none());
    fitting_labels
        .min_by_key(count_covered_edges)
        .unwrap_or_else(|| {
            cmp::min_by_key(
                place_off_curve(true),
                place_off_curve(false),
                count_covered_edges,
            )
        })
}
