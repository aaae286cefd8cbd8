//! `FindBots`: searches the caller's branch for bots whose role matches a query.

use copse_core::Result;
use copse_proto::v1;

use super::list::{Page, PageRequest};
use crate::{
    roles::Query,
    roster::{
        caller::Caller,
        state::{Bot, BotId, Roster},
    },
};

/// The approximate number of search entries that a sequential scan reads in the time of one lookup.
const SCANNED_ENTRIES_PER_LOOKUP: usize = 8;

#[derive(Default)]
pub struct SearchResult {
    /// `page.start` and `page.next` are indexes into the ranked matches.
    pub page: Page,
    pub match_count: usize,
}

impl Roster {
    pub fn find_bots(
        &self,
        caller: &Caller,
        parent: Option<&str>,
        query: &str,
        request: PageRequest,
    ) -> Result<SearchResult> {
        let Some(parent) = self.resolve_parent(caller, parent)? else {
            return Ok(SearchResult::default());
        };
        let query = Query::new(query, self.roles().rarity());
        let search_matches = self
            .roles()
            .search(&query, self.collect_small_branch(parent));
        let mut matches: Vec<_> = search_matches
            .filter(|(_, _, id, entry)| {
                self.is_descendant_at(id, &entry.topmost_ancestor_id, entry.level, parent)
            })
            .map(|(relevance, serial, id, entry)| ((relevance, entry.level, serial), id))
            .collect();
        let match_count = matches.len();
        // One extra match is collected to detect whether there is a next page.
        let required_count = (request.start as usize).saturating_add(request.size + 1);
        if required_count < match_count {
            matches.select_nth_unstable_by_key(required_count, |(rank, _)| *rank);
            matches.truncate(required_count);
        }
        matches.sort_unstable_by_key(|(rank, _)| *rank);
        let ranked_matches = (0..).zip(matches).skip(request.start as usize);
        let views = ranked_matches
            .map(|(index, (_, id))| (index, move || self.build_view_for_caller(caller, id)));
        let page = Page::from_items(views, request.size);
        Ok(SearchResult { page, match_count })
    }

    /// Returns the descendants of `branch_root`, if it has a parent and looking them up is cheaper
    /// than a full scan.
    fn collect_small_branch(&self, branch_root: &Bot) -> Option<Vec<&Bot>> {
        branch_root.get_parent()?;
        let mut branch: Vec<_> = self.iter_children(&branch_root.id).collect();
        let mut visited_count = 0;
        while let Some(&bot) = branch.get(visited_count) {
            if branch.len() * SCANNED_ENTRIES_PER_LOOKUP > self.bots().len() {
                return None;
            }
            branch.extend(self.iter_children(&bot.id));
            visited_count += 1;
        }
        Some(branch)
    }

    /// Builds the API message of the bot `id`, with `via` set to the child of `caller` whose branch
    /// contains it.
    pub fn build_view_for_caller(&self, caller: &Caller, id: &BotId) -> v1::Bot {
        let bot = self.expect_bot(id);
        let viewer = match caller {
            Caller::Bot(id) => id,
            Caller::Owner => bot.get_topmost_ancestor(),
        };
        let via_child = self
            .iter_self_and_ancestors(bot)
            .find(|ancestor| ancestor.get_parent() == Some(viewer));
        v1::Bot {
            via: via_child
                .map(|child| child.get_name().into())
                .unwrap_or_default(),
            via_id: via_child
                .map(|child| child.id.to_string())
                .unwrap_or_default(),
            child_count: self.index().count_children(id) as u32,
            ..self.build_bot_view(bot)
        }
    }

    pub(crate) fn is_descendant(&self, bot: &Bot, ancestor: &Bot) -> bool {
        self.is_descendant_at(
            &bot.id,
            bot.get_topmost_ancestor(),
            bot.get_level(),
            ancestor,
        )
    }

    fn is_descendant_at(
        &self,
        id: &BotId,
        topmost_ancestor_id: &BotId,
        level: u32,
        ancestor: &Bot,
    ) -> bool {
        level > ancestor.get_level()
            && topmost_ancestor_id == ancestor.get_topmost_ancestor()
            && (ancestor.get_parent().is_none()
                || self.is_in_branch(self.expect_bot(id), &ancestor.id))
    }
}
