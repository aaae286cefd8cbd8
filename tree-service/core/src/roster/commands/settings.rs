//! `UpdateSettings`: applies a patch to the namespace's settings, unless the roster exceeds the new
//! limits.

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use smol_str::SmolStr;

use crate::roster::state::{Roster, RosterTransaction, Settings};

/// The settings to change. A `None` field leaves its setting unchanged.
#[derive(Clone, Debug, Default)]
pub struct SettingsPatch {
    pub max_depth: Option<u32>,
    pub max_children: Option<u32>,
    pub max_bots: Option<u32>,
    pub auto_root: Option<bool>,
    pub root_name: Option<SmolStr>,
    pub bypass_social: Option<bool>,
    pub burst_grouping: Option<bool>,
    pub daily_tidy: Option<bool>,
    pub idle_days: Option<u32>,
    pub archive_idle_days: Option<u32>,
    pub merge_grace_days: Option<u32>,
    pub pin_days: Option<u32>,
    pub model_classify: Option<bool>,
    pub run_bot_denied_tools: Option<Vec<SmolStr>>,
}

impl Roster {
    fn check_tree_within_limits(&self, limits: &Settings) -> Result<()> {
        for bot in self
            .index()
            .all_bots
            .iter_ids()
            .map(|id| self.expect_bot(id))
        {
            let (level, child_count) = (bot.get_level(), self.count_used_slots(bot));
            let violation = if level > limits.max_depth {
                format!("is {level} deep, past a max_depth of {}", limits.max_depth)
            } else if child_count > limits.max_children as usize {
                let max_children = limits.max_children;
                format!("has {child_count} children, past a max_children of {max_children}")
            } else {
                continue;
            };
            return Err(Error::new(
                ErrorReason::LimitAlreadyExceeded,
                format!(
                    "{} {violation}; move or remove bots first",
                    self.format_path(bot)
                ),
            ));
        }
        Ok(())
    }
}

impl RosterTransaction<'_> {
    pub fn set_audit_retention(&mut self, audit_retention_days: u32) {
        self.write_settings(Settings {
            audit_retention_days,
            ..Settings::clone(self.settings())
        });
    }

    pub fn update_settings(&mut self, patch: &SettingsPatch) -> Result<()> {
        let old_settings = self.settings();
        let new_settings = Settings {
            max_depth: patch.max_depth.unwrap_or(old_settings.max_depth),
            max_children: patch.max_children.unwrap_or(old_settings.max_children),
            max_bots: patch.max_bots.unwrap_or(old_settings.max_bots),
            auto_root: patch.auto_root.unwrap_or(old_settings.auto_root),
            root_name: patch
                .root_name
                .as_ref()
                .unwrap_or(&old_settings.root_name)
                .clone(),
            bypass_social: patch.bypass_social.unwrap_or(old_settings.bypass_social),
            burst_grouping: patch.burst_grouping.unwrap_or(old_settings.burst_grouping),
            daily_tidy: patch.daily_tidy.unwrap_or(old_settings.daily_tidy),
            idle_days: patch.idle_days.unwrap_or(old_settings.idle_days),
            archive_idle_days: patch
                .archive_idle_days
                .unwrap_or(old_settings.archive_idle_days),
            merge_grace_days: patch
                .merge_grace_days
                .unwrap_or(old_settings.merge_grace_days),
            pin_days: patch.pin_days.unwrap_or(old_settings.pin_days),
            model_classify: patch.model_classify.unwrap_or(old_settings.model_classify),
            run_bot_denied_tools: patch
                .run_bot_denied_tools
                .as_ref()
                .unwrap_or(&old_settings.run_bot_denied_tools)
                .clone(),
            audit_retention_days: old_settings.audit_retention_days,
        };
        if self.bots().len() > new_settings.max_bots as usize {
            let message = format!(
                "the namespace has {} bots, past a max_bots of {}; remove bots first",
                self.bots().len(),
                new_settings.max_bots
            );
            return Err(Error::new(ErrorReason::LimitAlreadyExceeded, message));
        }
        // The check scans every bot, so it runs only if a limit has decreased.
        if new_settings.max_depth < old_settings.max_depth
            || new_settings.max_children < old_settings.max_children
        {
            self.check_tree_within_limits(&new_settings)?;
        }
        if (new_settings.max_depth, new_settings.max_children)
            != (old_settings.max_depth, old_settings.max_children)
        {
            self.mark_all_changed();
        }
        self.write_settings(new_settings);
        self.promote_main_to_root()?;
        self.admit_waiting_bots()
    }
}
