//! Rejects requests from other sites: the `Host` check stops DNS rebinding, and the `Origin` check
//! stops cross-site requests.

use std::net::IpAddr;

use copse_core::{Result, text};
use http::{
    HeaderValue, Method, Request,
    header::{AUTHORIZATION, COOKIE, HOST, ORIGIN},
    uri::Authority,
};

use super::build_permission_error;

/// The path prefix of webhook deliveries, which their signatures authenticate.
pub const WEBHOOK_PATH_PREFIX: &str = "/webhooks/";

/// The origins that may call a server, and the host names that they may use.
#[derive(Clone, Debug, Default)]
pub struct AllowedHosts {
    /// The `--allowed-hosts` names, which are allowed on any port in addition to the loopback
    /// names.
    pub(super) names: Vec<String>,
    /// The `--allowed-origins` values, which are allowed in addition to the server's own origin.
    pub(super) origins: Vec<String>,
    /// Whether the server has a signing key, and therefore requires tokens.
    pub(super) has_key: bool,
}

/// Parses one entry of `--allowed-hosts`. An empty entry allows nothing.
pub(super) fn parse_allowed_host(entry: &str) -> Result<String, &'static str> {
    let entry = entry.trim();
    let is_host_only = parse_host(entry).is_some_and(|host| host.len() == entry.len());
    if entry.is_empty() || (is_host_only && !entry.contains('*')) {
        return Ok(entry.into());
    }
    Err("give a name alone, such as copse.example.com, with no scheme, port or wildcard")
}

/// Parses one entry of `--allowed-origins`, and normalizes it to the form that a browser sends.
pub(super) fn parse_allowed_origin(entry: &str) -> Result<String, &'static str> {
    let entry = entry.trim().trim_end_matches('/').to_ascii_lowercase();
    match split_origin(&entry) {
        _ if entry.is_empty() => Ok(entry),
        Some((authority, default_port_suffix))
            if parse_host(authority).is_some() && !authority.contains('*') =>
        {
            Ok(entry
                .strip_suffix(default_port_suffix)
                .unwrap_or(&entry)
                .into())
        }
        _ => Err("give an origin, such as https://app.example.com, with no path or wildcard"),
    }
}

impl AllowedHosts {
    /// Validates the `Host` and `Origin` of `request`. Returns its `Origin` if that is in
    /// `origins`.
    pub(crate) fn check_request<B>(&self, request: &Request<B>) -> Result<Option<HeaderValue>> {
        let headers = request.headers();
        let origin = headers.get(ORIGIN);
        // A browser sends `Origin` with every POST, and a page loaded through DNS rebinding has no
        // token.
        let is_non_browser = origin.is_none()
            && (request.method() == Method::POST || headers.contains_key(AUTHORIZATION));
        // Exempting webhooks means that a public name need not be allowed for the whole API.
        let is_authenticated =
            self.has_key || request.uri().path().starts_with(WEBHOOK_PATH_PREFIX);
        if is_authenticated && is_non_browser {
            return Ok(None);
        }
        let to_text = |value| HeaderValue::to_str(value).unwrap_or_default();
        let authority = request.uri().authority().map(Authority::as_str);
        let mut hosts = headers.get_all(HOST).iter().map(to_text).chain(authority);
        let host = hosts.next().unwrap_or_default();
        self.check_host(host)?;
        hosts.try_for_each(|host| self.check_host(host))?;

        let Some(origin) = origin else {
            return Ok(None);
        };
        let origin_text = to_text(origin);
        // `Host` has no scheme, so only `sec-fetch-site` distinguishes the http origin from the
        // https origin.
        let fetch_site = headers.get("sec-fetch-site");
        let is_own_origin = is_same_authority(origin_text, host)
            && fetch_site.is_none_or(|value| value == "same-origin");
        if !origin_text.is_empty()
            && self
                .origins
                .iter()
                .any(|allowed_origin| allowed_origin == origin_text)
        {
            // A cross-origin script cannot send both, because CORS never allows cookies. So a proxy
            // has turned its session cookie into the token, which is not the page's to use.
            if headers.contains_key(COOKIE) && headers.contains_key(AUTHORIZATION) && !is_own_origin
            {
                return Err(build_permission_error(
                    "a page on another origin must send a token of its own, and no cookie",
                ));
            }
            return Ok(Some(origin.clone()));
        }
        if is_own_origin {
            return Ok(None);
        }
        Err(build_permission_error(format!(
            "the Origin {} is not allowed; if the page is yours, add it to --allowed-origins",
            text::quote_text(origin_text)
        )))
    }

