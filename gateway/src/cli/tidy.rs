//! `copse tidy`, `copse journal` and `copse undo`: reorganizations of the tree.

use anyhow::Result;
use clap::Args;
use copse_client::format::{self, format_count};
use copse_proto::v1::*;

use super::{
    connection::Clients,
    name_resolution::{self, Candidate},
    output::{BOLD, DIM, Page, Text, WAITING, apply_style},
};

#[derive(Args)]
pub struct TidyArgs {
    /// Say what would happen, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
}

#[derive(Args)]
pub struct JournalArgs {
    /// Show all that this one did: its id, either end of its id, or words from its summary
    reorganization: Option<String>,
}

#[derive(Args)]
pub struct UndoArgs {
    /// Its id, either end of its id, or words from its summary [default: the newest]
    reorganization: Option<String>,
}

pub async fn run_tidy(TidyArgs { dry_run }: TidyArgs, clients: &Clients) -> Result<()> {
    let response = clients
        .get_tree_client()
        .tidy(TidyRequest { dry_run })
        .await?;
    clients.print_response(response.get_ref(), |response| match &response.reorg {
        None => Page::from_line("Nothing to tidy."),
        Some(reorg) if dry_run => render_actions("A tidy would make", reorg)
            .with_hint("\nNothing has changed. `copse tidy` does it."),
        Some(reorg) => {
            render_actions("The tidy made", reorg).with_hint("\n`copse undo` reverses it.")
        }
    })
}

pub async fn run_journal(args: JournalArgs, clients: &Clients) -> Result<()> {
    let mut journal = clients
        .get_tree_client()
        .list_reorgs(ListReorgsRequest {})
        .await?
        .into_inner();
    let Some(query) = args.reorganization else {
        return clients.print_response(&journal, render_table);
    };
    let id = resolve_reorg_id(&query, &journal)?;
    journal.reorgs.retain(|reorg| reorg.id == id);
    clients.print_response(&journal, |journal| {
        let reorg = &journal.reorgs[0];
        let (age, trigger) = (
            format::format_age(reorg.created_at),
            format::format_variant(reorg.trigger()),
        );
        render_actions(&format!("{id} ({trigger}, {age}) made"), reorg)
            .with_hint_if(reorg.undone, "\nIt was undone.")
    })
}

pub async fn run_undo(args: UndoArgs, clients: &Clients) -> Result<()> {
    let id = match args.reorganization {
        Some(query) => match clients
            .get_tree_client()
            .list_reorgs(ListReorgsRequest {})
            .await
        {
            Ok(journal) => resolve_reorg_id(&query, journal.get_ref())?,
            // The root bot's token may call `UndoReorg`, but not `ListReorgs`.
            Err(status) if status.code() == tonic::Code::PermissionDenied && !query.is_empty() => {
                query
            }
            Err(status) => return Err(status.into()),
        },
        None => String::new(),
    };
    let response = clients
        .get_tree_client()
        .undo_reorg(UndoReorgRequest { id })
        .await?;
    clients.print_response(response.get_ref(), |response| {
        let reorg = response.reorg.clone().unwrap_or_default();
        let verb = match response.kept_count {
            0 => "Undid",
            kept_count if kept_count < reorg.action_count => "Undid a part of",
            _ => "Could undo none of",
        };
        let kept_descriptions = response.kept.iter().map(|kept_action| {
            let action = kept_action
                .action
                .as_ref()
                .map_or("", |action| &action.description);
            format!("{action}: {}", kept_action.reason)
        });
        let kept_lines = format_truncated_list(kept_descriptions, response.kept_count);
        Page::from_line(format!("{verb}: {}", reorg.summary))
            .with_section("Kept", &kept_lines.join("\n"))
    })
}

fn resolve_reorg_id(query: &str, journal: &ListReorgsResponse) -> Result<String> {
    let candidates: Vec<_> = journal
        .reorgs
        .iter()
        .map(|reorg| Candidate {
            id: &reorg.id,
            title: &reorg.summary,
            state: format::format_age(reorg.created_at),
            is_open: !reorg.undone,
        })
        .collect();
    name_resolution::resolve_id(
        query,
        &candidates,
        ErrorReason::ReorgNotFound,
        "reorganization",
    )
}

fn render_actions(heading: &str, reorg: &Reorg) -> Page {
    let change_count_text = format_count(reorg.action_count, "change");
    let actions = reorg
        .actions
        .iter()
        .map(|action| action.description.clone());
    let page = Page::from_line(apply_style(format!("{heading} {change_count_text}:"), BOLD));
    format_truncated_list(actions, reorg.action_count)
        .iter()
        .fold(page, |page, line| page.with_line(format!("  {line}")))
}

/// Collects `items`. The API truncates a long list, so a final line counts the omitted items if
/// there are fewer than `total_count`.
fn format_truncated_list(items: impl Iterator<Item = String>, total_count: u32) -> Vec<String> {
    let mut lines: Vec<_> = items.collect();
    let omitted_count = (total_count as usize).saturating_sub(lines.len());
    lines.extend((omitted_count > 0).then(|| format!("and {omitted_count} more")));
    lines
}

fn render_table(journal: &ListReorgsResponse) -> Page {
    let rows = journal.reorgs.iter().map(|reorg| {
        [
            apply_style(&reorg.id, DIM),
            format::format_age(reorg.created_at).into(),
            format::format_variant(reorg.trigger()).into(),
            apply_style(if reorg.undone { "undone" } else { "" }, WAITING),
            Text::from(&reorg.summary),
        ]
    });
    let next_tidy_delay = format::format_elapsed(None, journal.next_tidy_at);
    Page::default()
        .with_table(["ID", "WHEN", "CAUSE", "STATE", "SUMMARY"], rows)
        .with_hint_if_empty("Nothing has been reorganized.")
        .with_hint_if(
            journal.next_tidy_at.is_some(),
            format!("The next daily tidy is in {next_tidy_delay}."),
        )
}
