//! Points, rectangles and paths, in integer pixels.

use std::{cell::LazyCell, ops::RangeInclusive};

/// The number of line segments that approximate a curve.
const CURVE_SEGMENT_COUNT: i32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub x: i32,
    pub y: i32,
}

pub fn point(x: i32, y: i32) -> Point {
    Point { x, y }
}

impl Point {
    pub fn to_transposed(self) -> Self {
        point(self.y, self.x)
    }

    pub fn manhattan_distance(self, other: Self) -> i32 {
        (self.x - other.x).abs() + (self.y - other.y).abs()
    }

    /// Returns this point moved by `length` toward `other`, which must have the same `x` or `y`.
    pub fn move_toward(self, other: Self, length: i32) -> Self {
        point(
            self.x + (other.x - self.x).signum() * length,
            self.y + (other.y - self.y).signum() * length,
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
}

impl Rect {
    pub fn from_corners(a: Point, b: Point) -> Self {
        Self {
            left: a.x.min(b.x),
            top: a.y.min(b.y),
            right: a.x.max(b.x),
            bottom: a.y.max(b.y),
        }
    }

    pub fn from_top_left(top_left: Point, size: Point) -> Self {
        Self::from_corners(top_left, point(top_left.x + size.x, top_left.y + size.y))
    }

    pub fn from_center(center: Point, size: Point) -> Self {
        Self::from_top_left(point(center.x - size.x / 2, center.y - size.y / 2), size)
    }

    pub fn top_left(self) -> Point {
        point(self.left, self.top)
    }

    pub fn get_size(self) -> Point {
        point(self.right - self.left, self.bottom - self.top)
    }

    pub fn get_center(self) -> Point {
        point(
            self.left + self.get_size().x / 2,
            self.top + self.get_size().y / 2,
        )
    }

    pub fn with_margin(self, margin: i32) -> Self {
        Self {
            left: self.left - margin,
            top: self.top - margin,
            right: self.right + margin,
            bottom: self.bottom + margin,
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            left: self.left.min(other.left),
            top: self.top.min(other.top),
            right: self.right.max(other.right),
            bottom: self.bottom.max(other.bottom),
        }
    }

    /// Returns whether the interiors intersect. Rectangles that only touch do not overlap.
    pub fn overlaps(self, other: Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }

    pub fn overlaps_x_range(self, x_range: &RangeInclusive<i32>) -> bool {
        self.left < *x_range.end() && *x_range.start() < self.right
    }

    pub fn to_transposed(self) -> Self {
        Self::from_top_left(
            self.top_left().to_transposed(),
            self.get_size().to_transposed(),
        )
    }
}

/// The shape of the path segment that leads to the next point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    Line,
    /// An S-curve whose end tangents are horizontal.
    HorizontalCurve,
    /// An S-curve whose end tangents are vertical.
    VerticalCurve,
}

impl SegmentKind {
    /// Returns the control points of the cubic Bézier curve from `from` to `to`.
    pub fn get_control_points(self, from: Point, to: Point) -> [Point; 2] {
        let middle = Rect::from_corners(from, to).get_center();
        match self {
            Self::Line => [from, to],
            Self::HorizontalCurve => [point(middle.x, from.y), point(middle.x, to.y)],
            Self::VerticalCurve => [point(from.x, middle.y), point(to.x, middle.y)],
        }
    }
}

/// The geometry of an edge. Its last segment is a horizontal or vertical line with the arrowhead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub start: Point,
    pub segments: Vec<(SegmentKind, Point)>,
}

impl Path {
    /// Returns a polyline that approximates the path.
    pub fn to_polyline(&self) -> Vec<Point> {
        let mut points = vec![self.start];
        let mut from = self.start;
        for &(kind, to) in &self.segments {
            if kind != SegmentKind::Line {
                let [a, b] = kind.get_control_points(from, to);
                points.extend((1..CURVE_SEGMENT_COUNT).map(|index| {
                    let t = f64::from(index) / f64::from(CURVE_SEGMENT_COUNT);
                    point(
                        evaluate_cubic_bezier([from.x, a.x, b.x, to.x], t),
                        evaluate_cubic_bezier([from.y, a.y, b.y, to.y], t),
                    )
                }));
            }
            points.push(to);
            from = to;
        }
        points
    }

    pub fn compute_bounds(&self) -> Rect {
        let start = Rect::from_corners(self.start, self.start);
        self.segments.iter().fold(start, |bounds, &(_, to)| {
            bounds.union(Rect::from_corners(to, to))
        })
    }

    /// Returns the number of `areas` that the path intersects.
    pub fn count_intersections(&self, areas: &[Rect]) -> usize {
        let (bounds, polyline) = (self.compute_bounds(), LazyCell::new(|| self.to_polyline()));
        let is_intersected = |area: &&Rect| {
            polyline
                .windows(2)
                .any(|ends| area.overlaps(Rect::from_corners(ends[0], ends[1])))
        };
        let nearby_areas = areas.iter().filter(|area| area.overlaps(bounds));
        nearby_areas.filter(is_intersected).count()
    }

    pub fn to_transposed(&self) -> Self {
        let transpose_segment = |&(kind, to): &(SegmentKind, Point)| match kind {
            SegmentKind::Line => (SegmentKind::Line, to.to_transposed()),
            SegmentKind::HorizontalCurve => (SegmentKind::VerticalCurve, to.to_transposed()),
            SegmentKind::VerticalCurve => (SegmentKind::HorizontalCurve, to.to_transposed()),
        };
        Self {
            start: self.start.to_transposed(),
            segments: self.segments.iter().map(transpose_segment).collect(),
        }
    }
}

fn evaluate_cubic_bezier(values: [i32; 4], t: f64) -> i32 {
    let [a, b, c, d] = values.map(f64::from);
    let s = 1.0 - t;
    (s * s * (s * a + 3.0 * t * b) + t * t * (3.0 * s * c + t * d)).round() as i32
}

/// Returns whether two line segments cross. Segments that only touch at an endpoint do not.
pub fn segments_cross(first: [Point; 2], second: [Point; 2]) -> bool {
    let get_orientation = |[a, b]: [Point; 2], c: Point| {
        let multiply = |p: i32, q: i32| i64::from(p) * i64::from(q);
        (multiply(b.x - a.x, c.y - a.y) - multiply(b.y - a.y, c.x - a.x)).signum()
    };
    let separates_endpoints =
        |line, [c, d]: [Point; 2]| get_orientation(line, c) * get_orientation(line, d) < 0;
    separates_endpoints(first, second) && separates_endpoints(second, first)
}
