//! Prepares the commit that ends a replacement, while the namespace's writers cannot load it.

use copse_core::{
    Actor, Namespace, Result, audit,
    state::{
        Context, StateMachine,
        driver::{ApplyOutcome, ContextOptions, Driver, IdGenerator},
    },
};
use copse_proto::v1::AuditEvent;
use copse_runtime::run_blocking;

use super::{batch::get_due_time, cache::NamespaceCache};
use crate::{
    error,
    random::generate_random_u64,
    sql::{CommitStatements, Database, NamespaceTables, StoreTransaction, chunks::ChunkedValues},
};

/// Loads the new rows of `namespace`, and returns the commit that resumes their work and records
/// `audit_event`.
pub(crate) async fn prepare_replacement_commit<C: StateMachine>(
    database: &Database,
    namespace: &Namespace,
    audit_event: Option<&AuditEvent>,
) -> Result<CommitStatements> {
    let mut transaction =
        StoreTransaction::for_reading(database.clone(), C::NAME, namespace.clone());
    let read_head = async { transaction.get_tables().await?.read_head().await };
    let head = database.run_with_timeout(read_head).await?;
    let cache = NamespaceCache::<C>::load_at(&mut transaction, head).await?;

    let now = database.clock.now();
    let options = ContextOptions {
        now,
        contact_since: now,
        timer_cutoff: now,
        committed_revision: head.position.revision,
        id_generator: IdGenerator::from_seed(generate_random_u64()),
        is_debug_enabled: false,
        is_tracing: false,
        is_sampled: |_| false,
    };
    let mut driver = Driver::new(cache.snapshot.state.clone(), options);
    let resume_work = |state: &mut C, cx: &mut Context<C::Event>| {
        state.resume_from_backup(cx);
        Ok(())
    };
    // A panic is logged and rolled back. Failing here would leave the namespace locked.
    while let ApplyOutcome::MissingRows(keys) = run_blocking(|| driver.apply(resume_work)) {
        let read_rows = async {
            let mut connection = database.acquire_reader().await?;
            let key_refs: Vec<_> = keys.iter().collect();
            NamespaceTables::new(C::NAME, namespace, &mut connection)
                .read_archive_rows(&key_refs)
                .await
        };
        let rows = database.run_with_timeout(read_rows).await?;
        driver.add_fetched_rows(keys.into_iter().map(|key| (key, None)));
        driver.add_fetched_rows(rows.into_iter().map(|(key, body)| (key, Some(body))));
    }
    if let Some(event) = audit_event {
        let _ = driver.apply(|state, cx| record_event(state, cx, event));
    }
    run_blocking(move || {
        let (state, changes, _) = driver.finish_batch();
        let (due_at, chunked_values) = (get_due_time(&state, now), ChunkedValues::new(database));
        let commit = cache.prepare_commit(namespace, state, changes, due_at, chunked_values);
        Ok(commit.map_err(error::report_error)?.0)
    })
}

fn record_event<C: StateMachine>(
    state: &mut C,
    cx: &mut Context<C::Event>,
    event: &AuditEvent,
) -> Result<()> {
    let actor = Actor {
        holder: event.holder.as_str().into(),
        token_kind: event.token_kind.as_str().into(),
        ..Actor::default()
    };
    cx.set_actor(actor.into());
    cx.get_audit_notes().has_external_effect = true;
    audit::run_audited(state, cx, |_, _| Ok(()), |()| event.clone())
}
