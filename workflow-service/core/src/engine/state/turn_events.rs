//! Stores the turn events that wait to be sent to the tree service.

use anyhow::Context;
use copse_core::state::{
    EncodedRow, Key,
    rows::{decode_row, set_or_remove_entry, store_row},
};

use super::{records::TurnEvent, step_token::Token};
use crate::engine::{Cx, Engine};

/// The first part of every key of this module.
pub(super) const TURN_EVENT: &str = "turn_event";

/// An attempt, and whether the event is its end. A turn's start therefore sorts first.
pub type TurnEventKey = (Token, bool);

impl Engine {
    pub(crate) fn iter_turn_events(&self) -> impl Iterator<Item = (&TurnEventKey, &TurnEvent)> {
        let events = self.turn_events.iter();
        events.map(|(key, event)| (key, event.as_ref()))
    }

    pub(crate) fn has_turn_events(&self) -> bool {
        !self.turn_events.is_empty()
    }

    pub(crate) fn put_turn_event(
        &mut self,
        cx: &mut Cx,
        key: &TurnEventKey,
        event: Option<TurnEvent>,
    ) {
        let row_key = Key::new(TURN_EVENT)
            .with_part(key.0.to_string())
            .with_part(key.1.to_string());
        set_or_remove_entry(&mut self.turn_events, key, store_row(cx, row_key, event));
    }

    pub(super) fn restore_turn_event(
        &mut self,
        token: &str,
        is_end: &str,
        row: Option<EncodedRow>,
    ) -> anyhow::Result<()> {
        let token = Token::parse(token).context("a turn event's key has no token")?;
        let key = (token, is_end.parse()?);
        set_or_remove_entry(&mut self.turn_events, &key, decode_row(row)?);
        Ok(())
    }
}
