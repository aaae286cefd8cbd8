//! The name of a token's holder.
//!
//! | Form | Holder |
//! |---|---|
//! | `NAME` | Of a token that was signed from a key. It has no `:` and no `/` |
//! | `ISSUER:SUBJECT` | An outside identity. `ISSUER` has no `:`, and `SUBJECT` no `/` |
//! | `HOLDER/NAME` | Of a token that a token of `HOLDER` issued |
//!
//! So holders of different forms or issuers are never equal.

use std::fmt;

use copse_core::{Error, Namespace, Result};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

pub const MAX_HOLDER_BYTES: usize = 512;

/// The subject of an owner, host, approver or viewer token. Tokens with the same kind and holder
/// share their idempotency keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder(SmolStr);

impl Holder {
    /// Parses `name` as a holder, or generates a random one if `name` is empty.
    pub fn parse_or_generate(name: &str) -> Result<Self> {
        if name.is_empty() {
            let random_chars = std::iter::repeat_with(fastrand::alphanumeric);
            return Ok(Self(random_chars.take(11).collect()));
        }
        let holder_result = Namespace::parse(name).map(|_| Self(name.into()));
        holder_result.map_err(|mut error| {
            Error::invalid_field("holder", error.violations.remove(0).description)
        })
    }

    /// Returns the holder of `subject` at the outside issuer `issuer_name`, or `None` if `subject`
    /// is empty, too long or has a control character.
    pub fn from_outside_subject(issuer_name: &str, subject: &str) -> Option<Self> {
        let escaped_subject = subject.replace('%', "%25").replace('/', "%2F");
        let name = format_smolstr!("{issuer_name}:{escaped_subject}");
        let is_valid = !subject.is_empty()
            && name.len() <= MAX_HOLDER_BYTES
            && !subject.contains(char::is_control);
        is_valid.then_some(Self(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns `{issuer}/{self}`, so that `issuer` cannot impersonate another holder.
    pub(super) fn with_issuer_prefix(&self, issuer: &Self) -> Result<Self> {
        let path = format_smolstr!("{issuer}/{self}");
        if path.len() > MAX_HOLDER_BYTES {
            let description = format!("with its issuers' names is over {MAX_HOLDER_BYTES} bytes");
            return Err(Error::invalid_field("holder", description));
        }
        Ok(Self(path))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outside_holder_equals_no_other_holder() {
        let create_outside = |subject| Holder::from_outside_subject("sso", subject).unwrap();
        let issued_holder = Holder::parse_or_generate("b")
            .unwrap()
            .with_issuer_prefix(&create_outside("a"))
            .unwrap();
        assert_eq!(issued_holder.as_str(), "sso:a/b");
        assert_eq!(create_outside("a/b").as_str(), "sso:a%2Fb");
        assert_eq!(create_outside("a%2Fb").as_str(), "sso:a%252Fb");
        assert!(Holder::parse_or_generate("sso:a").is_err());
        for subject in ["", "a\nb", &"a".repeat(MAX_HOLDER_BYTES)] {
            assert_eq!(Holder::from_outside_subject("sso", subject), None);
        }
    }
}
