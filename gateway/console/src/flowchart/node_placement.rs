//! Places the nodes at their stored positions, or else in columns by rank.

use std::collections::HashMap;

use super::{
    direction::FlowDirection,
    geometry::{Point, Rect, point, segments_cross},
    graph::Graph,
    labels,
};

/// The minimum distance between two nodes.
pub const MIN_NODE_GAP: i32 = 8;
/// The maximum absolute value of a stored coordinate. Larger values are clamped.
const MAX_COORDINATE: f64 = 1e6;
/// The maximum slope of a curve. A column gap is widened to satisfy `MAX_SLOPE`, up to `MAX_GAP`.
const MAX_SLOPE: i32 = 3;
const MAX_GAP: i32 = 180;
const MAX_SWEEPS: usize = 4;
/// The minimum visible length of an edge, summed over both sides of its label.
const LABEL_MARGIN: i32 = 40;

pub fn place_nodes(graph: &Graph, direction: FlowDirection) -> Vec<Rect> {
    let stored_areas = get_stored_areas(graph, direction);
    if stored_areas.iter().any(Option::is_some) {
        return place_remaining_nodes(graph, direction, stored_areas);
    }
    let ys = compute_node_ys(graph, direction.get_spacing().y);
    let xs = compute_column_xs(graph, direction, &ys);
    let top = ys.iter().copied().min().unwrap_or(0);
    let build_area = |(&rank, y): (&usize, i32)| {
        Rect::from_top_left(point(xs[rank], y - top), direction.get_node_size())
    };
    graph
        .topology
        .ranks
        .iter()
        .zip(ys)
        .map(build_area)
        .collect()
}

/// Returns each node's rectangle at its stored `position`, or `None` if `position` is unset or
/// would overlap an earlier node.
fn get_stored_areas(graph: &Graph, direction: FlowDirection) -> Vec<Option<Rect>> {
    let to_pixels = |value: f64| value.clamp(-MAX_COORDINATE, MAX_COORDINATE).round() as i32;
    let mut areas = Vec::new();
    for node in &graph.workflow.nodes {
        let position = node
            .position
            .filter(|_| direction == FlowDirection::Horizontal);
        let requested_area = position.map(|stored| {
            Rect::from_top_left(
                point(to_pixels(stored.x), to_pixels(stored.y)),
                direction.get_node_size(),
            )
        });
        areas.push(
            requested_area
                .filter(|&area| find_obstacle(&areas, area.with_margin(MIN_NODE_GAP)).is_none()),
        );
    }
    areas
}

fn find_obstacle(areas: &[Option<Rect>], candidate: Rect) -> Option<Rect> {
    areas
        .iter()
        .flatten()
        .copied()
        .find(|other| other.overlaps(candidate))
}

/// Fills each `None` in `areas` with a rectangle next to the node's neighbors, shifted down past
/// any obstacle.
fn place_remaining_nodes(
    graph: &Graph,
    direction: FlowDirection,
    mut areas: Vec<Option<Rect>>,
) -> Vec<Rect> {
    let (size, spacing) = (direction.get_node_size(), direction.get_spacing());
    for node in graph.group_by_rank().into_iter().flatten() {
        if areas[node].is_some() {
            continue;
        }
        let get_bounds = |nodes: &[usize]| {
            nodes
                .iter()
                .filter_map(|&index| areas[index])
                .reduce(Rect::union)
        };
        let get_aligned_y = |area: Rect| area.get_center().y - size.y / 2;
        let corner = match (
            get_bounds(&graph.topology.predecessors[node]),
            get_bounds(&graph.topology.successors[node]),
        ) {
            (Some(predecessors), _) => point(
                predecessors.right + direction.get_column_gap(),
                get_aligned_y(predecessors),
            ),
            (None, Some(successors)) => {
                point(successors.left - spacing.x, get_aligned_y(successors))
            }
            (None, None) => {
                let bounds = areas.iter().flatten().copied().reduce(Rect::union);
                bounds.map_or(Point::default(), |bounds| {
                    point(bounds.left, get_aligned_y(bounds))
                })
            }
        };
        let mut candidate = Rect::from_top_left(corner, size);
        while let Some(obstacle) = find_obstacle(&areas, candidate.with_margin(3 * MIN_NODE_GAP)) {
            candidate = Rect::from_top_left(point(corner.x, obstacle.top + spacing.y), size);
        }
        areas[node] = Some(candidate);
    }
    areas.into_iter().flatten().collect()
}

