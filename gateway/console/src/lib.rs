//! The web console. It calls the same RPCs as any other client. `docs/console.md` is its manual.
//!
//! ```text
//!   request ─▶ middleware ─▶ handler ─▶ Page, ActionResponse or HandlerError ─▶ middleware ─▶ HTML or JSON
//!                              └ RequestContext: the RPC clients for this user and namespace
//!   sse: a watch reports a change ─▶ the browser refetches the page ─▶ patch.js
//! ```
//!
//! # Adding a view
//!
//! Merge its routes in [`build_router`], and list its CSS and modules in `assets.rs`.
//!
//! ```ignore
//! pub fn build_router() -> Router {
//!     Router::new().route("/runs", get(serve_page)).route("/runs/stop", post(handle_stop))
//! }
//!
//! async fn serve_page(context: RequestContext) -> Result<Page> {
//!     let response = context.get_workflow_client().list_runs(ListRunsRequest::default()).await?;
//!     let body = html! { (components::render_heading("Runs", "What has run", html! {})) … };
//!     Ok(Page::new("Runs", body).with_topic(Topic::Lane { id: String::new() }))
//! }
//!
//! async fn handle_stop(context: RequestContext, form: Form<StopForm>) -> Result<ActionResponse> {
//!     context.get_workflow_client().stop_run(…).await?;
//!     Ok(ActionResponse::refresh_page().with_notice("Stopped."))
//! }
//! ```
//!
//! - A view is one `GET`. It is refetched after each action and change, and patched into the DOM,
//!   so its URL must hold all its state. Set an `id` on elements that can move, appear or disappear.
//! - An action is a `form method="post"`. Errors, timeouts and idempotent retries are built in.
//! - Write `href` and `action` root-relative, such as `/runs`; `layout` adds the namespace prefix.
//! - `components` has shared markup, and `format` formats values. `assets/shell.css` has the tokens and classes.
//!
//! | Attribute | On | Effect |
//! |---|---|---|
//! | `data-patch` | a link or a `GET` form | Patches the page instead of navigating; a form does so on each input |
//! | `data-open="ID"`, `data-close` | a button | Opens that `dialog`, or closes the enclosing one |
//! | `data-follow` | a scrollable element | Follows new content while scrolled to the bottom |
//! | `data-keep` | any element that a script manages | Is neither patched nor removed |
//!
//! A view's module may import `submitAction`, `refreshPage` and `navigateInPlace` from `shell.js`.
//! `document` receives `copse:patched` after each patch; a form, `copse:done` or `copse:rejected`.

mod assets;
mod channels;
mod components;
mod flowchart;
mod format;
mod layout;
mod middleware;
mod request_context;
mod response;
mod runs;
mod session;
mod session_cookie;
mod sse;
mod stage;
mod tree;
mod user;
mod workflows;

use axum::Router;
use copse_client::Api;
use copse_server::auth::Access;

use self::{
    request_context::RequestContext,
    response::{ActionResponse, Page, Result},
    sse::Topic,
};

pub fn build_router(api: Api, access: Access) -> Router {
    let views = [
        // Routes that all views share.
        sse::build_router(),
        session::build_router(),
        // The views.
        tree::build_router(),
        stage::build_router(),
        runs::build_router(),
        channels::build_router(),
        workflows::build_router(),
    ];
    middleware::wrap_views(
        views.into_iter().fold(Router::new(), Router::merge),
        api,
        access,
    )
}
