//! `Actor`, which identifies who made a call.

use smol_str::{SmolStr, format_smolstr};

/// The verified identity of a call. Only `bot` can come from the request, and only if the token may
/// act as any bot. Every field is empty for a call without a token or a `copse-caller`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Actor {
    /// The holder of the token.
    pub holder: SmolStr,
    /// The groups of the holder, if it is an outside identity.
    pub groups: Vec<SmolStr>,
    pub token_kind: SmolStr,
    /// The id of the bot as which the call is made.
    pub bot: SmolStr,
}

impl Actor {
    /// Returns the name that records and views show, which is empty without a holder and a bot.
    pub fn format_name(&self) -> SmolStr {
        match (self.holder.as_str(), self.bot.as_str()) {
            (_, "") => self.holder.clone(),
            ("", bot) => format_smolstr!("bot {bot}"),
            (holder, bot) => format_smolstr!("{holder} (bot {bot})"),
        }
    }
}
