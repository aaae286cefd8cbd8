//! TLS to clients, between services and to PostgreSQL. Each test generates its own certificates.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use copse_proto::v1::{
    EnsureRootRequest, GetRunRequest, ListBotsRequest, RunStatus,
    tree_service_client::TreeServiceClient, tree_service_server,
    workflow_service_client::WorkflowServiceClient, workflow_service_server,
};
use copse_runtime::{Routes, TlsRoots};
use copse_tests::{Binary, Postgres, Process, ProcessSpec, Server, wait_until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tonic::Status;

use crate::{
    api::build_start_request,
    rolling_restart::{Health, connect_to_probe_port},
};

/// A certificate authority, and a certificate for `localhost` that it signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap();
        let certificates = Self(tempfile::tempdir().unwrap());
        fs::write(certificates.get_path("ca"), authority.pem()).unwrap();
        fs::write(certificates.get_path("cert"), certificate.pem()).unwrap();
        fs::write(certificates.get_path("key"), key.serialize_pem()).unwrap();
        certificates
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn build_process_spec(&self, binary: Binary, args: &[&str]) -> ProcessSpec {
        ProcessSpec::from_binary(binary)
            .unwrap()
            .args(args)
            .env("COPSE_TLS_CERT", self.get_path("cert"))
            .env("COPSE_TLS_KEY", self.get_path("key"))
            .env("COPSE_TLS_CA", self.get_path("ca"))
    }

    pub async fn start_server(&self, binary: Binary, args: &[&str]) -> Server {
        Server::start(self.build_process_spec(binary, args))
            .await
            .unwrap()
    }

    /// Starts three processes, and returns the gateway, the tree service and the workflow service.
    pub async fn start_three_processes(&self) -> [Server; 3] {
        let tree = self.start_server(Binary::Tree, &["--data=."]).await;
        let tree_url = format!("--tree-url={}", format_https_url(&tree));
        let workflow = self
            .start_server(Binary::Workflow, &["--data=.", &tree_url])
            .await;
        let workflow_url = format!("--workflow-url={}", format_https_url(&workflow));
        let gateway_args = ["serve", &tree_url, &workflow_url];
        [
            self.start_server(Binary::Copse, &gateway_args).await,
            tree,
            workflow,
        ]
    }

    /// Returns a new client that trusts this authority.
    pub fn create_client(&self, url: &str) -> Routes {
        let tls_ca = Some(self.get_path("ca"));
        let services = [
            tree_service_server::SERVICE_NAME,
            workflow_service_server::SERVICE_NAME,
        ];
        Routes::from_urls(url, &TlsRoots { tls_ca }, &services).unwrap()
    }

    /// Starts a PostgreSQL server that accepts only TLS, with this certificate.
    pub async fn start_postgres(&self) -> Postgres {
        let [cert, key] =
            ["cert", "key"].map(|name| fs::read_to_string(self.get_path(name)).unwrap());
        let files = [
            ("server.crt", &*cert),
            ("server.key", &key),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust"),
        ];
        Postgres::start_with(&["ssl=on"], &files).await.unwrap()
    }

    async fn list_bots(&self, url: &str) -> Result<(), Status> {
        let mut tree_client = TreeServiceClient::new(self.create_client(url));
        tree_client
            .list_bots(ListBotsRequest::default())
            .await
            .map(drop)
    }
}

pub fn format_https_url(server: &Server) -> String {
    format!("https://localhost:{}", server.address.port())
}

#[tokio::test]
async fn a_workflow_runs_with_tls_on_every_hop() {
    let tls = Certificates::new();
    let [gateway, _tree, _workflow] = tls.start_three_processes().await;
    let url = format_https_url(&gateway);
    let host_args = ["host", "--exec=echo ok", "--work-dir=.", "--address", &url];
    let _host = Process::spawn(&tls.build_process_spec(Binary::Copse, &host_args)).unwrap();

    let mut workflow_client = WorkflowServiceClient::new(tls.create_client(&url));
    let start_response = workflow_client
        .start_run(build_start_request("weekly", "Do it"))
        .await
        .unwrap();
    let request = GetRunRequest {
        run: start_response.into_inner().run.unwrap().id,
        ..Default::default()
    };
    let wait_future = wait_until("the run to be done", async || {
        let run = workflow_client.get_run(request.clone()).await.unwrap();
        (run.into_inner().run?.status() == RunStatus::Done).then_some(())
    });
    wait_future.await.unwrap();
}

