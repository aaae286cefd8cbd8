//! The token that identifies one delivery of one step to a host.

use std::fmt;

use copse_core::text;

use crate::{engine::Engine, ids::StepId};

/// A token is not a secret. It is valid only while it identifies the step's current delivery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    pub step: StepId,
    pub delivery: u32,
}

impl Token {
    pub fn new(step: &StepId, delivery: u32) -> Self {
        let step = step.clone();
        Self { step, delivery }
    }

    /// Parses `<run>.<delivery>.<node>`. The node is last, because only its id may contain a dot.
    pub fn parse(token: &str) -> Option<Self> {
        let (run, remainder) = token.split_once('.')?;
        let (delivery, node) = remainder.split_once('.')?;
        Some(Self {
            step: StepId {
                run: text::validate_id("token", run).ok()?.into(),
                node: text::validate_id("token", node).ok()?.into(),
            },
            delivery: delivery.parse().ok()?,
        })
    }
}

impl Engine {
    /// Whether the delivery `token` is offered or assigned to a host.
    pub fn is_attempt_in_progress(&self, token: &Token) -> bool {
        let node = self.get_node_run(&token.step.run, &token.step.node);
        node.delivery_count == token.delivery && node.state.get_host_assignment().is_some()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}.{}.{}",
            self.step.run, self.delivery, self.step.node
        )
    }
}
