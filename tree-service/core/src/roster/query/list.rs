//! The paginated reads `ListBots` and `ListChildren`.

use copse_core::{Result, pagination::PageBuilder};
use copse_proto::v1;

use crate::roster::{
    caller::Caller,
    state::{OrderedBotSet, Roster, Serial},
};

#[derive(Clone, Copy)]
pub struct PageRequest {
    pub start: Serial,
    pub size: usize,
}

#[derive(Default)]
pub struct Page {
    pub bots: Vec<v1::Bot>,
    pub next: Option<Serial>,
}

impl Roster {
    /// Returns a page of the archived bots if `is_archived` is true, or else of all other bots.
    pub fn list_bots(&self, is_archived: bool, request: PageRequest) -> Page {
        let bot_set = if is_archived {
            &self.index().archived_bots
        } else {
            &self.index().all_bots
        };
        self.build_page(bot_set, is_archived, request)
    }

    pub fn count_archived(&self) -> usize {
        self.index().archived_bots.len()
    }

    /// Returns the parent's depth, and a page of its children.
    pub fn list_children(
        &self,
        caller: &Caller,
        parent: Option<&str>,
        request: PageRequest,
    ) -> Result<(u32, Page)> {
        let Some(parent) = self.resolve_parent(caller, parent)? else {
            return Ok((0, Page::default()));
        };
        let children = self.index().get_child_set(&parent.id);
        let mut page = children
            .map(|bot_set| self.build_page(bot_set, false, request))
            .unwrap_or_default();
        if page.next.is_none() {
            page.bots.extend(
                parent
                    .remotes
                    .iter()
                    .map(|remote| remote.to_child_view(parent)),
            );
        }
        Ok((parent.get_depth(), page))
    }

    fn build_page(&self, bot_set: &OrderedBotSet, is_archived: bool, request: PageRequest) -> Page {
        let bots = bot_set
            .iter_from(request.start)
            .map(|id| self.expect_bot(id));
        let bots = bots.filter(|bot| bot.is_archived() == is_archived);
        Page::from_items(
            bots.map(|bot| (bot.serial, || self.build_bot_view(bot))),
            request.size,
        )
    }
}

impl Page {
    /// Builds a page of at most `size` bots. Each entry of `items` is (pagination position, closure
    /// that builds the bot's API message).
    pub(crate) fn from_items(
        items: impl Iterator<Item = (u64, impl FnOnce() -> v1::Bot)>,
        size: usize,
    ) -> Self {
        let (mut page, mut next) = (PageBuilder::new(size), None);
        for (position, build_view) in items {
            if page.is_full() {
                next = Some(position);
                break;
            }
            page.push(build_view());
        }
        let bots = page.items;
        Self { bots, next }
    }
}
