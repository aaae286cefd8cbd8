//! Static assets (style sheets, scripts and the icon), embedded in the binary.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    extract::Path,
    response::{IntoResponse, Response},
};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

/// The name and content of each asset. Every page links every style sheet, in this order. A
/// JavaScript module is loaded with `Page::with_script`.
const ASSETS: &[(&str, &str)] = embed![
    "icon.svg",
    "shell.css",
    "shell.js",
    "alert.js",
    "call.js",
    "live.js",
    "namespaces.js",
    "patch.js",
    "channels.css",
    "flowchart.css",
    "scroll_into_view.js",
    "runs.css",
    "stage.css",
    "stage.js",
    "tree.css",
    "tree.js",
    "workflows.css",
    "editor.js",
    "viewport.js",
    "canvas.js",
    "draft.js",
    "inspector.js",
];

static CONTENT_HASH: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    format!("{:x}", hasher.finish())
});

/// Returns the URL of the asset `name`. It contains a hash of all assets, so a browser may cache
/// the response indefinitely.
pub fn build_url(name: &str) -> String {
    format!("/assets/{}/{name}", *CONTENT_HASH)
}

pub fn list_style_sheets() -> impl Iterator<Item = &'static str> {
    ASSETS
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| name.ends_with(".css"))
}

pub async fn serve_asset(Path((version, name)): Path<(String, String)>) -> Response {
    let Some((_, content)) = ASSETS.iter().find(|(asset_name, _)| *asset_name == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    // During an upgrade, a page may request another release's asset, which must not be cached.
    let cache_control = if version == *CONTENT_HASH {
        "max-age=31536000, immutable"
    } else {
        "no-store"
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    (
        [(CONTENT_TYPE, content_type), (CACHE_CONTROL, cache_control)],
        *content,
    )
        .into_response()
}
