//! The stored list of revoked tokens and holders.
//!
//! A token can be valid in every namespace, and its revocation must outlive any of them. So there
//! is one state, in a namespace that no call can name. `copse_server::auth` applies the list.

#[cfg(test)]
mod tests;

use std::{ops::Bound, sync::Arc};

use copse_core::{
    Namespace, Result, SmolStr, Timestamp,
    limit::check_stored_count,
    state::{
        Context, EncodedRow, Key, StateMachine, StoredMessage,
        rows::{decode_row, set_or_remove_entry, store_row},
    },
};
use copse_proto::v1::Revocation;
use imbl::{OrdMap, OrdSet};

/// The limit for each namespace, and for the revocations that apply to all namespaces.
const MAX_REVOCATIONS_PER_SCOPE: usize = 10_000;
/// The limit for all namespaces together. A revocation for all namespaces is exempt, so that no
/// tenant can prevent one.
const MAX_REVOCATIONS: usize = 100_000;
const LIMIT_HINT: &str = "revoke the remaining tokens by rotating the key";

type Row = Arc<StoredMessage<Revocation>>;

#[derive(Clone, Default)]
pub struct Revocations {
    rows: OrdMap<Key, Row>,
    /// The number of rows for each `Revocation.namespace`.
    row_counts: OrdMap<SmolStr, usize>,
    expiries: OrdSet<(Timestamp, Key)>,
}

impl Revocations {
    pub fn get_namespace() -> Namespace {
        Namespace::new("*")
    }

    /// Stores `revocation`, and returns it as stored. Revoking a holder again moves its time
    /// forward, and revoking a token again never shortens its revocation.
    pub fn revoke(
        &mut self,
        cx: &mut Context<()>,
        mut revocation: Revocation,
    ) -> Result<Revocation> {
        let key = get_row_key(&revocation);
        let mut revoked_at = cx.now();
        if let Some(row) = self.rows.get(&key) {
            let previous = &row.0;
            revoked_at = revoked_at.max(previous.revoked_at.unwrap_or_default().into());
            // A request with only the token's id has nothing to add.
            if revocation.holder.is_empty() {
                return Ok(previous.clone());
            }
            revocation.expires_at = previous.expires_at.and(revocation.expires_at);
        }
        revocation.revoked_at = Some(revoked_at.into());
        self.put_revocation(cx, &key, revocation)
    }

    /// Adds `revocation` from a backup, with its original time, and returns it as stored. The result
    /// covers every token that it or an existing revocation of the same target covers.
    pub fn merge_revocation(
        &mut self,
        cx: &mut Context<()>,
        mut revocation: Revocation,
    ) -> Result<Revocation> {
        let get_time =
            |revocation: &Revocation| Timestamp::from(revocation.revoked_at.unwrap_or_default());
        let key = get_row_key(&revocation);
        revocation.revoked_at = Some(get_time(&revocation).min(cx.now()).into());
        if let Some(row) = self.rows.get(&key) {
            let previous = &row.0;
            let expiries = previous.expires_at.zip(revocation.expires_at);
            let expires_at =
                expiries.map(|(left, right)| Timestamp::from(left).max(right.into()).into());
            // A token's revocation that names its holder covers more than one that does not.
            let get_coverage = |revocation: &Revocation| {
                (
                    revocation.legacy_token,
                    !revocation.holder.is_empty(),
                    get_time(revocation),
                )
            };
            if get_coverage(previous) >= get_coverage(&revocation) {
                revocation = previous.clone();
            }
            revocation.expires_at = expires_at;
            if revocation == *previous {
                return Ok(revocation);
            }
        }
        self.put_revocation(cx, &key, revocation)
    }

    fn put_revocation(
        &mut self,
        cx: &mut Context<()>,
        key: &Key,
        revocation: Revocation,
    ) -> Result<Revocation> {
        if !self.rows.contains_key(key) {
            let row_count = self
                .row_counts
                .get(revocation.namespace.as_str())
                .map_or(0, |&count| count);
            let item_name = "revocations for one namespace, or for all";
            check_stored_count(
                item_name,
                row_count + 1,
                MAX_REVOCATIONS_PER_SCOPE,
                LIMIT_HINT,
            )?;
            if !revocation.namespace.is_empty() {
                check_stored_count(
                    "revocations",
                    self.rows.len() + 1,
                    MAX_REVOCATIONS,
                    LIMIT_HINT,
                )?;
            }
        }
        let row = store_row(cx, key.clone(), Some(StoredMessage(revocation.clone())));
        self.set_row(key, row);
        Ok(revocation)
    }

    /// Iterates over the revocations of `namespace`, or over all of them for `None`, that follow
    /// `page_token`. Each has the page token that continues after it.
    pub fn iter_revocations<'a>(
        &'a self,
        namespace: Option<&Namespace>,
        page_token: &str,
    ) -> impl Iterator<Item = (String, Revocation)> + use<'a> {
        let prefix = namespace.map_or_else(get_rows_prefix, |name| get_scope_prefix(name.as_str()));
        let start_key = Key::from_stored(page_token.into()).max(prefix.clone());
        self.rows
            .range((Bound::Excluded(start_key), Bound::Unbounded))
            .take_while(move |(key, _)| key.is_within(&prefix))
            .map(|(key, row)| (key.as_str().into(), row.0.clone()))
    }

    fn set_row(&mut self, key: &Key, row: Option<Row>) {
        if let Some(previous_row) = set_or_remove_entry(&mut self.rows, key, row.clone()) {
            let (namespace, expires_at) = (&previous_row.0.namespace, previous_row.0.expires_at);
            *self
                .row_counts
                .entry(namespace.as_str().into())
                .or_default() -= 1;
            if let Some(time) = expires_at {
                self.expiries.remove(&(Timestamp::from(time), key.clone()));
            }
        }
        if let Some(row) = row {
            *self
                .row_counts
                .entry(row.0.namespace.as_str().into())
                .or_default() += 1;
            if let Some(time) = row.0.expires_at {
                self.expiries.insert((Timestamp::from(time), key.clone()));
            }
        }
    }
}

impl StateMachine for Revocations {
    const NAME: &'static str = "revocations";

    type Event = ();

    fn restore_row(
        &mut self,
        key: &Key,
        encoded_row: Option<EncodedRow<'_>>,
    ) -> anyhow::Result<()> {
        self.set_row(key, decode_row(encoded_row)?.map(Arc::new));
        Ok(())
    }

    fn get_next_deadline(&self, _contact_since: Timestamp) -> Option<Timestamp> {
        self.expiries.get_min().map(|(time, _)| *time)
    }

    fn fire_deadlines(&mut self, cx: &mut Context<()>) {
        while let Some((time, key)) = self.expiries.get_min().cloned()
            && cx.is_due(time)
        {
            self.set_row(&key, None);
            cx.delete_row(key);
        }
    }
}

fn get_rows_prefix() -> Key {
    Key::new("revocation")
}

fn get_scope_prefix(namespace: &str) -> Key {
    get_rows_prefix().with_part(if namespace.is_empty() { "*" } else { namespace })
}

fn get_row_key(revocation: &Revocation) -> Key {
    let prefix = get_scope_prefix(&revocation.namespace);
    if revocation.token_id.is_empty() {
        prefix.with_part("holder").with_part(&revocation.holder)
    } else {
        prefix.with_part("token").with_part(&revocation.token_id)
    }
}
