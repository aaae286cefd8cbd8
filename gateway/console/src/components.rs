//! Markup components shared by the views. Simpler components are CSS classes in `assets/shell.css`.

use maud::{Markup, Render, html};

use super::assets;

/// The semantic color of a status. A text label always accompanies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusColor {
    Neutral,
    Success,
    /// In progress.
    Active,
    Warning,
    Danger,
}

impl StatusColor {
    /// Returns the CSS class that sets `--tone` and `--tone-soft`.
    pub fn to_css_class(self) -> &'static str {
        match self {
            Self::Neutral => "plain",
            Self::Success => "good",
            Self::Active => "busy",
            Self::Warning => "warn",
            Self::Danger => "bad",
        }
    }
}

pub fn render_tag(color: StatusColor, text: impl Render) -> Markup {
    html! { span.tag.(color.to_css_class()) { (text) } }
}

pub fn render_logo(size_pixels: u32) -> Markup {
    html! { img src=(assets::build_url("icon.svg")) alt="" width=(size_pixels) height=(size_pixels); }
}

/// Renders the page header.
pub fn render_heading(title: impl Render, summary: impl Render, actions: Markup) -> Markup {
    html! {
        header.heading {
            div { h1 { (title) } p { (summary) } }
            .row { (actions) }
        }
    }
}

pub fn render_card(id: &str, title: impl Render, body: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (title) } (body) } }
}

/// Renders the placeholder for an empty list. `hint` tells the user what to do next.
pub fn render_empty_state(title: &str, hint: Markup) -> Markup {
    html! { .empty { h2 { (title) } (hint) } }
}

/// Renders a table that scrolls horizontally if it overflows. `name` is its accessible name.
pub fn render_table(name: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        .table role="group" aria-label=(name) tabindex="0" {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// Renders the pagination links `first_link` and `next_link`. Each is a (label, URL) pair.
pub fn render_pagination(
    first_link: Option<(&str, String)>,
    next_link: Option<(&str, String)>,
) -> Markup {
    html! {
        @if first_link.is_some() || next_link.is_some() {
            nav #pager.row aria-label="Pages" {
                @for (label, url) in first_link.into_iter().chain(next_link) {
                    a.button href=(url) { (label) }
                }
            }
        }
    }
}

/// Renders `text` in a scrollable box, preserving its line breaks.
pub fn render_text_block(name: &str, text: &str) -> Markup {
    // HTML parsers drop a line break that directly follows `<pre>`.
    html! { pre role="group" aria-label=(name) tabindex="0" { "\n" (text) } }
}

/// Renders `control` with its label. `hint` may be empty.
pub fn render_field(label: &str, hint: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) @if !hint.is_empty() { small { (hint) } } } }
}

pub fn render_hidden_input(name: &str, value: impl Render) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

pub fn render_primary_button(label: &str) -> Markup {
    html! { button.primary { (label) } }
}

pub fn render_danger_button(label: &str) -> Markup {
    html! { button.danger { (label) } }
}

/// Renders a button that posts `fields` to the URL `action`.
pub fn render_action_button(label: &str, action: &str, fields: &[(&str, &str)]) -> Markup {
    html! {
        form method="post" action=(action) {
            @for (name, value) in fields { (render_hidden_input(name, value)) }
            button { (label) }
        }
    }
}

/// Renders a button that opens the [`render_dialog`] element with this `id`.
pub fn render_dialog_button(id: &str, label: &str) -> Markup {
    html! { button type="button" data-open=(id) { (label) } }
}

/// Renders a form in a modal dialog, which closes when the action succeeds.
pub fn render_dialog(
    id: &str,
    title: impl Render,
    action: &str,
    fields: Markup,
    submit_button: Markup,
) -> Markup {
    html! {
        dialog id=(id) aria-labelledby={(id) "-title"} {
            form method="post" action=(action) {
                h2 id={(id) "-title"} { (title) }
                .stack { (fields) }
                footer { button type="button" data-close { "Cancel" } (submit_button) }
            }
        }
    }
}
