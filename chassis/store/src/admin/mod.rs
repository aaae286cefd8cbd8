//! Backs up, restores and deletes whole namespaces of one state machine, in bounded memory and
//! short write transactions.
//!
//! ```text
//!  export ──▶ blocks ──▶ upload ──▶ verification ──▶ replacement
//!             (format)                               lock ▸ delete rows ▸ insert rows ▸ commit
//! ```
//!
//! A deletion is a replacement that inserts no rows. The code is not generic, so that it is compiled
//! once: [`CoreOperations`] has the few steps that depend on the state machine's type.

mod export;
mod format;
mod locks;
mod replacement;
mod status;
mod upload;

use copse_core::{
    Namespace, Result, audit,
    state::{Key, RowClass},
};
use copse_proto::v1::AuditEvent;
use futures_util::future::BoxFuture;

pub use self::{
    format::MAX_BLOCK_BYTES,
    locks::NamespaceLocks,
    replacement::{Replacement, ReplacementMode},
};
use crate::{
    call::Call,
    idempotency,
    namespace::WriterSuspension,
    sql::{CommitStatements, Database, StoreTransaction},
};

/// The operations that a `Store` performs for its [`NamespaceAdmin`].
pub(crate) trait CoreOperations: Send + Sync {
    fn classify_rows(&self, kind: &str) -> RowClass;

    fn create_state_loader(&self) -> Box<dyn StateLoader>;

    fn suspend_writer<'a>(
        &'a self,
        namespace: &'a Namespace,
    ) -> BoxFuture<'a, Result<WriterSuspension>>;

    /// Makes this replica load `namespace`, so that its watches and effects continue.
    fn request_reload(&self, namespace: &Namespace);

    /// Returns the commit that ends the replacement of `namespace`.
    fn prepare_last_commit<'a>(
        &'a self,
        namespace: &'a Namespace,
        audit_event: Option<&'a AuditEvent>,
    ) -> BoxFuture<'a, Result<CommitStatements>>;

    fn record_audit_event<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<()>>;
}

/// A temporary state, into which a backup's resident rows are loaded to verify them.
pub(crate) trait StateLoader: Send {
    fn load_row(&mut self, key: &Key, body: &[u8]) -> anyhow::Result<()>;

    /// See `StateMachine::get_derived_bytes`.
    fn get_derived_size(&self) -> usize;

    fn finish_loading(&mut self);
}

/// The whole-namespace operations of one state machine's store.
pub struct NamespaceAdmin {
    core_name: &'static str,
    database: Database,
    operations: Box<dyn CoreOperations>,
    /// Prevents this process from running a namespace's replacement twice at once.
    locks: NamespaceLocks,
}

impl NamespaceAdmin {
    pub(crate) fn new(
        core_name: &'static str,
        database: Database,
        operations: Box<dyn CoreOperations>,
    ) -> Self {
        Self {
            core_name,
            database,
            operations,
            locks: NamespaceLocks::default(),
        }
    }

    pub fn core_name(&self) -> &'static str {
        self.core_name
    }

    /// Commits the audit event of `call`, which changes nothing else.
    pub async fn record_audit_event(&self, call: Call) -> Result<()> {
        // A repeated idempotency key must not suppress the event.
        let call = call.with_idempotency_key(None).with_quota_exemption();
        self.operations.record_audit_event(&call).await
    }

    /// `key` is a whole key, or its first part.
    fn classify_key(&self, key: &str) -> RowClass {
        match key.split('/').next().unwrap_or_default() {
            idempotency::ROW_KIND => RowClass::Incidental,
            audit::ROW_KIND => RowClass::Permanent,
            kind => self.operations.classify_rows(kind),
        }
    }

    fn begin_reading(&self, namespace: &Namespace) -> StoreTransaction {
        StoreTransaction::for_reading(self.database.clone(), self.core_name, namespace.clone())
    }

    fn begin_writing(&self, namespace: &Namespace) -> StoreTransaction {
        StoreTransaction::for_writing(self.database.clone(), self.core_name, namespace.clone())
    }
}

/// Returns the key that is the ancestor of all rows of `kind`, which is already escaped.
fn get_kind_prefix(kind: &str) -> Key {
    Key::from_stored(format!("{kind}/"))
}
