//! Routes each edge around the nodes.
//!
//! A forward edge to the next column is a single curve. A longer one curves into a free horizontal
//! **track** and out again. A back edge is orthogonal, with a track above or below its endpoints.
//! Short edges are routed first, so that loops nest.

use std::{collections::HashMap, ops::RangeInclusive};

use copse_client::topology::ResolvedEdge;

use super::{
    geometry::{Path, Point, Rect, SegmentKind, point, segments_cross},
    labels::LABEL_HEIGHT,
};

pub const ARROW_LENGTH: i32 = 7;
/// The minimum distance between two nodes that a direct curve requires.
const MIN_CURVE_GAP: i32 = 20;
/// `NODE_MARGIN` and `FRAME_MARGIN` are the minimum distances from a track to a node and to a
/// frame.
const NODE_MARGIN: i32 = 14;
const FRAME_MARGIN: i32 = 4;
/// The minimum vertical distance from a back edge's nodes to its track.
const BACK_EDGE_OFFSET: i32 = 28;
/// The distance between orthogonal edges that attach to the same side of a node.
const PORT_SPACING: i32 = 10;
/// The cost of crossing another edge, in pixels of path length.
const CROSSING_COST: i64 = 120;
const NODE_COLLISION_COST: i64 = 1 << 32;
/// The maximum edge count for which crossings are minimized. Counting crossings takes quadratic
/// time, and does not improve larger charts.
const MAX_EDGES_TO_COUNT_CROSSINGS: usize = 128;

pub struct Route {
    pub path: Path,
    /// The center of the edge's track, where space is reserved for its label.
    pub track_center: Option<Point>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Top,
    Bottom,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Endpoint {
    Source,
    Target,
}

struct Candidate {
    path: Path,
    /// The area that the track and the label occupy.
    track_area: Option<Rect>,
    side: Option<Side>,
}

pub struct EdgeRouter<'a> {
    nodes: &'a [Rect],
    /// The horizontal distance over which a long edge curves into its track.
    gap: i32,
    /// The areas that tracks must avoid (nodes, frames and other tracks), sorted by `top`.
    obstacles: Vec<Rect>,
    /// The number of orthogonal edges attached to each port.
    port_edge_counts: HashMap<(usize, Side, Endpoint), i32>,
    /// The bounds and polyline of each routed edge. `None` if crossings are not counted.
    routed_edges: Option<Vec<(Rect, Vec<Point>)>>,
}

impl<'a> EdgeRouter<'a> {
    pub fn new(nodes: &'a [Rect], frames: &[Rect], gap: i32, edge_count: usize) -> Self {
        let frames = frames.iter().map(|frame| frame.with_margin(FRAME_MARGIN));
        let padded_nodes = nodes.iter().map(|node| node.with_margin(NODE_MARGIN));
        let mut obstacles: Vec<_> = padded_nodes.chain(frames).collect();
        obstacles.sort_by_key(|obstacle| obstacle.top);
        Self {
            nodes,
            gap,
            obstacles,
            port_edge_counts: HashMap::new(),
            routed_edges: (edge_count <= MAX_EDGES_TO_COUNT_CROSSINGS).then(Vec::new),
        }
    }

