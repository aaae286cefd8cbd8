//! Helpers that store, decode and index resident rows. `None` means that the row does not exist.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Serialize, de::DeserializeOwned};

use super::{Context, EncodedRow, Key};

/// Saves `record` at `key`, or deletes the row if `record` is `None`. Returns the record for the
/// state machine to keep in memory.
pub fn store_row<E, T>(cx: &mut Context<E>, key: Key, record: Option<T>) -> Option<Arc<T>>
where
    E: prost::Message,
    T: Serialize + Send + Sync + 'static,
{
    let record = record.map(Arc::new);
    match &record {
        Some(record) => cx.save_row(key, record),
        None => cx.delete_row(key),
    }
    record
}

pub fn decode_row<T: DeserializeOwned>(
    encoded_row: Option<EncodedRow>,
) -> anyhow::Result<Option<T>> {
    encoded_row.map(EncodedRow::decode).transpose()
}

/// Inserts `new_value` at `key`, or removes the entry if it is `None`. Returns the previous value.
pub fn set_or_remove_entry<K, V>(map: &mut OrdMap<K, V>, key: &K, new_value: Option<V>) -> Option<V>
where
    K: Ord + Clone,
    V: Clone,
{
    match new_value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}