#[tokio::test]
async fn the_host_name_and_authority_are_verified_and_probes_need_neither() {
    let tls = Certificates::new();
    let flags = ["--data=.", "--probe-listen=127.0.0.1:0"];
    let mut tree = tls.start_server(Binary::Tree, &flags).await;

    tls.list_bots(&format_https_url(&tree)).await.unwrap();
    let untrusted_result = Certificates::new()
        .list_bots(&format_https_url(&tree))
        .await;
    let name_mismatch_result = tls.list_bots(&format!("https://{}", tree.address)).await;
    for error in [
        untrusted_result.unwrap_err(),
        name_mismatch_result.unwrap_err(),
    ] {
        assert!(error.message().contains("certificate"), "{error}");
    }
    tls.list_bots(&tree.get_url()).await.unwrap_err();

    let probe_channel = connect_to_probe_port(&mut tree).await;
    assert_eq!(Health::fetch_from(&probe_channel).await, Health::READY);
    let mut api = TreeServiceClient::new(probe_channel);
    let error = api.list_bots(ListBotsRequest::default()).await.unwrap_err();
    assert_eq!(error.code(), tonic::Code::Unimplemented);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_both_files_are_replaced() {
    let (old_certificates, new_certificates) = (Certificates::new(), Certificates::new());
    let mut tree = old_certificates
        .start_server(Binary::Tree, &["--data=."])
        .await;

    fs::rename(
        new_certificates.get_path("cert"),
        old_certificates.get_path("cert"),
    )
    .unwrap();
    tree.process
        .wait_for_output("keeping the old")
        .await
        .unwrap();
    old_certificates
        .list_bots(&format_https_url(&tree))
        .await
        .unwrap();

    fs::rename(
        new_certificates.get_path("key"),
        old_certificates.get_path("key"),
    )
    .unwrap();
    tree.process
        .wait_for_output("serving the renewed")
        .await
        .unwrap();
    new_certificates
        .list_bots(&format_https_url(&tree))
        .await
        .unwrap();
}

#[tokio::test]
async fn the_error_for_an_invalid_file_names_its_flag() {
    let (tls, other_certificates) = (Certificates::new(), Certificates::new());
    for (flag, file) in [
        ("--tls-cert", tls.get_path("key")),
        ("--tls-cert", tls.get_path("missing")),
        ("--tls-key", tls.get_path("cert")),
        ("--tls-key", other_certificates.get_path("key")),
    ] {
        let spec =
            tls.build_process_spec(Binary::Tree, &["--data=.", "--listen=127.0.0.1:0", flag]);
        let mut process = Process::spawn(&spec.arg(file)).unwrap();
        assert!(!process.wait_for_exit().await.unwrap().success());
        assert!(process.read_log().contains(flag), "{process}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn postgres_is_verified_over_tls_and_readiness_follows_it() {
    let (tls, untrusted_certificates) = (Certificates::new(), Certificates::new());
    let mut postgres = tls.start_postgres().await;
    let url = postgres.get_url().replace("127.0.0.1", "localhost");
    let start_with_root = |authority: &Certificates| {
        let root = authority.get_path("ca");
        let url = format!("{url}?sslmode=verify-full&sslrootcert={}", root.display());
        Server::start(
            ProcessSpec::from_binary(Binary::Tree)
                .unwrap()
                .args(["--database-url", &url]),
        )
    };

    let error = start_with_root(&untrusted_certificates)
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("certificate"), "{error}");
    let tree = start_with_root(&tls).await.unwrap();
    tls.list_bots(&tree.get_url()).await.unwrap();

    postgres.crash().await.unwrap();
    Health::ONLY_LIVE
        .wait_until_reported(&tree.create_channel())
        .await;
    postgres.recover().await.unwrap();
    Health::READY
        .wait_until_reported(&tree.create_channel())
        .await;
}

/// Starts a tree service on the database `url`. If startup fails, returns the server's log as the
/// error.
async fn start_on_postgres(url: &str, variables: &[(&str, &Path)]) -> Result<(), String> {
    let spec = ProcessSpec::from_binary(Binary::Tree).unwrap();
    let spec = set_variables(spec.env("COPSE_DATABASE_URL", url), variables);
    let server = Server::start(spec).await;
    let server = server.map_err(|error| format!("{error:#}"))?;
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    tree_client.ensure_root(EnsureRootRequest {}).await.unwrap();
    Ok(())
}

fn set_variables(spec: ProcessSpec, variables: &[(&str, &Path)]) -> ProcessSpec {
    // Ignores the developer's own `~/.postgresql`.
    let spec = spec.env("HOME", "/nonexistent");
    variables
        .iter()
        .fold(spec, |spec, (name, value)| spec.env(name, value))
}

/// Asserts that Copse and `psql` both connect to `url` or, if `expected_error` is set, that both
/// fail and that Copse logs `expected_error`.
async fn compare_with_psql(url: &str, variables: &[(&str, &Path)], expected_error: Option<&str>) {
    let psql = Postgres::build_psql_spec().args(["--no-password", "--command=SELECT 1", url]);
    let psql = Process::run(&set_variables(psql, variables)).await;
    assert_eq!(psql.is_ok(), expected_error.is_none(), "{url}: {psql:?}");
    match (start_on_postgres(url, variables).await, expected_error) {
        (Ok(()), None) => {}
        (Err(log), Some(expected)) => {
            assert!(log.contains(expected), "{url}: {log}");
            assert!(!log.contains("s3cret"), "{log}");
        }
        (result, _) => panic!("{url}: {result:?}, expected the error {expected_error:?}"),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn postgres_tls_is_no_weaker_than_in_psql() {
    let (tls, other_certificates) = (Certificates::new(), Certificates::new());
    let postgres = tls.start_postgres().await;
    let port = postgres.get_address().port();
    let build_url =
        |host, query: &str| format!("postgres://postgres:s3cret@{host}:{port}/postgres?{query}");
    let (valid_root_path, other_root_path) =
        (tls.get_path("ca"), other_certificates.get_path("ca"));
    let [valid_root, other_root] =
        [&valid_root_path, &other_root_path].map(|path| format!("sslrootcert={}", path.display()));
    // The system trusts the server's authority, which must be ignored when `sslrootcert` is set.
    let system_roots = [("SSL_CERT_FILE", &*valid_root_path)];
    let untrusted_error = Some("invalid peer certificate");

    for (host, query, expected_error) in [
        ("localhost", "sslmode=require".into(), None),
        ("127.0.0.1", format!("sslmode=require&{valid_root}"), None),
        ("127.0.0.1", format!("sslmode=verify-ca&{valid_root}"), None),
        (
            "localhost",
            format!("sslmode=verify-full&{valid_root}"),
            None,
        ),
        (
            "127.0.0.1",
            format!("sslmode=verify-full&{valid_root}"),
            Some("not valid for name"),
        ),
        ("localhost", other_root.clone(), untrusted_error),
        (
            "localhost",
            format!("sslmode=require&{other_root}"),
            untrusted_error,
        ),
        (
            "localhost",
            format!("sslmode=verify-ca&{other_root}"),
            untrusted_error,
        ),
        (
            "localhost",
            format!("sslmode=verify-full&{other_root}"),
            untrusted_error,
        ),
        (
            "localhost",
            "sslmode=verify-ca".into(),
            Some("needs sslrootcert"),
        ),
        (
            "localhost",
            "ssl_mode=require".into(),
            Some("did you mean sslmode?"),
        ),
        (
            "localhost",
            "channel_binding=require".into(),
            Some("channel_binding"),
        ),
    ] {
        compare_with_psql(&build_url(host, &query), &system_roots, expected_error).await;
    }

    // The environment variables that the Helm chart sets for `database.caSecret`.
    let url = build_url("localhost", "sslmode=require");
    for (path, expected_error) in [
        (&valid_root_path, None),
        (&other_root_path, untrusted_error),
    ] {
        let chart_variables = [
            ("PGSSLMODE", Path::new("verify-full")),
            ("PGSSLROOTCERT", path),
        ];
        compare_with_psql(&url, &chart_variables, expected_error).await;
    }
    let binding_variables = [("PGCHANNELBINDING", Path::new("require"))];
    compare_with_psql(&url, &binding_variables, Some("PGCHANNELBINDING")).await;

    // `psql` is not compared, because it supports `sslrootcert=system` only from PostgreSQL 16.
    let url = build_url("localhost", "sslrootcert=system");
    start_on_postgres(&url, &system_roots).await.unwrap();
    let log = start_on_postgres(&url, &[("SSL_CERT_FILE", &other_root_path)]).await;
    assert!(log.unwrap_err().contains("invalid peer certificate"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn postgres_accepts_a_self_signed_root_a_client_certificate_and_a_password_file() {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let client_certificates = Certificates::new();
    let rules = "hostssl all postgres 127.0.0.1/32 trust\n\
                 hostssl all app 127.0.0.1/32 scram-sha-256 clientcert=verify-ca";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key.serialize_pem()),
        (
            "clients.crt",
            &fs::read_to_string(client_certificates.get_path("ca")).unwrap(),
        ),
        ("pg_hba.conf", rules),
    ];
    let postgres = Postgres::start_with(&["ssl=on", "ssl_ca_file=clients.crt"], &files).await;
    let postgres = postgres.unwrap();
    let create_role_sql = "CREATE ROLE app LOGIN SUPERUSER PASSWORD 's3cret +%/'";
    postgres.execute_sql(create_role_sql).await.unwrap();

    let port = postgres.get_address().port();
    let [root_path, password_path, certificate_path, key_path] =
        ["root", "pgpass", "cert", "key"].map(|name| client_certificates.get_path(name));
    fs::write(&root_path, certificate).unwrap();
    fs::write(
        &password_path,
        format!("localhost:{port}:postgres:app:s3cret +%/\n"),
    )
    .unwrap();
    for path in [&password_path, &key_path] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    }
    let variables = [
        ("PGSSLROOTCERT", &*root_path),
        ("PGPASSFILE", &password_path),
        ("PGSSLCERT", &certificate_path),
        ("PGSSLKEY", &key_path),
    ];
    let url = format!("postgres://app@localhost:{port}/postgres?sslmode=verify-full");
    compare_with_psql(&url, &variables, None).await;
    compare_with_psql(&url, &variables[..2], Some("valid client certificate")).await;
}
