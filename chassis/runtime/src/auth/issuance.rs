//! Which tokens a token may issue, and the record of their ancestry that revocation uses.

use copse_core::{Error, Result, Timestamp};
use copse_proto::v1::ErrorReason;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Claims, Role, claims::build_permission_error};

/// The limit on a token's `ancestors`. It keeps every token within `MAX_TOKEN_BYTES`.
const MAX_ANCESTORS: usize = 12;

/// The attributes of a token that a revocation can match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRecord {
    #[serde(rename = "id")]
    pub token_id: SmolStr,
    /// The holder, or a bot token's bot. Empty for a service token and a step's credential.
    #[serde(rename = "sub")]
    pub holder: SmolStr,
    #[serde(rename = "at", default, skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<Timestamp>,
}

impl Claims {
    /// Returns the record of this token, which must have been verified.
    pub fn to_record(&self) -> TokenRecord {
        let holder = match &self.role {
            Role::Bot { id, .. } => id.clone(),
            _ => self.get_holder().unwrap_or_default().into(),
        };
        TokenRecord {
            token_id: self.token_id.clone(),
            holder,
            issued_at: self.issued_at,
        }
    }

    /// Returns the claims to issue for `requested_claims`. Fails if they exceed this token's role,
    /// namespace or expiry.
    pub fn authorize_issuance(&self, mut requested_claims: Self) -> Result<Self> {
        match (&self.role, &mut requested_claims.role) {
            (
                Role::Owner { holder: issuer },
                Role::Owner { holder } | Role::Approver { holder },
            )
            | (
                Role::Owner { holder: issuer } | Role::Host { holder: issuer },
                Role::Host { holder } | Role::Viewer { holder },
            ) => *holder = holder.with_issuer_prefix(issuer)?,
            (Role::Owner { .. } | Role::Host { .. }, Role::Bot { .. }) => {}
            (issuer, role) => {
                let (issuer, role) = (issuer.get_description(), role.get_description());
                return Err(build_permission_error(format!(
                    "{issuer} cannot issue {role}"
                )));
            }
        }
        if self.namespace.is_some() && requested_claims.namespace != self.namespace {
            return Err(build_permission_error(
                "a token for one namespace can issue tokens only for that namespace",
            ));
        }
        if requested_claims.expiry > self.expiry {
            return Err(build_permission_error(format!(
                "a token cannot outlive its issuer's, which has {} seconds left; ask for less",
                self.get_remaining_lifetime().as_secs()
            )));
        }
        if self.ancestors.len() >= MAX_ANCESTORS {
            let message = format!(
                "this token was issued through {MAX_ANCESTORS} others, which is the limit; issue \
                 from one of those"
            );
            return Err(Error::new(ErrorReason::LimitReached, message));
        }
        requested_claims.ancestors.clone_from(&self.ancestors);
        requested_claims.ancestors.push(self.to_record());
        Ok(requested_claims)
    }
}

#[cfg(test)]
mod tests {
    use copse_core::Namespace;

    use super::*;
    use crate::auth::Holder;

    fn create_holder() -> Holder {
        Holder::parse_or_generate("a").unwrap()
    }

    fn generate_all_claims() -> Vec<(&'static str, Claims)> {
        let create_bot_role = |created_at| Role::Bot {
            id: "b".into(),
            created_at,
        };
        let step_claims = Claims::for_step(Namespace::default(), "r.1.n", "r", "b".into());
        let roles = [
            (
                "owner",
                Role::Owner {
                    holder: create_holder(),
                },
            ),
            (
                "host",
                Role::Host {
                    holder: create_holder(),
                },
            ),
            (
                "approver",
                Role::Approver {
                    holder: create_holder(),
                },
            ),
            (
                "viewer",
                Role::Viewer {
                    holder: create_holder(),
                },
            ),
            ("bot", create_bot_role(Some(Timestamp::EPOCH))),
            ("bot", create_bot_role(None)),
            ("service", Role::Service),
            ("step", step_claims.role),
        ];
        let mut all_claims = Vec::new();
        for (kind, role) in roles {
            for namespace in [None, Some(Namespace::new("x")), Some(Namespace::new("y"))] {
                for expiry in [10, 20] {
                    let claims = Claims::with_expiry(role.clone(), namespace.clone(), expiry);
                    all_claims.push((kind, claims));
                }
            }
        }
        all_claims
    }

    #[test]
    fn a_token_is_issued_exactly_when_it_is_no_wider_than_its_issuers() {
        for (issuer_kind, issuer) in generate_all_claims() {
            let issuable_kinds: &[&str] = match issuer_kind {
                "owner" => &["owner", "host", "approver", "viewer", "bot"],
                "host" => &["host", "viewer", "bot"],
                _ => &[],
            };
            for (kind, requested_claims) in generate_all_claims() {
                let is_narrower = issuable_kinds.contains(&kind)
                    && (issuer.namespace.is_none()
                        || issuer.namespace == requested_claims.namespace)
                    && requested_claims.expiry <= issuer.expiry;
                let issue_result = issuer.authorize_issuance(requested_claims.clone());
                assert_eq!(
                    issue_result.is_ok(),
                    is_narrower,
                    "{issuer:?} for {requested_claims:?}"
                );
                if let Ok(claims) = issue_result {
                    assert_ne!(
                        claims.get_idempotency_scope(),
                        issuer.get_idempotency_scope()
                    );
                    assert_eq!(claims.ancestors, [issuer.to_record()]);
                }
            }
        }
    }

    #[test]
    fn a_chain_of_issued_tokens_is_bounded() {
        let root = Claims::with_expiry(
            Role::Host {
                holder: create_holder(),
            },
            None,
            10,
        );
        let issue_next = |issuer: &Claims| issuer.authorize_issuance(root.clone()).ok();
        let chain = std::iter::successors(Some(root.clone()), issue_next);
        assert_eq!(chain.count(), MAX_ANCESTORS + 1);
    }
}
