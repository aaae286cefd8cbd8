//! The namespace: the unit of tenancy and of ordering.

use smol_str::SmolStr;

use crate::{Error, Result, id_type};

/// The metadata key that specifies a call's namespace.
pub const NAMESPACE_HEADER: &str = "copse-namespace";
const MAX_NAMESPACE_CHARS: usize = 63;

id_type! {
    /// The name of one tenant's isolated data. Commits are ordered within a namespace.
    Namespace
}

impl Default for Namespace {
    fn default() -> Self {
        Self(SmolStr::new_inline("default"))
    }
}

impl Namespace {
    pub fn parse(name: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=MAX_NAMESPACE_CHARS).contains(&name.len()) || !name.bytes().all(is_allowed) {
            let description =
                format!("must be 1 to {MAX_NAMESPACE_CHARS} letters, digits, '-', '_' or '.'");
            return Err(Error::invalid_field(NAMESPACE_HEADER, description));
        }
        Ok(Self::new(name))
    }
}
