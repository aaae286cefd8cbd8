//! `RegisterBot`: a host creates or updates the record of one of its bots.

use copse_core::{Error, Result};

use super::update::BotPatch;
use crate::roster::state::{
    ArchiveReason, Bot, BotId, Origin, ParentlessPosition, Profile, RootKind, RosterTransaction,
};

#[derive(Clone, Debug, Default)]
pub struct Registration {
    pub id: Option<BotId>,
    pub patch: BotPatch,
    pub main: bool,
    pub placement: InitialPlacement,
}

/// The initial position of a new bot. It is ignored for a bot that is already registered.
#[derive(Clone, Copy, Debug, Default)]
pub enum InitialPlacement {
    #[default]
    InTeam,
    Standalone,
    SeparateRoot,
}

impl RosterTransaction<'_> {
    pub fn register_bot(&mut self, registration: &Registration) -> Result<BotId> {
        let id = match &registration.id {
            Some(id) if self.bots().contains_key(id) => {
                self.update_profile(id.as_str(), &registration.patch)?
            }
            _ => self.register_new_bot(registration)?,
        };
        if registration.main {
            self.set_main(id.as_str())?;
        }
        Ok(id)
    }

    fn register_new_bot(&mut self, registration: &Registration) -> Result<BotId> {
        if registration.patch.name.is_none() {
            return Err(Error::invalid_field("name", "is required for a new bot"));
        }
        let profile = registration.patch.apply_to(&Profile::default())?;
        // A host cannot predict the names of generated leads, so a name conflict with a generated
        // lead is not an error.
        let existing_bot = self.find_by_name(&profile.name);
        if let Some(lead) = existing_bot
            .filter(|bot| bot.origin == Origin::Lead && !bot.is_declared())
            .cloned()
        {
            let is_in_use =
                lead.is_root() || lead.is_main || lead.profile.is_granted || self.is_busy(&lead);
            if !is_in_use && matches!(registration.placement, InitialPlacement::InTeam) {
                return self.replace_lead(&lead, registration.id.clone(), profile);
            }
            let unique_name = self.generate_unique_name(lead.get_name());
            self.update_bot(&lead.id, |bot| bot.profile.name = unique_name);
        }
        let id = self.create_bot(registration.id.clone(), profile, Origin::Registered)?;
        match registration.placement {
            InitialPlacement::Standalone => {}
            InitialPlacement::SeparateRoot => {
                self.detach_bot(&id, ParentlessPosition::Root(RootKind::Separate));
                self.admit_waiting_bots()?;
            }
            // The bot is about to become the root, so placing it now would create an unnecessary
            // root.
            InitialPlacement::InTeam if registration.main && self.settings().auto_root => {}
            InitialPlacement::InTeam => {
                self.detach_bot(&id, ParentlessPosition::Waiting);
                // Placing the bot may have freed child slots, or formed a group that waiting bots
                // can join.
                if self.place_bot(&id)? {
                    self.admit_waiting_bots()?;
                }
            }
        }
        Ok(id)
    }

    /// Replaces the generated `lead` with a bot created from `profile`, which inherits its
    /// position, group, members and remote links.
    fn replace_lead(&mut self, lead: &Bot, id: Option<BotId>, profile: Profile) -> Result<BotId> {
        let members: Vec<BotId> = self.index().list_children(&lead.id).cloned().collect();
        for member in &members {
            self.detach_bot(member, ParentlessPosition::Waiting);
        }
        self.archive_bot(&lead.id, ArchiveReason::Replaced);
        let id = self.create_bot(id, profile, Origin::Registered)?;
        self.update_bot(&lead.id, |bot| bot.remotes = Default::default());
        self.update_bot(&id, |bot| {
            (bot.lead, bot.remotes) = (lead.lead.clone(), lead.remotes.clone())
        });
        self.detach_bot(&id, ParentlessPosition::Waiting);
        let lead_move = lead.get_parent().map(|parent| (&id, parent));
        for (bot, parent) in lead_move
            .into_iter()
            .chain(members.iter().map(|member| (member, &id)))
        {
            self.move_under_parent(bot, parent)
                .expect("the replacement branch has the same width and depth as the original");
        }
        Ok(id)
    }
}
