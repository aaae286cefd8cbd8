//! Idempotency keys: the first response is stored in the same commit as its write.

use std::time::Duration;

use bytes::Bytes;
use copse_core::{
    Error, Result,
    state::{Context, Key, driver::create_corrupt_row_error},
};
use copse_proto::v1::ErrorReason;
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The first part of the key of every stored response.
pub(crate) const ROW_KIND: &str = "idempotency";
const RETENTION: Duration = Duration::from_hours(24);

/// An idempotency key, scoped to one token holder and one caller, with a hash of its request.
#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    key: Key,
    fingerprint: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredResponse {
    #[serde(rename = "fingerprint")]
    fingerprint: Bytes,
    #[serde(rename = "reply")]
    pub reply: Bytes,
    /// Whether `reply` was cleared, because the data that it described was deleted.
    #[serde(
        rename = "redacted",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    is_redacted: bool,
}

impl StoredResponse {
    pub fn to_redacted(&self) -> Self {
        Self {
            fingerprint: self.fingerprint.clone(),
            reply: Bytes::new(),
            is_redacted: true,
        }
    }
}

impl IdempotencyKey {
    pub fn new<T: prost::Name>(holder: &str, caller: Option<&str>, key: &str, request: &T) -> Self {
        let fingerprint = Sha256::new()
            .chain_update(T::NAME)
            .chain_update([0])
            .chain_update(request.encode_to_vec())
            .finalize();
        Self {
            key: Key::new(ROW_KIND)
                .with_part(holder)
                .with_part(caller.unwrap_or_default())
                .with_part(key),
            fingerprint: Bytes::copy_from_slice(&fingerprint),
        }
    }

    /// The key of the archive row that holds the first response.
    pub(crate) fn get_row_key(&self) -> &Key {
        &self.key
    }

    pub(crate) fn with_phase(&self, name: &str) -> Self {
        Self {
            key: self.key.clone().with_part(name),
            fingerprint: self.fingerprint.clone(),
        }
    }

    /// Returns the stored response if there is one. Otherwise runs `write` and stores its response.
    pub(crate) fn run_once<E: Message, R: Message + Default>(
        &self,
        cx: &mut Context<E>,
        write: impl FnOnce(&mut Context<E>) -> Result<R>,
    ) -> Result<R> {
        if let Some(stored_response) = cx.get_archived::<StoredResponse>(&self.key) {
            if stored_response.fingerprint != self.fingerprint {
                return Err(Error::new(
                    ErrorReason::IdempotencyKeyReused,
                    "this idempotency-key was used with a different request; use a new key",
                ));
            }
            if stored_response.is_redacted {
                return Err(Error::new(
                    ErrorReason::ResponseDeleted,
                    "the first call with this idempotency-key succeeded, but the data in its \
                     response has since been deleted; use a new key to repeat the call",
                ));
            }
            return R::decode(stored_response.reply)
                .map_err(|cause| create_corrupt_row_error(&self.key, cause));
        }
        let response = write(cx)?;
        let stored_response = StoredResponse {
            fingerprint: self.fingerprint.clone(),
            reply: response.encode_to_vec().into(),
            is_redacted: false,
        };
        cx.save_archive_row(
            self.key.clone(),
            &stored_response,
            Some(cx.now() + RETENTION),
        );
        Ok(response)
    }
}
