//! The flags that enable access control.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use copse_runtime::auth::Secret;

use super::{
    Access, AllowedHosts,
    issuers::Issuers,
    keys::{Keys, ensure_key_file},
    origin_check,
    verifier::Verifier,
};

#[derive(clap::Args, Clone, Debug)]
pub struct AccessArgs {
    #[command(flatten)]
    keys: KeyArgs,

    /// Also accept the tokens of the OIDC issuers that this YAML or JSON file lists
    #[arg(long, env = "COPSE_ISSUERS_FILE", value_name = "FILE")]
    issuers_file: Option<PathBuf>,

    /// The names that browsers may reach this server by, beside loopback's
    #[arg(
        long,
        env = "COPSE_ALLOWED_HOSTS",
        value_delimiter = ',',
        value_name = "NAME,…",
        value_parser = origin_check::parse_allowed_host
    )]
    allowed_hosts: Vec<String>,

    /// The pages on other origins that may call this server, such as https://app.example.com
    #[arg(
        long,
        env = "COPSE_ALLOWED_ORIGINS",
        value_delimiter = ',',
        value_name = "ORIGIN,…",
        value_parser = origin_check::parse_allowed_origin
    )]
    allowed_origins: Vec<String>,
}

impl AccessArgs {
    pub fn requires_tokens(&self) -> bool {
        self.keys.is_configured() || self.issuers_file.is_some()
    }

    /// Reads the keys and the issuers, and then watches their files for changes.
    ///
    /// A server that has only issuers still needs a key, for step credentials and service tokens. It
    /// keeps a random one in `key_directory`, which must be `None` if other processes need the key.
    pub async fn load(&self, key_directory: Option<&Path>) -> anyhow::Result<Access> {
        let Some(issuers_file) = &self.issuers_file else {
            return self.keys.load().await;
        };
        let keys = match self.keys.load_keys().await? {
            Some(keys) => keys,
            None => {
                let directory = key_directory.context(
                    "--issuers-file needs --key-file with separate services or PostgreSQL: the \
                     servers sign step credentials and their calls to each other with it. Give \
                     them all one key from `openssl rand -hex 32`; no user or host needs it",
                )?;
                let path = ensure_key_file(directory)
                    .with_context(|| format!("cannot create a key in {}", directory.display()))?;
                let keys = Keys::watch_file(&path).await;
                keys.with_context(|| format!("{} is wrong", path.display()))?
            }
        };
        let issuers = Issuers::watch_file(issuers_file, keys.generation.clone()).await;
        let issuers = issuers.context("--issuers-file is wrong")?;
        let verifier = Some(Verifier::new(keys, Some(issuers)));
        Ok(Access { verifier })
    }

    pub fn to_allowed_hosts(&self) -> AllowedHosts {
        AllowedHosts {
            names: self.allowed_hosts.clone(),
            origins: self.allowed_origins.clone(),
            has_key: self.requires_tokens(),
        }
    }
}

#[derive(clap::Args, Clone, Debug)]
pub struct KeyArgs {
    /// A file of signing keys, one to a line. The first signs, and all verify
    #[arg(long, env = "COPSE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// The keys themselves, comma-separated, in place of a file
    #[arg(
        long,
        env = "COPSE_KEY",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "TEXT",
        conflicts_with = "key_file"
    )]
    key: Option<Secret>,
}

impl KeyArgs {
    pub fn is_configured(&self) -> bool {
        self.key_file.is_some() || self.key.is_some()
    }

    /// Reads the keys, and then watches their file for changes.
    pub async fn load(&self) -> anyhow::Result<Access> {
        let verifier = self
            .load_keys()
            .await?
            .map(|keys| Verifier::new(keys, None));
        Ok(Access { verifier })
    }

    async fn load_keys(&self) -> anyhow::Result<Option<Arc<Keys>>> {
        let keys = match (&self.key_file, &self.key) {
            // The message omits the path, in case it is a key passed to the wrong flag.
            (Some(file), _) => Keys::watch_file(file)
                .await
                .context("--key-file is wrong")?,
            (None, Some(keys)) => {
                Keys::parse(keys.expose().split(',')).context("--key is wrong")?
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(keys))
    }
}
