//! Lists namespaces, and determines whether each has data without loading it.

use copse_core::{Namespace, Result, state::RowClass};
use copse_proto::v1::NamespaceInfo;

use super::{NamespaceAdmin, get_kind_prefix};
use crate::sql::{
    NamespaceTables, RangeScan, RowTable,
    replacements::{self, Phase},
};

impl NamespaceAdmin {
    /// Returns, in order, up to `limit` namespaces from `first_name` on that have been written to.
    pub async fn list_namespaces(&self, first_name: &str, limit: usize) -> Result<Vec<Namespace>> {
        let query = async {
            let mut connection = self.database.acquire_reader().await?;
            replacements::list_namespaces(&mut connection, self.core_name, first_name, limit).await
        };
        self.database.run_with_timeout(query).await
    }

    pub async fn describe_namespace(&self, namespace: &Namespace) -> Result<NamespaceInfo> {
        let mut transaction = self.begin_reading(namespace);
        let query = async {
            let mut tables = transaction.get_tables().await?;
            let record = tables.read_last_replacement().await?;
            Ok(NamespaceInfo {
                name: namespace.to_string(),
                has_data: self.find_content(&mut tables, namespace).await?,
                locked: record
                    .as_ref()
                    .is_some_and(|record| record.progress.phase != Phase::Done),
                last_operation_id: record.map(|record| record.operation_id).unwrap_or_default(),
            })
        };
        self.database.run_with_timeout(query).await
    }

    /// Returns whether `namespace` has a row of `RowClass::Content`.
    async fn find_content(
        &self,
        tables: &mut NamespaceTables<'_>,
        namespace: &Namespace,
    ) -> anyhow::Result<bool> {
        let is_content = |key: &str| self.classify_key(key) == RowClass::Content;
        let head = tables.read_head().await?;
        let archive_kinds = tables.list_row_kinds(RowTable::Archive).await?;
        if archive_kinds.iter().any(|kind| is_content(kind)) {
            return Ok(true);
        }
        let unsaved_rows = tables.read_unsaved_rows(head).await?;
        if unsaved_rows
            .iter()
            .any(|(key, body)| body.is_some() && is_content(key.as_str()))
        {
            return Ok(true);
        }
        let mut state_kinds = tables.list_row_kinds(RowTable::State).await?;
        state_kinds.retain(|kind| is_content(kind));
        for kind in state_kinds {
            let mut scan =
                RangeScan::new(namespace, RowTable::State, Some(&get_kind_prefix(&kind)));
            while let Some(rows) = tables.read_page(&mut scan).await? {
                // Every content row in `unsaved_rows` is a deletion.
                if rows.iter().any(|row| !unsaved_rows.contains_key(&row.key)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
