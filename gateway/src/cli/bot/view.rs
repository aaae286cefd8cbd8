//! Formats bots for the output of `copse bot`, `copse tree` and `copse check`.

use std::time::SystemTime;

use copse_client::format::{self, format_count};
use copse_proto::v1::*;

use crate::cli::{
    connection::Clients,
    output::{
        ACTIVE, BOLD, DIM, FAILURE, Page, SUCCESS, Text, WAITING, apply_style, quote_shell_argument,
    },
};

pub fn format_name(bot: &Bot) -> Text {
    if bot.place() == BotPlace::Root || bot.lead.is_some() {
        apply_style(&bot.name, BOLD)
    } else {
        Text::from(&bot.name)
    }
}

/// Returns the bot names on the path from the root of the tree to `bot`.
pub fn format_path(bot: &Bot) -> String {
    if bot.path.is_empty() {
        bot.name.clone()
    } else {
        bot.path.join(" › ")
    }
}

pub fn format_tags(bot: &Bot) -> Text {
    let has_place = |place| bot.place() == place;
    let pinned_until = bot
        .pinned_until
        .and_then(|timestamp| SystemTime::try_from(timestamp).ok());
    let tags = [
        (bot.main, "main", ACTIVE),
        (bot.lead.is_some(), "lead", ACTIVE),
        (has_place(BotPlace::Remote), "remote", ACTIVE),
        (has_place(BotPlace::Waiting), "waiting", WAITING),
        (has_place(BotPlace::Standalone), "standalone", WAITING),
        (bot.archived, "archived", WAITING),
        (bot.granted, "granted", ACTIVE),
        (bot.load > 0 && !bot.stalled, "busy", SUCCESS),
        (bot.stalled, "stalled", FAILURE),
        (bot.idle, "idle", WAITING),
        (
            pinned_until.is_some_and(|deadline| deadline > SystemTime::now()),
            "pinned",
            DIM,
        ),
    ];
    let tags = tags.into_iter().filter(|(is_set, ..)| *is_set);
    let tags = tags.map(|(_, tag, style)| apply_style(format!("[{tag}]"), style));
    tags.reduce(|joined_tags, tag| joined_tags + " " + tag)
        .unwrap_or_default()
}

/// Formats `verb`, followed by the name of `bot` and its position in the tree.
pub fn format_placement(verb: &str, bot: &Option<Bot>) -> Text {
    let bot = bot.clone().unwrap_or_default();
    let ancestors = bot
        .path
        .split_last()
        .map(|(_, ancestors)| ancestors.join(" › "));
    let position = match bot.place() {
        BotPlace::Child => format!("under {}", ancestors.unwrap_or_default()),
        BotPlace::Root => "at the top of its tree".into(),
        BotPlace::Waiting => "outside, waiting for a place".into(),
        BotPlace::Archived => "in the archive".into(),
        _ => "outside every tree".into(),
    };
    Text::from(verb) + " " + apply_style(&bot.name, BOLD) + ", " + position
}

pub fn format_allocation(bot: &Option<Bot>, is_reused: bool, notice: &str) -> Text {
    if !notice.is_empty() {
        format_placement("Reused", bot) + ". " + notice
    } else if is_reused {
        format_placement("Reused", bot) + ", since it has that role"
    } else {
        format_placement("Created", bot)
    }
}

pub fn render_team(response: &CreateTeamResponse) -> Page {
    let lead = response
        .lead
        .is_some()
        .then(|| format_allocation(&response.lead, response.lead_reused, ""));
    let members = response.members.iter().map(|member| match member.bot {
        Some(_) => format_allocation(&member.bot, member.reused, &member.notice),
        None => {
            apply_style("Refused ", FAILURE)
                + apply_style(&member.name, BOLD)
                + ": "
                + &member.error_message
        }
    });
    lead.into_iter()
        .chain(members)
        .fold(Page::default(), Page::with_line)
}

pub fn format_no_bots_hint(clients: &Clients) -> String {
    format!(
        "No bots in {}. `copse bot register NAME --main` adds the first.",
        clients.client_args
    )
}

pub fn format_archived_hint(response: &ListBotsResponse) -> String {
    let archived_count_text = format_count(response.archived_count, "archived bot");
    format!("`copse bot list --archived` shows {archived_count_text}.")
}

pub fn render_list(response: &ListBotsResponse, is_archived: bool, clients: &Clients) -> Page {
    if is_archived {
        let rows = response.bots.iter().map(|bot| {
            [
                format_name(bot),
                apply_style(&bot.id, DIM),
                format_archival(bot).into(),
                Text::from(&bot.role),
            ]
        });
        return Page::default()
            .with_table(["NAME", "ID", "ARCHIVED", "ROLE"], rows)
            .with_hint_if_empty("No bot is archived.");
    }
    render_table(&response.bots)
        .with_hint_if_empty(format_no_bots_hint(clients))
        .with_hint_if(response.archived_count > 0, format_archived_hint(response))
}

