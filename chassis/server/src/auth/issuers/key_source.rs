//! Reads an issuer's public keys from a file, a JWKS URL or OIDC discovery.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use copse_runtime::{auth::format_bearer, create_client_builder, is_loopback_url, tls};
use http::header::{AUTHORIZATION, USER_AGENT};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use reqwest::{Certificate, Url};
use serde::Deserialize;
use serde_json::Value;

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub struct KeySource {
    pub issuer: String,
    pub location: KeyLocation,
    pub ca_file: Option<PathBuf>,
    pub bearer_token_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyLocation {
    Discovery(Url),
    Url(Url),
    File(PathBuf),
}

#[derive(Deserialize)]
struct DiscoveryDocument {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct KeySetDocument {
    keys: Vec<Value>,
}

/// Parses the URL in `field`. Keys that cross a network without TLS could be replaced.
pub fn parse_url(field: &str, text: &str) -> Result<Url> {
    let is_secure =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback_url(url));
    let url = Url::parse(text).ok().filter(is_secure);
    url.with_context(|| format!("{field} must be an https URL, or an http URL on loopback"))
}

impl KeySource {
    /// Fails if one of the source's files is unusable.
    pub fn check_files(&self) -> Result<()> {
        if let KeyLocation::File(path) = &self.location {
            parse_keys(read_file("jwks_file", path)?.as_bytes())?;
        }
        if let Some(path) = &self.ca_file {
            tls::read_certificates("ca_file", path)?;
        }
        if let Some(path) = &self.bearer_token_file {
            read_file("bearer_token_file", path)?;
        }
        Ok(())
    }

    pub async fn fetch_keys(&self) -> Result<Vec<Jwk>> {
        let document = match &self.location {
            KeyLocation::File(path) => read_file("jwks_file", path)?.into_bytes(),
            KeyLocation::Url(url) => self.fetch_document(url).await?,
            KeyLocation::Discovery(url) => {
                self.fetch_document(&self.discover_jwks_url(url).await?)
                    .await?
            }
        };
        parse_keys(&document)
    }

    async fn discover_jwks_url(&self, discovery_url: &Url) -> Result<Url> {
        let DiscoveryDocument { issuer, jwks_uri } =
            serde_json::from_slice(&self.fetch_document(discovery_url).await?)
                .with_context(|| format!("{discovery_url} is not a discovery document"))?;
        ensure!(
            issuer == self.issuer,
            "{discovery_url} describes another issuer, {issuer:?}"
        );
        let url = parse_url("the discovered jwks_uri", &jwks_uri)?;
        ensure!(
            url.scheme() == "https" || discovery_url.scheme() == "http",
            "the discovered jwks_uri must be an https URL"
        );
        Ok(url)
    }

    /// Returns the body at `url`. The files are read for each request, because both are renewed.
    async fn fetch_document(&self, url: &Url) -> Result<Vec<u8>> {
        let mut builder = create_client_builder(url).timeout(REQUEST_TIMEOUT);
        if let Some(path) = &self.ca_file {
            let mut certificates = Vec::new();
            for certificate in tls::read_certificates("ca_file", path)? {
                certificates.push(Certificate::from_der(&certificate)?);
            }
            builder = builder.tls_certs_only(certificates);
        }
        // Some issuers reject a request that has no `User-Agent`.
        let mut request = builder
            .build()?
            .get(url.clone())
            .header(USER_AGENT, "copse");
        if let Some(path) = &self.bearer_token_file {
            let token = read_file("bearer_token_file", path)?;
            request = request.header(AUTHORIZATION, format_bearer(&token)?);
        }
        let mut response = request.send().await?;
        let status = response.status();
        ensure!(status.is_success(), "{url} responded with {status}");
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_DOCUMENT_BYTES,
                "{url} has more than {MAX_DOCUMENT_BYTES} bytes"
            );
        }
        Ok(body)
    }
}

fn read_file(field: &str, path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read {field} {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Returns the public signature keys in a JWKS `document`. It ignores the others, as RFC 7517
/// advises. A symmetric key that is published is no secret.
fn parse_keys(document: &[u8]) -> Result<Vec<Jwk>> {
    let KeySetDocument { keys } =
        serde_json::from_slice(document).context("the keys are not a JWKS document")?;
    let key_count = keys.len();
    ensure!(
        key_count <= MAX_KEYS,
        "the JWKS document has {key_count} keys; the limit is {MAX_KEYS}"
    );
    let is_usable = |jwk: &Jwk| {
        matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        ) && DecodingKey::from_jwk(jwk).is_ok_and(|key| key.family() != AlgorithmFamily::Hmac)
    };
    let keys = keys
        .into_iter()
        .filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
    Ok(keys.filter(is_usable).collect())
}
