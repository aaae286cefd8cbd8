//! The queries on a state machine's tables.
//!
//! State and archive rows are keyed by one column, `namespace/key`. With two columns, PostgreSQL
//! assumes that the namespace is selective until it has statistics, and scans the whole namespace
//! for each lookup.

use std::fmt::Write;

use anyhow::{Context, Result};
use bytes::Bytes;
use copse_core::{Namespace, Timestamp, state::Key};
use copse_runtime::run_blocking;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{
    Any, AssertSqlSafe, Row, ValueRef,
    any::{AnyArguments, AnyRow},
};

use super::{
    chunks::build_value_expression, connection::Connection, database::Database,
    dialect::Coordination, format::check_oldest_reader,
};
use crate::{
    clock::get_system_time,
    error::CorruptionError,
    log_entry::{LogEntry, LogPosition},
};

/// The maximum row count of one statement. It is small enough that statements of every size stay
/// prepared, and large enough to amortize a round trip.
pub(crate) const ROWS_PER_STATEMENT: usize = 64;
/// The number of state rows that a load must read within each operation timeout.
const STATE_ROWS_PER_TIMEOUT: usize = 256;
/// The maximum total size of log entries that are decompressed inline on the async worker thread.
const MAX_INLINE_DECOMPRESS_BYTES: i64 = 1 << 20;

pub(super) type Query = sqlx::query::Query<'static, Any, AnyArguments>;

#[derive(Clone, Copy, Debug)]
pub enum ScanOrder {
    Ascending,
    Descending,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head {
    pub position: LogPosition,
    /// The revision that the state table holds. Later revisions are only in the log.
    pub checkpoint_revision: u64,
    /// The current log segment, which equals the number of completed checkpoints.
    pub segment_index: u64,
}

/// Queries one namespace's rows in one state machine's tables, on one connection.
pub(crate) struct NamespaceTables<'a> {
    pub(super) table_prefix: &'static str,
    pub(super) namespace: &'a Namespace,
    pub(super) connection: &'a mut Connection,
}

/// Creates a query. Only table names and placeholders may be formatted into `sql`.
pub(super) fn create_query(sql: String) -> Query {
    sqlx::query(AssertSqlSafe(sql))
}

pub(super) fn format_row_path(namespace: &Namespace, key: &str) -> String {
    [namespace.as_str(), "/", key].concat()
}

fn decode_position(row: &AnyRow) -> Result<LogPosition> {
    Ok(LogPosition {
        revision: row.try_get::<i64, _>("revision")? as u64,
        commit_id: row.try_get("last_commit_id")?,
    })
}

fn decode_keyed_body(namespace: &Namespace, row: &AnyRow) -> Result<(Key, Bytes)> {
    let (path, body): (&str, Vec<u8>) = (row.try_get(0)?, row.try_get(1)?);
    let key = &path[namespace.as_str().len() + 1..];
    Ok((Key::from_stored(key.into()), body.into()))
}

/// Returns `row_count` groups of `column_count` placeholders, numbered from `bound_count + 1`.
pub(super) fn format_placeholders(
    bound_count: usize,
    row_count: usize,
    column_count: usize,
) -> String {
    let mut sql = String::new();
    for index in 0..row_count * column_count {
        let separator = match index {
            0 => "(",
            _ if index % column_count == 0 => "),(",
            _ => ",",
        };
        write!(sql, "{separator}${}", bound_count + index + 1)
            .expect("writing to a String cannot fail");
    }
    sql + ")"
}

impl<'a> NamespaceTables<'a> {
    pub fn new(
        table_prefix: &'static str,
        namespace: &'a Namespace,
        connection: &'a mut Connection,
    ) -> Self {
        Self {
            table_prefix,
            namespace,
            connection,
        }
    }

    /// Creates a query with the namespace bound to `$1`.
    pub(super) fn create_namespace_query(&self, sql: String) -> Query {
        create_query(sql).bind(self.namespace.to_string())
    }

    fn get_row_path(&self, key: &str) -> String {
        format_row_path(self.namespace, key)
    }

