//! The stored record of one bot.

use std::{collections::BTreeMap, sync::Arc};

use copse_core::{Error, Identity, Result, Timestamp};
use copse_proto::v1::ErrorReason;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    ids::{BotId, Serial},
    memory::Memory,
    schedule::Epoch,
};
use crate::roles::{Domain, GroupKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bot {
    #[serde(rename = "id")]
    pub id: BotId,
    /// Distinguishes this bot from every other bot that had or will have `id`. See [`Identity`].
    #[serde(rename = "incarnation", default, skip_serializing_if = "str::is_empty")]
    pub incarnation: SmolStr,
    #[serde(rename = "serial")]
    pub serial: Serial,
    #[serde(rename = "origin")]
    pub origin: Origin,
    #[serde(rename = "created_at")]
    pub created_at: Timestamp,
    #[serde(rename = "place")]
    pub position: TreePosition,
    #[serde(rename = "main")]
    pub is_main: bool,
    #[serde(rename = "lead")]
    pub lead: Option<LeadGroup>,
    #[serde(rename = "profile")]
    pub profile: Profile,
    #[serde(rename = "upkeep")]
    pub tidy_state: TidyState,
    /// The names of the bot's most recently used tools, which help to infer its domain.
    #[serde(rename = "recent_tools")]
    pub recent_tools: Vec<SmolStr>,
    /// The domain that the model classifier assigned, for a role that the vocabulary does not
    /// cover.
    #[serde(rename = "model_domain")]
    pub model_domain: Option<Domain>,
    #[serde(rename = "remotes", default, skip_serializing_if = "Vec::is_empty")]
    pub remotes: Vec<Remote>,
    /// Set if the last applied team lists the bot.
    #[serde(
        rename = "declaration",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub declaration: Option<Declaration>,
}

/// The optional fields that a team sets for one of its bots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    #[serde(rename = "role")]
    pub has_role: bool,
    #[serde(rename = "prompt")]
    pub has_prompt: bool,
    #[serde(rename = "model")]
    pub has_model: bool,
}

/// The fields of a bot that its host sets. Copse manages the other fields of `Bot`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    #[serde(rename = "name")]
    pub name: SmolStr,
    #[serde(rename = "role")]
    pub role: SmolStr,
    #[serde(rename = "label")]
    pub label: SmolStr,
    #[serde(rename = "prompt")]
    pub prompt: SmolStr,
    #[serde(rename = "model", default, skip_serializing_if = "str::is_empty")]
    pub model: SmolStr,
    #[serde(rename = "granted")]
    pub is_granted: bool,
    #[serde(rename = "connectors")]
    pub connectors: BTreeMap<String, bool>,
    #[serde(rename = "memory")]
    pub memory: Memory,
}

impl Profile {
    pub const MAX_NAME_CHARS: usize = 60;
    pub const MAX_ROLE_CHARS: usize = 1_000;
    pub const MAX_PROMPT_CHARS: usize = 100_000;
    pub const MAX_MODEL_CHARS: usize = 128;
    pub const MAX_CONNECTORS: usize = 1_000;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    #[serde(rename = "Registered")]
    Registered,
    #[serde(rename = "Created")]
    Created,
    #[serde(rename = "AutoRoot")]
    AutoRoot,
    /// Created to coordinate a group.
    #[serde(rename = "Lead")]
    Lead,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TreePosition {
    #[serde(rename = "Root")]
    Root(RootKind),
    /// Outside the tree, together with its descendants, until a parent has capacity.
    #[serde(rename = "Waiting")]
    Waiting,
    /// Outside the tree at the host's request. Never has children.
    #[serde(rename = "Standalone")]
    Standalone,
    /// Outside the tree until it is restored. Never has children, and another bot may use its name.
    #[serde(rename = "Archived")]
    Archived(Arc<ArchiveRecord>),
    /// A descendant of a root or of a waiting bot. All fields except `parent` are derived when the
    /// bot is placed, so that a policy check never traverses the ancestors.
    #[serde(rename = "Child")]
    Child {
        #[serde(rename = "parent")]
        parent: BotId,
        #[serde(rename = "top")]
        top: BotId,
        #[serde(rename = "top_is_root")]
        top_is_root: bool,
        #[serde(rename = "level")]
        level: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RootKind {
    /// The team's root, which a new Main replaces. There is at most one.
    #[serde(rename = "Team")]
    Team,
    /// A root that a host requested. Copse never replaces it.
    #[serde(rename = "Separate")]
    Separate,
}

impl Bot {
    pub fn get_identity(&self) -> Identity {
        Identity::new(self.id.as_str(), &self.incarnation)
    }

    pub fn get_name(&self) -> &str {
        &self.profile.name
    }

    #[inline]
    pub(crate) fn get_parent(&self) -> Option<&BotId> {
        match &self.position {
            TreePosition::Child { parent, .. } => Some(parent),
            _ => None,
        }
    }

    /// Returns the topmost bot of this bot's tree or waiting branch. A bot without a parent returns
    /// its own id.
    #[inline]
    pub fn get_topmost_ancestor(&self) -> &BotId {
        match &self.position {
            TreePosition::Child { top, .. } => top,
            _ => &self.id,
        }
    }

    /// Returns the root of the bot's tree, or `None` if the bot is not in a tree.
    pub(crate) fn get_root(&self) -> Option<&BotId> {
        match &self.position {
            TreePosition::Root(_) => Some(&self.id),
            TreePosition::Child {
                top, top_is_root, ..
            } => top_is_root.then_some(top),
            TreePosition::Waiting | TreePosition::Standalone | TreePosition::Archived(_) => None,
        }
    }

    #[inline]
    pub(crate) fn is_root(&self) -> bool {
        matches!(self.position, TreePosition::Root(_))
    }

    /// Returns the bot's level, which is 1 for a bot without a parent.
    pub(crate) fn get_level(&self) -> u32 {
        match self.position {
            TreePosition::Child { level, .. } => level,
            _ => 1,
        }
    }

    /// Returns the bot's level if it is in a tree, and 0 otherwise.
    pub(crate) fn get_depth(&self) -> u32 {
        self.get_root().map_or(0, |_| self.get_level())
    }

    pub(super) fn get_child_position(&self) -> TreePosition {
        TreePosition::Child {
            parent: self.id.clone(),
            top: self.get_topmost_ancestor().clone(),
            top_is_root: self.get_root().is_some(),
            level: self.get_level() + 1,
        }
    }

    pub(crate) fn get_archive_record(&self) -> Option<&ArchiveRecord> {
        match &self.position {
            TreePosition::Archived(archive_record) => Some(archive_record),
            _ => None,
        }
    }

    pub fn is_archived(&self) -> bool {
        self.get_archive_record().is_some()
    }

    /// Fails if the bot is archived. Commands that move a bot call this, because only a restore may
    /// move an archived bot.
    pub(crate) fn check_not_archived(&self) -> Result<&Self> {
        if self.is_archived() {
            let message = format!("{:?} is archived; restore it first", self.get_name());
            return Err(Error::new(ErrorReason::BotArchived, message));
        }
        Ok(self)
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.declaration.is_some()
    }

    pub(crate) fn is_cluster_lead(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.is_cluster)
    }

    pub(crate) fn is_lead_of(&self, key: &GroupKey) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.key == *key)
    }

