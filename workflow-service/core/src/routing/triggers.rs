//! An index of a namespace's triggers, and the search for the best one in a card's text.
//!
//! The index is a sorted map, so a save updates only its own triggers, and a search costs about one
//! look-up for each position in the text, however many triggers there are.

use std::{cmp::Reverse, collections::HashMap, iter, ops::Bound};

use copse_core::{SmolStr, case_fold::fold_case};
use imbl::OrdMap;

use super::hints::RoutingHints;
use crate::{ids::WorkflowId, word_boundary::is_word_character};

/// Maps each case-folded trigger to the ids of the workflows that have it, in ascending order.
type TriggerMap = OrdMap<SmolStr, Vec<WorkflowId>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TriggerIndex {
    /// The ASCII triggers, which must match whole words.
    whole_words: TriggerMap,
    /// The non-ASCII triggers, which match at any position.
    substrings: TriggerMap,
}

impl TriggerIndex {
    /// Adds `trigger` of `workflow` to the index if `is_present`, and otherwise removes it.
    pub fn set_trigger(&mut self, trigger: &str, workflow: &WorkflowId, is_present: bool) {
        let trigger = SmolStr::from(fold_case(trigger));
        let map = if trigger.is_ascii() {
            &mut self.whole_words
        } else {
            &mut self.substrings
        };
        let mut ids = map.remove(&trigger).unwrap_or_default();
        match (ids.binary_search(workflow), is_present) {
            (Err(index), true) => ids.insert(index, workflow.clone()),
            (Ok(index), false) => _ = ids.remove(index),
            _ => {}
        }
        if !ids.is_empty() && !trigger.is_empty() {
            map.insert(trigger, ids);
        }
    }

    /// Returns the workflow of the longest trigger in the card's text. Ties go to the lowest id.
    pub fn find_best_match(&self, hints: &RoutingHints) -> Option<&WorkflowId> {
        let text = hints.text.as_str();
        let mut whole_words = PrefixSearch::new(&self.whole_words);
        let mut substrings = PrefixSearch::new(&self.substrings);
        let mut best_match = None;
        let mut is_in_word = false;
        for (start, character) in text.char_indices() {
            let rest = &text[start..];
            let continues_word = is_in_word && is_word_character(character);
            // An underscore joins two words, but at a word boundary it is only Markdown emphasis.
            if character != '_' {
                is_in_word = is_word_character(character);
            }
            let whole_word = if continues_word {
                None
            } else {
                whole_words.find_whole_word(rest)
            };
            for (trigger, ids) in whole_word.into_iter().chain(substrings.find_longest(rest)) {
                best_match = best_match.max(Some((trigger.chars().count(), Reverse(&ids[0]))));
            }
        }
        best_match.map(|(_, Reverse(id))| id)
    }
}

type Entry<'a> = (&'a SmolStr, &'a Vec<WorkflowId>);

/// Finds the triggers that are prefixes of a text.
struct PrefixSearch<'a> {
    triggers: &'a TriggerMap,
    /// The longest trigger that is a prefix of each key. Nested triggers would otherwise cost one
    /// look-up for each level of nesting at each position.
    cache: HashMap<&'a str, Option<Entry<'a>>>,
}

impl<'a> PrefixSearch<'a> {
    fn new(triggers: &'a TriggerMap) -> Self {
        Self {
            triggers,
            cache: HashMap::new(),
        }
    }

    /// Returns the longest trigger that is a prefix of `text`.
    fn find_longest(&mut self, text: &str) -> Option<Entry<'a>> {
        let key_range = (Bound::Unbounded, Bound::Included(text));
        let (nearest_trigger, ids) = self.triggers.range::<_, str>(key_range).next_back()?;
        let pairs = iter::zip(nearest_trigger.bytes(), text.bytes());
        let common_length = pairs.take_while(|(left, right)| left == right).count();
        if common_length == nearest_trigger.len() {
            return Some((nearest_trigger, ids));
        }
        // Any trigger that is a prefix of `text` sorts before `nearest_trigger`, so it is also a
        // prefix of `nearest_trigger`.
        self.find_longest_cached(
            &nearest_trigger[..nearest_trigger.floor_char_boundary(common_length)],
        )
    }

    fn find_longest_cached(&mut self, prefix: &'a str) -> Option<Entry<'a>> {
        if prefix.is_empty() {
            return None;
        }
        if let Some(&entry) = self.cache.get(prefix) {
            return entry;
        }
        let entry = self.find_longest(prefix);
        self.cache.insert(prefix, entry);
        entry
    }

    /// Returns the longest ASCII trigger that is a prefix of `text` and does not end inside a word.
    fn find_whole_word(&mut self, text: &str) -> Option<Entry<'a>> {
        let mut entry = self.find_longest(text);
        while let Some((trigger, _)) = entry
            && trigger.ends_with(is_word_character)
            && text[trigger.len()..]
                .trim_start_matches('_')
                .starts_with(is_word_character)
        {
            entry = self.find_longest_cached(&trigger[..trigger.len() - 1]);
        }
        entry
    }
}
