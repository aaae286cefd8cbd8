//! `UpdateBot`: changes a bot's profile. A bot that is already placed does not move.

use std::collections::BTreeMap;

use copse_core::{Error, Result};
use smol_str::SmolStr;

use crate::roster::state::{BotId, Memory, Profile, RosterTransaction, TreePosition};

/// The profile fields to change. A `None` field leaves its value unchanged.
#[derive(Clone, Debug, Default)]
pub struct BotPatch {
    pub name: Option<SmolStr>,
    pub role: Option<SmolStr>,
    pub label: Option<SmolStr>,
    pub prompt: Option<SmolStr>,
    pub model: Option<SmolStr>,
    pub granted: Option<bool>,
    pub clear_connectors: bool,
    pub connectors: BTreeMap<String, bool>,
    pub clear_memory: bool,
    pub memory: Vec<SmolStr>,
}

impl BotPatch {
    pub(super) fn apply_to(&self, profile: &Profile) -> Result<Profile> {
        let mut connectors = profile.connectors.clone();
        if self.clear_connectors {
            connectors.clear();
        }
        connectors.extend(self.connectors.clone());
        let max_connectors = Profile::MAX_CONNECTORS;
        if connectors.len() > max_connectors {
            let message = format!("a bot may have at most {max_connectors}; clear the old ones");
            return Err(Error::invalid_field("connectors", message));
        }
        let mut memory = if self.clear_memory {
            Memory::default()
        } else {
            profile.memory.clone()
        };
        memory.add_entries(&self.memory)?;
        Ok(Profile {
            name: self.name.as_ref().unwrap_or(&profile.name).clone(),
            role: self.role.as_ref().unwrap_or(&profile.role).clone(),
            label: self.label.as_ref().unwrap_or(&profile.label).clone(),
            prompt: self.prompt.as_ref().unwrap_or(&profile.prompt).clone(),
            model: self.model.as_ref().unwrap_or(&profile.model).clone(),
            is_granted: self.granted.unwrap_or(profile.is_granted),
            connectors,
            memory,
        })
    }
}

impl RosterTransaction<'_> {
    pub fn update_profile(&mut self, bot: &str, patch: &BotPatch) -> Result<BotId> {
        let bot = self.find_bot(bot)?;
        let (id, profile) = (bot.id.clone(), patch.apply_to(&bot.profile)?);
        if !bot.is_archived() {
            self.check_name(&id, &profile.name)?;
        }
        let former_role =
            (bot.position == TreePosition::Waiting).then(|| self.get_role_profile(bot).clone());
        self.update_bot(&id, |bot| bot.profile = profile);
        // A waiting bot whose role has changed may now match a group, so its placement is retried.
        if former_role.is_some_and(|role| role != *self.get_role_profile(self.expect_bot(&id)))
            && self.place_bot(&id)?
        {
            self.admit_waiting_bots()?;
        }
        Ok(id)
    }
}
