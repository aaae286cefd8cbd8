//! Reads, deletes and inserts a namespace's rows in pages of bounded size.

use std::collections::VecDeque;

use anyhow::Result;
use bytes::Bytes;
use copse_core::{Namespace, Timestamp, state::Key};
use sqlx::{Row, any::AnyRow};

use super::{
    chunks::{ChunkedValues, REFERENCE_BYTES, REFERENCE_TAG, build_value_expression},
    queries::{
        NamespaceTables, Query, ROWS_PER_STATEMENT, create_query, format_placeholders,
        format_row_path,
    },
};

const MAX_PAGE_ROWS: usize = 1024;
/// The size limit of a page. The page ends with the row that reaches it.
const MAX_PAGE_BYTES: i64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowTable {
    State,
    Archive,
}

impl RowTable {
    fn format_name(self, table_prefix: &str) -> String {
        match self {
            Self::State => format!("{table_prefix}_state"),
            Self::Archive => format!("{table_prefix}_archive"),
        }
    }
}

pub(crate) struct StoredRow {
    pub table: RowTable,
    pub key: Key,
    pub body: Bytes,
    pub expires_at: Option<Timestamp>,
}

/// The position of a scan over a range of row paths, in ascending order.
pub(crate) struct RangeScan {
    table: RowTable,
    start_path: String,
    end_path: String,
    /// The exclusive end of each page whose size is known.
    page_ends: VecDeque<String>,
}

impl RangeScan {
    /// Starts a scan of the rows within `prefix`, or of all the rows of `namespace`.
    pub fn new(namespace: &Namespace, table: RowTable, prefix: Option<&Key>) -> Self {
        let start_path = format_row_path(namespace, prefix.map_or("", Key::as_str));
        // `0` is the ASCII character after the final `/`.
        let end_path = format!("{}0", &start_path[..start_path.len() - 1]);
        Self {
            table,
            start_path,
            end_path,
            page_ends: VecDeque::new(),
        }
    }
}

