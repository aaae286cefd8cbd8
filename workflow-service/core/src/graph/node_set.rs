//! A fixed-size bit set of node indexes, which is cheap to copy.

use std::{
    array,
    ops::{BitAnd, BitOrAssign},
};

use super::{MAX_NODES, NodeIndex};

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeSet([u64; MAX_NODES / WORD_BITS]);

impl NodeSet {
    /// Adds `node`, and returns whether it was absent.
    pub fn insert(&mut self, node: NodeIndex) -> bool {
        let is_new = !self.contains(node);
        self.0[node / WORD_BITS] |= 1 << (node % WORD_BITS);
        is_new
    }

    pub fn contains(&self, node: NodeIndex) -> bool {
        self.0[node / WORD_BITS] & (1 << (node % WORD_BITS)) != 0
    }

    pub fn with_node(mut self, node: NodeIndex) -> Self {
        self.insert(node);
        self
    }

    pub fn is_superset(self, other: Self) -> bool {
        self & other == other
    }

    /// Returns whether this set contains all of `other` and at least one more node.
    pub fn is_strict_superset(self, other: Self) -> bool {
        self.is_superset(other) && self != other
    }

    /// Returns whether the sets intersect and neither contains the other.
    pub fn overlaps_partially(self, other: Self) -> bool {
        ![Self::default(), self, other].contains(&(self & other))
    }

    pub fn count_nodes(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn iter(self) -> impl Iterator<Item = NodeIndex> {
        (0..MAX_NODES).filter(move |&node| self.contains(node))
    }
}

impl BitOrAssign for NodeSet {
    fn bitor_assign(&mut self, other: Self) {
        for (word, other_word) in self.0.iter_mut().zip(other.0) {
            *word |= other_word;
        }
    }
}

impl BitAnd for NodeSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(array::from_fn(|word_index| {
            self.0[word_index] & other.0[word_index]
        }))
    }
}

impl FromIterator<NodeIndex> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeIndex>>(nodes: I) -> Self {
        nodes.into_iter().fold(Self::default(), Self::with_node)
    }
}
