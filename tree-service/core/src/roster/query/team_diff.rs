//! Describes what an `ApplyTeam` command changed.

use copse_core::text::truncate_with_ellipsis;
use copse_proto::v1::{ApplyTeamResponse, FieldChange, TeamChange, TeamChangeKind};
use prost::Message;

use crate::roster::state::{Bot, RosterTransaction};

const MAX_CHANGES_BYTES: usize = 1 << 20;
const MAX_EXCERPT_CHARS: usize = 120;
/// The number of equal characters that an excerpt shows before the first difference.
const CONTEXT_CHARS: usize = 30;

impl RosterTransaction<'_> {
    /// Compares the bots that this command has written with their original records.
    pub fn build_team_diff(&self) -> ApplyTeamResponse {
        let mut bots: Vec<&Bot> = self.list_written_bots().collect();
        bots.sort_by_key(|bot| (bot.get_level(), bot.serial));
        let (mut response, mut byte_count) = (ApplyTeamResponse::default(), 0);
        for bot in bots {
            let original = self.originals()[&bot.id].as_deref();
            if bot.is_declared() && original.is_some_and(|original| !original.is_declared()) {
                response.newly_declared_count += 1;
            }
            let Some(change) = self.build_team_change(original, bot) else {
                continue;
            };
            response.change_count += 1;
            byte_count += change.encoded_len();
            if byte_count <= MAX_CHANGES_BYTES {
                response.changes.push(change);
            }
        }
        response
    }

    fn build_team_change(&self, original: Option<&Bot>, bot: &Bot) -> Option<TeamChange> {
        let get_parent_name = |bot: &Bot| {
            bot.get_parent()
                .map_or("", |id| self.expect_bot(id).get_name())
        };
        let mut values = Vec::new();
        let kind = match original {
            None => {
                values.push(("parent", "", get_parent_name(bot)));
                TeamChangeKind::Created
            }
            Some(original) if bot.is_archived() && !original.is_archived() => {
                TeamChangeKind::Archived
            }
            Some(original) => {
                let (old_profile, new_profile) = (&original.profile, &bot.profile);
                values.extend([
                    ("name", original.get_name(), bot.get_name()),
                    ("parent", get_parent_name(original), get_parent_name(bot)),
                    ("role", old_profile.role.as_str(), new_profile.role.as_str()),
                    (
                        "prompt",
                        old_profile.prompt.as_str(),
                        new_profile.prompt.as_str(),
                    ),
                    (
                        "model",
                        old_profile.model.as_str(),
                        new_profile.model.as_str(),
                    ),
                ]);
                if original.is_declared() && !bot.is_declared() {
                    TeamChangeKind::Undeclared
                } else {
                    TeamChangeKind::Updated
                }
            }
        };
        let fields: Vec<_> = values.into_iter().filter_map(build_field_change).collect();
        let is_same_kind_of_position =
            original.is_some_and(|original| original.is_root() == bot.is_root());
        let is_unchanged =
            kind == TeamChangeKind::Updated && fields.is_empty() && is_same_kind_of_position;
        (!is_unchanged).then(|| TeamChange {
            bot_name: bot.get_name().into(),
            kind: kind.into(),
            fields,
        })
    }
}

fn build_field_change((field, old_value, new_value): (&str, &str, &str)) -> Option<FieldChange> {
    if old_value == new_value {
        return None;
    }
    let char_pairs = old_value.chars().zip(new_value.chars());
    let equal_count = char_pairs.take_while(|(old, new)| old == new).count();
    let is_long = [old_value, new_value]
        .iter()
        .any(|value| value.chars().count() > MAX_EXCERPT_CHARS);
    let skipped_count = if is_long {
        equal_count.saturating_sub(CONTEXT_CHARS)
    } else {
        0
    };
    let build_excerpt = |value: &str| {
        let ellipsis = (skipped_count > 0).then_some('…');
        let tail: String = ellipsis
            .into_iter()
            .chain(value.chars().skip(skipped_count))
            .collect();
        truncate_with_ellipsis(&tail, MAX_EXCERPT_CHARS)
    };
    Some(FieldChange {
        field: field.into(),
        old_value: build_excerpt(old_value),
        new_value: build_excerpt(new_value),
    })
}
