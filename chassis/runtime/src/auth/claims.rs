//! A token's claims: its role, its namespace and its expiry.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use copse_core::{Error, Identity, Namespace, Result, Timestamp};
use copse_proto::v1::{AccessLevel, ErrorReason};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};
use tonic::Request;

use super::{Role, Rule, TokenRecord, jwt};

pub const MAX_LIFETIME: Duration = Duration::from_hours(3650 * 24);
/// The renewal interval of the service token. A token stays valid for two more intervals, to allow
/// for clock skew.
const SERVICE_RENEWAL_SECONDS: u64 = 300;
/// The start of every step's credential. A server without a key ignores other tokens, so it must
/// recognize a credential even if it cannot verify it.
pub const STEP_CREDENTIAL_PREFIX: &str = "copse_step_";
/// The `expiry` of a step's credential: the end of the year 9999. A pause can extend an attempt
/// without limit, so the attempt's state decides whether its credential is valid.
const STEP_CREDENTIAL_EXPIRY: u64 = 253_402_300_799;

/// The claims of a token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(flatten)]
    pub role: Role,
    /// The permitted namespace, or `None` for all namespaces. `None` is serialized as `null`; a
    /// token without this field is invalid.
    #[serde(rename = "ns", deserialize_with = "Option::deserialize")]
    pub namespace: Option<Namespace>,
    /// The expiry time, in seconds since the Unix epoch.
    #[serde(rename = "exp")]
    pub expiry: u64,
    /// The time of signing, which a revocation of the holder is compared with. `None` for a token
    /// of release 0.1.0, and for the tokens that servers sign for steps and for each other.
    #[serde(rename = "at", default, skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<Timestamp>,
    /// The tokens from which this one was issued, its direct issuer last.
    #[serde(rename = "via", default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<TokenRecord>,
    /// The token's digest, from [`jwt::compute_token_id`]. Only verification sets it.
    #[serde(skip)]
    pub token_id: SmolStr,
    /// An outside identity's groups. No token that Copse signs has any.
    #[serde(skip)]
    pub groups: Arc<[SmolStr]>,
}

impl Claims {
    pub fn new(role: Role, namespace: Option<Namespace>, lifetime: Duration) -> Self {
        let now = get_unix_time();
        Self {
            issued_at: Some(Timestamp::EPOCH + now),
            ..Self::with_expiry(role, namespace, (now + lifetime).as_secs())
        }
    }

    /// Creates claims that have no issue time. `expiry` is in seconds since the Unix epoch.
    pub fn with_expiry(role: Role, namespace: Option<Namespace>, expiry: u64) -> Self {
        Self {
            role,
            namespace,
            expiry,
            issued_at: None,
            ancestors: Vec::new(),
            token_id: SmolStr::default(),
            groups: Arc::default(),
        }
    }

    pub fn for_service() -> Self {
        let interval_count = get_unix_time().as_secs() / SERVICE_RENEWAL_SECONDS + 3;
        Self::with_expiry(
            Role::Service,
            None,
            interval_count * SERVICE_RENEWAL_SECONDS,
        )
    }

    pub fn for_step(
        namespace: Namespace,
        step_token: &str,
        root_run_id: &str,
        bot: Identity,
    ) -> Self {
        let role = Role::Step {
            step_token: step_token.into(),
            root_run_id: root_run_id.into(),
            bot,
        };
        Self::with_expiry(role, Some(namespace), STEP_CREDENTIAL_EXPIRY)
    }

    /// Returns the claims of the token that authorized `request`. Returns `None` for a policy check
    /// whose caller is not a bot, and on a server without a key unless the token is a step's
    /// credential.
    pub fn from_request<T>(request: &Request<T>) -> Option<&Arc<Self>> {
        request.extensions().get()
    }

    /// Decodes the claims of `token` without verifying its signature.
    pub fn decode_unverified(token: &str) -> Option<Self> {
        jwt::decode_unverified(token.trim())
    }

    pub fn get_expiry_time(&self) -> Timestamp {
        Timestamp::EPOCH + Duration::from_secs(self.expiry)
    }

    pub fn get_remaining_lifetime(&self) -> Duration {
        Duration::from_secs(self.expiry).saturating_sub(get_unix_time())
    }

    /// Returns the name of the holder of an owner, host, approver or viewer token: `alice`,
    /// `alice/ci` if Alice's token issued it, or `ISSUER:SUBJECT` for an outside identity.
    pub fn get_holder(&self) -> Option<&str> {
        self.role.get_holder().map(|holder| holder.as_str())
    }

    /// Returns an outside identity's groups, each as `ISSUER:GROUP`.
    pub fn get_groups(&self) -> &[SmolStr] {
        &self.groups
    }

