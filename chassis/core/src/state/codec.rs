//! The encoding of stored records: MessagePack with field names, so that fields can be added later.

use std::cell::Cell;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The stored bytes of one record.
#[derive(Clone, Copy, Debug)]
pub struct EncodedRow<'a>(pub &'a [u8]);

impl EncodedRow<'_> {
    pub fn decode<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        Ok(rmp_serde::from_slice(self.0)?)
    }
}

/// A type-erased record. It is encoded only if it is its row's latest version when the batch
/// commits.
pub trait Record: Send + Sync {
    fn encode(&self) -> Vec<u8>;
}

impl<T: Serialize + Send + Sync> Record for T {
    fn encode(&self) -> Vec<u8> {
        encode_record(self)
    }
}

/// Encodes `record` into a buffer with no spare capacity, since it may stay in memory until a
/// checkpoint.
pub fn encode_record(record: &impl Serialize) -> Vec<u8> {
    const SCRATCH_BYTES: usize = 16 << 10;
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut scratch = SCRATCH.take();
    rmp_serde::encode::write_named(&mut scratch, record).expect("records serialize to MessagePack");
    let bytes = scratch.clone();
    scratch.clear();
    scratch.shrink_to(SCRATCH_BYTES);
    SCRATCH.set(scratch);
    bytes
}

/// A record that consists of one protobuf message.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "M: prost::Message + Default")]
pub struct StoredMessage<M>(#[serde(with = "protobuf")] pub M);

impl<M> StoredMessage<M> {
    pub fn into_inner(self) -> M {
        self.0
    }
}

/// Embeds a protobuf message in a record: `#[serde(with = "copse_core::state::protobuf")]`.
pub mod protobuf {
    use bytes::Bytes;
    use prost::Message;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(
        message: &impl Message,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&message.encode_to_vec())
    }

    pub fn deserialize<'de, M, D>(deserializer: D) -> Result<M, D::Error>
    where
        M: Message + Default,
        D: Deserializer<'de>,
    {
        M::decode(Bytes::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