    /// Returns the lowest-cost route for `edge`, and reserves its track so that later edges avoid
    /// it.
    pub fn route_edge(&mut self, edge: ResolvedEdge, label_width: i32) -> Route {
        let (source, target) = (self.nodes[edge.source], self.nodes[edge.target]);
        let is_forward = edge.is_forward();
        let direct_route = is_forward
            .then(|| self.find_direct_route(source, target))
            .flatten();
        let best_candidate = direct_route.unwrap_or_else(|| {
            let mut candidates = Vec::new();
            if is_forward {
                candidates = self.find_track_routes(source, target, label_width);
                candidates.retain(|candidate| candidate.path.count_intersections(self.nodes) == 0);
            }
            if candidates.is_empty() {
                candidates.extend(
                    [Side::Top, Side::Bottom]
                        .map(|side| self.find_orthogonal_route(edge, side, label_width)),
                );
            }
            if candidates
                .iter()
                .all(|candidate| candidate.path.count_intersections(self.nodes) > 0)
            {
                candidates.extend(
                    [1, -1].map(|direction| {
                        self.find_side_route(source, target, direction, label_width)
                    }),
                );
            }
            let best_candidate = candidates
                .into_iter()
                .min_by_key(|candidate| self.compute_cost(&candidate.path));
            best_candidate.expect("candidates should include an orthogonal route")
        });
        if let Some(track_area) = best_candidate.track_area {
            let index = self
                .obstacles
                .partition_point(|obstacle| obstacle.top < track_area.top);
            self.obstacles.insert(index, track_area);
        }
        if let Some(side) = best_candidate.side {
            for (node, endpoint) in [
                (edge.source, Endpoint::Source),
                (edge.target, Endpoint::Target),
            ] {
                *self
                    .port_edge_counts
                    .entry((node, side, endpoint))
                    .or_default() += 1;
            }
        }
        if let Some(routed_edges) = &mut self.routed_edges {
            routed_edges.push((
                best_candidate.path.compute_bounds(),
                best_candidate.path.to_polyline(),
            ));
        }
        Route {
            path: best_candidate.path,
            track_center: best_candidate.track_area.map(Rect::get_center),
        }
    }

    /// Returns a single-curve route, if `target` is close to `source` and no node is between them.
    fn find_direct_route(&self, source: Rect, target: Rect) -> Option<Candidate> {
        let (from, to) = (source.get_center(), target.get_center());
        let horizontal_gap = target.left - source.right;
        let (segment_kind, start, end) = if horizontal_gap >= source.get_size().x + 2 * self.gap {
            return None;
        } else if horizontal_gap >= MIN_CURVE_GAP {
            let (start, end) = (point(source.right, from.y), point(target.left, to.y));
            (SegmentKind::HorizontalCurve, start, end)
        } else if target.top - source.bottom >= MIN_CURVE_GAP {
            let (start, end) = (point(from.x, source.bottom), point(to.x, target.top));
            (SegmentKind::VerticalCurve, start, end)
        } else if source.top - target.bottom >= MIN_CURVE_GAP {
            let (start, end) = (point(from.x, source.top), point(to.x, target.bottom));
            (SegmentKind::VerticalCurve, start, end)
        } else {
            return None;
        };
        let arrow_base = end.move_toward(to, -ARROW_LENGTH);
        let segments = vec![(segment_kind, arrow_base), (SegmentKind::Line, end)];
        let path = Path { start, segments };
        (path.count_intersections(self.nodes) == 0).then_some(Candidate {
            path,
            track_area: None,
            side: None,
        })
    }

    /// Returns the routes through the free tracks that are nearest to either endpoint.
    fn find_track_routes(&self, source: Rect, target: Rect, label_width: i32) -> Vec<Candidate> {
        let start = point(source.right, source.get_center().y);
        let end = point(target.left, target.get_center().y);
        let (left, right) = (start.x + self.gap, end.x - self.gap);
        if left > right {
            return Vec::new();
        }
        let tracks = self.find_tracks(left, right, label_width);
        let find_nearest = |y| [tracks.find_free_above(y), tracks.find_free_below(y)];
        let mut ys = [find_nearest(start.y), find_nearest(end.y)].concat();
        ys.sort_unstable();
        ys.dedup();
        let build_candidate = |y| {
            let segments = vec![
                (SegmentKind::HorizontalCurve, point(left, y)),
                (SegmentKind::Line, point(right, y)),
                (
                    SegmentKind::HorizontalCurve,
                    point(end.x - ARROW_LENGTH, end.y),
                ),
                (SegmentKind::Line, end),
            ];
            Candidate {
                path: Path { start, segments },
                track_area: Some(tracks.get_area(y)),
                side: None,
            }
        };
        ys.into_iter().map(build_candidate).collect()
    }

