//! The caller, namespace and options of one write.

use std::{fmt::Debug, sync::Arc};

use copse_core::{Actor, Identity, Namespace, SmolStr};
use copse_proto::v1::AuditEvent;

use crate::idempotency::IdempotencyKey;

/// Supplies the action, target and summary of one call's audit event.
pub trait AuditDescriber: Debug + Send + Sync {
    /// Whether `describe_call` reads its `encoded_response`.
    fn needs_response(&self) -> bool;

    fn describe_call(&self, encoded_response: &[u8]) -> AuditEvent;
}

#[derive(Clone, Debug)]
pub struct Call {
    pub namespace: Namespace,
    /// The id of the calling bot or agent, or `None` for the owner.
    pub caller: Option<SmolStr>,
    /// The caller's identity. The access layer looks up its incarnation for a bot token, and for
    /// any caller of an RPC whose rule has `identifies_caller`.
    pub identity: Option<Identity>,
    has_bot_token: bool,
    pub(crate) actor: Option<Arc<Actor>>,
    pub(crate) audit_describer: Option<Arc<dyn AuditDescriber>>,
    pub(crate) idempotency_key: Option<IdempotencyKey>,
    /// The size of the encoded request, which counts toward `MAX_PENDING_BYTES` while its command
    /// is pending.
    pub(crate) request_bytes: usize,
    pub(crate) is_short: bool,
    pub(crate) is_quota_exempt: bool,
}

impl Call {
    /// Creates a call by the owner of `namespace`, whose encoded request has `request_bytes` bytes.
    pub fn new(namespace: Namespace, request_bytes: usize) -> Self {
        Self {
            namespace,
            caller: None,
            identity: None,
            has_bot_token: false,
            actor: None,
            audit_describer: None,
            idempotency_key: None,
            request_bytes,
            is_short: false,
            is_quota_exempt: false,
        }
    }

    /// Creates a call for a write that the service initiates. It is exempt from the quota.
    pub fn new_internal(namespace: Namespace) -> Self {
        Self::new(namespace, 0).with_quota_exemption()
    }

    /// Sets the caller. `has_bot_token` is whether it authenticated with its own bot token.
    #[must_use]
    pub fn with_caller(
        self,
        caller: Option<SmolStr>,
        identity: Option<Identity>,
        has_bot_token: bool,
    ) -> Self {
        Self {
            caller,
            identity,
            has_bot_token,
            ..self
        }
    }

    /// Sets who makes the call, which its commands read from their `Context`.
    #[must_use]
    pub fn with_actor(mut self, actor: Actor) -> Self {
        self.actor = Some(Arc::new(actor));
        self
    }

    /// Makes each of this call's commands that changes something commit an audit event.
    #[must_use]
    pub fn with_audit_event(mut self, describer: Arc<dyn AuditDescriber>) -> Self {
        self.audit_describer = Some(describer);
        self
    }

    /// Sets `idempotency_key`. A repeated call with the same key returns the stored response.
    #[must_use]
    pub fn with_idempotency_key(self, idempotency_key: Option<IdempotencyKey>) -> Self {
        Self {
            idempotency_key,
            ..self
        }
    }

    /// Sets `is_short`, which declares that this call's commands take microseconds regardless of
    /// the namespace's size. The store then applies them on the async worker thread, which saves a
    /// thread handoff.
    #[must_use]
    pub fn with_short_commands(mut self) -> Self {
        self.is_short = true;
        self
    }

    /// Allows this call's commands to grow a namespace that exceeds its quota. Use it for calls
    /// that delete data or advance work in progress.
    #[must_use]
    pub fn with_quota_exemption(mut self) -> Self {
        self.is_quota_exempt = true;
        self
    }

    /// Returns `caller` if it authenticated with its own bot token, and `None` if a host supplied
    /// it in `copse-caller`.
    pub fn get_authenticated_bot(&self) -> Option<&str> {
        self.caller.as_deref().filter(|_| self.has_bot_token)
    }

    /// Returns a copy of this call for an additional write. `name` is appended to its idempotency
    /// key, so that each write's response is stored separately.
    pub fn with_phase(&self, name: &str) -> Self {
        Self {
            idempotency_key: self
                .idempotency_key
                .as_ref()
                .map(|key| key.with_phase(name)),
            ..self.clone()
        }
    }
}
