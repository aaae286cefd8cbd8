//! TLS that trusts only the certificate authorities in `sslrootcert`.
//!
//! sqlx also trusts the system's authorities, and accepts neither a TLS configuration nor a stream.
//! So this module opens the TLS connection, and relays sqlx's plaintext connection to it over
//! loopback. A random token in the startup message prevents other processes from using the tunnel.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use copse_runtime::tls;
use percent_encoding::percent_decode_str;
use ring::rand::SystemRandom;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sqlx::{
    AnyConnection, ConnectOptions, Connection, any::AnyConnectOptions, postgres::PgConnectOptions,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::settings::Settings;

/// The protocol's `SSLRequest`: its length, then the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// PostgreSQL's limit on the size of a startup message.
const MAX_STARTUP_MESSAGE_BYTES: u32 = 10_000;

/// The task that copies bytes between the two connections. Dropping it closes both.
pub(super) type Tunnel = AbortOnDropHandle<()>;

/// Builds a TLS connector. It reads the certificate files on each call, so that a new connection
/// uses renewed certificates.
pub(super) fn build_connector(settings: &Settings, root_path: &Path) -> Result<TlsConnector> {
    let root_certificates = tls::read_certificates("sslrootcert", root_path)?;
    let mut roots = RootCertStore::empty();
    for certificate in &root_certificates {
        roots
            .add(certificate.clone())
            .context("sslrootcert is unusable")?;
    }
    let provider = tls::create_crypto_provider();
    let verifier = CertificateVerifier {
        roots,
        root_certificates,
        checks_name: settings.ssl_mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match ["sslcert", "sslkey"].map(|name| settings.parameters.get(name)) {
        [None, None] => builder.with_no_client_auth(),
        [Some(certificate_path), Some(key_path)] => {
            // Both errors are discarded: the I/O error quotes the path, which may be an inline key,
            // and the parse error quotes the file.
            let key = std::fs::read(key_path).ok();
            let key = key.and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).ok());
            let key = key.context("sslkey is not a readable, unencrypted PEM private key")?;
            let chain = tls::read_certificates("sslcert", Path::new(certificate_path))?;
            builder
                .with_client_auth_cert(chain, key)
                .context("sslkey does not match sslcert")?
        }
        _ => bail!("sslcert and sslkey must be given together"),
    };
    Ok(Arc::new(config).into())
}

/// Returns `None` if the server does not offer TLS.
pub(super) async fn connect_tls(
    connector: &TlsConnector,
    host_name: &str,
    address: SocketAddr,
) -> io::Result<Option<TlsStream<TcpStream>>> {
    let server_name = ServerName::try_from(host_name.to_owned()).map_err(io::Error::other)?;
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    socket.write_all(&SSL_REQUEST).await?;
    match socket.read_u8().await? {
        b'S' => connector.connect(server_name, socket).await.map(Some),
        b'N' => Ok(None),
        byte => Err(io::Error::other(format!(
            "the response to SSLRequest is {byte:#04x}, expected S or N"
        ))),
    }
}

/// Starts a session that is tunneled through `server`. `options` are the options for a direct
/// connection.
pub(super) async fn start_session(
    mut server: TlsStream<TcpStream>,
    mut options: AnyConnectOptions,
    application_name: &str,
) -> sqlx::Result<(AnyConnection, Tunnel)> {
    // The listener stays bound until sqlx has connected, so that no other process can bind the
    // port.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let token = ring::rand::generate::<[u8; 24]>(&SystemRandom::new())
        .map_err(|_| io::Error::other("the system's random number generator failed"))?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(token.expose());
    let password = resolve_password(&options)?;
    options
        .database_url
        .query_pairs_mut()
        .append_pair("hostaddr", "127.0.0.1")
        .append_pair("port", &listener.local_addr()?.port().to_string())
        .append_pair("sslmode", "disable")
        .append_pair("application_name", &token)
        .append_pair("password", &password);

    let start_tunnel = async {
        let (mut client, _) = listener.accept().await?;
        client.set_nodelay(true)?;
        let message = read_startup_message(&mut client, &token, application_name).await?;
        server.write_all(&message).await?;
        server.flush().await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = copy_bidirectional(&mut client, &mut server).await {
                tracing::debug!(%error, "a TLS connection to PostgreSQL ended");
            }
        })))
    };
    tokio::try_join!(AnyConnection::connect_with(&options), start_tunnel)
}

/// Resolves the password before the port is changed, since `.pgpass` lists it under the server's
/// port, not the tunnel's.
fn resolve_password(options: &AnyConnectOptions) -> sqlx::Result<String> {
    let resolved_options = PgConnectOptions::from_url(&options.database_url)?;
    // sqlx exposes the password only in a URL, and panics on a user or host that is invalid there.
    let url = resolved_options
        .username("user")
        .host("localhost")
        .to_url_lossy();
    let password = percent_decode_str(url.password().unwrap_or_default());
    Ok(password.decode_utf8_lossy().into_owned())
}

/// Reads the startup message from `client`, and replaces `token` with `application_name`. Fails if
/// the message does not contain `token`.
async fn read_startup_message(
    client: &mut (impl AsyncReadExt + Unpin),
    token: &str,
    application_name: &str,
) -> io::Result<Vec<u8>> {
    let length = client.read_u32().await?.min(MAX_STARTUP_MESSAGE_BYTES);
    let mut body = vec![0; length.saturating_sub(4) as usize];
    client.read_exact(&mut body).await?;
    let start = body
        .windows(token.len())
        .position(|window| window == token.as_bytes())
        .ok_or_else(|| io::Error::other("another process connected to the TLS tunnel"))?;
    body.splice(start..start + token.len(), application_name.bytes());
    Ok([&(body.len() as u32 + 4).to_be_bytes()[..], &body].concat())
}

#[derive(Debug)]
struct CertificateVerifier {
    roots: RootCertStore,
    root_certificates: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks a self-signed certificate as an authority. libpq accepts it
            // as its own root, but webpki rejects it, after it has checked the validity period.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.root_certificates.contains(end_entity) => {}
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&certificate, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_startup_message_with_the_token_is_relayed() {
        let message = b"\0\0\0\x20\0\x03\0\0application_name\0TOKEN\0\0";
        let valid_token_result = read_startup_message(&mut &message[..], "TOKEN", "app").await;
        assert_eq!(
            valid_token_result.unwrap(),
            b"\0\0\0\x1e\0\x03\0\0application_name\0app\0\0"
        );
        let invalid_token_result = read_startup_message(&mut &message[..], "OTHER", "app").await;
        assert!(
            invalid_token_result
                .unwrap_err()
                .to_string()
                .contains("another process")
        );
    }
}
