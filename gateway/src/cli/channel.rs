//! `copse channel`: shows channels, which record the work that agents delegate.

use std::{collections::HashMap, slice};

use anyhow::Result;
use clap::{Args, Subcommand};
use copse_client::{
    BotNames,
    format::{self, format_variant},
    pages,
};
use copse_proto::v1::*;
use tonic::Code;

use super::{
    connection::{Clients, Limit},
    examples,
    name_resolution::{self, Candidate, MAX_SEARCHED_ITEMS},
    output::{
        ACTIVE, BOLD, DIM, FAILURE, Page, SUCCESS, Text, WAITING, align_columns, apply_style,
    },
    tree_printer::flatten_tree,
};

#[derive(Args)]
pub struct ChannelArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the open channels, oldest tree first
    #[command(after_help = examples!["copse channel list --roots", "copse channel list --closed"])]
    List {
        /// Leave out channels that have a parent
        #[arg(long)]
        roots: bool,
        /// List the closed trees instead, newest first
        #[arg(long)]
        closed: bool,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a channel's concepts, members and budgets
    #[command(after_help = examples!["copse channel show 'Write the report'"])]
    Show(ChannelSelector),
    /// Draw the whole tree of work that a channel is in
    #[command(after_help = examples!["copse channel lineage report"])]
    Lineage(ChannelSelector),
    /// Print a channel's log
    #[command(after_help = examples!["copse channel log report"])]
    Log(ChannelSelector),
}

#[derive(Args)]
struct ChannelSelector {
    /// Its id, either end of its id, or words from its goal
    channel: String,
}

pub async fn run_command(args: ChannelArgs, clients: &Clients) -> Result<()> {
    match args.command {
        Command::List {
            roots,
            closed,
            limit,
        } => {
            let response = list_channels(clients, closed, roots, limit.to_usize()).await?;
            let names = fetch_names(clients, &response.channels).await;
            clients.print_response(&response, |response| {
                let empty_hint = if closed {
                    format!("No closed channels in {}.", clients.client_args)
                } else {
                    format!(
                        "No open channels in {}. --closed lists the others.",
                        clients.client_args
                    )
                };
                render_table(&response.channels, &names)
                    .with_hint_if_empty(empty_hint)
                    .with_hint_if(!response.next_page_token.is_empty(), Limit::TRUNCATION_HINT)
            })
        }
        Command::Show(selector) => {
            let request = GetChannelRequest {
                channel: selector.resolve_id(clients).await?,
            };
            let response = clients
                .get_channel_client()
                .get_channel(request)
                .await?
                .into_inner();
            let channel = response.channel.clone().unwrap_or_default();
            let names = fetch_names(clients, slice::from_ref(&channel)).await;
            clients.print_response(&response, |_| render_details(&channel, &names))
        }
        Command::Lineage(selector) => {
            let request = GetLineageRequest {
                channel: selector.resolve_id(clients).await?,
                ..Default::default()
            };
            let response =
                pages!(clients.get_channel_client(), get_lineage, request, channels).await?;
            let names = fetch_names(clients, &response.channels).await;
            clients.print_response(&response, |response| {
                render_lineage(&response.channels, &names)
            })
        }
        Command::Log(selector) => {
            let request = ListEventsRequest {
                channel: selector.resolve_id(clients).await?,
                ..Default::default()
            };
            let response =
                pages!(clients.get_channel_client(), list_events, request, events).await?;
            let ids = response
                .events
                .iter()
                .flat_map(|event| [&event.agent, &event.subject]);
            let ids = ids.cloned().collect();
            let names = BotNames::fetch(clients.get_api_with_timeout(), ids).await;
            clients.print_response(&response, |response| {
                let rows = response
                    .events
                    .iter()
                    .map(|event| format_log_row(event, &names));
                Page::default().with_rows(align_columns(rows))
            })
        }
    }
}

async fn fetch_names(clients: &Clients, channels: &[Channel]) -> BotNames {
    BotNames::fetch(
        clients.get_api_with_timeout(),
        BotNames::collect_agent_ids(channels),
    )
    .await
}

async fn list_channels(
    clients: &Clients,
    is_closed: bool,
    roots_only: bool,
    max_count: usize,
) -> Result<ListChannelsResponse> {
    let request = ListChannelsRequest {
        closed: is_closed,
        roots_only,
        ..Default::default()
    };
    Ok(pages!(
        clients.get_channel_client(),
        list_channels,
        request,
        channels,
        max_count
    )
    .await?)
}

impl ChannelSelector {
    async fn resolve_id(self, clients: &Clients) -> Result<String> {
        let request = GetChannelRequest {
            channel: self.channel.clone(),
        };
        match clients.get_channel_client().get_channel(request).await {
            Ok(_) => return Ok(self.channel),
            Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {}
            Err(status) => return Err(status.into()),
        }
        let mut channels = list_channels(clients, false, false, MAX_SEARCHED_ITEMS)
            .await?
            .channels;
        channels.extend(
            list_channels(clients, true, false, MAX_SEARCHED_ITEMS)
                .await?
                .channels,
        );
        let candidates: Vec<_> = channels
            .iter()
            .map(|channel| Candidate {
                id: &channel.id,
                title: get_goal(channel),
                state: format!(
                    "depth {}, opened {}",
                    channel.depth,
                    format::format_age(channel.opened_at)
                ),
                is_open: channel.closed_at.is_none(),
            })
            .collect();
        name_resolution::resolve_id(
            &self.channel,
            &candidates,
            ErrorReason::ChannelNotFound,
            "channel",
        )
    }
}

