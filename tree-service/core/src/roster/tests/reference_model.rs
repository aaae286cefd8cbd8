//! An independent model of the roster, built from watch events. Its checks use no derived field:
//! they follow `parent_id` links and count the bots.

use std::collections::{BTreeMap, BTreeSet};

use copse_proto::{
    v1,
    v1::{BotPlace, SendKind, SendReason, Verdict, tree_event::Change},
};

pub struct ReferenceModel {
    pub settings: v1::Settings,
    pub bots: BTreeMap<String, v1::Bot>,
    pub changed_prompt_ids: BTreeSet<String>,
}

impl ReferenceModel {
    pub fn apply_change(&mut self, change: Change) {
        match change {
            Change::Settings(settings) => self.settings = settings,
            Change::ReorgId(_) => {}
            Change::Bot(bot) => {
                assert!(bot.parent_id.is_empty() || self.bots.contains_key(&bot.parent_id));
                self.bots.insert(bot.id.clone(), bot);
            }
            Change::PromptChangedBotId(id) => {
                assert!(self.bots.contains_key(&id));
                self.changed_prompt_ids.insert(id);
            }
            Change::RemovedBotId(id) => {
                assert_eq!(self.count_children(&id), 0);
                self.bots.remove(&id).unwrap();
            }
        }
    }

    fn count_children(&self, id: &str) -> u32 {
        self.bots.values().filter(|bot| bot.parent_id == id).count() as u32
    }

    fn count_used_slots(&self, bot: &v1::Bot) -> u32 {
        self.count_children(&bot.id) + bot.remotes.len() as u32
    }

    pub fn list_self_and_ancestors<'a>(&'a self, mut bot: &'a v1::Bot) -> Vec<&'a v1::Bot> {
        let mut ancestor_chain = vec![bot];
        while !bot.parent_id.is_empty() {
            bot = self
                .bots
                .get(&bot.parent_id)
                .expect("parent_id must refer to an existing bot");
            ancestor_chain.push(bot);
            assert!(
                ancestor_chain.len() <= self.bots.len(),
                "the parent links form a cycle"
            );
        }
        ancestor_chain
    }

    pub fn check_tree_invariants(&self) {
        let limits = &self.settings;
        let list_active_bots = || self.bots.values().filter(|bot| !bot.archived);
        let names: BTreeSet<_> = list_active_bots()
            .map(|bot| bot.name.to_lowercase())
            .collect();
        assert_eq!(names.len(), list_active_bots().count());
        assert!(self.bots.values().filter(|bot| bot.main).count() <= 1);
        for bot in self.bots.values() {
            let ancestor_chain = self.list_self_and_ancestors(bot);
            let (level, topmost_ancestor) = (
                ancestor_chain.len() as u32,
                ancestor_chain[ancestor_chain.len() - 1],
            );
            assert!(level <= limits.max_depth);
            assert!(self.count_used_slots(bot) <= limits.max_children);
            let expected = match topmost_ancestor.place() {
                BotPlace::Root => (level, topmost_ancestor.id.as_str()),
                _ => (0, ""),
            };
            assert_eq!((bot.depth, bot.root_id.as_str()), expected);
            assert!(topmost_ancestor.place() != BotPlace::Standalone || level == 1);
            if limits.auto_root && bot.main {
                assert_eq!(bot.place(), BotPlace::Root);
            }
        }
    }

    /// Checks that, with `auto_root`, a bot without children waits only if a root is full.
    pub fn check_waiting_bots(&self) {
        let is_waiting_leaf = |bot: &v1::Bot| {
            bot.place() == BotPlace::Waiting && self.find_tree_root_id(&bot.id).is_none()
        };
        if self.settings.auto_root && self.bots.values().any(is_waiting_leaf) {
            let mut roots = self
                .bots
                .values()
                .filter(|bot| bot.place() == BotPlace::Root);
            let is_full = |root: &v1::Bot| {
                self.settings.max_depth == 1
                    || self.count_used_slots(root) == self.settings.max_children
            };
            assert!(roots.any(is_full));
        }
    }

    fn find_tree_root_id(&self, id: &str) -> Option<&str> {
        let topmost_ancestor = self.list_self_and_ancestors(self.bots.get(id)?).pop()?;
        (topmost_ancestor.place() == BotPlace::Root
            || self.count_children(&topmost_ancestor.id) > 0)
            .then_some(&topmost_ancestor.id)
    }

    pub fn evaluate_send_policy(
        &self,
        sender: &str,
        target: &str,
        kind: SendKind,
    ) -> (Verdict, SendReason) {
        use SendReason::*;
        use Verdict::*;
        let bot_matches =
            |id, predicate: &dyn Fn(&v1::Bot) -> bool| self.bots.get(id).is_some_and(predicate);
        let matches_sender_or_target =
            |predicate: &dyn Fn(&str) -> bool| predicate(sender) || predicate(target);
        let is_external = |id: &str| id == "owner" || id == "@far";
        let is_leased = |id: &str| id == "run:live:n";
        let is_root = |id| bot_matches(id, &|bot| bot.place() == BotPlace::Root);
        let is_granted = |id| bot_matches(id, &|bot| bot.granted);
        let (sender_root_id, target_root_id) = (
            self.find_tree_root_id(sender),
            self.find_tree_root_id(target),
        );

        let is_unknown = matches_sender_or_target(&|id| {
            !is_external(id) && !is_leased(id) && !self.bots.contains_key(id)
        });
        let is_root_or_main = is_root(sender) || bot_matches(sender, &|bot| bot.main);
        let is_not_granted = sender == "@far" && target_root_id.is_some() && !is_granted(target);
        let is_adjacent = bot_matches(sender, &|bot| bot.parent_id == target)
            || bot_matches(target, &|bot| bot.parent_id == sender);
        let is_same_tree =
            sender == target || (sender_root_id.is_some() && sender_root_id == target_root_id);
        let policy_rules = [
            (is_unknown, Deny, UnknownBot),
            (
                matches_sender_or_target(&is_leased) && is_root_or_main,
                Allow,
                RunBot,
            ),
            (matches_sender_or_target(&is_leased), Deny, RunBot),
            (is_not_granted, Deny, NotGranted),
            (
                matches_sender_or_target(&is_external),
                Abstain,
                RemoteOrOwner,
            ),
            (kind != SendKind::Message, Abstain, HostNotice),
            (is_adjacent, Allow, ParentAndChild),
            (is_same_tree, Deny, NotAdjacent),
            (
                sender_root_id.is_none() && target_root_id.is_none(),
                Abstain,
                NeitherIsMember,
            ),
            (
                is_granted(sender) && is_granted(target),
                Abstain,
                BothGranted,
            ),
            (
                sender_root_id.is_none() && is_root(target),
                Allow,
                OutsiderToRoot,
            ),
            (true, Deny, CrossesTree),
        ];
        let (_, verdict, reason) = policy_rules.into_iter().find(|row| row.0).unwrap();
        (verdict, reason)
    }
}
