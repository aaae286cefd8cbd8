//! Outside identities: the tokens of the OIDC issuers in `--issuers-file`.

mod config;
mod key_set;
mod key_source;
mod rules;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::Context;
use copse_core::{Result, text};
use copse_runtime::auth::{Claims, STEP_CREDENTIAL_PREFIX, jwt};
use jsonwebtoken::{AlgorithmFamily, Header};
use serde::Deserialize;

use self::{config::IssuerConfig, key_set::KeySet};
use super::{build_invalid_token_error, generation::Generation, reload::spawn_reload_task};

pub(super) struct Issuers {
    issuers: RwLock<Vec<Arc<Issuer>>>,
    /// The directory that the file's paths are relative to.
    directory: PathBuf,
    generation: Generation,
}

struct Issuer {
    config: IssuerConfig,
    key_set: Arc<KeySet>,
}

#[derive(Deserialize)]
struct IssuerClaim {
    iss: String,
}

impl Issuers {
    /// Loads `file`, and reloads it periodically until the issuers are dropped. Their keys are
    /// fetched in the background, so an issuer's outage does not prevent a start.
    pub async fn watch_file(file: &Path, generation: Generation) -> anyhow::Result<Arc<Self>> {
        let text = tokio::fs::read_to_string(file).await?;
        let issuers = Arc::new(Self {
            issuers: RwLock::default(),
            directory: file.parent().map(Path::to_owned).unwrap_or_default(),
            generation,
        });
        issuers.replace(&text)?;
        spawn_reload_task("--issuers-file", file, text, &issuers, Self::replace);
        Ok(issuers)
    }

    fn replace(&self, text: &str) -> anyhow::Result<()> {
        let mut new_issuers = Vec::new();
        for config in config::parse_issuers(text)? {
            let describe_issuer = || format!("issuer {:?}", config.name);
            let source = config
                .to_key_source(&self.directory)
                .with_context(describe_issuer)?;
            // Unchanged keys are kept, so that rules can be edited during an issuer's outage.
            let key_set = match self.find_issuer(&config.issuer) {
                Some(issuer) if issuer.key_set.source == source => issuer.key_set.clone(),
                _ => {
                    source.check_files().with_context(describe_issuer)?;
                    Arc::new(KeySet::start(source, self.generation.clone()))
                }
            };
            new_issuers.push(Arc::new(Issuer { config, key_set }));
        }
        *self.issuers.write().unwrap_or_else(PoisonError::into_inner) = new_issuers;
        self.generation.advance();
        Ok(())
    }

    pub fn has_name(&self, name: &str) -> bool {
        let issuers = self.issuers.read().unwrap_or_else(PoisonError::into_inner);
        issuers.iter().any(|issuer| issuer.config.name == name)
    }

    fn find_issuer(&self, url: &str) -> Option<Arc<Issuer>> {
        let issuers = self.issuers.read().unwrap_or_else(PoisonError::into_inner);
        issuers
            .iter()
            .find(|issuer| issuer.config.issuer == url)
            .cloned()
    }

    /// Returns the issuer that `token` claims to be from, and its header. Returns `None` unless it
    /// has a public-key algorithm, so an issuer's keys never verify an HMAC.
    fn route_token(&self, token: &str) -> Option<Result<(Arc<Issuer>, Header)>> {
        let header = jsonwebtoken::decode_header(token).ok()?;
        if header.alg.family() == AlgorithmFamily::Hmac || token.starts_with(STEP_CREDENTIAL_PREFIX)
        {
            return None;
        }
        let url = jwt::decode_unverified(token).map_or_else(String::new, |IssuerClaim { iss }| iss);
        Some(match self.find_issuer(&url) {
            Some(issuer) => Ok((issuer, header)),
            None => Err(build_invalid_token_error(&format!(
                "the token's issuer {} is not in this server's --issuers-file",
                text::quote_text(&url)
            ))),
        })
    }

    /// Returns the claims that the rules grant to `token`, in order of precedence; at least one.
    /// Returns `None` if it is not an outside token.
    pub fn verify(&self, token: &str) -> Option<Result<Vec<Claims>>> {
        Some(self.route_token(token)?.and_then(|(issuer, header)| {
            let audiences = issuer.config.audience.as_slice();
            let payload = issuer.key_set.verify(token, &header, audiences)?;
            rules::map_claims(&issuer.config, payload)
        }))
    }

    /// If the key that `token` names is unknown, waits for a new fetch of its issuer's keys.
    pub async fn wait_for_key(&self, token: &str) {
        if let Some(Ok((issuer, header))) = self.route_token(token) {
            issuer.key_set.wait_for_key(header.kid.as_deref()).await;
        }
    }
}
