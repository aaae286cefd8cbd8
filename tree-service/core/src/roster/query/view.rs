//! Converts bots and settings to the API messages of responses and events.

use std::iter;

use copse_proto::{
    v1,
    v1::{BotOrigin, BotPlace, TreeEvent, tree_event::Change},
};

use crate::roster::state::{
    ArchiveReason, ArchiveRecord, Bot, BotId, Origin, Remote, Roster, Settings, TreePosition,
};

impl Remote {
    /// Returns the entry of this link in a `ListChildren` response.
    pub(super) fn to_child_view(&self, parent: &Bot) -> v1::Bot {
        v1::Bot {
            id: self.handle.to_string(),
            name: self.name.to_string(),
            role: self.role.to_string(),
            parent_id: parent.id.to_string(),
            place: BotPlace::Remote.into(),
            ..v1::Bot::default()
        }
    }
}

impl Roster {
    pub fn build_bot_view(&self, bot: &Bot) -> v1::Bot {
        let place = match bot.position {
            TreePosition::Root(_) => BotPlace::Root,
            TreePosition::Archived(_) => BotPlace::Archived,
            TreePosition::Standalone => BotPlace::Standalone,
            TreePosition::Child { .. } if bot.get_root().is_some() => BotPlace::Child,
            TreePosition::Child { .. } | TreePosition::Waiting => BotPlace::Waiting,
        };
        let origin = match bot.origin {
            Origin::Registered => BotOrigin::Registered,
            Origin::Created => BotOrigin::Created,
            Origin::AutoRoot => BotOrigin::AutoRoot,
            Origin::Lead => BotOrigin::Lead,
        };
        v1::Bot {
            id: bot.id.to_string(),
            name: bot.get_name().into(),
            role: bot.profile.role.as_str().into(),
            label: bot.profile.label.as_str().into(),
            prompt: bot.profile.prompt.as_str().into(),
            model: bot.profile.model.as_str().into(),
            declared: bot.is_declared(),
            parent_id: bot.get_parent().map(BotId::to_string).unwrap_or_default(),
            depth: bot.get_depth(),
            path: self.get_path(bot),
            place: place.into(),
            root_id: bot.get_root().map(BotId::to_string).unwrap_or_default(),
            main: bot.is_main,
            granted: bot.profile.is_granted,
            connectors: bot.profile.connectors.clone(),
            archived: bot.is_archived(),
            archival: bot
                .get_archive_record()
                .map(|archive_record| self.build_archival_view(archive_record)),
            idle: bot.tidy_state.idle_since.is_some(),
            idle_since: bot.tidy_state.idle_since.map(Into::into),
            pinned_until: bot.tidy_state.pinned_until.map(Into::into),
            merged_from: bot
                .tidy_state
                .merged_from
                .iter()
                .map(|merged_bot| merged_bot.id.to_string())
                .collect(),
            memory: bot.profile.memory.to_proto(),
            origin: origin.into(),
            lead: bot.lead.as_ref().map(|lead| v1::Lead {
                key: lead.key.to_string(),
                label: lead.label.as_str().into(),
            }),
            created_at: Some(bot.created_at.into()),
            remotes: bot.remotes.iter().map(Into::into).collect(),
            ..v1::Bot::default()
        }
    }

    /// Returns the roster as events: the settings, then the bots, each one after its parent.
    pub fn build_snapshot_events(&self) -> impl Iterator<Item = TreeEvent> + Send + use<> {
        let mut bots: Vec<_> = self.bots().values().cloned().collect();
        bots.sort_unstable_by_key(|bot| (bot.get_level(), bot.serial));
        let roster = self.clone();
        iter::once(self.build_settings_event()).chain(
            bots.into_iter()
                .map(move |bot| roster.build_bot_event(&bot)),
        )
    }

    pub(crate) fn build_bot_event(&self, bot: &Bot) -> TreeEvent {
        let change = Some(Change::Bot(self.build_bot_view(bot)));
        TreeEvent { change }
    }

    pub(crate) fn build_settings_event(&self) -> TreeEvent {
        let change = Some(Change::Settings(self.settings().into()));
        TreeEvent { change }
    }

    fn build_archival_view(&self, archive_record: &ArchiveRecord) -> v1::Archival {
        let (reason, merge_target_id) = match &archive_record.reason {
            ArchiveReason::Idle => (v1::ArchiveReason::Idle, None),
            ArchiveReason::Merged {
                into: merge_target_id,
            } => (v1::ArchiveReason::Merged, Some(merge_target_id)),
            ArchiveReason::Replaced => (v1::ArchiveReason::Replaced, None),
            ArchiveReason::Undone => (v1::ArchiveReason::Undone, None),
        };
        let merge_target = merge_target_id.and_then(|id| self.bots().get(id));
        v1::Archival {
            archived_at: Some(archive_record.archived_at.into()),
            reason: reason.into(),
            former_parent_id: archive_record
                .parent
                .as_ref()
                .map(BotId::to_string)
                .unwrap_or_default(),
            merged_into_id: merge_target_id.map(BotId::to_string).unwrap_or_default(),
            merged_into_name: merge_target
                .map(|bot| bot.get_name().into())
                .unwrap_or_default(),
        }
    }
}

impl From<&Settings> for v1::Settings {
    fn from(settings: &Settings) -> Self {
        Self {
            max_depth: settings.max_depth,
            max_children: settings.max_children,
            max_bots: settings.max_bots,
            auto_root: settings.auto_root,
            root_name: settings.root_name.as_str().into(),
            bypass_social: settings.bypass_social,
            burst_grouping: settings.burst_grouping,
            daily_tidy: settings.daily_tidy,
            idle_days: settings.idle_days,
            archive_idle_days: settings.archive_idle_days,
            merge_grace_days: settings.merge_grace_days,
            pin_days: settings.pin_days,
            model_classify: settings.model_classify,
            run_bot_denied_tools: Some(v1::ToolNames {
                names: settings
                    .run_bot_denied_tools
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            }),
        }
    }
}

impl From<&Remote> for v1::RemoteLink {
    fn from(remote: &Remote) -> Self {
        Self {
            handle: remote.handle.to_string(),
            name: remote.name.to_string(),
            role: remote.role.to_string(),
        }
    }
}
