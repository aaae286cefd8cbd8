//! The return types of handlers. The middleware renders them as HTML or JSON, using the
//! `RequestContext`.

use axum::{
    Extension,
    response::{IntoResponse, Response},
};
use maud::Markup;
use tonic::Status;

use super::Topic;

pub type Result<T> = std::result::Result<T, HandlerError>;

#[derive(Clone)]
pub enum HandlerOutput {
    Page(Page),
    Action(ActionResponse),
    Error(Status),
}

/// A view's content, which `layout` wraps in the HTML document.
#[derive(Clone)]
pub struct Page {
    pub title: String,
    pub body: Markup,
    pub topic: Option<Topic>,
    pub scripts: Vec<&'static str>,
    pub layout: PageLayout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageLayout {
    Standard,
    Wide,
    /// A layout without the navigation bar, for the sign-in page.
    Minimal,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            body,
            topic: None,
            scripts: Vec::new(),
            layout: PageLayout::Standard,
        }
    }

    /// Refreshes the page whenever `topic` changes. `None` disables live updates.
    pub fn with_topic(mut self, topic: impl Into<Option<Topic>>) -> Self {
        self.topic = topic.into();
        self
    }

    /// Loads the JavaScript module `name`, which must be listed in `assets.rs`.
    pub fn with_script(mut self, name: &'static str) -> Self {
        self.scripts.push(name);
        self
    }

    /// Uses the full width of the window.
    pub fn with_wide_layout(mut self) -> Self {
        self.layout = PageLayout::Wide;
        self
    }
}

/// The response to a successful action. It specifies whether the page's script refreshes or
/// navigates.
#[derive(Clone, Default)]
pub struct ActionResponse {
    pub location: Option<String>,
    pub skips_namespace_prefix: bool,
    pub notice: Option<String>,
    pub event_detail: serde_json::Value,
}

impl ActionResponse {
    /// Refreshes the current page.
    pub fn refresh_page() -> Self {
        Self::default()
    }

    /// Navigates to `path` in the current namespace. If only the query differs, the page is
    /// patched.
    pub fn navigate_to(path: impl Into<String>) -> Self {
        Self {
            location: Some(path.into()),
            ..Self::default()
        }
    }

    /// Navigates to `url` without adding the current namespace's prefix.
    pub fn navigate_to_unprefixed(url: impl Into<String>) -> Self {
        Self {
            skips_namespace_prefix: true,
            ..Self::navigate_to(url)
        }
    }

    /// Sets the `detail` of the `copse:done` event, which the view's script receives.
    pub fn with_event_detail(mut self, event_detail: serde_json::Value) -> Self {
        self.event_detail = event_detail;
        self
    }

    /// Displays `notice`. A single-line notice fades out; a multi-line notice persists until
    /// dismissed.
    pub fn with_notice(mut self, notice: impl Into<String>) -> Self {
        self.notice = Some(notice.into());
        self
    }
}

/// An error status from a service, or a `copse_core::Error` from the handler.
#[derive(Debug)]
pub struct HandlerError(pub Status);

impl<E: Into<Status>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(HandlerOutput::Page(self)).into_response()
    }
}

impl IntoResponse for ActionResponse {
    fn into_response(self) -> Response {
        Extension(HandlerOutput::Action(self)).into_response()
    }
}

impl IntoResponse for HandlerError {
    fn into_response(self) -> Response {
        Extension(HandlerOutput::Error(self.0)).into_response()
    }
}
