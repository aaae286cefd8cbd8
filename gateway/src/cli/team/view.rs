//! Formats the changes of `copse team apply` and `copse bot import`.

use copse_client::format::format_count;
use copse_proto::v1::{ApplyTeamResponse, TeamChange, TeamChangeKind};

use crate::cli::output::{FAILURE, Page, SUCCESS, Text, WAITING, apply_style};

pub fn render_diff(response: &ApplyTeamResponse, is_dry_run: bool) -> Page {
    let lines = response.changes.iter().flat_map(format_change);
    let page = lines.fold(Page::default(), Page::with_line);
    let count_text = format_count(response.change_count, "bot");
    let summary = match (response.change_count, is_dry_run) {
        (0, _) => "No changes.".into(),
        (_, true) => format!("Would change {count_text}."),
        (_, false) => format!("Changed {count_text}."),
    };
    let truncation_hint = format!("Only the first {} are listed.", response.changes.len());
    let declaration_hint = format!(
        "{} {}: the tidy does not move, merge or archive declared bots.",
        if is_dry_run {
            "Would declare"
        } else {
            "Declared"
        },
        format_count(response.newly_declared_count, "existing bot")
    );
    page.with_line(summary)
        .with_hint_if(
            response.changes.len() < response.change_count as usize,
            truncation_hint,
        )
        .with_hint_if(response.newly_declared_count > 0, declaration_hint)
}

fn format_change(change: &TeamChange) -> Vec<Text> {
    let name = &change.bot_name;
    let heading = match change.kind() {
        TeamChangeKind::Created => {
            let parent = change
                .fields
                .first()
                .map(|field| format!(", under {}", field.new_value));
            return vec![apply_style(format!("+ {name}"), SUCCESS) + parent.unwrap_or_default()];
        }
        TeamChangeKind::Archived => {
            apply_style(format!("- {name}"), FAILURE) + ": archived, since its members moved"
        }
        TeamChangeKind::Undeclared => {
            apply_style(format!("~ {name}"), WAITING) + ": not in the file, so no longer declared"
        }
        TeamChangeKind::Updated | TeamChangeKind::Unspecified => {
            apply_style(format!("~ {name}"), WAITING)
        }
    };
    let fields = change.fields.iter().map(|field| {
        Text::from(format!(
            "    {}: {:?} → {:?}",
            field.field, field.old_value, field.new_value
        ))
    });
    [heading].into_iter().chain(fields).collect()
}