    /// Returns whether the bot counts as in use even without an open turn.
    pub(crate) fn is_always_in_use(&self) -> bool {
        self.is_root() || self.is_main || self.profile.is_granted || !self.remotes.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArchiveRecord {
    #[serde(rename = "at")]
    pub archived_at: Timestamp,
    #[serde(rename = "reason")]
    pub reason: ArchiveReason,
    /// The bot's parent when it was archived. The parent may have been removed since.
    #[serde(rename = "parent")]
    pub parent: Option<BotId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArchiveReason {
    #[serde(rename = "Idle")]
    Idle,
    #[serde(rename = "Merged")]
    Merged {
        #[serde(rename = "into")]
        into: BotId,
    },
    /// Another bot has this bot's name, ignoring an `archived` prefix, or all the members of this
    /// generated lead moved elsewhere.
    #[serde(rename = "Replaced")]
    Replaced,
    /// The bot is a lead that was created by a reorganization that has been undone.
    #[serde(rename = "Undone")]
    Undone,
}

/// The group that a bot coordinates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeadGroup {
    #[serde(rename = "key")]
    pub key: GroupKey,
    /// The group's display name: "FlyBot" in "FlyBot Lead".
    #[serde(rename = "label")]
    pub label: SmolStr,
    /// Whether the group is a cluster: placement adds members by their similarity to the others, and
    /// `key` only describes them.
    #[serde(
        rename = "is_cluster",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_cluster: bool,
}

impl From<GroupKey> for LeadGroup {
    fn from(key: GroupKey) -> Self {
        let label = key.get_label().into();
        Self {
            key,
            label,
            is_cluster: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// Includes the leading `@`.
    #[serde(rename = "handle")]
    pub handle: SmolStr,
    #[serde(rename = "name")]
    pub name: SmolStr,
    #[serde(rename = "role")]
    pub role: SmolStr,
}

/// The per-bot state of the tidy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TidyState {
    #[serde(rename = "idle_since")]
    pub idle_since: Option<Timestamp>,
    #[serde(rename = "pinned_until")]
    pub pinned_until: Option<Timestamp>,
    #[serde(rename = "merged_from")]
    pub merged_from: Vec<BotRef>,
    /// The latest activity time of the bots that were merged into this bot. It counts as this bot's
    /// activity.
    #[serde(rename = "inherited_activity")]
    pub inherited_activity_at: Option<Timestamp>,
    /// The epoch of the last change to the bot or its branch. See [`ChangeIndex`](super::ChangeIndex).
    #[serde(rename = "epoch", default)]
    pub epoch: Epoch,
    /// True if a merge with a duplicate was deferred because either bot was busy or within
    /// `merge_grace_days`.
    #[serde(
        rename = "is_merge_deferred",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_merge_deferred: bool,
}

/// A bot's id and its name at the time of recording, since a journal entry may outlive the bot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BotRef {
    #[serde(rename = "id")]
    pub id: BotId,
    #[serde(rename = "name")]
    pub name: SmolStr,
}

impl From<&Bot> for BotRef {
    fn from(bot: &Bot) -> Self {
        Self {
            id: bot.id.clone(),
            name: bot.profile.name.clone(),
        }
    }
}
