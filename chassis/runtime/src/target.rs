//! Parses a service URL, and creates connections to the addresses that it resolves to.

use std::{io, time::Duration};

use anyhow::{Context, Result, ensure};
use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    net::{TcpStream, ToSocketAddrs},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};
use tower::service_fn;

use crate::{TlsRoots, routes::CONNECTION_WINDOW};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Target {
    url: Uri,
    /// The `HOST:PORT` string for DNS resolution.
    pub name: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Target {
    pub fn parse(url: &str, tls_roots: &TlsRoots) -> Result<Self> {
        Self::parse_with_connector(url, || tls_roots.create_connector())
    }

    /// Calls `create_connector` only for an `https://` URL.
    pub fn parse_with_connector(
        url: &str,
        create_connector: impl FnOnce() -> Result<TlsConnector>,
    ) -> Result<Self> {
        let format_error =
            || format!("{url:?} is neither HOST:PORT nor an http:// or https:// URL");
        let has_scheme = url.contains("://");
        let scheme = if has_scheme { "" } else { "http://" };
        let url: Uri = format!("{scheme}{url}")
            .parse()
            .with_context(format_error)?;
        let host = url.host().filter(|host| !host.is_empty());
        let host = host.with_context(format_error)?;
        let is_tls = url.scheme_str() == Some("https");
        ensure!(is_tls || url.scheme_str() == Some("http"), format_error());
        // Without a scheme the port is required: `7070` alone would parse as a host name.
        let has_no_port = url
            .authority()
            .is_some_and(|authority| authority.as_str() == host);
        let default_port = (has_scheme && has_no_port).then_some(if is_tls { 443 } else { 80 });
        let port = url.port_u16().or(default_port).with_context(format_error)?;
        let create_tls = || {
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
            anyhow::Ok((create_connector()?, name.with_context(format_error)?))
        };
        Ok(Self {
            name: format!("{host}:{port}"),
            tls: is_tls.then(create_tls).transpose()?,
            url,
        })
    }

    /// Returns a channel that connects on first use. The certificate must match the URL's host,
    /// regardless of `address`.
    pub fn create_channel(&self, address: impl ToSocketAddrs + Clone + Send + 'static) -> Channel {
        let tls = self.tls.clone();
        let connector = service_fn(move |_| {
            let (tls, address) = (tls.clone(), address.clone());
            let connect_future = async move {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                io::Result::Ok(TokioIo::new(match tls {
                    Some((tls, name)) => Either::Left(tls.connect(name, socket).await?),
                    None => Either::Right(socket),
                }))
            };
            async { timeout(CONNECT_TIMEOUT, connect_future).await? }
        });
        // The connector handles TLS, so tonic gets an `http://` URL.
        Endpoint::from_static("http://replica")
            .origin(self.url.clone())
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_INTERVAL)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(connector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_url_or_a_host_with_its_port() {
        let parse_name = |url| Target::parse(url, &TlsRoots::default()).map(|target| target.name);
        assert_eq!(parse_name("[::1]:7070").unwrap(), "[::1]:7070");
        assert_eq!(parse_name("http://tree").unwrap(), "tree:80");
        assert_eq!(parse_name("HTTPS://tree/").unwrap(), "tree:443");
        let invalid_urls = ["", "7070", ":7070", "localhost", "[::1]", "ftp://tree:1"];
        for url in invalid_urls.into_iter().chain(["http://tree:99999"]) {
            assert!(parse_name(url).is_err(), "{url:?}");
        }
    }
}