impl NamespaceTables<'_> {
    /// Returns the distinct first parts of the keys in `table`, with one index lookup for each.
    pub async fn list_row_kinds(&mut self, table: RowTable) -> Result<Vec<String>> {
        let (mut scan, mut kinds) = (RangeScan::new(self.namespace, table, None), Vec::new());
        let sql = format!(
            "SELECT row_path FROM {} WHERE row_path >= $1 AND row_path < $2 ORDER BY row_path LIMIT 1",
            table.format_name(self.table_prefix)
        );
        loop {
            let select_query = create_query(sql.clone())
                .bind(scan.start_path)
                .bind(scan.end_path.clone());
            let Some(row) = select_query.fetch_all(&mut *self.connection).await?.pop() else {
                return Ok(kinds);
            };
            let key = self.decode_key(&row)?;
            let kind = key.as_str().split('/').next().unwrap_or_default();
            scan.start_path = format_row_path(self.namespace, &format!("{kind}0"));
            kinds.push(kind.to_owned());
        }
    }

    /// Returns the next page of `scan`, or `None` at its end.
    pub async fn read_page(&mut self, scan: &mut RangeScan) -> Result<Option<Vec<StoredRow>>> {
        let body = build_value_expression(self.connection.get_dialect(), self.table_prefix, "body");
        let expiry = match scan.table {
            RowTable::State => "CAST(0 AS BIGINT)",
            RowTable::Archive => "coalesce(expires_at, 0)",
        };
        let statement = format!("SELECT row_path, {body}, {expiry}");
        let Some(query) = self
            .create_page_query(scan, &statement, "ORDER BY row_path")
            .await?
        else {
            return Ok(None);
        };
        let rows = query.fetch_all(&mut *self.connection).await?;
        let decode_row = |row: AnyRow| {
            let expiry_millis: i64 = row.try_get(2)?;
            Ok(StoredRow {
                table: scan.table,
                key: self.decode_key(&row)?,
                body: row.try_get::<Vec<u8>, _>(1)?.into(),
                expires_at: (expiry_millis != 0).then_some(Timestamp::from_millis(expiry_millis)),
            })
        };
        rows.into_iter()
            .map(decode_row)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// Deletes the next page of `scan`. Returns `false` at its end.
    pub async fn delete_page(&mut self, scan: &mut RangeScan) -> Result<bool> {
        let Some(query) = self.create_page_query(scan, "DELETE", "").await? else {
            return Ok(false);
        };
        query.execute(&mut *self.connection).await?;
        Ok(true)
    }

    /// Inserts `rows`, except those whose keys exist. `chunked_values` has their large bodies.
    pub async fn insert_rows(
        &mut self,
        rows: &[StoredRow],
        chunked_values: &ChunkedValues,
    ) -> Result<()> {
        self.verify_chunks(chunked_values).await?;
        let table_groups = rows.chunk_by(|left, right| left.table == right.table);
        let groups: Vec<_> = table_groups
            .flat_map(|rows| rows.chunks(ROWS_PER_STATEMENT))
            .collect();
        for rows in groups {
            let table = rows[0].table;
            let (columns, column_count) = match table {
                RowTable::State => ("row_path, body", 2),
                RowTable::Archive => ("row_path, body, expires_at", 3),
            };
            let mut insert_query = create_query(format!(
                "INSERT INTO {} ({columns}) VALUES {} ON CONFLICT DO NOTHING",
                table.format_name(self.table_prefix),
                format_placeholders(0, rows.len(), column_count)
            ));
            for row in rows {
                insert_query = insert_query
                    .bind(format_row_path(self.namespace, row.key.as_str()))
                    .bind(row.body.to_vec());
                if table == RowTable::Archive {
                    insert_query = insert_query.bind(row.expires_at.map(Timestamp::as_millis));
                }
            }
            insert_query.execute(&mut *self.connection).await?;
        }
        Ok(())
    }

    pub async fn verify_chunks(&mut self, chunked_values: &ChunkedValues) -> Result<()> {
        chunked_values
            .verify_chunks(self.connection, self.table_prefix)
            .await
    }

    /// Advances `scan`, and returns the query that applies `statement` to the page that it passed.
    async fn create_page_query(
        &mut self,
        scan: &mut RangeScan,
        statement: &str,
        order_clause: &str,
    ) -> Result<Option<Query>> {
        if scan.page_ends.is_empty() {
            scan.page_ends = self.find_page_ends(scan).await?;
        }
        let Some(page_end) = scan.page_ends.pop_front() else {
            return Ok(None);
        };
        let page_start = std::mem::replace(&mut scan.start_path, page_end.clone());
        let query = create_query(format!(
            "{statement} FROM {} WHERE row_path >= $1 AND row_path < $2 {order_clause}",
            scan.table.format_name(self.table_prefix)
        ));
        Ok(Some(query.bind(page_start).bind(page_end)))
    }

    /// Divides the next `MAX_PAGE_ROWS` rows of `scan` into pages, without reading their bodies.
    async fn find_page_ends(&mut self, scan: &RangeScan) -> Result<VecDeque<String>> {
        let size = match self.connection.get_dialect().coordination {
            Some(_) => "CAST(length(body) AS BIGINT)".to_owned(),
            // A chunk reference stands for a large value, so it ends its page.
            None => format!(
                "CASE WHEN length(body) = {REFERENCE_BYTES} AND substr(body, 1, 1) = x'{REFERENCE_TAG:x}' \
                 THEN {MAX_PAGE_BYTES} ELSE length(body) END"
            ),
        };
        let select_query = create_query(format!(
            "SELECT row_path, {size} FROM {} WHERE row_path >= $1 AND row_path < $2 \
             ORDER BY row_path LIMIT {MAX_PAGE_ROWS}",
            scan.table.format_name(self.table_prefix)
        ));
        let rows = select_query
            .bind(scan.start_path.clone())
            .bind(scan.end_path.clone())
            .fetch_all(&mut *self.connection)
            .await?;
        let (mut page_ends, mut page_bytes) = (VecDeque::new(), 0);
        for (index, row) in rows.iter().enumerate() {
            page_bytes += row.try_get::<i64, _>(1)?;
            if page_bytes >= MAX_PAGE_BYTES || index + 1 == rows.len() {
                // The smallest string that sorts after the path, since keys contain no NUL.
                page_ends.push_back(format!("{}\u{1}", row.try_get::<&str, _>(0)?));
                page_bytes = 0;
            }
        }
        Ok(page_ends)
    }

    fn decode_key(&self, row: &AnyRow) -> Result<Key> {
        let path: &str = row.try_get(0)?;
        Ok(Key::from_stored(
            path[self.namespace.as_str().len() + 1..].into(),
        ))
    }
}
