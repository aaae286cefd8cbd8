//! The conformance suite of the store's guarantees, run on both databases.

mod faults;
mod large_values;
mod limits;
mod pipelining;
mod quota;
mod replacements;
mod replicas;
mod single_replica;
mod slow_operations;
mod spans;
mod test_state_machine;

use std::path::PathBuf;

use copse_runtime::Shutdown;
use copse_store::{
    Database, Store,
    testing::{self, RawTransaction, create_postgres_database},
};
use tempfile::TempDir;

use self::test_state_machine::CounterState;

/// The location of one test's database, which the test can open more than once.
enum TestDatabase {
    Sqlite(TempDir),
    Postgres(String),
}

struct Replica {
    store: Store<CounterState>,
    database: Database,
    shutdown: Shutdown,
}

impl TestDatabase {
    fn create_sqlite() -> Self {
        // The path is converted to a URL for the driver, so it includes characters that need
        // escaping.
        Self::Sqlite(TempDir::with_prefix("copse 50%20?#周").unwrap())
    }

    async fn create_postgres() -> Self {
        Self::Postgres(create_postgres_database().await)
    }

    /// Whether several replicas may open the database concurrently.
    fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    fn get_file_path(directory: &TempDir) -> PathBuf {
        directory.path().join("test.db")
    }

    async fn open_database(&self) -> anyhow::Result<Database> {
        match self {
            Self::Sqlite(directory) => Database::open_sqlite(&Self::get_file_path(directory)).await,
            Self::Postgres(url) => Database::connect_postgres(url).await,
        }
    }

    async fn start_replica(&self) -> Replica {
        Self::start_replica_on(self.open_database().await.unwrap()).await
    }

    async fn start_replica_on(database: Database) -> Replica {
        let shutdown = Shutdown::default();
        let store = Store::open_with_effects(
            database.clone(),
            shutdown.clone(),
            test_state_machine::deliver_outbox,
        );
        Replica {
            store: store.await.unwrap(),
            database,
            shutdown,
        }
    }

    async fn restart_replica(&self, replica: Replica) -> Replica {
        replica.stop().await;
        self.start_replica().await
    }
}

impl Replica {
    async fn stop(self) {
        self.shutdown.finish().await;
        self.database.close().await;
    }

    async fn execute_sql(&self, statement: &'static str) {
        let mut transaction = RawTransaction::begin(&self.database).await.unwrap();
        transaction.execute_sql(statement).await.unwrap();
        transaction.commit().await.unwrap();
    }

    async fn query_count(&self, query: &'static str) -> i64 {
        testing::query_count(&self.database, query).await.unwrap()
    }
}

macro_rules! conformance {
    (limits: $($limit:ident)* ; both: $($both:ident)* ; replicas: $($shared:ident)*) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $limit() {
                super::limits::$limit(super::TestDatabase::create_sqlite()).await;
            })*
            $(#[tokio::test]
            async fn $both() {
                super::single_replica::$both(super::TestDatabase::create_sqlite()).await;
            })*
        }

        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $limit() {
                super::limits::$limit(super::TestDatabase::create_postgres().await).await;
            })*
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $both() {
                super::single_replica::$both(super::TestDatabase::create_postgres().await).await;
            })*
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $shared() {
                super::replicas::$shared(super::TestDatabase::create_postgres().await).await;
            })*
        }
    };
}

