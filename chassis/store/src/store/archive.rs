//! Reads of archive rows, which go to the database without loading the namespace.

use bytes::Bytes;
use copse_core::{
    Namespace, Result,
    state::{EncodedRow, Key, StateMachine, driver::create_corrupt_row_error},
};
use serde::de::DeserializeOwned;

use super::Store;
use crate::sql::{NamespaceTables, ScanOrder};

impl<C: StateMachine> Store<C> {
    /// Reads the archive row at `key` in `namespace`.
    pub async fn get_archived<T: DeserializeOwned>(
        &self,
        namespace: &Namespace,
        key: &Key,
    ) -> Result<Option<T>> {
        let mut rows = self.get_archived_many(namespace, &[key]).await?;
        Ok(rows.pop().map(|(_, record)| record))
    }

    /// Reads the archive rows at `keys` in no particular order, omitting missing rows.
    pub async fn get_archived_many<T: DeserializeOwned>(
        &self,
        namespace: &Namespace,
        keys: &[&Key],
    ) -> Result<Vec<(Key, T)>> {
        let read_future = async {
            let mut connection = self.get_database().acquire_reader().await?;
            NamespaceTables::new(C::NAME, namespace, &mut connection)
                .read_archive_rows(keys)
                .await
        };
        decode_rows(self.get_database().run_with_timeout(read_future).await?)
    }

    /// Reads up to `limit` archive rows at `prefix` or its descendants, starting after `after_key`.
    pub async fn scan_archive<T: DeserializeOwned>(
        &self,
        namespace: &Namespace,
        prefix: &Key,
        after_key: Option<&Key>,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<(Key, T)>> {
        let read_future = async {
            let mut connection = self.get_database().acquire_reader().await?;
            let mut tables = NamespaceTables::new(C::NAME, namespace, &mut connection);
            tables.scan_archive(prefix, after_key, order, limit).await
        };
        decode_rows(self.get_database().run_with_timeout(read_future).await?)
    }
}

fn decode_rows<T: DeserializeOwned>(rows: Vec<(Key, Bytes)>) -> Result<Vec<(Key, T)>> {
    let decode_row = |(key, body): (Key, Bytes)| match EncodedRow(&body).decode() {
        Ok(record) => Ok((key, record)),
        Err(cause) => Err(create_corrupt_row_error(
            format!("archive row {key}"),
            cause,
        )),
    };
    rows.into_iter().map(decode_row).collect()
}
