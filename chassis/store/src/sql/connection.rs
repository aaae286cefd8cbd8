//! One connection to SQLite or PostgreSQL. Every statement goes through its [`Executor`], which
//! stops waiting if a PostgreSQL server is unresponsive.

use std::{fmt, time::Duration};

use futures_util::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{BoxFuture, ready},
    stream::{self, BoxStream},
};
use sqlx::{
    Any, AnyConnection, AssertSqlSafe, Connection as _, Either, Execute, Executor, Row, SqlStr,
    any::{AnyArguments, AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
};
use tokio::time::timeout;
use tracing::Span;

use super::{
    dialect::Dialect,
    postgres::ServerSession,
    statement_span::{create_statement_span, record_failure},
};

/// The timeout of a ping, a rollback or a close, each of which takes only one round trip.
const ROUND_TRIP_TIMEOUT: Duration = Duration::from_secs(2);
/// The idle time after which a connection is pinged before use, since its server may have stopped.
const MIN_IDLE_TIME_FOR_PING: Duration = Duration::from_millis(500);

pub(crate) struct Connection {
    driver: AnyConnection,
    dialect: &'static Dialect,
    /// The PostgreSQL session, or `None` on SQLite.
    session: Option<ServerSession>,
    /// Whether the last statement failed, or was cancelled before it finished.
    is_unfinished: bool,
    is_in_transaction: bool,
}

impl Connection {
    pub fn new(
        driver: AnyConnection,
        dialect: &'static Dialect,
        session: Option<ServerSession>,
    ) -> Self {
        Self {
            driver,
            dialect,
            session,
            is_unfinished: false,
            is_in_transaction: false,
        }
    }

    pub fn get_dialect(&self) -> &'static Dialect {
        self.dialect
    }

    /// Runs `statements`, which must begin a transaction, in one round trip.
    pub async fn begin_transaction(&mut self, statements: &'static str) -> sqlx::Result<()> {
        self.is_in_transaction = true;
        let pooler_session = self
            .session
            .as_mut()
            .filter(|session| session.is_behind_pooler());
        let Some(session) = pooler_session else {
            return self.execute(statements).await.map(drop);
        };
        // A pooler may assign each transaction a different session, even on a different server.
        let sql = format!("{statements}; {}", session.start_identification());
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        let row = rows.last().ok_or(sqlx::Error::RowNotFound)?;
        self.session
            .as_mut()
            .map_or(Ok(()), |session| session.finish_identification(row))
    }

    pub async fn commit_transaction(&mut self) -> sqlx::Result<()> {
        self.execute("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }

    /// Returns the SQL expression of the `is_read_only` column that
    /// [`check_writable`](Self::check_writable) reads.
    pub fn get_read_only_column(&self) -> &'static str {
        self.session
            .as_ref()
            .map_or("FALSE AS is_read_only", ServerSession::get_read_only_column)
    }

    /// Fails unless `row` came from a writable primary. Any other server may be missing commits.
    pub fn check_writable(&self, row: &AnyRow) -> sqlx::Result<()> {
        match &self.session {
            Some(session) if row.try_get("is_read_only")? => Err(session.reject_read_only()),
            _ => Ok(()),
        }
    }

    /// Whether the connection must not be reused.
    pub fn is_expired(&self) -> bool {
        self.session.as_ref().is_some_and(ServerSession::is_expired)
    }

    /// Whether the connection needs [`reset_state`](Self::reset_state) before its next use.
    pub fn needs_reset(&self) -> bool {
        self.is_unfinished || self.is_in_transaction
    }

    /// Waits for the end of the last statement, and rolls back. Returns whether that succeeded.
    pub async fn reset_state(&mut self) -> bool {
        let reset_future = async {
            if self.is_in_transaction {
                self.driver.execute("ROLLBACK").await.map(drop)
            } else {
                self.driver.ping().await
            }
        };
        // SQLite needs no timeout: a statement always finishes, and holds the write lock until it
        // does.
        let is_reset = match self.session {
            Some(_) => matches!(timeout(ROUND_TRIP_TIMEOUT, reset_future).await, Ok(Ok(()))),
            None => reset_future.await.is_ok(),
        };
        self.is_unfinished = !is_reset;
        self.is_in_transaction = false;
        is_reset
    }

    /// Returns whether a connection that has been unused for `idle_time` still works.
    pub async fn check_after_idle(&mut self, idle_time: Duration) -> bool {
        let Some(session) = self
            .session
            .as_ref()
            .filter(|_| idle_time >= MIN_IDLE_TIME_FOR_PING)
        else {
            return true;
        };
        self.is_unfinished = true;
        let Ok(outcome) = timeout(ROUND_TRIP_TIMEOUT, self.driver.ping()).await else {
            // Expire the other idle connections, since each would also wait for
            // `ROUND_TRIP_TIMEOUT`.
            session.expire_all_connections();
            return false;
        };
        self.is_unfinished = outcome.is_err();
        outcome.is_ok()
    }

    /// Closes the connection, which also rolls back. A failure is ignored, because the connection
    /// is dropped in any case.
    pub async fn close(self) {
        let close_future = self.driver.close();
        match self.session {
            Some(_) => drop(timeout(ROUND_TRIP_TIMEOUT, close_future).await),
            None => drop(close_future.await),
        }
    }
}

/// Returns the span for `query`, and an equivalent query: reading its SQL consumes the original.
fn trace_query<'q>(
    dialect: &Dialect,
    mut query: impl Execute<'q, Any>,
) -> sqlx::Result<(Span, (SqlStr, Option<AnyArguments>))> {
    let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
    let sql = query.sql();
    let span = create_statement_span(dialect, sql.as_str());
    Ok((span, (sql, arguments)))
}

async fn await_response<T>(
    session: Option<&ServerSession>,
    response: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    match session {
        Some(session) => session.await_response(response).await,
        None => response.await,
    }
}

/// Awaits `response`. Sets `is_unfinished` first, and clears it only if `response` succeeds.
async fn finish_statement<T>(
    session: Option<&ServerSession>,
    is_unfinished: &mut bool,
    response: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    *is_unfinished = true;
    let value = await_response(session, response).await?;
    *is_unfinished = false;
    Ok(value)
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let (span, query) = match trace_query(self.dialect, query) {
            Ok(traced_query) => traced_query,
            Err(error) => return stream::once(ready(Err(error))).boxed(),
        };
        self.is_unfinished = true;
        let session = self.session.as_ref();
        let state = (self.driver.fetch_many(query), &mut self.is_unfinished);
        stream::try_unfold(state, move |(mut items, is_unfinished)| async move {
            let item = await_response(session, items.next().map(Option::transpose)).await?;
            *is_unfinished = item.is_some();
            Ok(item.map(|item| (item, (items, is_unfinished))))
        })
        .inspect_err(move |_| record_failure(&span))
        .boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let (span, query) = match trace_query(self.dialect, query) {
            Ok(traced_query) => traced_query,
            Err(error) => return ready(Err(error)).boxed(),
        };
        let response = self.driver.fetch_optional(query);
        finish_statement(self.session.as_ref(), &mut self.is_unfinished, response)
            .inspect_err(move |_| record_failure(&span))
            .boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        let response = self.driver.prepare_with(sql, parameters);
        finish_statement(self.session.as_ref(), &mut self.is_unfinished, response).boxed()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.driver.fmt(f)
    }
}
