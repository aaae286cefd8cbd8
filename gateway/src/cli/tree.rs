//! `copse tree`: prints the bots as a tree.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Args, value_parser};
use copse_client::{BotForest, format::format_count};
use copse_proto::v1::{Bot, BotPlace, ListBotsResponse};

use super::{
    bot::view,
    connection::Clients,
    name_resolution,
    output::{DIM, Page, align_columns, apply_style, quote_shell_argument},
    tree_printer::flatten_tree,
};

/// The line limit on a terminal. As many complete tree levels as fit are printed, and at least two.
const MAX_LINES: usize = 100;

#[derive(Args)]
pub struct TreeArgs {
    /// Draw only this bot and those below it
    bot: Option<String>,

    /// Draw this many levels [default: on a terminal, as many as fit in 100 lines; otherwise all]
    #[arg(long, short, value_name = "LEVELS", value_parser = value_parser!(u16).range(1..))]
    depth: Option<u16>,

    /// Draw every level, on a terminal too
    #[arg(long, short, conflicts_with = "depth")]
    all: bool,

    /// Show each bot's id
    #[arg(long)]
    ids: bool,
}

pub async fn run_command(args: TreeArgs, clients: &Clients) -> Result<()> {
    let root = match &args.bot {
        Some(query) => Some(name_resolution::resolve_bot(clients, query).await?),
        None => None,
    };
    let mut response = name_resolution::list_visible_bots(clients, false).await?;
    let bots = std::mem::take(&mut response.bots);
    let forest = BotForest::new(&bots, root.as_ref());
    let max_levels = match args.depth {
        Some(depth) => depth.into(),
        None if args.all || clients.is_json || !io::stdout().is_terminal() => usize::MAX,
        None => forest.count_fitting_levels(MAX_LINES),
    };
    let rows = build_rows(&forest, max_levels);
    let visible_rows = rows
        .iter()
        .filter(|(_, row)| row.bot.place() != BotPlace::Remote);
    response.bots = visible_rows.map(|(_, row)| row.bot.clone()).collect();
    clients.print_response(&response, |response| {
        render_tree(&rows, response, &args, clients)
    })
}

struct Row {
    bot: Bot,
    level: usize,
    /// The number of descendants that are not printed.
    hidden_count: usize,
}

fn build_rows(forest: &BotForest, max_levels: usize) -> Vec<(String, Row)> {
    let create_row = |bot: Bot, level| {
        let hidden_count = if level == max_levels {
            forest.count_descendants(&bot)
        } else {
            0
        };
        Row {
            bot,
            level,
            hidden_count,
        }
    };
    let roots = forest.roots.iter().map(|&root| create_row(root.clone(), 1));
    flatten_tree(roots, |parent| {
        if parent.level == max_levels {
            return Vec::new();
        }
        let local_children = forest
            .get_children(&parent.bot)
            .iter()
            .map(|&bot| bot.clone());
        let remote_children = parent.bot.remotes.iter().map(|link| Bot {
            id: link.handle.clone(),
            name: link.name.clone(),
            role: link.role.clone(),
            place: BotPlace::Remote.into(),
            ..Default::default()
        });
        local_children
            .chain(remote_children)
            .map(|bot| create_row(bot, parent.level + 1))
            .collect()
    })
}

fn render_tree(
    rows: &[(String, Row)],
    response: &ListBotsResponse,
    args: &TreeArgs,
    clients: &Clients,
) -> Page {
    let lines = rows.iter().map(
        |(
            prefix,
            Row {
                bot, hidden_count, ..
            },
        )| {
            let hidden_label = (*hidden_count > 0).then(|| format!("+{hidden_count} below"));
            [
                apply_style(prefix, DIM) + view::format_name(bot),
                apply_style(if args.ids { &bot.id } else { "" }, DIM),
                hidden_label.unwrap_or_default().into(),
                view::format_tags(bot),
                apply_style(&bot.role, DIM),
            ]
        },
    );
    let page = Page::default().with_rows(align_columns(lines));
    let hidden_count: usize = rows.iter().map(|(_, row)| row.hidden_count).sum();
    let page = match rows.iter().find(|(_, row)| row.hidden_count > 0) {
        _ if rows.is_empty() => page.with_hint(view::format_no_bots_hint(clients)),
        Some((_, first_collapsed_row)) => page.with_hint(format!(
            "\n{} of {}. `copse tree {}` draws a branch, and `copse tree --all` everything.",
            response.bots.len(),
            format_count(response.bots.len() + hidden_count, "bot"),
            quote_shell_argument(&first_collapsed_row.bot.name),
        )),
        None => page,
    };
    page.with_hint_if(
        args.bot.is_none() && response.archived_count > 0,
        view::format_archived_hint(response),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a complete tree of `bot_count` bots with a branching factor of eight.
    fn build_complete_tree(bot_count: usize) -> Vec<Bot> {
        let create_bot = |index: usize| Bot {
            id: index.to_string(),
            parent_id: index
                .checked_sub(1)
                .map_or_else(String::new, |index| (index / 8).to_string()),
            ..Default::default()
        };
        (0..bot_count).map(create_bot).collect()
    }

    #[test]
    fn a_large_tree_collapses_at_a_level_boundary_and_every_bot_is_printed_or_counted() {
        let bots = build_complete_tree(4681);
        let forest = BotForest::new(&bots, None);
        assert_eq!(forest.count_fitting_levels(MAX_LINES), 3);
        assert_eq!(forest.count_fitting_levels(1), 2);
        for (max_levels, visible_count) in [(1, 1), (3, 73), (5, 4681), (usize::MAX, 4681)] {
            let rows = build_rows(&forest, max_levels);
            let hidden_count: usize = rows.iter().map(|(_, row)| row.hidden_count).sum();
            assert_eq!(
                (rows.len(), hidden_count),
                (visible_count, 4681 - visible_count)
            );
        }
    }

    #[test]
    fn a_tree_within_the_line_limit_is_not_collapsed() {
        let bots = build_complete_tree(MAX_LINES);
        assert_eq!(
            BotForest::new(&bots, None).count_fitting_levels(MAX_LINES),
            usize::MAX
        );
    }

    #[test]
    fn a_parent_cycle_listed_during_a_move_is_printed_once() {
        let mut bots = build_complete_tree(2);
        bots[0].parent_id = "1".into();
        let forest = BotForest::new(&bots, Some(&bots[1]));
        assert_eq!(build_rows(&forest, usize::MAX).len(), 2);
    }
}
