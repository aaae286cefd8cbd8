//! Reports each turn to the tree service as its bot's activity. The events are stored with the
//! attempt, and the tree service ignores a repeated `turn_id`, so each counts once.

use copse_core::usage::Usage;
use copse_proto::v1::{self, activity::Kind};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            records::{NodeState, TurnEvent},
            step_token::Token,
            turn_events::TurnEventKey,
        },
    },
    ids::StepId,
};

const MAX_EVENTS_PER_BATCH: usize = 1024;

impl Engine {
    /// Records the start of the accepted attempt of `step` or, with `usage`, its end. Does nothing
    /// unless a tree bot executes the attempt.
    pub(crate) fn record_turn_event(&mut self, cx: &mut Cx, step: &StepId, usage: Option<Usage>) {
        let Some(assignee) = self.get_assignee(step) else {
            return;
        };
        if let NodeState::Dispatched(_) = self.get_node_state(step) {
            let bot_id = assignee.identity.get_id().into();
            let token = Token::new(step, self.get_delivery_count(step));
            let event = TurnEvent { bot_id, usage };
            self.put_turn_event(cx, &(token, usage.is_some()), Some(event));
        }
    }

    pub(crate) fn list_pending_activity(&self) -> Vec<(TurnEventKey, v1::Activity)> {
        let events = self.iter_turn_events().take(MAX_EVENTS_PER_BATCH);
        events
            .map(|(key, event)| (key.clone(), build_activity(&key.0, event)))
            .collect()
    }
}

fn build_activity(Token { step, delivery }: &Token, event: &TurnEvent) -> v1::Activity {
    // A whole node id could exceed the length of a `turn_id`.
    let turn_id = format!("{}.{:.48}.{delivery}", step.run, step.node.as_str());
    let kind = match event.usage {
        None => Kind::TurnStart(v1::TurnStart { turn_id }),
        Some(usage) => Kind::TurnEnd(v1::TurnEnd {
            turn_id,
            usage: Some(usage.into()),
        }),
    };
    v1::Activity {
        bot_id: event.bot_id.clone(),
        kind: Some(kind),
    }
}
