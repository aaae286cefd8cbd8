//! `CreateChild`: a member requests a bot for a role in its own branch. An existing bot with that
//! role is reused; a new bot is placed under the lead of its group.

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use smol_str::SmolStr;

use crate::{
    roles::{GroupKey, RoleProfile, RoleText},
    roster::{
        caller::Caller,
        state::{Bot, BotId, Origin, Profile, Roster, RosterTransaction},
    },
};

#[derive(Clone, Debug, Default)]
pub struct NewChild {
    pub id: Option<BotId>,
    pub name: SmolStr,
    pub role: SmolStr,
    pub parent: Option<SmolStr>,
}

/// The bot that was created or reused for a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub id: BotId,
    pub is_reused: bool,
}

/// The part of the tree in which a request may create or reuse bots.
#[derive(Clone)]
pub struct CallerScope {
    /// The calling bot or, for the owner, the root of the tree that contains `parent`.
    pub branch_root: BotId,
    /// The parent that the request specifies. Defaults to `branch_root`.
    pub parent: BotId,
}

impl NewChild {
    pub(super) fn build_role_profile(&self) -> RoleProfile {
        RoleProfile::from_text(RoleText {
            name: &self.name,
            role: &self.role,
            ..RoleText::default()
        })
    }
}

impl RosterTransaction<'_> {
    pub fn create_child(&mut self, caller: &Caller, child: &NewChild) -> Result<Allocation> {
        let scope = self.resolve_scope(caller, child.parent.as_deref())?;
        if let Some(id) = self.find_reusable_bot(child, &scope.branch_root) {
            self.cx
                .log_debug(|| format!("reused bot {id} in the branch of {}", scope.branch_root));
            return Ok(Allocation {
                id,
                is_reused: true,
            });
        }
        let id = self.create_unplaced_bot(child)?;
        let parent = self.choose_parent(child, &id, &scope);
        self.place_or_discard_bot(&id, &parent)?;
        self.cx
            .log_debug(|| format!("created bot {id} in the branch of {parent}"));
        Ok(Allocation {
            id,
            is_reused: false,
        })
    }

    pub(super) fn resolve_scope(
        &mut self,
        caller: &Caller,
        parent: Option<&str>,
    ) -> Result<CallerScope> {
        // The root is created first, so that a namespace's first request can specify it as the
        // parent.
        self.ensure_auto_root()?;
        let parent = self
            .resolve_parent(caller, parent)?
            .ok_or_else(build_no_root_error)?;
        let root = parent
            .get_root()
            .ok_or_else(|| build_not_a_member_error(parent))?;
        let branch_root = self
            .resolve_calling_bot(caller)?
            .map_or(root, |actor| &actor.id);
        Ok(CallerScope {
            branch_root: branch_root.clone(),
            parent: parent.id.clone(),
        })
    }

    /// Creates a parentless bot from `child`. It inherits no grant or connector, because only the
    /// owner may set them.
    pub(crate) fn create_unplaced_bot(&mut self, child: &NewChild) -> Result<BotId> {
        let profile = Profile {
            name: child.name.clone(),
            role: child.role.clone(),
            ..Profile::default()
        };
        self.create_bot(child.id.clone(), profile, Origin::Created)
    }

    /// Moves the new bot `id` under `parent`. Deletes it on failure, so that the rest of its batch
    /// can commit.
    pub(super) fn place_or_discard_bot(&mut self, id: &BotId, parent: &BotId) -> Result<()> {
        let result = self.move_into_tree(id, parent);
        result.inspect_err(|_| drop(self.delete_bot(id)))
    }
}

impl Roster {
    /// Returns a descendant of `branch_root` with the same role as `child`. Prefers a name match,
    /// then the lowest depth.
    pub(super) fn find_reusable_bot(&self, child: &NewChild, branch_root: &BotId) -> Option<BotId> {
        let branch_root = self.expect_bot(branch_root);
        let same_name_id = self.index().find_by_name(&child.name);
        // If a bot with `child.id` exists, only that bot may be reused.
        let requested_id = child.id.as_ref().filter(|id| self.bots().contains_key(*id));
        let candidates = self.find_by_role(&child.build_role_profile()).into_iter();
        let best_match = candidates
            .filter(|bot| {
                self.is_descendant(bot, branch_root) && requested_id.is_none_or(|id| *id == bot.id)
            })
            .min_by_key(|bot| (Some(&bot.id) != same_name_id, bot.get_level()));
        best_match.map(|bot| bot.id.clone())
    }

    pub(super) fn choose_parent(&self, child: &NewChild, id: &BotId, scope: &CallerScope) -> BotId {
        let (role, branch_root) = (
            self.get_role_profile(self.expect_bot(id)),
            self.expect_bot(&scope.branch_root),
        );
        let keys = role.keys().iter().filter(|_| child.parent.is_none());
        let lead = keys
            .filter(|key| !can_lead_group(role, key))
            .find_map(|key| {
                let leads = self.list_joinable_leads(key, role, branch_root);
                let leads_with_capacity = leads.filter(|lead| self.has_capacity(lead));
                leads_with_capacity.min_by_key(|lead| lead.get_level())
            });
        lead.map_or(&scope.parent, |lead| &lead.id).clone()
    }

    /// Returns the leads of `key` in the branch of `branch_root` that a bot with `role` may join.
    pub(super) fn list_joinable_leads<'a>(
        &'a self,
        key: &'a GroupKey,
        role: &'a RoleProfile,
        branch_root: &'a Bot,
    ) -> impl Iterator<Item = &'a Bot> {
        let leads = self.list_leads(key);
        leads.filter(|lead| {
            lead.id == branch_root.id || self.is_reachable(lead, key, role.keys(), &branch_root.id)
        })
    }
}

/// Returns whether `role` could lead the group `key`. For example, "FlyBot" and "FlyBot Manager"
/// are peers of a FlyBot Lead, not its members.
fn can_lead_group(role: &RoleProfile, key: &GroupKey) -> bool {
    role.is_named_for(key) && (key.is_specific() || role.has_lead_name())
}

pub(crate) fn build_no_root_error() -> Error {
    Error::new(
        ErrorReason::NoRoot,
        "there is no root and auto_root is off; register a bot as the Main or as a root",
    )
}

fn build_not_a_member_error(parent: &Bot) -> Error {
    let name = parent.get_name();
    let message = format!("{name:?} is not in a tree; choose a parent that is");
    Error::new(ErrorReason::NotAMember, message)
}
