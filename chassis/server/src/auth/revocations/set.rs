//! Decides which tokens a set of revocations applies to.

use copse_core::{Namespace, SmolStr, Timestamp};
use copse_proto::v1::Revocation;
use copse_runtime::auth::{Claims, TokenRecord};
use foldhash::{HashMap, HashSet};

#[derive(Default)]
pub struct RevocationSet {
    /// Keyed by namespace. The empty name holds the revocations for all namespaces.
    scopes: HashMap<SmolStr, Scope>,
}

#[derive(Default)]
struct Scope {
    /// Each holder's latest revocation time.
    holders: HashMap<SmolStr, Timestamp>,
    /// Each token id, with the expiry of its revocation.
    token_ids: HashMap<SmolStr, Option<Timestamp>>,
    /// The holders of the revoked tokens that are a `legacy_token`.
    legacy_issuers: HashSet<SmolStr>,
}

impl RevocationSet {
    pub fn insert(&mut self, revocation: &Revocation) {
        let scope = self
            .scopes
            .entry(revocation.namespace.as_str().into())
            .or_default();
        let holder = SmolStr::new(&revocation.holder);
        if revocation.token_id.is_empty() {
            let revoked_at: Timestamp = revocation.revoked_at.unwrap_or_default().into();
            let latest_time = scope.holders.entry(holder).or_default();
            *latest_time = revoked_at.max(*latest_time);
            return;
        }
        let expires_at = revocation.expires_at.map(Timestamp::from);
        scope
            .token_ids
            .insert(revocation.token_id.as_str().into(), expires_at);
        if revocation.legacy_token {
            scope.legacy_issuers.insert(holder);
        }
    }

    pub fn remove_expired(&mut self, now: Timestamp) {
        for scope in self.scopes.values_mut() {
            scope
                .token_ids
                .retain(|_, expires_at| expires_at.is_none_or(|time| time > now));
        }
    }

    /// Whether a revocation matches the token of `claims`, or one of its ancestors.
    pub fn is_revoked(&self, claims: &Claims) -> bool {
        let namespace = claims.namespace.as_ref().map(Namespace::as_str);
        let names = namespace.into_iter().chain([""]);
        names.filter_map(|name| self.scopes.get(name)).any(|scope| {
            scope.matches_token(&claims.to_record())
                || claims
                    .ancestors
                    .iter()
                    .any(|record| scope.matches_token(record))
        })
    }
}

