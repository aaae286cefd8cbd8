//! Limits on a channel tree: the budgets in its specs, and fixed limits that no spec can change.

use std::fmt::Display;

use copse_core::{Error, Result, budget::Budget, usage::Usage};
use copse_proto::{v1, v1::ErrorReason};

use crate::channels::{Cx, ids::ChannelId, state::Channels, telemetry::CHANNEL_USAGE};

const MAX_CONCEPTS: u32 = 256;
const MAX_MEMBERS: u32 = 512;
pub const MAX_EVENTS: u64 = 1_000_000;
/// `MAX_OPEN_CONCEPTS_IN_TREE` and `MAX_AGENTS_IN_TREE` bound the size of the commit that abandons
/// an entire tree.
const MAX_OPEN_CONCEPTS_IN_TREE: u32 = 20_000;
const MAX_AGENTS_IN_TREE: u32 = 20_000;

impl Channels {
    /// Charges one new child of `parent` to the budgets of `parent` and its ancestors.
    pub(super) fn charge_spawn(&mut self, cx: &mut Cx, parent: &ChannelId) -> Result<()> {
        if let Some(limit_message) = self.describe_exhausted_budget(parent) {
            return Err(create_exhausted_error(
                limit_message,
                "retrying will not help, so do this work yourself and finish the concept",
            ));
        }
        self.update_state(cx, parent, |state| state.child_count += 1);
        for channel in self
            .iter_self_and_ancestors(parent)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.update_state(cx, &channel, |state| state.channel_count += 1);
        }
        Ok(())
    }

    fn describe_exhausted_budget(&self, parent: &ChannelId) -> Option<String> {
        let describe_limit = |channel: &ChannelId, field: &str, max_amount: u64| {
            format!("channel {channel} has reached its {field} of {max_amount}")
        };
        let check_count = |channel, field, used_count: u32, max_count: u32| {
            (used_count >= max_count).then(|| describe_limit(channel, field, max_count.into()))
        };
        let check_subtree = |channel| {
            let (budgets, state) = (
                self.metadata()[channel].spec.budgets,
                &self.states()[channel],
            );
            let usage_budget = Budget {
                max_tokens: budgets.max_tokens,
                max_cost_micros: budgets.max_cost_micros,
            };
            check_count(
                channel,
                "max_channels",
                state.channel_count,
                budgets.max_channels,
            )
            .or_else(|| {
                let limit = usage_budget.find_reached_limit(state.subtree_usage)?;
                Some(describe_limit(channel, limit.field, limit.max_amount))
            })
        };
        let (metadata, child_count) = (&self.metadata()[parent], self.states()[parent].child_count);
        let budgets = metadata.spec.budgets;
        check_count(parent, "max_depth", metadata.depth, budgets.max_depth)
            .or_else(|| check_count(parent, "max_children", child_count, budgets.max_children))
            .or_else(|| self.iter_self_and_ancestors(parent).find_map(check_subtree))
    }

    /// Records `usage` even if it exceeds a budget, because it has already been incurred.
    pub(super) fn charge_usage(
        &mut self,
        cx: &mut Cx,
        channel: &ChannelId,
        usage: Option<v1::Usage>,
    ) {
        let Some(usage) = usage.map(Usage::from) else {
            return;
        };
        CHANNEL_USAGE.add_usage(cx, usage);
        self.update_state(cx, channel, |state| state.usage += usage);
        for channel in self
            .iter_self_and_ancestors(channel)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.update_state(cx, &channel, |state| state.subtree_usage += usage);
        }
    }

    pub(super) fn check_concept_capacity(&self, channel: &ChannelId) -> Result<()> {
        if self.states()[channel].concept_count >= MAX_CONCEPTS {
            let limit_message =
                format!("channel {channel} has its limit of {MAX_CONCEPTS} concepts");
            return Err(create_exhausted_error(
                limit_message,
                "do this work as part of one of them",
            ));
        }
        if self
            .index()
            .get_tree_size(&channel.get_tree_id())
            .open_concept_count
            >= MAX_OPEN_CONCEPTS_IN_TREE
        {
            let limit_message =
                format!("this tree has its limit of {MAX_OPEN_CONCEPTS_IN_TREE} open concepts");
            return Err(create_exhausted_error(
                limit_message,
                "finish some of them first",
            ));
        }
        Ok(())
    }

    pub(super) fn check_member_capacity(&self, channel: &ChannelId) -> Result<()> {
        if self.states()[channel].member_count >= MAX_MEMBERS {
            let limit_message = format!("channel {channel} has its limit of {MAX_MEMBERS} members");
            return Err(create_exhausted_error(limit_message, "name one of them"));
        }
        Ok(())
    }

    /// Checks the event count against `MAX_EVENTS`. Only writes that a caller could repeat
    /// indefinitely call this, so concepts can still be finished when the log is full.
    pub(super) fn check_event_capacity(&self, channel: &ChannelId) -> Result<()> {
        if self.states()[channel].event_count >= MAX_EVENTS {
            let limit_message = format!("channel {channel} has its limit of {MAX_EVENTS} events");
            return Err(create_exhausted_error(
                limit_message,
                "send heartbeats, and finish or expand its concepts",
            ));
        }
        Ok(())
    }

    pub(super) fn check_agent_capacity(&self, tree: &ChannelId) -> Result<()> {
        if self.index().get_tree_size(tree).agent_count >= MAX_AGENTS_IN_TREE {
            let limit_message = format!("this tree has its limit of {MAX_AGENTS_IN_TREE} agents");
            return Err(create_exhausted_error(limit_message, "name one of them"));
        }
        Ok(())
    }
}

fn create_exhausted_error(limit_message: impl Display, hint: &str) -> Error {
    Error::new(
        ErrorReason::BudgetExhausted,
        format!("{limit_message}; {hint}"),
    )
}
