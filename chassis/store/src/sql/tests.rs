//! Tests of single statements, on both databases. The conformance suite is in `tests/`.

use copse_core::{Namespace, Timestamp};
use sqlx::Executor;
use tempfile::TempDir;

use super::{Database, NamespaceTables, expiry::delete_expired_chunk, migrate_tables};
use crate::testing::{create_postgres_database, query_count};

const TABLE_PREFIX: &str = "test";

async fn check_log_reads_are_bounded_in_bytes(database: &Database) {
    let insert_sql = "INSERT INTO test_log \
        WITH RECURSIVE revisions(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM revisions WHERE n < 5) \
        SELECT 'default', n, 0, 2000, '' FROM revisions";
    let mut connection = database.acquire_writer().await.unwrap();
    connection.execute(insert_sql).await.unwrap();
    let namespace = Namespace::default();
    let mut tables = NamespaceTables::new(TABLE_PREFIX, &namespace, &mut connection);
    for (max_bytes, expected) in [(1, 2), (3000, 3), (1 << 20, 5)] {
        assert_eq!(
            tables
                .find_last_revision_within(1, 5, max_bytes)
                .await
                .unwrap(),
            expected
        );
    }
}

async fn check_descendants_of_an_expired_row_are_deleted_in_chunks(database: &Database) {
    let insert_sql = "INSERT INTO test_archive VALUES ('default/old/', 0, ''); \
        INSERT INTO test_archive \
        WITH RECURSIVE events(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM events WHERE n < 70000) \
        SELECT 'default/old/' || n || '/', CAST(NULL AS BIGINT), body FROM events, test_archive";
    database
        .acquire_writer()
        .await
        .unwrap()
        .execute(insert_sql)
        .await
        .unwrap();
    for expected in [70_001 - 65_536, 0] {
        let mut transaction = database.begin_write().await.unwrap();
        let now = Timestamp::from_millis(1);
        assert!(
            delete_expired_chunk(&mut transaction, TABLE_PREFIX, now, 65_536)
                .await
                .unwrap()
        );
        transaction.commit().await.unwrap();
        let row_count = query_count(database, "SELECT count(*) FROM test_archive").await;
        assert_eq!(row_count.unwrap(), expected);
    }
}

async fn check_statement_limits(database: Database) {
    migrate_tables(&database, TABLE_PREFIX).await.unwrap();
    check_log_reads_are_bounded_in_bytes(&database).await;
    check_descendants_of_an_expired_row_are_deleted_in_chunks(&database).await;
}

#[tokio::test]
async fn sqlite_statements_respect_their_limits() {
    let directory = TempDir::new().unwrap();
    let database = Database::open_sqlite(&directory.path().join("test.db")).await;
    check_statement_limits(database.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_statements_respect_their_limits() {
    let database = Database::connect_postgres(&create_postgres_database().await).await;
    check_statement_limits(database.unwrap()).await;
}
