//! Tracks `Bot::recent_tools`, which is stored in the bot's record because it is part of its role.
//! The record is rarely rewritten while the bot's set of tools is stable, even if the set exceeds
//! `MAX_RECENT_TOOLS`.

use std::time::Duration;

use smol_str::SmolStr;

use crate::roster::{
    state::{Activity, BotId, RosterTransaction},
    tool_names::is_common_tool,
};

const MAX_RECENT_TOOLS: usize = 16;
/// The minimum time since a tool's last use before it may be evicted from `recent_tools`.
const TOOL_EVICTION_AGE: Duration = Duration::from_hours(24);

impl RosterTransaction<'_> {
    pub(super) fn record_tool_use(&mut self, id: &BotId, activity: &mut Activity, tool: &SmolStr) {
        let (now, used_at) = (self.cx.now(), &mut activity.tools_used_at);
        let recent_tools = &self.expect_bot(id).recent_tools;
        if let Some(index) = recent_tools
            .iter()
            .position(|recent_tool| recent_tool == tool)
        {
            used_at[index] = now;
            return;
        }
        if is_common_tool(tool) {
            return;
        }
        let oldest_index = (0..used_at.len()).min_by_key(|&index| used_at[index]);
        if used_at.len() < MAX_RECENT_TOOLS {
            used_at.push(now);
            self.update_bot(id, |bot| bot.recent_tools.push(tool.clone()));
        } else if let Some(index) =
            oldest_index.filter(|&index| used_at[index] + TOOL_EVICTION_AGE <= now)
        {
            used_at[index] = now;
            self.update_bot(id, |bot| bot.recent_tools[index] = tool.clone());
        }
    }
}
