//! Exports spans to the OTLP collector that the `OTEL_*` variables configure.

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use copse_core::telemetry::Metric;
use http::HeaderMap;
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter as OtlpExporter, WithExportConfig,
    WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Url};
use rustls::{RootCertStore, pki_types::CertificateDer};
use tokio::{runtime::Handle, time::timeout};
use tonic::metadata::MetadataMap;

use super::{
    environment::{
        get_variable, is_tracing_disabled, parse_boolean, parse_millis, parse_variable,
        read_exporter_option,
    },
    metrics,
};
use crate::{TlsRoots, http_client::create_client_builder, target::Target, tls};

/// The error message for an invalid endpoint. It omits the endpoint and the library's error,
/// because the URL may contain a password.
const INVALID_ENDPOINT: &str = "the OTLP endpoint must be a URL such as http://localhost:6006";
/// Replaces a configured timeout of 0, which means no limit.
const MAX_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
const SPANS_SENT: Metric =
    Metric::new("copse_spans_sent_total", "Spans that left the export queue");

/// The span exporter. It is called on the export thread, which has no async runtime, so it uses the
/// server's `runtime`.
#[derive(Debug)]
pub(super) struct CollectorClient {
    exporter: Arc<OtlpExporter>,
    runtime: Handle,
    timeout: Duration,
    is_failing: AtomicBool,
}

impl CollectorClient {
    /// Returns `None` if no endpoint is set, or tracing is disabled.
    pub fn from_environment(resource: &Resource) -> Result<Option<Self>> {
        let endpoint = read_exporter_option("ENDPOINT", get_variable);
        let Some(endpoint) = endpoint.filter(|_| !is_tracing_disabled()) else {
            return Ok(None);
        };
        let timeout = match read_exporter_option("TIMEOUT", parse_millis) {
            None => OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT,
            Some(0) => MAX_TIMEOUT,
            Some(millis) => Duration::from_millis(millis.into()),
        };
        // Parsed only to warn: this build does not support compression.
        read_exporter_option("COMPRESSION", |name| {
            parse_variable(name, "none", |value| (value == "none").then_some(()))
        });
        let protocol = read_exporter_option("PROTOCOL", |name| {
            parse_variable(name, "grpc or http/protobuf", |value| match value {
                "grpc" => Some(Protocol::Grpc),
                "http/protobuf" => Some(Protocol::HttpBinary),
                _ => None,
            })
        });
        let mut exporter = match protocol {
            Some(Protocol::Grpc) => build_grpc_exporter(&endpoint, timeout)?,
            _ => build_http_exporter(&endpoint, timeout)?,
        };
        exporter.set_resource(resource);
        Ok(Some(Self {
            exporter: Arc::new(exporter),
            runtime: Handle::current(),
            timeout,
            is_failing: AtomicBool::new(false),
        }))
    }

    async fn send_batch(&self, batch: Vec<SpanData>) -> Result<()> {
        let (exporter, time_limit) = (self.exporter.clone(), self.timeout);
        let export_future = async move { timeout(time_limit, exporter.export(batch)).await };
        let result = self.runtime.spawn(export_future).await?;
        Ok(result.context("the export request timed out")??)
    }
}

impl SpanExporter for CollectorClient {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let span_count = batch.len() as u64;
        let result = self.send_batch(batch).await;
        let outcome = if result.is_ok() { "accepted" } else { "lost" };
        metrics::get_counter(&SPANS_SENT.with_label("outcome", outcome)).inc_by(span_count);
        match (
            self.is_failing.swap(result.is_err(), Ordering::Relaxed),
            result,
        ) {
            (false, Err(cause)) => tracing::warn!("spans are being lost: {cause:#}"),
            (true, Ok(())) => tracing::info!("span export has recovered"),
            _ => {}
        }
        Ok(())
    }
}

fn build_http_exporter(endpoint: &str, timeout: Duration) -> Result<OtlpExporter> {
    let url = parse_endpoint(endpoint)?;
    let mut client = create_client_builder(&url);
    if url.scheme() == "https"
        && let Some(ca_certificates) = read_ca_certificates()?
    {
        let ca_certificates = ca_certificates.iter().map(|der| Certificate::from_der(der));
        client = client.tls_certs_only(ca_certificates.collect::<Result<Vec<_>, _>>()?);
    }
    // The library reads the endpoint again, and appends /v1/traces to
    // `OTEL_EXPORTER_OTLP_ENDPOINT`.
    let builder = OtlpExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_timeout(timeout)
        .with_headers(read_headers())
        .with_http_client(client.build().context("cannot start an HTTP client")?);
    builder.build().ok().context(INVALID_ENDPOINT)
}

fn build_grpc_exporter(endpoint: &str, timeout: Duration) -> Result<OtlpExporter> {
    let scheme = if endpoint.contains("://") {
        ""
    } else if read_exporter_option("INSECURE", parse_boolean) == Some(true) {
        "http://"
    } else {
        "https://"
    };
    let url = parse_endpoint(&format!("{scheme}{endpoint}"))?;
    let origin = url.origin().ascii_serialization();
    let headers = HeaderMap::try_from(&read_headers())
        .ok()
        .context("OTEL_EXPORTER_OTLP_HEADERS has an invalid name or value")?;
    let mut builder = OtlpExporter::builder()
        .with_tonic()
        .with_protocol(Protocol::Grpc)
        .with_timeout(timeout)
        .with_metadata(MetadataMap::from_headers(headers))
        .with_endpoint(&origin);
    if url.scheme() == "https" {
        let target = Target::parse_with_connector(&origin, || {
            let Some(ca_certificates) = read_ca_certificates()? else {
                return TlsRoots::default().create_connector();
            };
            let mut roots = RootCertStore::empty();
            for ca_certificate in ca_certificates {
                roots.add(ca_certificate)?;
            }
            tls::create_grpc_connector(roots)
        })?;
        builder = builder.with_channel(target.create_channel(target.name.clone()));
    }
    builder.build().ok().context(INVALID_ENDPOINT)
}

fn parse_endpoint(endpoint: &str) -> Result<Url> {
    let url = Url::parse(endpoint).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .context(INVALID_ENDPOINT)
}

/// Returns the configured CA certificates for verifying the collector, if any. They replace the
/// system trust store.
fn read_ca_certificates() -> Result<Option<Vec<CertificateDer<'static>>>> {
    let read = |name: &str| {
        let path = get_variable(name)?;
        Some(tls::read_certificates(name, Path::new(&path)))
    };
    read_exporter_option("CERTIFICATE", read).transpose()
}

/// Parses the OTLP header variables. The library reads them too, but lets an empty
/// `OTEL_EXPORTER_OTLP_TRACES_HEADERS` override `OTEL_EXPORTER_OTLP_HEADERS`.
fn read_headers() -> HashMap<String, String> {
    let list = read_exporter_option("HEADERS", get_variable).unwrap_or_default();
    let entries = list.split(',').filter_map(|entry| entry.split_once('='));
    entries
        .map(|(name, value)| {
            let value = percent_decode_str(value.trim()).decode_utf8_lossy();
            (name.trim().to_owned(), value.into_owned())
        })
        .collect()
}