    /// Creates the query that `build_sql` returns for the condition `row_path IN (…)`. The list
    /// repeats `keys` to pad its length to a power of two.
    fn create_keys_query(&self, keys: &[&Key], build_sql: impl FnOnce(&str) -> String) -> Query {
        let size = keys.len().next_power_of_two();
        let condition = format!("row_path IN {}", format_placeholders(0, 1, size));
        let padded_keys = keys.iter().cycle().take(size);
        padded_keys.fold(create_query(build_sql(&condition)), |query, key| {
            query.bind(self.get_row_path(key.as_str()))
        })
    }

    /// Wraps `select_sql`, whose first column is never null, for
    /// [`fetch_checked`](Self::fetch_checked). The order of its rows is not preserved.
    fn add_format_check(&self, select_sql: String) -> String {
        // No other process can migrate a database that is not shared.
        let Some(coordination) = &self.connection.get_dialect().coordination else {
            return select_sql;
        };
        let read_only_column = self.connection.get_read_only_column();
        (coordination.build_checked_select)(self.table_prefix, &select_sql, read_only_column)
    }

    /// Runs a query from [`add_format_check`](Self::add_format_check), and fails if the store is too
    /// new or the server is not a writable primary.
    async fn fetch_checked(&mut self, select_query: Query) -> Result<Vec<AnyRow>> {
        let mut rows = select_query.fetch_all(&mut *self.connection).await?;
        if self.connection.get_dialect().coordination.is_some() {
            let first_row = rows.first().context("copse_formats has lost a row");
            let first_row = first_row.context(CorruptionError)?;
            self.connection.check_writable(first_row)?;
            check_oldest_reader(first_row.try_get("oldest_reader")?)?;
            if first_row.try_get_raw(0)?.is_null() {
                rows.clear();
            }
        }
        Ok(rows)
    }

    async fn fetch_keyed_bodies(&mut self, select_query: Query) -> Result<Vec<(Key, Bytes)>> {
        let rows = self.fetch_checked(select_query).await?;
        rows.into_iter()
            .map(|row| decode_keyed_body(self.namespace, &row))
            .collect()
    }

    pub async fn read_head(&mut self) -> Result<Head> {
        let table_prefix = self.table_prefix;
        let select_query = self.create_namespace_query(self.add_format_check(format!(
            "SELECT revision, last_commit_id, checkpoint, segment FROM {table_prefix}_heads \
             WHERE namespace = $1"
        )));
        let Some(row) = self.fetch_checked(select_query).await?.pop() else {
            return Ok(Head::default());
        };
        Ok(Head {
            position: decode_position(&row)?,
            checkpoint_revision: row.try_get::<i64, _>("checkpoint")? as u64,
            segment_index: row.try_get::<i64, _>("segment")? as u64,
        })
    }

    /// Excludes other replicas and migrations until the transaction ends. Returns the head and the
    /// database's time.
    pub(super) async fn lock_head(
        &mut self,
        coordination: &Coordination,
    ) -> Result<(LogPosition, Timestamp)> {
        let table_prefix = self.table_prefix;
        loop {
            let lock_query =
                self.create_namespace_query((coordination.build_head_lock)(table_prefix));
            if let Some(row) = lock_query.fetch_optional(&mut *self.connection).await? {
                check_oldest_reader(row.try_get("oldest_reader")?)?;
                return Ok((
                    decode_position(&row)?,
                    Timestamp::from_millis(row.try_get("now")?),
                ));
            }
            let insert_sql = format!(
                "INSERT INTO {table_prefix}_heads (namespace) VALUES ($1) ON CONFLICT DO NOTHING"
            );
            self.create_namespace_query(insert_sql)
                .execute(&mut *self.connection)
                .await?;
        }
    }

    /// Terminates the session that holds the head, if its client has stalled within a statement.
    pub(super) async fn terminate_stalled_holder(
        &mut self,
        coordination: &Coordination,
    ) -> Result<()> {
        self.create_namespace_query((coordination.build_stalled_holder_termination)(
            self.table_prefix,
        ))
        .execute(&mut *self.connection)
        .await?;
        Ok(())
    }

