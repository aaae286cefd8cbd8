//! The `OTEL_*` variables, as the OpenTelemetry specification defines them.

use std::{net::SocketAddr, sync::Arc};

use copse_tests::{Collector, Deployment, OtlpProtocol, ProcessSpec, Storage, Topology};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{api::ApiClient, tls::Certificates};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CERTIFICATE";
const TRACES_CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE";

/// Runs a server with `variables` for one call. Returns whether `collector` received a span, and
/// the server's log.
async fn run_traced(collector: &Collector, variables: &[(&str, &str)]) -> (bool, String) {
    let span_count = collector.get_spans().len();
    let configure_spec = |_, spec: ProcessSpec| {
        let spec = collector
            .configure_export(spec)
            .env("COPSE_TRACE_CALLS", "1");
        let variables = variables.iter();
        variables.fold(spec, |spec, (name, value)| spec.env(name, value))
    };
    let deployment = Deployment::start_with(
        Topology::OneProcess,
        Storage::create_sqlite().unwrap(),
        configure_spec,
    );
    let mut deployment = deployment.await.unwrap();
    ApiClient::from_deployment(&deployment).ensure_root().await;
    deployment.terminate().await.unwrap();
    let is_exported = collector.get_spans().len() > span_count;
    (is_exported, deployment.get_gateway().process.read_log())
}

/// Terminates TLS for `upstream` until the test ends. Returns its port.
async fn start_tls_proxy(certificates: &Certificates, upstream: SocketAddr) -> u16 {
    let certificate = CertificateDer::from_pem_file(certificates.get_path("cert")).unwrap();
    let key = PrivateKeyDer::from_pem_file(certificates.get_path("key")).unwrap();
    #[allow(deprecated, reason = "`ring` is the only provider in this build")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut config = config.with_single_cert(vec![certificate], key).unwrap();
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut client = handshake.await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await
            });
        }
    });
    port
}

#[tokio::test]
async fn letter_case_and_empty_variables_are_ignored_and_a_timeout_of_zero_is_no_limit() {
    for (protocol, name) in [
        (OtlpProtocol::Grpc, "GRPC"),
        (OtlpProtocol::Http, "Http/Protobuf"),
    ] {
        let collector = Collector::start(protocol).await.unwrap();
        let mut variables = vec![
            (PROTOCOL, name),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20abc="),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "None"),
            ("OTEL_TRACES_EXPORTER", "OTLP"),
            ("OTEL_SDK_DISABLED", "FALSE"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", ""),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", ""),
            ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", ""),
            ("OTEL_TRACES_SAMPLER", ""),
            (CERTIFICATE, ""),
        ];
        let (is_exported, log) = run_traced(&collector, &variables).await;
        assert!(is_exported && !log.contains("ignoring"), "{log}");
        assert_eq!(collector.get_authorization().unwrap(), "Bearer abc=");

        variables.push(("OTEL_TRACES_SAMPLER", "ParentBased_Always_Off"));
        let (is_exported, log) = run_traced(&collector, &variables).await;
        assert!(!is_exported && !log.contains("ignoring"), "{log}");
    }
}

#[tokio::test]
async fn an_invalid_value_is_logged_and_the_server_runs() {
    let collector = Collector::start(OtlpProtocol::Http).await.unwrap();
    let variables = [
        (PROTOCOL, "http/json"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "brotli"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_TRACES_SAMPLER", "sometimes"),
        ("OTEL_SDK_DISABLED", "yes"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_BSP_SCHEDULE_DELAY", "-1"),
    ];
    let (is_exported, log) = run_traced(&collector, &variables).await;
    assert!(is_exported, "{log}");
    for (name, _) in variables {
        assert!(log.contains(&format!("ignoring {name}=")), "{name}: {log}");
    }

    let (is_exported, log) = run_traced(&collector, &[(ENDPOINT, "user:hunter2@localhost")]).await;
    assert!(!is_exported && log.contains("must be a URL"), "{log}");
    assert!(!log.contains("hunter2"));
}

#[tokio::test]
async fn both_protocols_use_tls_with_the_named_certificate() {
    let (certificates, unrelated_certificates) = (Certificates::new(), Certificates::new());
    let [trusted_ca, untrusted_ca] =
        [&certificates, &unrelated_certificates].map(|issuer| issuer.get_path("ca"));
    let [trusted_ca, untrusted_ca] =
        [&trusted_ca, &untrusted_ca].map(|path| path.to_str().unwrap());
    for protocol in [OtlpProtocol::Grpc, OtlpProtocol::Http] {
        let collector = Collector::start(protocol).await.unwrap();
        let port = start_tls_proxy(&certificates, collector.address()).await;
        let endpoint = format!("https://localhost:{port}");
        for (general_ca, traces_ca, expected) in [
            (trusted_ca, "", true),
            (untrusted_ca, trusted_ca, true),
            (trusted_ca, untrusted_ca, false),
            ("", "", false),
            ("absent.pem", "", false),
        ] {
            let variables = [
                (ENDPOINT, &*endpoint),
                (CERTIFICATE, general_ca),
                (TRACES_CERTIFICATE, traces_ca),
            ];
            let (is_exported, log) = run_traced(&collector, &variables).await;
            assert_eq!(is_exported, expected, "{protocol:?} {variables:?}: {log}");
        }
    }
}

#[tokio::test]
async fn a_grpc_endpoint_without_a_scheme_uses_tls_unless_it_is_insecure() {
    let collector = Collector::start(OtlpProtocol::Grpc).await.unwrap();
    let endpoint = collector.address().to_string();
    for (insecure, expected) in [("", false), ("TRUE", true)] {
        let variables = [
            (ENDPOINT, &*endpoint),
            ("OTEL_EXPORTER_OTLP_INSECURE", insecure),
        ];
        let (is_exported, log) = run_traced(&collector, &variables).await;
        assert_eq!(is_exported, expected, "{log}");
    }
}