pub fn render_search_results(response: &FindBotsResponse, excluded_bot: Option<Bot>) -> Page {
    let (shown_count, total_count) = (response.bots.len(), response.total as usize);
    let truncation_hint = format!("The best {shown_count} of {total_count}; --limit shows more.");
    let page =
        render_table(&response.bots).with_hint_if(total_count > shown_count, truncation_hint);
    match excluded_bot {
        Some(bot) => page.with_hint(format!(
            "The search is only below the root, or --parent. `copse bot show {}` shows that bot.",
            quote_shell_argument(&bot.name)
        )),
        None => {
            page.with_hint_if_empty("No bot in the tree matches. `copse bot list` shows them all.")
        }
    }
}

fn render_table(bots: &[Bot]) -> Page {
    let rows = bots.iter().map(|bot| {
        let parent = bot.path.iter().nth_back(1).map(Text::from);
        [
            format_name(bot),
            parent.unwrap_or_default(),
            apply_style(&bot.id, DIM),
            format_tags(bot),
            Text::from(&bot.role),
        ]
    });
    Page::default().with_table(["NAME", "PARENT", "ID", "TAGS", "ROLE"], rows)
}

fn format_archival(bot: &Bot) -> String {
    bot.archival.as_ref().map_or_else(String::new, |archival| {
        let reason_text = match archival.reason() {
            ArchiveReason::Merged if !archival.merged_into_name.is_empty() => {
                format!("merged into {}", archival.merged_into_name)
            }
            reason => format::format_variant(reason),
        };
        format!(
            "{}, {reason_text}",
            format::format_age(archival.archived_at)
        )
    })
}

pub fn render_details(bot: &Bot, usage: &GetUsageResponse) -> Page {
    let format_usage = |total: Option<UsageTotal>| match total.unwrap_or_default() {
        UsageTotal { turns: 0, .. } => Text::default(),
        total_usage => {
            let cost_text = format::format_usage(Some(copse_proto::v1::Usage {
                input_tokens: total_usage.input_tokens,
                output_tokens: total_usage.output_tokens,
                cost_micros: total_usage.cost_micros,
                cached_input_tokens: total_usage.cached_input_tokens,
            }));
            let turn_count_text = format_count(total_usage.turns, "turn");
            Text::from(format!("{turn_count_text}, {cost_text}").trim_end_matches(", "))
        }
    };
    let BotUsage {
        own: own_usage,
        subtree: subtree_usage,
        ..
    } = usage.bot.clone().unwrap_or_default();
    let local_names = usage.children.iter().map(|child| child.name.clone());
    let remote_handles = bot.remotes.iter().map(|link| link.handle.clone());
    let connectors: Vec<_> = bot
        .connectors
        .iter()
        .map(|(name, is_enabled)| format!("{name}={}", if *is_enabled { "on" } else { "off" }))
        .collect();
    let origin = match bot.origin() {
        BotOrigin::AutoRoot => "by Copse, as a root",
        BotOrigin::Lead => "by Copse, as a lead",
        BotOrigin::Registered => "by registering",
        _ => "as a child",
    };
    let memory: Vec<_> = bot
        .memory
        .iter()
        .map(|entry| format!("- {}", entry.text))
        .collect();
    let restore_hint = format!(
        "\n`copse bot restore {}` brings it back.",
        quote_shell_argument(&bot.id)
    );
    Page::from_line(apply_style(&bot.name, BOLD))
        .with_fields([
            ("id", Text::from(&bot.id)),
            ("tags", format_tags(bot)),
            ("role", Text::from(&bot.role)),
            ("label", Text::from(&bot.label)),
            ("model", Text::from(&bot.model)),
            (
                "declared",
                if bot.declared { "in a team file" } else { "" }.into(),
            ),
            ("path", format_path(bot).into()),
            (
                "leads",
                bot.lead.as_ref().map_or("", |lead| &lead.label).into(),
            ),
            (
                "children",
                local_names
                    .chain(remote_handles)
                    .collect::<Vec<_>>()
                    .join(", ")
                    .into(),
            ),
            ("connectors", connectors.join(", ").into()),
            ("used", format_usage(own_usage)),
            (
                "branch used",
                format_usage(subtree_usage.filter(|_| subtree_usage != own_usage)),
            ),
            (
                "added",
                format!("{}, {origin}", format::format_age(bot.created_at)).into(),
            ),
            ("idle since", format::format_age(bot.idle_since).into()),
            ("archived", format_archival(bot).into()),
        ])
        .with_section("Prompt", &bot.prompt)
        .with_section("Memory", &memory.join("\n"))
        .with_hint_if(bot.archived, restore_hint)
}
