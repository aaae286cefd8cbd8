//! The commands that change bots and settings. Each runs on a
//! [`RosterTransaction`](super::RosterTransaction).

mod apply_team;
mod burst;
mod classify;
mod create_child;
mod create_team;
mod move_bot;
mod register;
mod remote;
mod remove;
mod restore;
mod run_quota;
mod settings;
mod update;

#[cfg(test)]
pub use self::burst::Burst;
#[cfg(test)]
pub use self::create_team::TeamAllocation;
pub use self::{
    apply_team::TeamBot,
    classify::Classification,
    create_child::{Allocation, NewChild},
    create_team::NewTeam,
    register::{InitialPlacement, Registration},
    settings::SettingsPatch,
    update::BotPatch,
};