    /// Returns the retained log entries in `after_revision + 1..=last_revision`.
    pub async fn read_entries(
        &mut self,
        after_revision: u64,
        last_revision: u64,
    ) -> Result<Vec<LogEntry>> {
        let table_prefix = self.table_prefix;
        let entry = build_value_expression(self.connection.get_dialect(), table_prefix, "entry");
        let select_query = self.create_namespace_query(format!(
            "SELECT {entry}, size FROM {table_prefix}_log \
             WHERE namespace = $1 AND revision > $2 AND revision <= $3 ORDER BY revision"
        ));
        let rows = select_query
            .bind(after_revision as i64)
            .bind(last_revision as i64)
            .fetch_all(&mut *self.connection)
            .await?;
        let decode_entry = |row: AnyRow| {
            let entry = LogEntry::decompress(row.try_get(0)?, row.try_get::<i64, _>(1)? as usize);
            let describe_failure = || {
                format!(
                    "the {table_prefix} log of namespace {} is unreadable",
                    self.namespace
                )
            };
            entry
                .with_context(describe_failure)
                .context(CorruptionError)
        };
        let sizes = rows.iter().map(|row| row.try_get::<i64, _>(1).unwrap_or(0));
        if sizes.fold(0, i64::saturating_add) > MAX_INLINE_DECOMPRESS_BYTES {
            return run_blocking(|| rows.into_iter().map(decode_entry).collect());
        }
        rows.into_iter().map(decode_entry).collect()
    }

    /// Returns the first revision after `after_revision` at which the cumulative entry size reaches
    /// `max_bytes`, or else `last_revision`. It bounds [`read_entries`](Self::read_entries).
    pub async fn find_last_revision_within(
        &mut self,
        after_revision: u64,
        last_revision: u64,
        max_bytes: i64,
    ) -> Result<u64> {
        let table_prefix = self.table_prefix;
        let select_query = self.create_namespace_query(format!(
            "SELECT revision, size FROM {table_prefix}_log \
             WHERE namespace = $1 AND revision > $2 AND revision <= $3 ORDER BY revision"
        ));
        let select_query = select_query
            .bind(after_revision as i64)
            .bind(last_revision as i64);
        let mut remaining_bytes = max_bytes;
        for row in select_query.fetch_all(&mut *self.connection).await? {
            remaining_bytes -= row.try_get::<i64, _>(1)?;
            if remaining_bytes <= 0 {
                return Ok(row.try_get::<i64, _>(0)? as u64);
            }
        }
        Ok(last_revision)
    }

    /// Returns the number of namespaces that have a commit since their last deletion.
    pub async fn count_namespaces(&mut self) -> Result<usize> {
        let sql = format!(
            "SELECT count(*) FROM {}_heads WHERE revision > deleted_revision",
            self.table_prefix
        );
        let row = create_query(sql).fetch_one(&mut *self.connection).await?;
        Ok(row.try_get::<i64, _>(0)? as usize)
    }

    pub async fn trim_log(&mut self, oldest_segment: u64) -> Result<()> {
        let table_prefix = self.table_prefix;
        self.create_namespace_query(format!(
            "DELETE FROM {table_prefix}_log WHERE namespace = $1 AND revision < (SELECT revision \
             FROM {table_prefix}_log WHERE namespace = $1 AND segment >= $2 ORDER BY revision LIMIT 1)"
        ))
        .bind(oldest_segment as i64)
        .execute(&mut *self.connection)
        .await?;
        Ok(())
    }

