//! `RoleText`: the text fields that describe a bot's role.

use smol_str::SmolStr;

use super::domain::Domain;

/// The input from which a `RoleProfile` is built.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RoleText<'a> {
    pub name: &'a str,
    pub label: &'a str,
    pub role: &'a str,
    pub prompt: &'a str,
    pub tools: &'a [SmolStr],
    /// The domain from the model classifier, used only if no domain is derived from the text
    /// fields.
    pub model_domain: Option<Domain>,
}
