//! The cookie that holds a signed-in user's token.

use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, Uri,
    header::{COOKIE, HOST, ORIGIN},
    uri::Authority,
};

pub fn read_token(uri: &Uri, headers: &HeaderMap) -> Option<String> {
    let name = get_cookie_name(uri, headers);
    let lines = headers.get_all(COOKIE).iter();
    // Another application's cookie in the same header may contain non-ASCII bytes.
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    let session_cookie = cookies.find(|cookie| cookie.name() == name)?;
    Some(session_cookie.value().into())
}

/// Returns the cookie name, which includes the port. Browsers share cookies among a host's ports,
/// and each port may serve a different Copse deployment.
fn get_cookie_name(uri: &Uri, headers: &HeaderMap) -> String {
    let parse_host = || Authority::try_from(headers.get(HOST)?.as_bytes()).ok();
    match uri.port_u16().or_else(|| parse_host()?.port_u16()) {
        Some(port) => format!("copse-{port}"),
        None => "copse".into(),
    }
}

pub fn build_cookie(uri: &Uri, headers: &HeaderMap, token: &str) -> Cookie<'static> {
    // The `Origin` header, unlike the listener's scheme, also reflects TLS termination at a proxy.
    let is_tls = headers
        .get(ORIGIN)
        .is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    Cookie::build((get_cookie_name(uri, headers), token.to_owned()))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_tls)
        .build()
}
