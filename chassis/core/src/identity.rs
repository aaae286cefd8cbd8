//! `Identity`, which distinguishes a bot from a later bot with the same id.

use std::fmt;

use copse_proto::v1::BotIdentity;
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

/// Separates the id from the incarnation. It is a control character, so no valid id contains it and
/// identities sort by id.
const SEPARATOR: char = '\u{1f}';

/// A bot's id, and the incarnation that the tree service assigned at its creation. Every row that
/// grants a bot a permission stores an `Identity`, because a host may register the same id again.
///
/// An identity with an empty incarnation is stored as the plain id. It belongs to a bot that
/// release 0.1.0 created, or to an unregistered caller, and matches no bot created by a later
/// release.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Identity(SmolStr);

impl Identity {
    pub fn new(id: &str, incarnation: &str) -> Self {
        if incarnation.is_empty() {
            return Self(id.into());
        }
        Self(format_smolstr!("{id}{SEPARATOR}{incarnation}"))
    }

    pub fn get_id(&self) -> &str {
        self.0.split_once(SEPARATOR).map_or(&self.0, |(id, _)| id)
    }

    pub fn get_incarnation(&self) -> &str {
        let parts = self.0.split_once(SEPARATOR);
        parts.map_or("", |(_, incarnation)| incarnation)
    }

    /// The stored form, for row keys. `From<&str>` is its inverse.
    pub fn as_key(&self) -> &str {
        &self.0
    }
}

/// Displays only the id.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_id())
    }
}

impl From<&str> for Identity {
    fn from(key: &str) -> Self {
        Self(key.into())
    }
}

impl From<&Self> for Identity {
    fn from(identity: &Self) -> Self {
        identity.clone()
    }
}

impl From<&BotIdentity> for Identity {
    fn from(message: &BotIdentity) -> Self {
        Self::new(&message.id, &message.incarnation)
    }
}

impl From<&Identity> for BotIdentity {
    fn from(identity: &Identity) -> Self {
        Self {
            id: identity.get_id().into(),
            incarnation: identity.get_incarnation().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_plain_id_matches_only_the_empty_incarnation() {
        let stored_identity: Identity =
            rmp_serde::from_slice(&rmp_serde::to_vec("dev").unwrap()).unwrap();
        assert_eq!(stored_identity, Identity::new("dev", ""));
        assert_ne!(stored_identity, Identity::new("dev", "a"));
    }

    #[test]
    fn a_key_preserves_both_parts_and_is_not_a_valid_id() {
        let identity = Identity::from(Identity::new("dev 1", "a").as_key());
        assert_eq!(
            (identity.get_id(), identity.get_incarnation()),
            ("dev 1", "a")
        );
        assert_eq!(identity.to_string(), "dev 1");
        assert!(crate::text::validate_id("id", identity.as_key()).is_err());
    }
}
