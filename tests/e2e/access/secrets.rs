//! No log, error or span contains a password, a key or a token, even after a failure.

use std::{io::Write, net::Ipv4Addr};

use copse_proto::v1::{EnsureRootRequest, tree_service_client::TreeServiceClient};
use copse_tests::{
    Binary, Collector, OtlpProtocol, Postgres, Process, ProcessSpec, SIGNING_KEY, Server, Token,
};
use tokio::net::TcpSocket;

const PASSWORD: &str = "never-to-be-printed";

fn build_verbose_spec(url: &str) -> ProcessSpec {
    ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .arg("serve")
        .args(["--log", "trace,sqlx=trace"])
        .env("COPSE_DATABASE_URL", url)
        .env("COPSE_KEY", SIGNING_KEY)
}

async fn assert_exits_without_logging_secrets(spec: ProcessSpec, cause: &str) {
    let mut process = Process::spawn(&spec.args(["--listen", "127.0.0.1:0"])).unwrap();
    assert!(
        !process.wait_for_exit().await.unwrap().success(),
        "{process}"
    );
    let output = process.read_log();
    assert!(output.contains(cause), "{output}");
    assert!(
        !output.contains(PASSWORD) && !output.contains(SIGNING_KEY),
        "{output}"
    );
}

#[tokio::test]
async fn a_database_that_cannot_be_reached_is_reported_without_its_password() {
    // The port is bound, so that no other process can use it, but is not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    for url in [
        format!("postgres://copse:{PASSWORD}@{address}/copse"),
        format!("postgres://copse@{address}/copse?password={PASSWORD}"),
        format!("postgres://copse@{address}/copse?passwd={PASSWORD}"),
        format!("postgres://copse:{PASSWORD}@{address}x/copse"),
        format!("postgress://copse:{PASSWORD}@{address}/copse"),
    ] {
        assert_exits_without_logging_secrets(build_verbose_spec(&url), "--database-url").await;
    }

    let mut password_file = tempfile::NamedTempFile::new().unwrap();
    writeln!(password_file, "{PASSWORD}").unwrap();
    let spec = build_verbose_spec(&format!("postgres://copse@{address}/copse"));
    let spec = spec.env("PGPASSFILE", password_file.path());
    assert_exits_without_logging_secrets(spec, "--database-url").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn an_invalid_password_an_invalid_token_and_an_outage_leak_no_secret() {
    let hba_rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 password\n";
    let postgres = Postgres::start_with(&[], &[("pg_hba.conf", hba_rules)]).await;
    let mut postgres = postgres.unwrap();
    let format_url = |user| {
        postgres
            .get_url()
            .replace("postgres@", &format!("{user}:{PASSWORD}@"))
    };
    let unknown_user_spec = build_verbose_spec(&format_url("stranger"));
    assert_exits_without_logging_secrets(unknown_user_spec, "password authentication failed").await;

    let collector = Collector::start(OtlpProtocol::Grpc).await.unwrap();
    let spec = collector.configure_export(build_verbose_spec(&format_url("postgres")));
    let spec = spec.env("COPSE_TRACE_CONTENT", "1");
    let mut server = Server::start(spec).await.unwrap();
    let call_with_token = async |token: &Token| {
        let mut request = tonic::Request::new(EnsureRootRequest {});
        let traceparent = format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16));
        request
            .metadata_mut()
            .insert("traceparent", traceparent.parse().unwrap());
        let mut tree_client = TreeServiceClient::new(token.attach_to(server.create_channel()));
        tree_client.ensure_root(request).await
    };
    let token = Token::new_host();
    call_with_token(&token).await.unwrap();
    let corrupt_token = Token::from_text(&format!("x{}", token.as_str()));
    let token_error = call_with_token(&corrupt_token).await.unwrap_err();
    postgres.crash().await.unwrap();
    let outage_error = call_with_token(&token).await.unwrap_err();
    server.process.terminate().await.unwrap();

    let (log, spans) = (server.process.read_log(), collector.get_spans());
    assert!(!spans.is_empty());
    let output = format!("{log} {token_error:?} {outage_error:?} {spans:?}");
    let (_, signature) = token.as_str().rsplit_once('.').unwrap();
    for secret in [PASSWORD, SIGNING_KEY, signature] {
        assert!(!output.contains(secret), "{secret} is in {output}");
    }
}