    /// Returns the orthogonal route above or below both endpoints of `edge`, according to `side`.
    fn find_orthogonal_route(&self, edge: ResolvedEdge, side: Side, label_width: i32) -> Candidate {
        let (source, target) = (self.nodes[edge.source], self.nodes[edge.target]);
        let bounds = source.union(target);
        let mut y = match side {
            Side::Top => bounds.top - BACK_EDGE_OFFSET,
            Side::Bottom => bounds.bottom + BACK_EDGE_OFFSET,
        };
        // Repeats until stable, because moving the track outward may change the connectors and the
        // track's length.
        loop {
            let source_points = self.route_connector(edge.source, side, Endpoint::Source, y);
            let target_points = self.route_connector(edge.target, side, Endpoint::Target, y);
            let track_span = Rect::from_corners(
                source_points[source_points.len() - 1],
                target_points[target_points.len() - 1],
            );
            let tracks = self.find_tracks(track_span.left, track_span.right, label_width);
            let free_y = match side {
                Side::Top => tracks.find_free_above(y),
                Side::Bottom => tracks.find_free_below(y),
            };
            if free_y == y {
                let corners = source_points[1..].iter().chain(target_points.iter().rev());
                let (start, segments) = (
                    source_points[0],
                    corners.map(|&to| (SegmentKind::Line, to)).collect(),
                );
                return Candidate {
                    path: Path { start, segments },
                    track_area: Some(tracks.get_area(y)),
                    side: Some(side),
                };
            }
            y = free_y;
        }
    }

    /// Returns the route to the right (`direction` is 1) or left (-1) of two vertically stacked
    /// nodes.
    fn find_side_route(
        &self,
        source: Rect,
        target: Rect,
        direction: i32,
        label_width: i32,
    ) -> Candidate {
        let get_side_x = |area: Rect| if direction > 0 { area.right } else { area.left };
        let [start, end] =
            [source, target].map(|node| point(get_side_x(node), node.top + node.get_size().y / 4));
        let size = point(
            label_width + 2 * PORT_SPACING,
            (start.y - end.y).abs() + LABEL_HEIGHT,
        );
        let get_track_area = |x| {
            Rect::from_center(
                point(x, Rect::from_corners(start, end).get_center().y),
                size,
            )
        };
        let mut x = get_side_x(source.union(target)) + direction * BACK_EDGE_OFFSET;
        while let Some(&other) = self
            .obstacles
            .iter()
            .find(|obstacle| obstacle.overlaps(get_track_area(x)))
        {
            x = get_side_x(other) + direction * (size.x / 2 + 1);
        }
        let corners = [point(x, start.y), point(x, end.y), end];
        let segments = corners.map(|to| (SegmentKind::Line, to)).into();
        Candidate {
            path: Path { start, segments },
            track_area: Some(get_track_area(x)),
            side: None,
        }
    }

    /// Returns the connector from node `index` to the track at `y`: a vertical line if no node
    /// blocks it, or else a detour through the adjacent gap.
    fn route_connector(&self, index: usize, side: Side, endpoint: Endpoint, y: i32) -> Vec<Point> {
        let node = self.nodes[index];
        let port_edge_count = self
            .port_edge_counts
            .get(&(index, side, endpoint))
            .copied()
            .unwrap_or(0);
        let (direction, side_x) = match endpoint {
            Endpoint::Source => (1, node.right),
            Endpoint::Target => (-1, node.left),
        };
        let (y_direction, side_y) = match side {
            Side::Top => (-1, node.top),
            Side::Bottom => (1, node.bottom),
        };
        let (center, size) = (node.get_center(), node.get_size());
        let offset = (size.x / 8 + port_edge_count * PORT_SPACING).min(size.x / 2 - PORT_SPACING);
        let x = center.x + direction * offset;
        let vertical_line = Rect::from_corners(point(x, side_y), point(x, y));
        if !self.nodes.iter().any(|other| other.overlaps(vertical_line)) {
            return vec![point(x, side_y), point(x, y)];
        }
        let port_y = center.y + y_direction * size.y / 4;
        let x = side_x + direction * (NODE_MARGIN + 4 + port_edge_count * 6).min(self.gap / 2);
        vec![point(side_x, port_y), point(x, port_y), point(x, y)]
    }

