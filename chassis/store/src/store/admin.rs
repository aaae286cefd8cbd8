//! Supplies a [`NamespaceAdmin`] with the operations that depend on the state machine's type.

use copse_core::{
    Namespace, Result, Timestamp,
    state::{Context, EncodedRow, Key, RowClass, StateMachine},
};
use copse_proto::v1::AuditEvent;
use futures_util::{FutureExt, future::BoxFuture};

use super::Store;
use crate::{
    admin::{CoreOperations, NamespaceAdmin, StateLoader},
    call::Call,
    log_entry::LogPosition,
    namespace::{WriterSuspension, prepare_replacement_commit},
    sql::CommitStatements,
};

impl<C: StateMachine> Store<C> {
    /// Creates the interface that backs up, restores and deletes this store's namespaces.
    pub fn create_admin(&self) -> NamespaceAdmin {
        NamespaceAdmin::new(C::NAME, self.get_database().clone(), Box::new(self.clone()))
    }
}

impl<C: StateMachine> CoreOperations for Store<C> {
    fn classify_rows(&self, kind: &str) -> RowClass {
        C::classify_rows(kind)
    }

    fn create_state_loader(&self) -> Box<dyn StateLoader> {
        Box::new(C::default())
    }

    fn suspend_writer<'a>(
        &'a self,
        namespace: &'a Namespace,
    ) -> BoxFuture<'a, Result<WriterSuspension>> {
        async move { self.get_handle(namespace)?.suspend_writer().await }.boxed()
    }

    fn request_reload(&self, namespace: &Namespace) {
        if let Ok(handle) = self.get_handle(namespace) {
            handle.notify_head(LogPosition::default());
        }
    }

    fn prepare_last_commit<'a>(
        &'a self,
        namespace: &'a Namespace,
        audit_event: Option<&'a AuditEvent>,
    ) -> BoxFuture<'a, Result<CommitStatements>> {
        prepare_replacement_commit::<C>(self.get_database(), namespace, audit_event).boxed()
    }

    fn record_audit_event<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<()>> {
        let command = |_: &mut C, cx: &mut Context<C::Event>| {
            cx.get_audit_notes().has_external_effect = true;
            Ok(())
        };
        self.write(call, command).boxed()
    }
}

impl<C: StateMachine> StateLoader for C {
    fn load_row(&mut self, key: &Key, body: &[u8]) -> anyhow::Result<()> {
        self.restore_row(key, Some(EncodedRow(body)))
    }

    fn get_derived_size(&self) -> usize {
        self.get_derived_bytes()
    }

    fn finish_loading(&mut self) {
        self.finish_restore();
        // A commit calls both, so a panic in either must reject the backup.
        let _ = (self.has_effects(), self.get_next_deadline(Timestamp::EPOCH));
    }
}