    /// Reads every row of the state table. It times out only if rows stop arriving. The caller has
    /// checked the format in the same transaction, by reading the head.
    pub async fn read_state(
        &mut self,
        database: &Database,
    ) -> copse_core::Result<Vec<(Key, Bytes)>> {
        let (table_prefix, namespace) = (self.table_prefix, self.namespace);
        let body = build_value_expression(self.connection.get_dialect(), table_prefix, "body");
        let sql = format!(
            "SELECT row_path, {body} FROM {table_prefix}_state WHERE row_path >= $1 AND row_path < $2"
        );
        // The exclusive upper bound ends in `0`, the ASCII character after `/`.
        let select_query = create_query(sql)
            .bind(self.get_row_path(""))
            .bind(format!("{namespace}0"));
        let (mut stream, mut rows) = (select_query.fetch(&mut *self.connection), Vec::new());
        loop {
            let read_chunk = async {
                let mut chunk = stream.by_ref().take(STATE_ROWS_PER_TIMEOUT);
                let previous_count = rows.len();
                while let Some(row) = chunk.try_next().await? {
                    rows.push(decode_keyed_body(namespace, &row)?);
                }
                Ok(rows.len() - previous_count)
            };
            if database.run_with_timeout(read_chunk).await? < STATE_ROWS_PER_TIMEOUT {
                return Ok(rows);
            }
            tokio::task::yield_now().await;
        }
    }

    pub async fn put_state(&mut self, rows: &[(Key, Bytes)]) -> Result<()> {
        for rows in rows.chunks(ROWS_PER_STATEMENT) {
            let (table_prefix, values) = (self.table_prefix, format_placeholders(0, rows.len(), 2));
            let mut upsert_query = create_query(format!(
                "INSERT INTO {table_prefix}_state (row_path, body) VALUES {values} \
                 ON CONFLICT (row_path) DO UPDATE SET body = excluded.body"
            ));
            for (key, body) in rows {
                upsert_query = upsert_query
                    .bind(self.get_row_path(key.as_str()))
                    .bind(body.to_vec());
            }
            upsert_query.execute(&mut *self.connection).await?;
        }
        Ok(())
    }

    pub async fn delete_state(&mut self, keys: &[Key]) -> Result<()> {
        let (table_prefix, keys) = (self.table_prefix, keys.iter().collect::<Vec<_>>());
        for keys in keys.chunks(ROWS_PER_STATEMENT) {
            let delete_query = self.create_keys_query(keys, |condition| {
                format!("DELETE FROM {table_prefix}_state WHERE {condition}")
            });
            delete_query.execute(&mut *self.connection).await?;
        }
        Ok(())
    }

    pub async fn read_archive_rows(&mut self, keys: &[&Key]) -> Result<Vec<(Key, Bytes)>> {
        let table_prefix = self.table_prefix;
        let body = build_value_expression(self.connection.get_dialect(), table_prefix, "body");
        let mut rows = Vec::new();
        for keys in keys.chunks(ROWS_PER_STATEMENT) {
            let select_query = self.create_keys_query(keys, |condition| {
                self.add_format_check(format!(
                    "SELECT row_path, {body} FROM {table_prefix}_archive WHERE {condition}"
                ))
            });
            rows.extend(self.fetch_keyed_bodies(select_query).await?);
        }
        Ok(rows)
    }

