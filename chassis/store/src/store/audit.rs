//! Reads the audit log, and records calls whose effect is outside the store.

use copse_core::{
    Namespace, Result,
    audit::{AuditNotes, AuditQuery, PageScan, get_events_prefix},
    state::{Key, StateMachine, StoredMessage},
};
use copse_proto::v1::ListAuditEventsResponse;

use super::Store;
use crate::{call::Call, sql::ScanOrder};

impl<C: StateMachine> Store<C> {
    /// Commits the audit event of `call`, whose effect is outside the store, as that of issuing a
    /// token is. Such an effect repeats with each retry, so the idempotency key is ignored.
    pub async fn record_external_effect(&self, call: &Call, notes: AuditNotes) -> Result<()> {
        let call = call.clone().with_idempotency_key(None);
        let call = call.with_quota_exemption().with_short_commands();
        let write_future = self.write(&call, move |_, cx| {
            *cx.get_audit_notes() = AuditNotes {
                has_external_effect: true,
                ..notes.clone()
            };
            Ok(())
        });
        write_future.await
    }

    /// Returns one page of this store's audit events in `namespace`.
    pub async fn list_audit_events(
        &self,
        namespace: &Namespace,
        query: &AuditQuery,
    ) -> Result<ListAuditEventsResponse> {
        self.list_audit_events_under(namespace, get_events_prefix(), query)
            .await
    }

    /// Like [`list_audit_events`](Self::list_audit_events), for the events under `prefix`.
    pub async fn list_audit_events_under(
        &self,
        namespace: &Namespace,
        prefix: Key,
        query: &AuditQuery,
    ) -> Result<ListAuditEventsResponse> {
        let mut scan = PageScan::new(query).with_prefix(prefix.clone());
        while let Some((end_key, row_count)) = scan.get_next_read() {
            let order = ScanOrder::Descending;
            let rows = self.scan_archive(namespace, &prefix, end_key.as_ref(), order, row_count);
            let rows = rows.await?.into_iter();
            scan.add_rows(
                rows.map(|(key, StoredMessage(event))| (key, event))
                    .collect(),
            );
        }
        Ok(scan.finish_page())
    }
}