    /// Whether the token is a viewer's or an approver's.
    pub fn is_reader(&self) -> bool {
        matches!(self.role, Role::Approver { .. } | Role::Viewer { .. })
    }

    /// Returns the id and creation time of the registered bot that holds the token.
    pub fn get_bot(&self) -> Option<(&SmolStr, Timestamp)> {
        match &self.role {
            Role::Bot { id, created_at } => Some((id, (*created_at)?)),
            _ => None,
        }
    }

    /// Returns the `Step.token` of the attempt, if the token is a step's credential.
    pub fn get_step_token(&self) -> Option<&str> {
        match &self.role {
            Role::Step { step_token, .. } => Some(step_token),
            _ => None,
        }
    }

    /// Returns the top-level run of the step, if the token is a step's credential.
    pub fn get_root_run_id(&self) -> Option<SmolStr> {
        match &self.role {
            Role::Step { root_run_id, .. } => Some(root_run_id.clone()),
            _ => None,
        }
    }

    /// Returns the id of the bot or channel agent as which the token acts.
    pub fn get_caller_id(&self) -> Option<&str> {
        match &self.role {
            Role::Bot { id, .. } => Some(id),
            Role::Step { bot, .. } => Some(bot.get_id()),
            _ => None,
        }
    }

    /// Whether the token is limited to one bot's rights: a registered bot's token, or a step's
    /// credential.
    pub fn is_bot(&self) -> bool {
        self.get_bot().is_some() || self.get_step_token().is_some()
    }

    pub fn check_expiry(&self) -> Result<()> {
        if self.get_remaining_lifetime().is_zero() {
            let message = "the token has expired; get a new one from `copse token`";
            return Err(Error::new(ErrorReason::TokenExpired, message));
        }
        Ok(())
    }

    pub fn check_level(&self, rule: &Rule) -> Result<()> {
        use AccessLevel::{Agent, Bot, Host, Service, Step};
        let is_permitted = match self.role {
            Role::Owner { .. } => rule.level != Step,
            Role::Step { .. } => matches!(rule.level, Step | Bot | Agent),
            Role::Host { .. } => matches!(rule.level, Host | Bot | Agent),
            Role::Bot {
                created_at: Some(_),
                ..
            } => matches!(rule.level, Bot | Agent),
            Role::Bot {
                created_at: None, ..
            } => rule.level == Agent,
            Role::Approver { .. } => rule.allows_approver_token,
            Role::Viewer { .. } => rule.allows_viewer_token,
            Role::Service => rule.level == Service || rule.allows_service_token,
        };
        if is_permitted {
            return Ok(());
        }
        let required_token = match rule.level {
            Host => "a host or owner token",
            Bot => "a registered bot's token, or a host or owner token",
            Agent => "a bot, host or owner token",
            Service => "a service or owner token",
            Step => "a step's credential",
            _ if rule.allows_approver_token => "an owner token or an approver token",
            _ => "an owner token",
        };
        let (method, actual_token) = (&rule.path[1..], self.role.get_description());
        Err(build_permission_error(format!(
            "{method} needs {required_token}, and this is {actual_token}"
        )))
    }

    /// Returns the prefix that separates holders' idempotency keys. It omits a bot's id, which the
    /// key already contains as the caller.
    pub fn get_idempotency_scope(&self) -> SmolStr {
        match &self.role {
            Role::Owner { holder } => format_smolstr!("owner {holder}"),
            Role::Host { holder } => format_smolstr!("host {holder}"),
            Role::Approver { holder } => format_smolstr!("approver {holder}"),
            Role::Viewer { holder } => format_smolstr!("viewer {holder}"),
            Role::Bot {
                created_at: None, ..
            } => "agent".into(),
            Role::Bot {
                created_at: Some(created_at),
                ..
            } => format_smolstr!("bot {}", created_at.as_millis()),
            Role::Service => "service".into(),
            Role::Step { step_token, .. } => format_smolstr!("step {step_token}"),
        }
    }
}

pub(super) fn build_permission_error(message: impl Into<String>) -> Error {
    Error::new(ErrorReason::NotPermitted, message)
}

/// Returns the time since the Unix epoch.
pub fn get_unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_without_a_namespace_or_an_expiry_are_invalid() {
        let parse_claims = serde_json::from_str::<Claims>;
        assert!(parse_claims(r#"{"kind":"owner","sub":"a","ns":null,"exp":1}"#).is_ok());
        assert!(parse_claims(r#"{"kind":"owner","sub":"a","exp":1}"#).is_err());
        assert!(parse_claims(r#"{"kind":"owner","sub":"a","ns":null}"#).is_err());
    }

    #[test]
    fn a_service_token_is_always_valid_for_ten_minutes() {
        assert!(Claims::for_service().get_remaining_lifetime() > Duration::from_secs(599));
    }
}
