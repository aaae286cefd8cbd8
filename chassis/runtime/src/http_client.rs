//! Creates the HTTP client for all outgoing calls.

use std::net::IpAddr;

use anyhow::Context;
use reqwest::{Client, ClientBuilder, Url, redirect::Policy};

/// Returns a client for calls to `url` that trusts the system's certificates. It follows no
/// redirects, so a request goes only to the configured URL.
pub fn create_http_client(url: &Url) -> anyhow::Result<Client> {
    let client = create_client_builder(url).build();
    client.context("cannot start an HTTP client")
}

/// Returns the builder of [`create_http_client`], for a caller that changes a setting.
pub fn create_client_builder(url: &Url) -> ClientBuilder {
    // An error means that a provider is already installed.
    let _ = crate::tls::create_crypto_provider().install_default();
    let mut builder = Client::builder().redirect(Policy::none());
    if is_loopback_url(url) {
        // A proxy would connect to its own loopback interface, not to this machine's.
        builder = builder.no_proxy();
        if url.scheme() == "http" {
            // Loading the system's certificates is slow, and a direct plaintext call needs none.
            builder = builder.tls_certs_only([]);
        }
    }
    builder
}

pub fn is_loopback_url(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
