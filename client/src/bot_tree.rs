//! Indexes a list of bots by parent, so that the CLI and the console can render it as trees.

use std::collections::{HashMap, HashSet};

use copse_proto::v1::Bot;

/// The roots of a list of bots, and the children of each bot by parent id.
pub struct BotForest<'a> {
    pub roots: Vec<&'a Bot>,
    children: HashMap<&'a str, Vec<&'a Bot>>,
}

impl<'a> BotForest<'a> {
    /// Indexes `bots`. If `root` is `Some`, it is the only root. Otherwise the roots are, in order,
    /// the Main, the roots of the other trees, and the bots outside any tree.
    pub fn new(bots: &'a [Bot], root: Option<&'a Bot>) -> Self {
        let ids: HashSet<_> = bots.iter().map(|bot| &bot.id).collect();
        let (mut roots, mut children) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for bot in bots {
            // `root` is never indexed as a child, so pages read before and after a move cannot form
            // a cycle.
            if root.map_or(!ids.contains(&bot.parent_id), |root| root.id == bot.id) {
                roots.push(bot);
            } else {
                children.entry(&*bot.parent_id).or_default().push(bot);
            }
        }
        // An archived `root` is absent from `bots`.
        roots.extend(root.filter(|root| !ids.contains(&root.id)));
        roots.sort_by_key(|bot| (bot.place, !bot.main));
        Self { roots, children }
    }

    pub fn get_children(&self, bot: &Bot) -> &[&'a Bot] {
        self.children.get(&*bot.id).map_or(&[], Vec::as_slice)
    }

    pub fn count_descendants(&self, bot: &Bot) -> usize {
        let children = self.get_children(bot).iter();
        children
            .map(|child| 1 + self.count_descendants(child))
            .sum()
    }

    /// Returns how many complete levels fit in `max_lines`, at least 2, or `usize::MAX` if all fit.
    pub fn count_fitting_levels(&self, max_lines: usize) -> usize {
        let (mut level_bots, mut level_count, mut line_count) =
            (self.roots.clone(), 0, self.roots.len());
        while line_count <= max_lines && !level_bots.is_empty() {
            level_count += 1;
            level_bots = level_bots
                .iter()
                .flat_map(|bot| self.get_children(bot))
                .copied()
                .collect();
            line_count += level_bots.len();
        }
        if level_bots.is_empty() {
            usize::MAX
        } else {
            level_count.max(2)
        }
    }
}
