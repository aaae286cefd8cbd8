//! The signing keys, and the tokens that they sign.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::{anyhow, ensure};
use copse_core::Result;
use copse_runtime::auth::{Claims, STEP_CREDENTIAL_PREFIX, jwt};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, errors::ErrorKind};
use ring::rand::{self, SystemRandom};

use super::{
    build_invalid_token_error, generation::Generation, reload::spawn_reload_task,
    verifier::describe_claim_error,
};

const MIN_KEY_CHARS: usize = 32;
const MAX_KEYS: usize = 16;
const GENERATED_KEY_FILE_NAME: &str = "signing.key";

pub(super) struct Keys {
    /// The signing keys; never empty. The first key signs new tokens, and all keys verify.
    keys: RwLock<Vec<(EncodingKey, DecodingKey)>>,
    pub generation: Generation,
}

impl Keys {
    pub fn parse<'a>(texts: impl Iterator<Item = &'a str>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            keys: RwLock::new(parse_keys(texts)?),
            generation: Generation::default(),
        }))
    }

    /// Loads `file`, and reloads it periodically until the keys are dropped.
    pub async fn watch_file(file: &Path) -> anyhow::Result<Arc<Self>> {
        let text = tokio::fs::read_to_string(file).await?;
        let keys = Self::parse(text.lines())?;
        spawn_reload_task("--key-file", file, text, &keys, Self::replace);
        Ok(keys)
    }

    pub fn replace(&self, contents: &str) -> anyhow::Result<()> {
        let keys = parse_keys(contents.lines())?;
        *self.keys.write().unwrap_or_else(PoisonError::into_inner) = keys;
        self.generation.advance();
        Ok(())
    }

    pub fn sign(&self, claims: &Claims) -> String {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let mut token = jwt::sign_token(&keys[0].0, claims);
        if claims.get_step_token().is_some() {
            token.insert_str(0, STEP_CREDENTIAL_PREFIX);
        }
        token
    }

    /// Returns the claims of `token`, if one of the keys signed it. It may have expired.
    pub fn verify(&self, token: &str) -> Result<Claims> {
        let step_jwt = token.strip_prefix(STEP_CREDENTIAL_PREFIX);
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        for (_, key) in keys.iter() {
            match jwt::verify_token::<Claims>(step_jwt.unwrap_or(token), key, Algorithm::HS256, &[])
            {
                Ok(claims) if claims.get_step_token().is_some() == step_jwt.is_some() => {
                    return Ok(claims);
                }
                Ok(_) => break,
                Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
                Err(error) => match describe_claim_error(&error) {
                    Some(message) => return Err(build_invalid_token_error(&message)),
                    None => break,
                },
            }
        }
        Err(build_invalid_token_error(match step_jwt {
            Some(_) => "the step's credential is damaged, or another server issued it",
            None => {
                "the token is damaged, or none of this server's keys signed it; get a new one \
                 from `copse token`"
            }
        }))
    }
}

/// Returns the text of a random key.
pub(super) fn generate_key() -> anyhow::Result<String> {
    let bytes = rand::generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| anyhow!("the system's random number generator failed"))?;
    Ok(hex::encode(bytes.expose()))
}

/// Returns the path of the key file in `data_directory`. If it does not exist, creates it with a
/// random key that only this OS user can read.
pub(super) fn ensure_key_file(data_directory: &Path) -> anyhow::Result<PathBuf> {
    let path = data_directory.join(GENERATED_KEY_FILE_NAME);
    if path.try_exists()? {
        return Ok(path);
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(data_directory)?;
    // It is renamed once complete, so that a crash cannot leave an empty key file.
    let temporary_path = path.with_extension(format!("{:x}.tmp", fastrand::u64(..)));
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&temporary_path)?;
    writeln!(file, "{}", generate_key()?)?;
    file.sync_all()?;
    fs::rename(&temporary_path, &path)?;
    tracing::info!("generated the signing key {}", path.display());
    Ok(path)
}

/// Parses `texts` as signing keys. Error messages contain a key's ordinal, never its text.
fn parse_keys<'a>(
    texts: impl Iterator<Item = &'a str>,
) -> anyhow::Result<Vec<(EncodingKey, DecodingKey)>> {
    let texts = texts.map(|text| text.trim_start_matches('\u{feff}').trim());
    let mut keys = Vec::new();
    for (key_number, text) in (1..).zip(texts.filter(|text| !text.is_empty())) {
        // Reject comment lines, which would otherwise become guessable keys.
        ensure!(
            !text.starts_with('#') && !text.contains(char::is_whitespace),
            "key {key_number} has a space or starts with #; give keys alone, with no comments"
        );
        ensure!(
            text.chars().count() >= MIN_KEY_CHARS,
            "key {key_number} is under {MIN_KEY_CHARS} characters; make one with `openssl rand -hex 32`"
        );
        keys.push((
            EncodingKey::from_secret(text.as_bytes())?,
            DecodingKey::from_secret(text.as_bytes())?,
        ));
    }
    let key_count = keys.len();
    ensure!(
        (1..=MAX_KEYS).contains(&key_count),
        "it must hold 1 to {MAX_KEYS} keys, and holds {key_count}"
    );
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_KEY: &str = "old-old-old-old-old-old-old-old-";
    const NEW_KEY: &str = "new-new-new-new-new-new-new-new-";

    #[test]
    fn an_invalid_file_is_rejected_without_being_quoted() {
        for invalid_contents in ["", "\n", &OLD_KEY[1..], &format!("# {OLD_KEY}\n{NEW_KEY}")] {
            let error = parse_keys(invalid_contents.lines())
                .unwrap_err()
                .to_string();
            assert!(!error.contains("old-"), "{error}");
        }
    }

    #[test]
    fn a_token_with_any_character_changed_or_no_signature_is_invalid() {
        let (keys, claims) = (Keys::parse(OLD_KEY.lines()).unwrap(), Claims::for_service());
        let token = keys.sign(&claims);
        assert_eq!(keys.verify(&token), Ok(claims));

        for (index, original_char) in token.char_indices() {
            let mut modified_token = token.clone();
            let replacement = if original_char == 'A' { "B" } else { "A" };
            modified_token.replace_range(index..=index, replacement);
            assert!(keys.verify(&modified_token).is_err(), "{modified_token}");
            assert!(keys.verify(&token[..index]).is_err());
        }
    }
}
