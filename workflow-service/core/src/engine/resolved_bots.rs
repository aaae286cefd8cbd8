//! The tree service's records of the bots that a command refers to. The service fetches them before
//! the command, because the engine performs no I/O.

use std::collections::BTreeMap;

use copse_core::{Identity, text::quote_text};
use copse_proto::v1::ResolvedBot;

/// The results of `ResolveBots`, by the id or name that was looked up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResolvedBots(pub BTreeMap<String, ResolvedBot>);

impl ResolvedBots {
    /// Returns the bot with the id or name `reference`, and its identity.
    pub fn find_bot(&self, reference: &str) -> Option<(Identity, &ResolvedBot)> {
        let bot = self.0.get(reference)?;
        Some((bot.identity.as_ref()?.into(), bot))
    }

    /// Like [`Self::find_bot`], but returns a message, with the closest name, if there is no bot.
    pub fn get_bot(&self, reference: &str) -> Result<(Identity, &ResolvedBot), String> {
        self.find_bot(reference).ok_or_else(|| {
            let suggestion = self.0.get(reference).map(|bot| &bot.suggestion);
            let hint = match suggestion.filter(|name| !name.is_empty()) {
                Some(name) => format!(" (did you mean {}?)", quote_text(name)),
                None => String::new(),
            };
            format!(
                "no registered bot has the id or name {}{hint}",
                quote_text(reference)
            )
        })
    }

    /// Returns `None` if the bot `identity` was removed, even if another bot has its id.
    pub fn get_by_identity(&self, identity: &Identity) -> Option<&ResolvedBot> {
        let (resolved_identity, bot) = self.find_bot(identity.get_id())?;
        (resolved_identity == *identity).then_some(bot)
    }
}
