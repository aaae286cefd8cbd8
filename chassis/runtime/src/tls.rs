//! TLS configuration: a server's certificate, and the certificate authorities that a client trusts.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{sync::watch, time::sleep};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args, Clone, Debug)]
pub struct CertificateArgs {
    /// Serve TLS with this PEM certificate chain. A renewed file is picked up
    #[arg(long, env = "COPSE_TLS_CERT", value_name = "FILE")]
    #[arg(requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(long, env = "COPSE_TLS_KEY", value_name = "FILE")]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TlsRoots {
    /// PEM certificates to trust for a Copse at an https:// URL, beside the platform's
    #[arg(long, env = "COPSE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

impl CertificateArgs {
    /// Returns an acceptor that is reloaded when the files change, or `None` for plaintext.
    pub fn watch_acceptor(
        &self,
        protocols: &'static [&str],
    ) -> Result<Option<watch::Receiver<TlsAcceptor>>> {
        let Some((cert, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) else {
            return Ok(None);
        };
        let read_files = move || {
            anyhow::Ok((
                read_pem_file("--tls-cert", &cert)?,
                read_pem_file("--tls-key", &key)?,
            ))
        };
        let mut contents = read_files()?;
        let (sender, receiver) = watch::channel(create_acceptor(&contents, protocols)?);
        tokio::spawn(async move {
            while !sender.is_closed() {
                sleep(RELOAD_INTERVAL).await;
                let Some(new_contents) = read_files()
                    .ok()
                    .filter(|file_contents| *file_contents != contents)
                else {
                    continue;
                };
                contents = new_contents;
                // This can fail temporarily, because the certificate and key files are not replaced
                // atomically.
                match create_acceptor(&contents, protocols) {
                    Ok(new_acceptor) => {
                        sender.send_replace(new_acceptor);
                        tracing::info!("serving the renewed certificate");
                    }
                    Err(cause) => tracing::warn!("keeping the old certificate: {cause:#}"),
                }
            }
        });
        Ok(Some(receiver))
    }
}

impl TlsRoots {
    pub(crate) fn create_connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(path) = &self.tls_ca {
            for ca_certificate in read_certificates("--tls-ca", path)? {
                roots.add(ca_certificate).context("--tls-ca is unusable")?;
            }
        }
        create_grpc_connector(roots)
    }
}

/// Returns an HTTP/2 connector that trusts `roots`.
pub(crate) fn create_grpc_connector(roots: RootCertStore) -> Result<TlsConnector> {
    let mut config = ClientConfig::builder_with_provider(Arc::new(create_crypto_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec!["h2".into()];
    Ok(Arc::new(config).into())
}

/// Reads the PEM certificates at `path`. `setting` is the flag or variable name for error messages.
pub fn read_certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    parse_certificates(setting, &read_pem_file(setting, path)?)
}

#[allow(
    deprecated,
    reason = "`ring` lacks post-quantum keys, but needs only a C compiler"
)]
pub fn create_crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn create_acceptor((cert, key): &(Vec<u8>, Vec<u8>), protocols: &[&str]) -> Result<TlsAcceptor> {
    let chain = parse_certificates("--tls-cert", cert)?;
    // The parse error is discarded, because it may quote the private key.
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.context("--tls-key holds no unencrypted PEM private key")?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(create_crypto_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("--tls-key does not go with --tls-cert")?;
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    Ok(Arc::new(config).into())
}

fn parse_certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.unwrap_or_default();
    ensure!(!certificates.is_empty(), "{flag} holds no PEM certificate");
    Ok(certificates)
}

fn read_pem_file(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let pem = fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
    let byte_order_mark = "\u{feff}".as_bytes();
    Ok(pem.strip_prefix(byte_order_mark).unwrap_or(&pem).to_vec())
}
