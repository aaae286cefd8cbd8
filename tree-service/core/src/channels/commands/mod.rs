//! The commands of the channel protocol. Each checks permissions first, and appends its events to
//! the channel's log.

mod budget;
mod concepts;
mod events;
mod finish;
mod liveness;
mod members;
mod reclaim;
mod spawn;

use copse_core::{Error, Result};

#[cfg(test)]
pub use self::budget::MAX_EVENTS;

/// The maximum length of a result, a note or a post, in characters.
const MAX_TEXT_CHARS: usize = 100_000;

/// Returns `text` untrimmed. Fails if it is blank or longer than `max_chars`.
fn require_text<'a>(field: &str, text: &'a str, max_chars: usize) -> Result<&'a str> {
    if text.trim().is_empty() {
        return Err(Error::invalid_field(field, "must not be empty"));
    }
    copse_core::text::check_length(field, text, max_chars)
}
