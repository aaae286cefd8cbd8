//! The groups that a bot can belong to.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use copse_core::case_fold::fold_case;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    domain::{Area, Domain},
    features::{FeatureKey, build_stem_key, build_subdomain_key},
    tokenizer,
    tokenizer::{Term, Word, hash_subject},
};

/// Identifies a group of bots. Keys sort from the most specific kind to the broadest, and
/// alphabetically within a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GroupKey {
    /// A word of the bot's name that is not in the vocabulary, such as "FlyBot".
    #[serde(rename = "Project")]
    Project(Topic),
    #[serde(rename = "Domain")]
    Domain(Domain),
    /// A subdomain of the bot's domain, or a word of its name or role.
    #[serde(rename = "Word")]
    Word(Topic),
    #[serde(rename = "Area")]
    Area(Area),
}

impl GroupKey {
    /// Returns a word group whose topic is the entire `label`.
    pub fn from_label(label: &str) -> Self {
        Self::Word(Topic::from_name(label))
    }

    /// Returns whether `name` equals the group's label, ignoring generic and lead words.
    pub fn matches_name(&self, name: &str) -> bool {
        hash_subject(&tokenizer::tokenize_name(name)) == self.get_subject()
    }

    /// Returns the hash of the group's label without generic and lead words.
    pub fn get_subject(&self) -> Term {
        hash_subject(&tokenizer::tokenize_name(self.get_label()))
    }

    /// Returns the group's display name, such as "FlyBot", "Life" or "Work".
    pub fn get_label(&self) -> &str {
        match self {
            Self::Project(topic) | Self::Word(topic) => &topic.label,
            Self::Domain(domain) => domain.get_label(),
            Self::Area(area) => area.get_label(),
        }
    }

    /// Returns whether the key is specific enough to group bots when no limit forces grouping.
    pub fn is_specific(&self) -> bool {
        matches!(self, Self::Project(_) | Self::Domain(_))
    }

    /// Returns whether this group's lead, when nested in `ancestor`, accepts bots from outside
    /// `ancestor`. True only for a `Project`, and for a `Domain` nested in an `Area`.
    pub fn is_shared_outside(&self, ancestor: &Self) -> bool {
        matches!(
            (self, ancestor),
            (Self::Project(_), _) | (Self::Domain(_), Self::Area(_))
        )
    }

    /// Returns whether the key is a subdomain, which is a stronger signal than a shared word.
    pub fn is_subdomain(&self) -> bool {
        matches!(self, Self::Word(topic) if topic.is_subdomain())
    }

    /// Returns the rank of the key's kind, from 0 for a project to 3 for an area.
    pub fn get_breadth(&self) -> u8 {
        match self {
            Self::Project(_) => 0,
            Self::Domain(_) => 1,
            Self::Word(_) => 2,
            Self::Area(_) => 3,
        }
    }
}

/// Formats the key as, for example, `project:flybot` or `domain:life`.
impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = ["project", "domain", "word", "area"][usize::from(self.get_breadth())];
        write!(f, "{kind}:{}", self.get_label().to_lowercase())
    }
}

/// A word that identifies a group. Topics compare by stem, so spellings and inflections are equal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    #[serde(rename = "stem")]
    stem: SmolStr,
    #[serde(rename = "label")]
    label: SmolStr,
}

impl Topic {
    fn is_subdomain(&self) -> bool {
        self.stem.starts_with(char::is_uppercase)
    }

    pub(super) fn get_feature_key(&self) -> FeatureKey {
        if self.is_subdomain() {
            build_subdomain_key(&self.stem)
        } else {
            build_stem_key(tokenizer::hash_term(&self.stem))
        }
    }

    pub(super) fn count_capitals(&self) -> usize {
        self.label.chars().filter(|c| c.is_uppercase()).count()
    }

    pub(super) fn from_word(word: &Word) -> Self {
        let mut letters = word.text.chars();
        let label = if word.text.contains(char::is_uppercase) {
            word.text.clone()
        } else {
            let first_letter = letters.next().into_iter().flat_map(char::to_uppercase);
            first_letter.chain(letters).collect()
        };
        let stem = word.stem.clone();
        Self { stem, label }
    }

    /// Creates a topic from the subdomain `label`. Its stem stays capitalized, so it never equals a
    /// word's stem.
    pub(super) fn from_subdomain(label: &str) -> Self {
        let (stem, label) = (label.into(), label.into());
        Self { stem, label }
    }

    /// Creates a single topic from the entire team `name`.
    pub(super) fn from_name(name: &str) -> Self {
        let (stem, label) = (fold_case(name).to_lowercase().into(), name.into());
        Self { stem, label }
    }
}

impl PartialEq for Topic {
    fn eq(&self, other: &Self) -> bool {
        self.stem == other.stem
    }
}

impl Eq for Topic {}

impl PartialOrd for Topic {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Topic {
    fn cmp(&self, other: &Self) -> Ordering {
        self.stem.cmp(&other.stem)
    }
}

impl Hash for Topic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stem.hash(state);
    }
}