    fn find_tracks(&self, left: i32, right: i32, label_width: i32) -> Tracks {
        let mut tracks = Tracks::new(left, right, label_width);
        for obstacle in self
            .obstacles
            .iter()
            .filter(|area| area.overlaps_x_range(&tracks.x_range))
        {
            let (top, bottom) = (
                obstacle.top - tracks.half_height,
                obstacle.bottom + tracks.half_height,
            );
            match tracks.blocked_intervals.last_mut() {
                Some(last_interval) if top < last_interval.1 => {
                    last_interval.1 = last_interval.1.max(bottom)
                }
                _ => tracks.blocked_intervals.push((top, bottom)),
            }
        }
        tracks
    }

    fn compute_cost(&self, path: &Path) -> i64 {
        let (bounds, polyline) = (path.compute_bounds().with_margin(1), path.to_polyline());
        let to_segments = |polyline: &[Point]| -> Vec<[Point; 2]> {
            polyline.windows(2).map(|pair| [pair[0], pair[1]]).collect()
        };
        let path_segments = to_segments(&polyline);
        let is_crossed = |(other, polyline): &&(Rect, Vec<Point>)| {
            let crosses_path = |&other_segment: &[Point; 2]| {
                path_segments
                    .iter()
                    .any(|&segment| segments_cross(segment, other_segment))
            };
            other.overlaps(bounds) && to_segments(polyline).iter().any(crosses_path)
        };
        let crossing_count = self
            .routed_edges
            .iter()
            .flatten()
            .filter(is_crossed)
            .count();
        let length: i64 = path_segments
            .iter()
            .map(|[a, b]| i64::from(a.manhattan_distance(*b)))
            .sum();
        length
            + CROSSING_COST * crossing_count as i64
            + NODE_COLLISION_COST * path.count_intersections(self.nodes) as i64
    }
}

/// The y coordinates at which a track can span `x_range`.
struct Tracks {
    x_range: RangeInclusive<i32>,
    /// Half of the track's height.
    half_height: i32,
    /// The blocked open intervals of y, in ascending order.
    blocked_intervals: Vec<(i32, i32)>,
}

impl Tracks {
    fn new(left: i32, right: i32, label_width: i32) -> Self {
        let overhang = (label_width - (right - left)).max(0) / 2 + 2;
        Self {
            x_range: left - overhang..=right + overhang,
            half_height: if label_width > 0 {
                LABEL_HEIGHT / 2 + 3
            } else {
                5
            },
            blocked_intervals: Vec::new(),
        }
    }

    fn find_blocked_interval(&self, y: i32) -> Option<&(i32, i32)> {
        self.blocked_intervals
            .iter()
            .find(|(top, bottom)| *top < y && y < *bottom)
    }

    fn find_free_above(&self, y: i32) -> i32 {
        self.find_blocked_interval(y).map_or(y, |(top, _)| *top)
    }

    fn find_free_below(&self, y: i32) -> i32 {
        self.find_blocked_interval(y)
            .map_or(y, |(_, bottom)| *bottom)
    }

    fn get_area(&self, y: i32) -> Rect {
        Rect::from_corners(
            point(*self.x_range.start(), y - self.half_height),
            point(*self.x_range.end(), y + self.half_height),
        )
    }
}