/// Returns the goal of the root concept, which is the first in `channel.concepts`.
fn get_goal(channel: &Channel) -> &str {
    channel.concepts.first().map_or("", |root| &root.goal)
}

fn format_state(concept: &Concept) -> Text {
    match concept.status() {
        _ if concept.reclaimable => apply_style("reclaimable", FAILURE),
        ConceptStatus::Done => apply_style("done", SUCCESS),
        ConceptStatus::InProgress => apply_style("in progress", ACTIVE),
        ConceptStatus::Abandoned => apply_style("abandoned", WAITING),
        status => apply_style(format_variant(status), DIM),
    }
}

fn render_table(channels: &[Channel], names: &BotNames) -> Page {
    let rows = channels.iter().map(|channel| {
        [
            apply_style(&channel.id, DIM),
            channel
                .concepts
                .first()
                .map(format_state)
                .unwrap_or_default(),
            format::format_age(channel.opened_at).into(),
            Text::from(names.get_name(&channel.orchestrator)),
            Text::from("  ".repeat(channel.depth as usize)) + get_goal(channel),
        ]
    });
    Page::default().with_table(["ID", "STATE", "OPENED", "ORCHESTRATOR", "GOAL"], rows)
}

fn render_details(channel: &Channel, names: &BotNames) -> Page {
    let root = channel.concepts.first().cloned().unwrap_or_default();
    let spec = channel.spec.clone().unwrap_or_default();
    let parent = channel
        .parent
        .as_ref()
        .map(|parent| format!("concept {} of {}", parent.concept, parent.channel));
    let members = channel.members.iter().map(|member| {
        let status_suffix = match (member.fenced, member.presumed_dead) {
            (true, _) => ", fenced",
            (_, true) => ", presumed dead",
            _ => "",
        };
        format!(
            "{} ({}{status_suffix})",
            names.get_name(&member.agent),
            format_variant(member.role())
        )
    });
    let concepts = channel.concepts.iter().skip(1);
    let concepts = concepts.map(|concept| {
        [
            Text::from(&concept.id),
            format_state(concept),
            Text::from(names.get_name(&concept.owner)),
            Text::from(&concept.goal),
        ]
    });
    let budget_text = format!(
        "depth {} of {}, children {} of {}, channels {} of {}",
        channel.depth,
        spec.max_depth(),
        channel.child_count,
        spec.max_children(),
        channel.channel_count,
        spec.max_channels(),
    );
    let page = Page::from_line(apply_style(&root.goal, BOLD)).with_fields([
        ("id", Text::from(&channel.id)),
        (
            "state",
            format_state(&root) + if channel.sealed { ", sealed" } else { "" },
        ),
        ("fulfils", parent.unwrap_or_default().into()),
        ("members", members.collect::<Vec<_>>().join(", ").into()),
        (
            "handoff",
            Text::from(names.get_name(&channel.handoff_holder)),
        ),
        ("budget", budget_text.into()),
        ("used", format::format_usage(channel.subtree_usage).into()),
        ("opened", format::format_age(channel.opened_at).into()),
        ("closed", format::format_age(channel.closed_at).into()),
    ]);
    let page = if channel.concepts.len() > 1 {
        page.with_line("")
    } else {
        page
    };
    page.with_table(["CONCEPT", "STATE", "OWNER", "GOAL"], concepts)
        .with_section("Mission", &spec.mission)
        .with_section("Result", &root.result)
}

/// Renders `channels` as a tree. A concept and the channel that it was expanded into share one row,
/// because they represent the same work.
fn render_lineage(channels: &[Channel], names: &BotNames) -> Page {
    let channels_by_id: HashMap<_, _> = channels
        .iter()
        .map(|channel| (&channel.id, channel))
        .collect();
    // Each row holds a concept, and the channel whose concepts are that row's children.
    let roots = channels.iter().filter(|channel| channel.parent.is_none());
    let roots = roots.filter_map(|channel| Some((channel.concepts.first()?, Some(channel))));
    let rows = flatten_tree(roots, |(_, channel)| {
        let concepts = channel
            .iter()
            .flat_map(|channel| channel.concepts.iter().enumerate());
        let concepts =
            concepts.filter(|(index, concept)| *index > 0 || !concept.expanded_into.is_empty());
        concepts
            .map(|(_, concept)| (concept, channels_by_id.get(&concept.expanded_into).copied()))
            .collect()
    });
    let rows = rows.iter().map(|(prefix, (concept, channel))| {
        let owner = channel.map_or(&concept.owner, |channel| &channel.orchestrator);
        [
            apply_style(prefix, DIM) + &concept.id,
            format_state(concept),
            Text::from(names.get_name(owner)),
            apply_style(channel.map_or("", |channel| &channel.id), DIM),
            Text::from(&concept.goal),
        ]
    });
    Page::default().with_table(["CONCEPT", "STATE", "OWNER", "CHANNEL", "GOAL"], rows)
}

fn format_log_row(event: &ChannelEvent, names: &BotNames) -> [Text; 4] {
    let action = match event.change() {
        ChannelChange::Unspecified => format_variant(event.kind()),
        change => format_variant(change),
    };
    let concept = event.concept.as_ref().map_or("", |concept| &concept.id);
    let subject =
        (!event.subject.is_empty()).then(|| format!("({})", names.get_name(&event.subject)));
    let mut parts = vec![action, concept.into(), subject.unwrap_or_default()];
    parts.retain(|part| !part.is_empty());
    [
        apply_style(format::format_time_of_day(event.at), DIM),
        Text::from(names.get_name(&event.agent)),
        parts.join(" ").into(),
        Text::from(&event.text),
    ]
}