    fn check_host(&self, authority: &str) -> Result<()> {
        let is_allowed = |host: String| {
            let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
            address.is_ok_and(|address| address.is_loopback())
                || host.eq_ignore_ascii_case("localhost")
                || self
                    .names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&host))
        };
        if parse_host(authority).is_some_and(is_allowed) {
            return Ok(());
        }
        Err(build_permission_error(format!(
            "the Host {} is not allowed; if the name is yours, add it to --allowed-hosts",
            text::quote_text(authority)
        )))
    }
}

fn is_same_authority(origin: &str, host: &str) -> bool {
    split_origin(origin).is_some_and(|(authority, default_port_suffix)| {
        authority.eq_ignore_ascii_case(host.strip_suffix(default_port_suffix).unwrap_or(host))
    })
}

/// Returns the authority of `origin`, and the default port of its scheme.
fn split_origin(origin: &str) -> Option<(&str, &'static str)> {
    match origin.split_once("://")? {
        ("http", authority) => Some((authority, ":80")),
        ("https", authority) => Some((authority, ":443")),
        _ => None,
    }
}

fn parse_host(authority: &str) -> Option<String> {
    let parsed_authority = authority.parse::<Authority>().ok()?;
    (!authority.contains('@') && !parsed_authority.host().is_empty())
        .then(|| parsed_authority.host().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(has_key: bool, headers: &[(&str, &str)]) -> bool {
        let request = headers
            .iter()
            .fold(Request::post("/"), |request, (name, value)| {
                request.header(*name, *value)
            });
        let allowed_hosts = AllowedHosts {
            names: vec!["copse.example".into(), String::new()],
            origins: vec!["http://localhost:5173".into(), String::new()],
            has_key,
        };
        allowed_hosts
            .check_request(&request.body(()).unwrap())
            .is_ok()
    }

    #[test]
    fn without_a_key_the_host_is_loopback_or_a_listed_name() {
        let is_host_allowed = |host| is_allowed(false, &[("host", host)]);
        for host in [
            "localhost:7070",
            "127.0.0.1",
            "[::1]:80",
            "Copse.Example:443",
        ] {
            assert!(is_host_allowed(host), "{host}");
        }
        for host in [
            "",
            ":1",
            "other.example",
            "localhost.other.example",
            "a@localhost",
        ] {
            assert!(!is_host_allowed(host), "{host}");
        }
    }

    #[test]
    fn with_a_key_only_a_non_browser_client_may_use_any_host() {
        let host = ("host", "copse.team.svc:7070");
        assert!(is_allowed(true, &[host]));
        assert!(!is_allowed(
            true,
            &[host, ("origin", "http://copse.team.svc:7070")]
        ));
    }

    #[test]
    fn a_page_has_the_servers_own_origin_or_a_listed_one() {
        for (host, origin, expected) in [
            ("localhost:7070", "http://localhost:7070", true),
            ("copse.example:443", "https://copse.example", true),
            ("127.0.0.1:7070", "http://localhost:5173", true),
            ("localhost:7070", "http://localhost:3000", false),
            ("localhost:7070", "http://localhost", false),
            ("localhost:7070", "http://127.0.0.1:7070", false),
            ("localhost", "https://copse.example", false),
            ("localhost", "file://localhost", false),
            ("localhost", "null", false),
            ("localhost", "", false),
        ] {
            for has_key in [false, true] {
                let actual = is_allowed(has_key, &[("host", host), ("origin", origin)]);
                assert_eq!(actual, expected, "{origin} to {host}");
            }
        }
        let cross_scheme_headers = [
            ("host", "copse.example"),
            ("origin", "http://copse.example"),
            ("sec-fetch-site", "cross-site"),
        ];
        assert!(!is_allowed(true, &cross_scheme_headers));
    }

    #[test]
    fn an_entry_is_a_bare_name_or_a_bare_origin() {
        assert_eq!(
            parse_allowed_host(" copse.example"),
            Ok("copse.example".into())
        );
        for invalid_entry in ["https://copse.example", "copse.example:443", "*"] {
            assert!(
                parse_allowed_host(invalid_entry).is_err(),
                "{invalid_entry}"
            );
        }
        assert_eq!(
            parse_allowed_origin(" https://App.example:443/"),
            Ok("https://app.example".into())
        );
        for invalid_entry in [
            "app.example",
            "https://app.example/a",
            "https://*.example",
            "*",
            "null",
        ] {
            assert!(
                parse_allowed_origin(invalid_entry).is_err(),
                "{invalid_entry}"
            );
        }
    }
}
