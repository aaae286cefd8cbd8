//! Renders the parts of a layout as SVG. Colors and fonts are in `flowchart.css`.

use std::fmt::Write;

use copse_client::{run_state::find_halt_at, topology::EdgeKind};
use copse_proto::v1::{Node, NodeStatus, Run, RunNode, Workflow};
use maud::{Markup, html};

use super::{
    direction::NODE_SIZE,
    edge_routing::ARROW_LENGTH,
    geometry::{Path, Point, Rect, SegmentKind, point},
    labels::{self, truncate_to_width},
    layout::{Label, Layout, RoutedEdge},
};

const CORNER_RADIUS: i32 = 10;
const MAX_NAME_COLUMNS: usize = 17;
const MAX_SUBTITLE_COLUMNS: usize = 21;
/// The left padding of a node's text.
const TEXT_PADDING: i32 = 12;

pub fn format_view_box(area: Rect) -> String {
    let size = area.get_size();
    format!("{} {} {} {}", area.left, area.top, size.x, size.y)
}

pub fn render_frames(layout: &Layout) -> Markup {
    html! {
        @for &frame in &layout.frames {
            g.fc-frame {
                (render_rounded_rect(frame, 14))
                text x=(frame.left + 10) y=(frame.top + 14) { "parallel" }
            }
        }
    }
}

pub fn render_rounded_rect(area: Rect, radius: i32) -> Markup {
    let size = area.get_size();
    html! { rect x=(area.left) y=(area.top) width=(size.x) height=(size.y) rx=(radius) {} }
}

pub fn get_edge_class(kind: EdgeKind) -> &'static str {
    match kind {
        EdgeKind::Plain => "fc-plain",
        EdgeKind::When => "fc-when",
        EdgeKind::Loop => "fc-loop",
        EdgeKind::Recovery => "fc-recovery",
    }
}

pub fn render_arrow(path: &Path) -> Markup {
    let mut corners = path.segments.iter().rev().map(|&(_, to)| to);
    let tip = corners.next().unwrap_or(path.start);
    let arrow_base = tip.move_toward(corners.next().unwrap_or(path.start), ARROW_LENGTH);
    let base_offset = point(
        (arrow_base.y - tip.y).signum() * 4,
        (arrow_base.x - tip.x).signum() * 4,
    );
    let base_corners = [1, -1].map(|side| {
        format_point(point(
            arrow_base.x + side * base_offset.x,
            arrow_base.y + side * base_offset.y,
        ))
    });
    html! {
        path.fc-line d=(format_path_data(path)) {}
        path.fc-head d={ "M" (format_point(tip)) "L" (base_corners[0]) "L" (base_corners[1]) "z" } {}
    }
}

pub fn format_path_data(path: &Path) -> String {
    let mut data = format!("M{}", format_point(path.start));
    let mut from = path.start;
    for (index, &(kind, to)) in path.segments.iter().enumerate() {
        let _ = match (kind, path.segments.get(index + 1)) {
            (SegmentKind::Line, Some(&(SegmentKind::Line, next))) => {
                let min_length = from.manhattan_distance(to).min(to.manhattan_distance(next));
                let [arc_start, arc_end] = [from, next].map(|neighbor| {
                    format_point(to.move_toward(neighbor, CORNER_RADIUS.min(min_length / 2)))
                });
                write!(data, "L{arc_start}Q{} {arc_end}", format_point(to))
            }
            // The line ends inside the arrowhead, so that its stroke does not cover the tip.
            (SegmentKind::Line, None) => write!(data, "L{}", format_point(to.move_toward(from, 3))),
            (SegmentKind::Line, _) => write!(data, "L{}", format_point(to)),
            _ => {
                let [first, second] = kind.get_control_points(from, to).map(format_point);
                write!(data, "C{first} {second} {}", format_point(to))
            }
        };
        from = to;
    }
    data
}

fn format_point(position: Point) -> String {
    format!("{},{}", position.x, position.y)
}

pub fn format_translation(offset: Point) -> String {
    format!("translate({})", format_point(offset))
}

