//! The prompt block that describes a bot's position in the tree and its rules.
//!
//! A block is a pure function of [`PromptInputs`]. It is byte-identical while they are unchanged, so
//! comparing them detects a changed block without rendering it.

mod changes;
mod escape;
mod reorg_notice;
mod template;

use super::state::{Bot, Roster};

/// The maximum number of children listed in a prompt block. It bounds the block's size and
/// comparison cost on a wide level.
const MAX_LISTED_CHILDREN: usize = 50;

#[derive(PartialEq)]
struct PromptInputs<'a> {
    name: &'a str,
    role: &'a str,
    /// The names of the bot's ancestors, root first, followed by the bot's name.
    path: Vec<&'a str>,
    /// The parent's name and id. The parent's role is deliberately omitted.
    parent: Option<(&'a str, &'a str)>,
    is_root: bool,
    /// The label of the group that the bot leads.
    led_group: Option<&'a str>,
    /// The names of the bots that were merged into this bot.
    merged_names: Vec<&'a str>,
    children: Vec<ChildEntry<'a>>,
    unlisted_child_count: usize,
    create_capability: CreateCapability,
    reorg_notice: Option<reorg_notice::ReorgNotice<'a>>,
}

#[derive(PartialEq)]
struct ChildEntry<'a> {
    id: &'a str,
    name: &'a str,
    role: &'a str,
    is_remote: bool,
}

/// Whether a bot can create children.
#[derive(Clone, Copy, PartialEq)]
enum CreateCapability {
    /// The bot's branch is waiting outside the tree.
    OutsideTree,
    AtMaxDepth,
    /// The bot has no children yet.
    FirstChild,
    UpTo {
        max_children: u32,
    },
}

impl Roster {
    /// Renders the prompt block of `bot`. Returns an empty string if it is not a member.
    pub fn render_prompt(&self, bot: &Bot) -> String {
        self.collect_prompt_inputs(bot)
            .map_or_else(String::new, |inputs| inputs.to_string())
    }

    fn collect_prompt_inputs<'a>(&'a self, bot: &'a Bot) -> Option<PromptInputs<'a>> {
        self.find_tree_root_id(bot)?;
        let mut path: Vec<_> = self
            .iter_self_and_ancestors(bot)
            .map(Bot::get_name)
            .collect();
        path.reverse();
        let children: Vec<_> = self
            .list_child_entries(bot)
            .take(MAX_LISTED_CHILDREN)
            .collect();
        Some(PromptInputs {
            name: bot.get_name(),
            role: &bot.profile.role,
            path,
            parent: bot
                .get_parent()
                .map(|id| (self.expect_bot(id).get_name(), id.as_str())),
            is_root: bot.is_root(),
            led_group: bot.lead.as_ref().map(|lead| lead.label.as_str()),
            merged_names: bot
                .tidy_state
                .merged_from
                .iter()
                .map(|merged_bot| merged_bot.name.as_str())
                .collect(),
            unlisted_child_count: self.count_used_slots(bot) - children.len(),
            children,
            create_capability: self.get_create_capability(bot),
            reorg_notice: self
                .is_notice_recipient(bot)
                .then(|| self.build_reorg_notice())
                .flatten(),
        })
    }

    fn list_child_entries<'a>(&'a self, bot: &'a Bot) -> impl Iterator<Item = ChildEntry<'a>> {
        let local_entries = self.index().list_children(&bot.id).map(|id| {
            let child = self.expect_bot(id);
            ChildEntry {
                id: id.as_str(),
                name: child.get_name(),
                role: &child.profile.role,
                is_remote: false,
            }
        });
        local_entries.chain(bot.remotes.iter().map(|remote| ChildEntry {
            id: &remote.handle,
            name: &remote.name,
            role: &remote.role,
            is_remote: true,
        }))
    }

    fn get_create_capability(&self, bot: &Bot) -> CreateCapability {
        if bot.get_root().is_none() {
            CreateCapability::OutsideTree
        } else if bot.get_level() >= self.settings().max_depth {
            CreateCapability::AtMaxDepth
        } else if self.count_used_slots(bot) == 0 && !bot.is_root() {
            CreateCapability::FirstChild
        } else {
            let max_children = self.settings().max_children;
            CreateCapability::UpTo { max_children }
        }
    }
}