conformance! {
    limits:
        namespaces_that_are_only_read_are_evicted
        the_namespace_limit_rejects_only_new_namespaces
        cancelled_commands_count_toward_the_pending_byte_limit
        a_watch_over_the_limit_is_rejected_until_another_ends;
    both:
        acknowledged_writes_survive_a_restart_on_either_side_of_a_checkpoint
        waiting_commands_share_a_commit
        an_error_a_panic_and_a_dry_run_change_nothing
        only_a_write_creates_a_namespace
        a_repeated_idempotency_key_returns_the_first_response
        a_lagging_watch_delivers_each_change_once
        a_filtered_watch_receives_only_matching_events_and_advances_its_cursor
        the_log_is_trimmed_and_old_cursors_expire
        a_parked_command_joins_the_commit_that_makes_it_ready
        a_cancelled_parked_command_is_not_applied
        draining_ends_waits_and_watches
        a_deadline_fires_in_an_unloaded_namespace
        effects_are_retried_until_they_are_recorded
        archive_rows_are_scanned_in_order_and_expire_with_their_descendants
        an_unused_namespace_is_evicted_and_a_watched_one_is_not
        a_failed_commit_is_unavailable_and_the_store_recovers
        a_newer_store_is_rejected_and_not_modified;
    replicas:
        replicas_can_start_concurrently
        a_read_on_one_replica_sees_a_write_on_another
        concurrent_writers_lose_no_update
        an_idempotency_key_applies_across_replicas
        a_watch_and_a_parked_command_detect_a_commit_on_another_replica
        a_restored_database_reloads_the_cache_and_expires_cursors
        a_suspended_replica_loses_its_lock
        every_read_detects_a_newer_format
        a_commit_that_waited_for_a_newer_migration_fails
}

/// Declares tests for both databases, on a runtime with a single worker thread that must not block.
macro_rules! single_worker_conformance {
    ($($module:ident: $($test:ident)*;)*) => {
        mod single_worker_sqlite {
            $($(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $test() {
                super::$module::$test(super::TestDatabase::create_sqlite()).await;
            })*)*
        }

        mod single_worker_postgres {
            $($(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$module::$test(super::TestDatabase::create_postgres().await).await;
            })*)*
        }
    };
}

single_worker_conformance! {
    slow_operations:
        slow_or_large_commands_get_separate_commits_in_order
        a_command_a_timer_and_a_load_may_exceed_the_idle_timeout
        a_long_command_blocks_no_other_namespace
        a_timer_that_is_always_due_shares_the_writer
        a_timer_yields_to_a_command_that_arrived_before_its_deadline
        a_large_checkpoint_is_written_in_slices;
    faults:
        the_writer_reloads_after_a_panic
        a_panic_in_a_waiter_or_an_effect_is_contained
        a_panicking_timer_blocks_no_command
        a_failing_namespace_suspends_only_its_own_timers
        health_follows_the_ability_to_write;
    large_values:
        large_values_survive_restarts_and_chunk_deletion;
    replacements:
        a_backup_replaces_every_row_and_expires_cursors
        a_rejected_restore_changes_nothing
        an_interrupted_replacement_shows_no_partial_state_and_continues
        a_redacted_log_keeps_its_cursors;
    quota:
        past_the_quota_only_growth_is_rejected;
}

#[tokio::test]
async fn a_sqlite_file_belongs_to_one_process() {
    let test_database = TestDatabase::create_sqlite();
    let replica = test_database.start_replica().await;
    let error = test_database.open_database().await.err().unwrap();
    assert!(error.to_string().contains("in use by another Copse"));
    let TestDatabase::Sqlite(directory) = &test_database else {
        unreachable!()
    };
    assert!(TestDatabase::get_file_path(directory).exists());
    test_database.restart_replica(replica).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_backlog_of_expired_rows_is_cleared() {
    let replica = TestDatabase::create_postgres().await.start_replica().await;
    // The first ten runs have no expiry. A quadratic query plan would exceed the store's timeout.
    let insert_sql = "INSERT INTO ledger_archive \
        SELECT 'default/run/' || run || '/' || CASE WHEN step = 0 THEN '' ELSE step || '/' END, \
               CASE WHEN step = 0 AND run > 10 THEN run END, '' \
        FROM generate_series(1, 20000) AS run, generate_series(0, 11) AS step";
    replica.execute_sql(insert_sql).await;
    testing::delete_expired_rows(&replica.store).await;
    let remaining_count = replica
        .query_count("SELECT count(*) FROM ledger_archive")
        .await;
    assert_eq!(remaining_count, 10 * 12);
}