impl Scope {
    fn matches_token(&self, record: &TokenRecord) -> bool {
        let holder = record.holder.as_str();
        // For `a/b/c`: `a` and `a/b`. They are all that release 0.1.0 recorded of its issuers.
        let mut issuers = holder.match_indices('/').map(|(index, _)| &holder[..index]);
        // A token with no issue time precedes every revocation.
        let is_revoked_name = |name: &str| {
            let revoked_at = self.holders.get(name);
            revoked_at.is_some_and(|&time| record.issued_at <= Some(time))
        };
        self.token_ids.contains_key(&record.token_id)
            || is_revoked_name(holder)
            || holder.split('/').any(is_revoked_name)
            // An outside subject as its issuer writes it.
            || is_revoked_name(&holder.replace("%2F", "/").replace("%25", "%"))
            || issuers.any(|issuer| {
                is_revoked_name(issuer)
                    || (record.issued_at.is_none() && self.legacy_issuers.contains(issuer))
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the claims of a host token for namespace `a`. Its id is `{holder}@{issued_at}`.
    fn create_claims(holder: &str, issued_at: Option<i64>) -> Claims {
        let fields = json!({"kind": "host", "sub": holder, "ns": "a", "exp": 1, "at": issued_at});
        let mut claims: Claims = serde_json::from_value(fields).unwrap();
        claims.token_id = format!("{holder}@{}", issued_at.unwrap_or(0)).into();
        claims
    }

    /// Returns a set with one revocation, made at time 100.
    fn create_set(holder: &str, token_id: &str, namespace: &str) -> RevocationSet {
        let mut set = RevocationSet::default();
        set.insert(&Revocation {
            holder: holder.into(),
            token_id: token_id.into(),
            namespace: namespace.into(),
            revoked_at: Some(Timestamp::from_millis(100).into()),
            expires_at: (!token_id.is_empty()).then(|| Timestamp::from_millis(500).into()),
            legacy_token: token_id.ends_with("@0"),
            ..Default::default()
        });
        set
    }

    #[test]
    fn a_holder_revocation_matches_whole_names_until_its_time() {
        for (revoked_name, holder, issued_at, expected) in [
            ("ci", "ci", Some(100), true),
            ("ci", "ci", None, true),
            ("ci", "ci", Some(101), false),
            ("ci", "cid", Some(1), false),
            ("ci", "ada/ci", Some(1), true),
            ("ci", "ci/job", None, true),
            ("ada/ci", "ada/ci/job", None, true),
            ("ada/ci", "bob/ci", Some(1), false),
            ("ada/ci", "ada", Some(1), false),
            ("ci", "sso:ci", Some(1), false),
            ("sso:ci", "other:ci", Some(1), false),
            ("sso:org/repo", "sso:org%2Frepo", Some(1), true),
            ("sso:org%2Frepo", "sso:org%2Frepo", Some(1), true),
            ("sso:org", "sso:org%2Frepo", Some(1), false),
        ] {
            let actual =
                create_set(revoked_name, "", "").is_revoked(&create_claims(holder, issued_at));
            assert_eq!(
                actual, expected,
                "{revoked_name}: {holder} at {issued_at:?}"
            );
        }
    }

    #[test]
    fn a_descendant_is_revoked_even_if_it_was_issued_after_the_revocation() {
        let issue_grandchild = |issued_at| {
            let root = create_claims("ada", Some(issued_at));
            let child = root.authorize_issuance(create_claims("ci", Some(200)));
            let bot_fields = json!({"kind": "bot", "sub": "b", "ns": "a", "exp": 1, "at": 300});
            let bot_claims = serde_json::from_value(bot_fields).unwrap();
            child.unwrap().authorize_issuance(bot_claims).unwrap()
        };
        for set in [create_set("ada", "", ""), create_set("ada", "ada@1", "")] {
            assert!(set.is_revoked(&issue_grandchild(1)));
            assert!(!set.is_revoked(&issue_grandchild(150)));
        }
    }

    #[test]
    fn a_legacy_token_is_revoked_with_the_legacy_tokens_of_its_holders_descendants() {
        let set = create_set("ada", "ada@0", "");
        assert!(set.is_revoked(&create_claims("ada", None)));
        assert!(set.is_revoked(&create_claims("ada/ci", None)));
        assert!(!set.is_revoked(&create_claims("ada/ci", Some(1))));
        assert!(!set.is_revoked(&create_claims("ada", Some(1))));
    }

    #[test]
    fn a_namespaces_revocation_matches_only_the_tokens_for_that_namespace() {
        let mut claims = create_claims("ci", Some(1));
        assert!(create_set("ci", "", "a").is_revoked(&claims));
        assert!(!create_set("ci", "", "b").is_revoked(&claims));
        claims.namespace = None;
        assert!(!create_set("ci", "", "a").is_revoked(&claims));
        assert!(create_set("ci", "", "").is_revoked(&claims));
    }

    #[test]
    fn a_token_revocation_is_kept_until_it_expires() {
        let (mut set, claims) = (create_set("ci", "ci@1", ""), create_claims("ci", Some(1)));
        set.remove_expired(Timestamp::from_millis(499));
        assert!(set.is_revoked(&claims));
        set.remove_expired(Timestamp::from_millis(500));
        assert!(!set.is_revoked(&claims));
    }
}