pub fn render_label(label: &Label) -> Markup {
    let center = label.area.get_center();
    let rotation = label
        .is_rotated
        .then(|| format!("rotate(-90 {})", format_point(center)));
    html! {
        @if let Some(anchor) = label.anchor { path d={ "M" (format_point(anchor)) "L" (format_point(center)) } {} }
        (render_rounded_rect(label.area, labels::LABEL_HEIGHT / 2))
        text x=(center.x) y=(center.y + 4) transform=[rotation] { (label.text) }
    }
}

/// Returns the tooltip text of `edge`.
pub fn describe_edge(workflow: &Workflow, edge: &RoutedEdge) -> String {
    let [source, target] = [edge.resolved.source, edge.resolved.target]
        .map(|node| get_display_name(&workflow.nodes[node]));
    match labels::format_edge_labels(workflow, &workflow.edges[edge.resolved.index]).first() {
        Some(label) => format!("{source} → {target}: {label}"),
        None => format!("{source} → {target}"),
    }
}

pub fn get_display_name(node: &Node) -> &str {
    match node.name.trim() {
        "" => &node.id,
        name => name,
    }
}

/// Returns a one-line description of the node's purpose.
pub fn get_subtitle(node: &Node) -> String {
    if let Some(role) = node.role.lines().next() {
        return role.into();
    }
    let mut description = copse_client::node_summary::describe_node(node);
    if let Some(first_letter) = description.get_mut(..1) {
        first_letter.make_ascii_uppercase();
    }
    description
}

/// Renders a node's box, with its top left corner at the origin.
pub fn render_node(node: &Node, subtitle: &str) -> Markup {
    let name = get_display_name(node);
    html! {
        title { (name) @if !get_subtitle(node).is_empty() { ": " (get_subtitle(node)) } }
        rect.fc-card width=(NODE_SIZE.x) height=(NODE_SIZE.y) rx="10" {}
        // The nested `svg` element clips text that is wider than estimated.
        svg x=(TEXT_PADDING) width=(NODE_SIZE.x - TEXT_PADDING - 4) height=(NODE_SIZE.y) {
            text.fc-name y=(if subtitle.is_empty() { 33 } else { 24 }) { (truncate_to_width(name, MAX_NAME_COLUMNS)) }
            text.fc-note y="41" { (truncate_to_width(subtitle, MAX_SUBTITLE_COLUMNS)) }
        }
        @if node.approval.is_some() {
            g.fc-person transform=(format_translation(point(NODE_SIZE.x - 14, NODE_SIZE.y))) {
                circle r="10" {}
                path d="M-5,5a5,4 0 0 1 10,0zM-3,-3a3,3 0 0 1 6,0a3,3 0 0 1 -6,0z" {}
            }
        }
    }
}

/// Returns the status of `node` as a CSS class and a text label, so that color is not the only
/// indicator.
pub fn describe_status(node: Option<&RunNode>, run: &Run) -> (&'static str, String) {
    if let Some(halt) = node.and_then(|node| find_halt_at(run, &node.id)) {
        return ("halted", format!("■ Halted: {}", halt.verdict));
    }
    let (class, label) = match node.map(RunNode::status).unwrap_or_default() {
        NodeStatus::Unspecified | NodeStatus::Queued => ("queued", "○ Not started"),
        NodeStatus::Ready if run.paused || run.parked => ("ready", "◔ Next"),
        NodeStatus::Ready => ("ready", "◔ Needs a host"),
        NodeStatus::Waiting => ("ready", "◔ Waiting"),
        NodeStatus::Running => ("running", "● Running"),
        NodeStatus::Done => ("done", "✓ Done"),
        NodeStatus::Failed => ("failed", "✕ Failed"),
        NodeStatus::Skipped => ("skipped", "– Skipped"),
        NodeStatus::AwaitingAnswer => ("asking", "? Needs an answer"),
    };
    match node.map_or(0, |node| node.attempts) {
        attempt_count @ 2.. => (class, format!("{label} ×{attempt_count}")),
        _ => (class, label.to_owned()),
    }
}
