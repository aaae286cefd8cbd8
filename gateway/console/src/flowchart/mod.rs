//! Renders workflows as flowcharts, in three sizes: [`render_full_size`], [`render_responsive`] and
//! [`render_thumbnail`].
//!
//! ```text
//! graph ─▶ node_placement ─▶ edge_routing ─▶ layout ─▶ svg
//! ```
//!
//! Rendering is a pure function, which a view calls inside [`run_blocking`]. The colors are in
//! `flowchart.css`.

mod direction;
mod edge_routing;
mod geometry;
mod graph;
mod labels;
mod layout;
mod node_placement;
mod svg;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use copse_client::topology::EdgeKind;
use copse_core::Error;
use copse_proto::v1::{Run, Workflow};
use direction::{FlowDirection, NODE_SIZE};
use geometry::{Path, SegmentKind, point};
use layout::Layout;
use maud::{Markup, html};

/// The container widths at which `flowchart.css` can switch a responsive chart from vertical to
/// horizontal.
const BREAKPOINTS: [i32; 7] = [300, 450, 600, 700, 800, 900, 1050];
/// The minimum scale at which a chart is legible.
const MIN_SCALE_PERCENT: i32 = 68;

/// Runs `render` on the blocking thread pool, because the layout of a large chart is CPU-intensive.
pub async fn run_blocking<T: Send + 'static>(
    render: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let result = tokio::task::spawn_blocking(render).await;
    result.map_err(Error::internal)
}

/// Renders the unscaled chart for the editor. Nodes and edges have their index in a data attribute.
pub fn render_full_size(workflow: &Workflow) -> Markup {
    let layout = Layout::new(workflow, FlowDirection::Horizontal);
    let size = layout.bounds.get_size();
    html! {
        svg.fc.fc-full viewBox=(svg::format_view_box(layout.bounds)) width=(size.x) height=(size.y)
            role="group" aria-label="Flowchart" data-node-width=(NODE_SIZE.x) data-node-height=(NODE_SIZE.y)
            data-clearance=(node_placement::MIN_NODE_GAP) {
            (svg::render_frames(&layout))
            @for edge in &layout.edges {
                g.fc-edge.(svg::get_edge_class(edge.resolved.kind)) data-edge=(edge.resolved.index)
                    data-source=(edge.resolved.source) data-target=(edge.resolved.target) {
                    title { (svg::describe_edge(workflow, edge)) }
                    path.fc-reach d=(svg::format_path_data(&edge.path)) {}
                    (svg::render_arrow(&edge.path))
                }
            }
            (render_labels(workflow, &layout))
            @for (index, (node, area)) in workflow.nodes.iter().zip(&layout.nodes).enumerate() {
                g.fc-node data-node=(index) data-id=(node.id) data-x=(area.left) data-y=(area.top)
                    transform=(svg::format_translation(area.top_left())) role="button" tabindex="0" {
                    (svg::render_node(node, &svg::get_subtitle(node)))
                    circle.fc-port cx=(NODE_SIZE.x) cy=(NODE_SIZE.y / 2) r="6" {}
                    g.fc-flag { circle r="10" {} text y="5" { "!" } }
                }
            }
        }
    }
}

/// Renders the chart with each node's status in `run`, and its legend. The chart scales to its
/// container's width, and is vertical if the horizontal layout would be illegible. A node may
/// therefore be rendered twice, with one copy hidden; both have `data-id` and `data-status`.
pub fn render_responsive(workflow: &Workflow, run: &Run) -> Markup {
    let horizontal_layout = Layout::new(workflow, FlowDirection::Horizontal);
    let min_width = horizontal_layout.bounds.get_size().x * MIN_SCALE_PERCENT / 100;
    let breakpoint = BREAKPOINTS.into_iter().find(|&width| width >= min_width);
    html! {
        div.fc-fitted data-across-from=[breakpoint] {
            @if breakpoint.is_some() {
                (render_run_chart(workflow, run, &horizontal_layout, "fc-across"))
            }
            (render_run_chart(workflow, run, &Layout::new(workflow, FlowDirection::Vertical), "fc-down"))
            (render_legend(workflow))
        }
    }
}