    /// Returns up to `limit` archive rows within `prefix` that follow `after_key` in `order`.
    pub async fn scan_archive(
        &mut self,
        prefix: &Key,
        after_key: Option<&Key>,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<(Key, Bytes)>> {
        let (mut range_start, mut range_end) = (prefix.to_string(), prefix.get_range_end());
        let direction = match order {
            ScanOrder::Ascending => {
                // The smallest string that sorts after `key`, since keys contain no NUL.
                range_start = range_start
                    .max(after_key.map_or_else(String::new, |key| format!("{key}\u{1}")));
                "ASC"
            }
            ScanOrder::Descending => {
                range_end = after_key
                    .map(Key::to_string)
                    .into_iter()
                    .fold(range_end, Ord::min);
                "DESC"
            }
        };
        let table_prefix = self.table_prefix;
        let body = build_value_expression(self.connection.get_dialect(), table_prefix, "body");
        let select_query = create_query(self.add_format_check(format!(
            "SELECT row_path, {body} FROM {table_prefix}_archive WHERE row_path >= $1 AND row_path < $2 \
             ORDER BY row_path {direction} LIMIT $3"
        )));
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let select_query = select_query
            .bind(self.get_row_path(&range_start))
            .bind(self.get_row_path(&range_end));
        let mut rows = self.fetch_keyed_bodies(select_query.bind(limit)).await?;
        rows.sort_by(|(left, _), (right, _)| match order {
            ScanOrder::Ascending => left.cmp(right),
            ScanOrder::Descending => right.cmp(left),
        });
        Ok(rows)
    }

    pub async fn delete_archive_subtree(&mut self, key: &Key) -> Result<()> {
        let table_prefix = self.table_prefix;
        let sql =
            format!("DELETE FROM {table_prefix}_archive WHERE row_path >= $1 AND row_path < $2");
        let delete_query = create_query(sql).bind(self.get_row_path(key.as_str()));
        let delete_query = delete_query.bind(self.get_row_path(&key.get_range_end()));
        delete_query.execute(&mut *self.connection).await?;
        Ok(())
    }
}

/// One namespace's head, as returned by `query_heads`.
pub(crate) struct PolledHead {
    pub namespace: Namespace,
    pub position: LogPosition,
    pub is_due: bool,
}

/// Checks the format, and returns the database's time. The query uses only `copse_formats`, so it
/// detects a newer format whatever its migration renamed.
pub(crate) async fn check_format_and_get_time(
    connection: &mut Connection,
    table_prefix: &str,
) -> Result<Timestamp> {
    let Some(coordination) = &connection.get_dialect().coordination else {
        return Ok(get_system_time());
    };
    let sql = (coordination.build_time_query)(table_prefix, connection.get_read_only_column());
    let row = create_query(sql).fetch_one(&mut *connection).await?;
    connection.check_writable(&row)?;
    check_oldest_reader(row.try_get("oldest_reader")?)?;
    Ok(Timestamp::from_millis(row.try_get(0)?))
}

/// Returns the heads that are due by `due_by`, and the heads of `watched_namespaces`.
/// `watched_namespaces` is empty unless the database is shared.
pub(crate) async fn query_heads(
    connection: &mut Connection,
    table_prefix: &str,
    due_by: Timestamp,
    watched_namespaces: &[Namespace],
) -> Result<Vec<PolledHead>> {
    let sql = format!(
        "SELECT namespace, revision, last_commit_id, due_at FROM {table_prefix}_heads WHERE due_at <= $1"
    );
    let select_query = match &connection.get_dialect().coordination {
        Some(coordination) if !watched_namespaces.is_empty() => {
            let sql = format!("{sql} OR {}", coordination.is_listed_namespace);
            create_query(sql)
                .bind(due_by.as_millis())
                .bind(watched_namespaces.join(","))
        }
        _ => create_query(sql).bind(due_by.as_millis()),
    };
    let decode_head = |row: AnyRow| {
        let due_at: Option<i64> = row.try_get("due_at")?;
        Ok(PolledHead {
            is_due: due_at.is_some_and(|due_at| due_at <= due_by.as_millis()),
            namespace: Namespace::new(row.try_get::<&str, _>("namespace")?),
            position: decode_position(&row)?,
        })
    };
    select_query
        .fetch_all(connection)
        .await?
        .into_iter()
        .map(decode_head)
        .collect()
}

/// Returns every namespace that has a commit, with the position of its head.
pub(crate) async fn list_head_positions(
    connection: &mut Connection,
    table_prefix: &str,
) -> Result<Vec<(Namespace, LogPosition)>> {
    let sql = format!(
        "SELECT namespace, revision, last_commit_id FROM {table_prefix}_heads WHERE revision > 0"
    );
    let decode_head = |row: &AnyRow| {
        let namespace = Namespace::new(row.try_get::<&str, _>("namespace")?);
        Ok((namespace, decode_position(row)?))
    };
    let rows = create_query(sql).fetch_all(connection).await?;
    rows.iter().map(decode_head).collect()
}
