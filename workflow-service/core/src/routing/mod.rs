//! Routes a board's card to a workflow or a local bot.

mod card;
mod hints;
#[cfg(test)]
mod tests;
mod triggers;

pub use card::{build_task, check_card, clear_route, get_claimant, is_open};
pub use hints::RoutingHints;
pub use triggers::TriggerIndex;

/// Returns whether `bot` names a remote bot. A card is never routed to a remote bot, even a
/// registered one.
pub fn is_remote(bot: &str) -> bool {
    bot.starts_with('@')
}
