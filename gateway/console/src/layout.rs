//! The HTML document and navigation bar that wrap every view.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use tonic::{Code, Status};

use super::{Page, RequestContext, Topic, assets, components, format, response::PageLayout};

/// The name, URL and subpage path prefix of each tab.
const TABS: [(&str, &str, &str); 5] = [
    ("Tree", "/", "/bot"),
    ("Workflows", "/workflows", "/workflow"),
    ("Stage", "/stage", "/stage"),
    ("Runs", "/runs", "/run"),
    ("Channels", "/channels", "/channel"),
];

pub fn render_document(page: &Page, context: &RequestContext) -> String {
    let events_url = page.topic.as_ref().map(Topic::to_url);
    let class = match page.layout {
        PageLayout::Standard => None,
        PageLayout::Wide => Some("wide"),
        PageLayout::Minimal => Some("bare"),
    };
    let claims = context.user.get_claims(&context.namespace);
    let is_read_only =
        page.layout != PageLayout::Minimal && claims.is_some_and(|claims| claims.is_reader());
    let body = html! {
        @if page.layout != PageLayout::Minimal { (render_top_bar(context)) }
        main #main class=[class] data-live=[events_url] data-read-only[is_read_only] tabindex="-1" { (page.body) }
    };
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (page.title) " · Copse" }
                link rel="icon" href=(assets::build_url("icon.svg"));
                @for name in assets::list_style_sheets() {
                    link rel="stylesheet" href=(assets::build_url(name));
                }
                @for name in ["shell.js"].iter().chain(&page.scripts) {
                    // `blocking="render"` delays rendering until the scripts load, so visible
                    // buttons have handlers.
                    script type="module" blocking="render" src=(assets::build_url(name)) {}
                }
            }
            body data-namespace=(context.namespace.as_str()) {
                (prefix_urls(&context.build_namespaced_url("/"), body))
                (render_message_containers())
            }
        }
    };
    document.into_string()
}

/// Prefixes the root-relative URLs of links and forms in `markup` with `root`. Text content never
/// matches, because its quotes are escaped.
fn prefix_urls(root: &str, markup: Markup) -> Markup {
    if root == "/" {
        return markup;
    }
    let prefix_attribute = |html: String, attribute| {
        html.replace(
            &format!("{attribute}=\"/"),
            &format!("{attribute}=\"{root}"),
        )
    };
    PreEscaped(
        ["href", "action"]
            .into_iter()
            .fold(markup.0, prefix_attribute),
    )
}

fn render_top_bar(context: &RequestContext) -> Markup {
    let path = context.path.split('?').next().unwrap_or_default();
    html! {
        header.top {
            a.skip href="#main" { "Skip to the content" }
            a.brand href="/" { (components::render_logo(26)) "Copse" }
            nav aria-label="Views" {
                @for (name, url, prefix) in TABS {
                    @let is_current = path == url || path.starts_with(prefix);
                    a href=(url) aria-current=[is_current.then_some("page")] { (name) }
                }
            }
            .account {
                (render_namespace_switcher(context))
                (render_holder(context))
                @if context.user.get_first_claims().is_some() && !context.user.is_proxied {
                    form method="post" action="/sign-out" { button.quiet { "Sign out" } }
                }
            }
        }
    }
}

/// Shows who is signed in, if a proxy decides that or if the token is too narrow for most controls.
fn render_holder(context: &RequestContext) -> Markup {
    let claims = context.user.get_claims(&context.namespace);
    html! {
        @if let Some(claims) = claims.filter(|claims| claims.is_reader() || context.user.is_proxied) {
            @let holder = claims.get_holder().unwrap_or_default();
            span #holder.clip.muted title=(holder) { (holder) }
            span.tag.plain { (claims.role.get_kind_name()) }
        }
    }
}

fn render_namespace_switcher(context: &RequestContext) -> Markup {
    let name = html! { span.hidden { "Namespace: " } span.clip { (context.namespace.as_str()) } };
    if !context.user.can_switch_namespace() {
        return html! { span.namespace title="The namespace of your token" { (name) } };
    }
    let fields = html! {
        label.field {
            span { "Namespace" }
            input name="namespace" required autofocus autocomplete="off" autocapitalize="none";
            small { "Each has its own bots, workflows and channels. A new one starts empty." }
        }
        #recent-namespaces.row {}
    };
    html! {
        button.namespace type="button" data-open="namespaces" title="Switch namespace" { (name) }
        (components::render_dialog("namespaces", "Switch namespace", "/namespace", fields, components::render_primary_button("Switch")))
    }
}

/// Renders the empty alert and notice containers, which `alert.js` populates.
fn render_message_containers() -> Markup {
    html! {
        noscript { p.note.warn { "The console needs JavaScript to change anything." } }
        #messages {
            #alert role="alert" data-keep hidden {
                p {}
                button type="button" name="retry" { "Try again" }
                button.quiet type="button" name="close" aria-label="Close the alert" { "✕" }
            }
            div role="status" {
                #notice hidden {
                    p {}
                    button.quiet type="button" aria-label="Close the notice" { "✕" }
                }
            }
        }
    }
}

/// Returns the page that replaces a view that failed to load with `status`.
pub fn build_error_page(status: &Status) -> Page {
    let (title, is_transient) = match status.code() {
        Code::NotFound => ("Not found", false),
        Code::PermissionDenied => ("Not allowed", false),
        Code::InvalidArgument => ("This address is wrong", false),
        _ => ("This page could not be loaded", true),
    };
    let body = html! {
        section #failure.card.empty data-retry[is_transient] {
            div role="alert" {
                h1 { (title) }
                p { (format::to_sentence(status.message())) }
                @if is_transient { p { "It will open by itself when Copse answers." } }
                a.button href="" { "Try again" }
            }
        }
    };
    Page::new(title, body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_prefix_applies_to_links_and_forms_but_not_text() {
        let markup = html! { a href="/runs" { r#"href="/x""# } button formaction="/stop" {} };
        let expected = html! {
            a href="/@a/runs" { r#"href="/x""# } button formaction="/@a/stop" {}
        };
        assert_eq!(prefix_urls("/@a/", markup).0, expected.0);
    }
}
