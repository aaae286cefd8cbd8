//! The list of a run's child runs.

use copse_proto::v1::{ListRunsRequest, Run};
use maud::{Markup, html};

use super::{build_run_url, status};
use crate::{RequestContext, Result, components, format};

const CHILDREN_PER_PAGE: i32 = 50;

/// Renders the page `page_token` of the children of `run`, newest first.
pub async fn load_children(
    context: &RequestContext,
    run: &Run,
    page_token: &str,
) -> Result<Markup> {
    if run.nodes.iter().all(|node| node.children.is_none()) {
        return Ok(html! {});
    }
    let request = ListRunsRequest {
        parent_run: run.id.clone(),
        page_size: CHILDREN_PER_PAGE,
        page_token: page_token.into(),
        ..Default::default()
    };
    let response = context
        .get_workflow_client()
        .list_runs(request)
        .await?
        .into_inner();
    let (url, next_page_token) = (build_run_url(&run.id), &response.next_page_token);
    let list = html! {
        dl.facts {
            @for child in &response.runs {
                dt { a href=(build_run_url(&child.id)) { (format_label(child)) } }
                dd {
                    (status::render_tag(child))
                    @if let Some(usage) = child.usage.filter(|usage| usage.cost_micros > 0) {
                        " " span.muted { (format::format_dollars(usage.cost_micros)) }
                    }
                }
            }
        }
        (components::render_pagination(
            (!page_token.is_empty()).then(|| ("Newest child runs", url.clone())),
            (!next_page_token.is_empty())
                .then(|| ("Older child runs", format::build_url(&url, &[("children", next_page_token)]))),
        ))
    };
    Ok(components::render_card("children", "Child runs", list))
}

fn format_label(child: &Run) -> String {
    match child.item_index {
        Some(index) => format!("{}[{index}]", child.parent_node_id),
        None if !child.assignee_name.is_empty() => child.assignee_name.clone(),
        None => format!("{}: {}", child.parent_node_id, child.workflow_id),
    }
}