/// Returns the left x of each column. Each gap is wide enough for its labels and its steepest
/// curve.
fn compute_column_xs(graph: &Graph, direction: FlowDirection, ys: &[i32]) -> Vec<i32> {
    let mut gaps = vec![direction.get_column_gap(); graph.group_by_rank().len()];
    for edge in graph.topology.edges.iter().filter(|edge| edge.is_forward()) {
        let rank = graph.topology.ranks[edge.source];
        if graph.topology.ranks[edge.target] == rank + 1 {
            let labels =
                labels::format_edge_labels(graph.workflow, &graph.workflow.edges[edge.index]);
            let get_required_width = |text: &String| {
                direction
                    .to_layout_size(labels::estimate_label_size(text))
                    .x
                    + LABEL_MARGIN
            };
            let curve_width = ((ys[edge.source] - ys[edge.target]).abs() / MAX_SLOPE).min(MAX_GAP);
            gaps[rank] = labels
                .iter()
                .map(get_required_width)
                .fold(gaps[rank].max(curve_width), i32::max);
        }
    }
    let advance_x =
        |x: &mut i32, gap| Some(std::mem::replace(x, *x + direction.get_node_size().x + gap));
    gaps.into_iter().scan(0, advance_x).collect()
}

/// Returns each node's y, by the barycenter heuristic. Each sweep aligns nodes with their
/// predecessors and then with their successors. The result with the fewest crossings is used.
fn compute_node_ys(graph: &Graph, spacing: i32) -> Vec<i32> {
    let mut columns = graph.group_by_rank();
    let mut ys = vec![0; graph.topology.ranks.len()];
    let mut best_result = (usize::MAX, Vec::new());
    for _ in 0..MAX_SWEEPS {
        for column in &mut columns {
            arrange_column(
                column,
                &graph.topology.predecessors,
                &graph.groups,
                spacing,
                &mut ys,
            );
        }
        let crossing_count = count_crossings(graph, &ys);
        if crossing_count < best_result.0 {
            best_result = (crossing_count, ys.clone());
        }
        if crossing_count == 0 {
            break;
        }
        for column in columns.iter_mut().rev() {
            arrange_column(
                column,
                &graph.topology.successors,
                &graph.groups,
                spacing,
                &mut ys,
            );
        }
    }
    best_result.1
}

/// Sorts `column` by the mean y of each node's `neighbors`, keeping each group contiguous, and
/// updates `ys`.
fn arrange_column(
    column: &mut [usize],
    neighbors: &[Vec<usize>],
    groups: &[usize],
    spacing: i32,
    ys: &mut [i32],
) {
    let get_target_y = |node: usize| {
        compute_mean(neighbors[node].iter().map(|&index| ys[index])).unwrap_or(ys[node])
    };
    let mut target_ys: HashMap<usize, Vec<i32>> = HashMap::new();
    for &node in &*column {
        target_ys
            .entry(groups[node])
            .or_default()
            .push(get_target_y(node));
    }
    column.sort_by_cached_key(|&node| {
        let group = groups[node];
        (
            compute_mean(target_ys[&group].iter().copied()),
            group,
            get_target_y(node),
        )
    });
    let spaced_ys = enforce_spacing(column.iter().map(|&node| get_target_y(node)), spacing);
    for (&node, y) in column.iter().zip(spaced_ys) {
        ys[node] = y;
    }
}

fn compute_mean(values: impl ExactSizeIterator<Item = i32>) -> Option<i32> {
    let count = values.len() as i64;
    let sum: i64 = values.map(i64::from).sum();
    sum.checked_div(count).map(|mean| mean as i32)
}

/// Returns the values nearest to `target_ys` that are ascending and at least `spacing` apart.
/// Adjacent nodes that would overlap are merged into a block, which is placed at the mean of their
/// targets.
fn enforce_spacing(target_ys: impl Iterator<Item = i32>, spacing: i32) -> Vec<i32> {
    let mut blocks: Vec<(i64, i64)> = Vec::new();
    for (target_y, index) in target_ys.zip(0..) {
        let (mut sum, mut count) = (i64::from(target_y - index * spacing), 1);
        while let Some(block) =
            blocks.pop_if(|(block_sum, block_size)| *block_sum / *block_size > sum / count)
        {
            (sum, count) = (sum + block.0, count + block.1);
        }
        blocks.push((sum, count));
    }
    let starts = blocks
        .into_iter()
        .flat_map(|(sum, count)| (0..count).map(move |_| sum / count));
    let compute_y = |(start, index): (i64, i32)| start as i32 + index * spacing;
    starts.zip(0..).map(compute_y).collect()
}

/// Returns the number of crossings among the forward edges, treated as straight lines.
fn count_crossings(graph: &Graph, ys: &[i32]) -> usize {
    let get_position = |node: usize| point(graph.topology.ranks[node] as i32, ys[node]);
    let forward_edges = graph.topology.edges.iter().filter(|edge| edge.is_forward());
    let lines: Vec<_> = forward_edges
        .map(|edge| [get_position(edge.source), get_position(edge.target)])
        .collect();
    let count_earlier_crossings = |(index, &line): (usize, &[Point; 2])| {
        let overlaps_in_x = |other: &&[Point; 2]| other[0].x < line[1].x && line[0].x < other[1].x;
        let other_lines = lines[..index].iter().filter(overlaps_in_x);
        other_lines
            .filter(|&&other| segments_cross(line, other))
            .count()
    };
    lines.iter().enumerate().map(count_earlier_crossings).sum()
}
