//! `GetUsage`. Totals are computed on read, so a turn writes one row and a move writes none.

use std::ops::Add;

use copse_core::Result;
use copse_proto::v1::{BotUsage, GetUsageResponse, UsageTotal};

use crate::roster::{
    caller::Caller,
    query::PageRequest,
    state::{Bot, BotId, Roster, TurnUsage},
};

impl From<TurnUsage> for UsageTotal {
    fn from(
        TurnUsage {
            turn_count: turns,
            usage,
        }: TurnUsage,
    ) -> Self {
        Self {
            turns,
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_micros: usage.cost_micros,
            cached_input_tokens: usage.cached_input_tokens,
        }
    }
}

impl Roster {
    /// Builds the `GetUsage` response, except for its `revision`.
    pub fn get_usage(
        &self,
        caller: &Caller,
        bot: Option<&str>,
        page: PageRequest,
    ) -> Result<GetUsageResponse> {
        let Some(bot) = self.resolve_parent(caller, bot)? else {
            return Ok(GetUsageResponse::default());
        };
        let (mut response, mut total_usage) =
            (GetUsageResponse::default(), self.get_bot_usage(&bot.id));
        for child in self.iter_children(&bot.id) {
            let subtree_usage = self.sum_subtree_usage(&child.id);
            total_usage = total_usage + subtree_usage;
            if child.serial < page.start || !response.next_page_token.is_empty() {
                continue;
            }
            if response.children.len() < page.size {
                response
                    .children
                    .push(self.build_usage_view(child, subtree_usage))
            } else {
                response.next_page_token = child.serial.to_string()
            }
        }
        response.bot = Some(self.build_usage_view(bot, total_usage));
        Ok(response)
    }

    fn build_usage_view(&self, bot: &Bot, subtree_usage: TurnUsage) -> BotUsage {
        BotUsage {
            bot_id: bot.id.to_string(),
            name: bot.get_name().into(),
            own: Some(self.get_bot_usage(&bot.id).into()),
            subtree: Some(subtree_usage.into()),
        }
    }

    fn get_bot_usage(&self, id: &BotId) -> TurnUsage {
        self.activities()
            .get(id)
            .map_or_else(TurnUsage::default, |activity| activity.usage)
    }

    fn sum_subtree_usage(&self, id: &BotId) -> TurnUsage {
        let child_usages = self
            .index()
            .list_children(id)
            .map(|id| self.sum_subtree_usage(id));
        child_usages.fold(self.get_bot_usage(id), TurnUsage::add)
    }
}
