//! A persistent map of ordered maps. Empty groups are removed.

use std::{borrow::Borrow, ops::RangeBounds};

use imbl::OrdMap;

#[derive(Clone, Debug, PartialEq)]
pub struct OrdMultiMap<G: Ord, K: Ord, V = ()>(OrdMap<G, OrdMap<K, V>>);

impl<G: Ord, K: Ord, V> Default for OrdMultiMap<G, K, V> {
    fn default() -> Self {
        Self(OrdMap::new())
    }
}

impl<G: Ord + Clone, K: Ord + Clone, V: Clone> OrdMultiMap<G, K, V> {
    /// Inserts or removes one entry, and returns its previous value.
    pub fn set(&mut self, group: &G, key: K, value: Option<V>) -> Option<V> {
        match (self.0.get_mut(group), value) {
            (Some(entries), Some(value)) => entries.insert(key, value),
            (Some(entries), None) => {
                let old_value = entries.remove(&key);
                if entries.is_empty() {
                    self.0.remove(group);
                }
                old_value
            }
            (None, Some(value)) => {
                self.0.insert(group.clone(), OrdMap::unit(key, value));
                None
            }
            (None, None) => None,
        }
    }

    pub fn get(&self, group: &G, key: &K) -> Option<&V> {
        self.0.get(group)?.get(key)
    }

    pub fn count(&self, group: &G) -> usize {
        self.0.get(group).map_or(0, OrdMap::len)
    }

    pub fn first<Q: Ord + ?Sized>(&self, group: &Q) -> Option<&K>
    where
        G: Borrow<Q>,
    {
        self.0.get(group)?.get_min().map(|(key, _)| key)
    }

    pub fn last(&self, group: &G) -> Option<&K> {
        self.0.get(group)?.get_max().map(|(key, _)| key)
    }

    /// Returns each group, in ascending order, with its entries.
    pub fn iter_groups(&self) -> impl Iterator<Item = (&G, &OrdMap<K, V>)> {
        self.0.iter()
    }

    /// Returns each group from `first_group` on, in ascending order, with its entries.
    pub fn iter_groups_from(&self, first_group: G) -> impl Iterator<Item = (&G, &OrdMap<K, V>)> {
        self.0.range(first_group..)
    }

    pub fn entries(&self, group: &G) -> impl Iterator<Item = (&K, &V)> {
        self.0.get(group).into_iter().flatten()
    }

    /// Returns the group's keys within `range`, in ascending order.
    pub fn iter_ascending(
        &self,
        group: &G,
        range: impl RangeBounds<K>,
    ) -> impl Iterator<Item = &K> {
        let entries = self.0.get(group).map(|entries| entries.range(range));
        entries.into_iter().flatten().map(|(key, _)| key)
    }

    /// Returns the group's keys within `range`, in descending order.
    pub fn iter_descending(
        &self,
        group: &G,
        range: impl RangeBounds<K>,
    ) -> impl Iterator<Item = &K> {
        let entries = self.0.get(group).map(|entries| entries.range(range).rev());
        entries.into_iter().flatten().map(|(key, _)| key)
    }

    /// Returns a copy of the group's keys, so that the caller can modify the group while iterating.
    pub fn clone_keys(&self, group: &G) -> Vec<K> {
        self.entries(group).map(|(key, _)| key.clone()).collect()
    }
}

impl<G: Ord + Clone, K: Ord + Clone> OrdMultiMap<G, K> {
    pub fn toggle(&mut self, group: &G, key: K, is_present: bool) {
        self.set(group, key, is_present.then_some(()));
    }
}
