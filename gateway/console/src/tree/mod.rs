//! The Tree view, and each bot's page.
//!
//! ```text
//! tree_view          the bots as a tree, or as the results of a search
//! view_state         the expanded branches and the search text, from the URL
//! maintenance        the archive, the reorganizations and the tidy
//! bot                the detail page of one bot
//! send_permissions   which bots a bot may message, and why
//! bot_components     a bot's link and tags, and the dialog that creates one
//! actions            the form handlers
//! ```

mod actions;
mod bot;
mod bot_components;
mod maintenance;
mod send_permissions;
mod tree_view;
mod view_state;

use axum::{Router, extract::Query, routing::get};
use copse_client::pages;
use copse_proto::v1::{
    Bot, GetSettingsRequest, ListBotsRequest, ListBotsResponse, ListReorgsRequest,
};
use maud::{Markup, html};
use tonic::Status;

use self::view_state::ViewState;
use super::{Page, RequestContext, Result, Topic, components, format};

pub fn build_router() -> Router {
    actions::build_router()
        .route("/", get(serve_page))
        .route("/bot", get(bot::serve_page))
}

async fn serve_page(
    context: RequestContext,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Page> {
    let (mut journal_client, mut settings_client) =
        (context.get_tree_client(), context.get_tree_client());
    let (response, journal, settings) = tokio::try_join!(
        list_all_bots(&context, false),
        journal_client.list_reorgs(ListReorgsRequest {}),
        settings_client.get_settings(GetSettingsRequest {}),
    )?;
    let archived_bots = match response.archived_count {
        0 => Vec::new(),
        _ => list_all_bots(&context, true).await?.bots,
    };
    let (bots, view_state) = (&response.bots, ViewState::new(query));
    let settings = settings.into_inner().settings.unwrap_or_default();
    let create_button = html! { button.primary type="button" data-open="create" { "New bot" } };
    let body = html! {
        (components::render_heading("Tree", format_summary(bots), create_button))
        @if bots.is_empty() && archived_bots.is_empty() {
            section #no-bots.card { (render_empty_state()) }
        } @else {
            #roster.split {
                (tree_view::render_card(bots, &archived_bots, &view_state))
                .stack {
                    (maintenance::render_archive(&archived_bots, &view_state))
                    (maintenance::render_last_reorganization(journal.get_ref()))
                    (maintenance::render_tidy_card(journal.get_ref(), &settings))
                }
            }
        }
        (bot_components::render_create_dialog(None))
        (bot_components::render_suggestions(bots))
    };
    Ok(Page::new("Tree", body)
        .with_topic(Topic::Tree)
        .with_script("tree.js"))
}

/// Lists the archived bots if `archived` is true, or else all the other bots.
async fn list_all_bots(
    context: &RequestContext,
    archived: bool,
) -> std::result::Result<ListBotsResponse, Status> {
    let request = ListBotsRequest {
        archived,
        ..Default::default()
    };
    pages!(context.get_tree_client(), list_bots, request, bots).await
}

fn format_summary(bots: &[Bot]) -> String {
    let format_matching_count = |predicate: fn(&Bot) -> bool, state: &str| {
        let count = bots.iter().filter(|bot| predicate(bot)).count();
        (count > 0).then(|| format!("{} {state}", format::format_number(count)))
    };
    let parts = [
        Some(format::format_count(bots.len(), "bot")),
        format_matching_count(|bot| bot.load > 0, "at work"),
        format_matching_count(|bot| bot.stalled, "stalled"),
        format_matching_count(|bot| bot.idle, "idle"),
        format_matching_count(bot_components::is_outside_tree, "outside the tree"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn render_empty_state() -> Markup {
    let hint = html! {
        p {
            "A host registers its bots, and Copse gives each a place by its role. \
             Create the first here, or register one from a terminal:"
        }
        pre { "copse bot register Chief --main" }
        (components::render_dialog_button("create", "Create the first bot"))
    };
    components::render_empty_state("No bots yet", hint)
}