fn render_run_chart(workflow: &Workflow, run: &Run, layout: &Layout, class: &str) -> Markup {
    let run_nodes: HashMap<_, _> = run.nodes.iter().map(|node| (&node.id, node)).collect();
    let size = layout.bounds.get_size();
    html! {
        svg.fc.(class).fc-paused[run.paused] viewBox=(svg::format_view_box(layout.bounds))
            width=(size.x) height=(size.y) role="group" aria-label="Flowchart" {
            (svg::render_frames(layout))
            @for edge in &layout.edges {
                g.fc-edge.(svg::get_edge_class(edge.resolved.kind)) {
                    title { (svg::describe_edge(workflow, edge)) }
                    (svg::render_arrow(&edge.path))
                }
            }
            (render_labels(workflow, layout))
            @for (node, area) in workflow.nodes.iter().zip(&layout.nodes) {
                @let (status, status_label) = svg::describe_status(run_nodes.get(&node.id).copied(), run);
                g.fc-node data-id=(node.id) data-status=(status) role="img"
                    aria-label={ (svg::get_display_name(node)) ": " (status_label) }
                    transform=(svg::format_translation(area.top_left())) {
                    (svg::render_node(node, &status_label))
                }
            }
        }
    }
}

/// Renders the edge labels. Call it after rendering the edges, so that no edge covers a label.
fn render_labels(workflow: &Workflow, layout: &Layout) -> Markup {
    html! {
        @for edge in &layout.edges {
            @if let Some(label) = &edge.label {
                g.fc-label.(svg::get_edge_class(edge.resolved.kind)) data-edge=(edge.resolved.index) {
                    title { (svg::describe_edge(workflow, edge)) }
                    (svg::render_label(label))
                }
            }
        }
    }
}

/// Renders a decorative thumbnail of the chart, without text.
pub fn render_thumbnail(workflow: &Workflow) -> Markup {
    let layout = Layout::new(workflow, FlowDirection::Horizontal);
    // `min_bounds` prevents a chart of one or two nodes from being scaled up.
    let min_bounds = geometry::Rect::from_center(
        layout.bounds.get_center(),
        point(5 * NODE_SIZE.x, 4 * NODE_SIZE.y),
    );
    html! {
        svg.fc.fc-mini viewBox=(svg::format_view_box(layout.bounds.union(min_bounds))) aria-hidden="true" {
            @for &frame in &layout.frames { g.fc-frame { (svg::render_rounded_rect(frame, 24)) } }
            @for edge in &layout.edges {
                path.fc-line.(svg::get_edge_class(edge.resolved.kind)) d=(svg::format_path_data(&edge.path)) {}
            }
            @for (node, &area) in workflow.nodes.iter().zip(&layout.nodes) {
                g.fc-block.fc-asks[node.approval.is_some()] { (svg::render_rounded_rect(area, 16)) }
            }
        }
    }
}

/// Renders the legend of the edge kinds in `workflow`, or nothing if all edges are plain.
pub fn render_legend(workflow: &Workflow) -> Markup {
    let has_edge_kind = |kind| {
        workflow
            .edges
            .iter()
            .any(|edge| EdgeKind::from(edge) == kind)
    };
    let mut kinds = vec![
        (EdgeKind::Plain, "Then"),
        (EdgeKind::When, "On a condition"),
        (EdgeKind::Loop, "Loop"),
        (EdgeKind::Recovery, "Recovery"),
    ];
    kinds.retain(|&(kind, _)| has_edge_kind(kind));
    let sample_path = Path {
        start: point(1, 5),
        segments: vec![(SegmentKind::Line, point(35, 5))],
    };
    html! {
        @if kinds.iter().any(|&(kind, _)| kind != EdgeKind::Plain) {
            ul.fc-legend aria-label="Kinds of edge" {
                @for (kind, description) in kinds {
                    li {
                        svg.fc.(svg::get_edge_class(kind)) width="36" height="10" aria-hidden="true" {
                            (svg::render_arrow(&sample_path))
                        }
                        (description)
                    }
                }
            }
        }
    }
}
