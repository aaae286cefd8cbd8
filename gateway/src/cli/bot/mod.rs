//! `copse bot`: adds, reads and changes bots.

mod create;
mod import;
pub mod view;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use copse_client::pages;
use copse_proto::v1::*;

use super::{
    connection::{Clients, Limit},
    error::ExitStatus,
    examples, input, name_resolution,
    output::{Page, quote_shell_argument},
};

#[derive(Args)]
pub struct BotArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the bots, oldest first
    #[command(after_help = examples!["copse bot list", "copse bot list --archived"])]
    List {
        /// List the archived bots instead
        #[arg(long)]
        archived: bool,
    },
    /// Show all that Copse knows of one bot
    #[command(after_help = examples!["copse bot show Tester"])]
    Show {
        /// A name or an id
        bot: String,
    },
    /// Search by name, role or topic, best match first
    #[command(after_help = examples!["copse bot find tests", "copse bot find release notes --parent Engineering"])]
    Find {
        /// A name, a role or a few words
        #[arg(required = true)]
        query: Vec<String>,
        /// Search only below this bot [default: the team's root]
        #[arg(long, short, value_name = "BOT", value_parser = input::parse_non_empty)]
        parent: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Announce a host's own bot, which Copse places by its role
    #[command(after_help = examples![
        "copse bot register Chief --main",
        "copse bot register Editor --id editor --role 'Edits the newsletter'",
    ])]
    Register(RegisterArgs),
    /// Make a bot under a parent, or reuse the one that has its role
    #[command(after_help = examples!["copse bot create Tester --role 'Tests each release' --parent Engineering"])]
    Create {
        /// Up to 60 characters
        name: String,
        /// What it is for
        #[arg(long, short)]
        role: String,
        /// Where it goes [default: its group's lead, else the team's root]
        #[arg(long, short, value_name = "BOT", value_parser = input::parse_non_empty)]
        parent: Option<String>,
        /// Your own id for it [default: a new one]
        #[arg(long, value_parser = input::parse_non_empty)]
        id: Option<String>,
    },
    /// Create or update a bot for each Markdown agent definition in a directory
    #[command(after_help = examples!["copse bot import .claude/agents --dry-run"])]
    Import(import::ImportArgs),
    /// Make a lead with its members below it, reusing the bots that fit
    #[command(after_help = examples!["copse bot team Docs 'Writer: Writes the manual' 'Illustrator: Draws figures'"])]
    Team {
        /// The lead is named "TEAM Lead"
        team: String,
        /// At least two
        #[arg(required = true, value_name = "NAME: ROLE")]
        members: Vec<String>,
        /// Where a new lead goes [default: the team's root]
        #[arg(long, short, value_name = "BOT", value_parser = input::parse_non_empty)]
        parent: Option<String>,
    },
    /// Change a bot's role, prompt, model, grant or connectors
    #[command(after_help = examples![
        "copse bot update Tester --role 'Tests each commit'",
        "copse bot update Tester --granted on --connector github=off",
    ])]
    Update(UpdateArgs),
    /// Give a bot another name
    #[command(after_help = examples!["copse bot rename Tester QA"])]
    Rename {
        /// A name or an id
        bot: String,
        /// Its new name
        name: String,
    },
    /// Move a bot, with all below it, under another parent
    #[command(after_help = examples!["copse bot move Tester Chief"])]
    Move {
        /// A name or an id
        bot: String,
        /// Its new parent
        parent: String,
    },
    /// Make a bot the Main, and so the team's root
    #[command(after_help = examples!["copse bot set-main Chief"])]
    SetMain {
        /// A name or an id
        bot: String,
    },
    /// Delete a bot for good; its children get new places
    #[command(after_help = examples!["copse bot remove Tester", "copse bot remove Tester --yes"])]
    Remove {
        /// A name or an id
        bot: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Bring an archived bot back
    #[command(after_help = examples!["copse bot restore Editor", "copse bot restore Editor --name 'Editor 2'"])]
    Restore {
        /// A name or an id
        bot: String,
        /// A new name, if another bot has taken its own
        #[arg(long)]
        name: Option<String>,
    },
    /// Print what Copse tells a bot about its place
    #[command(after_help = examples!["copse bot prompt Tester"])]
    Prompt {
        /// A name or an id
        bot: String,
    },
}

#[derive(Args)]
struct RegisterArgs {
    /// Up to 60 characters
    name: String,
    /// What it is for
    #[arg(long, short)]
    role: Option<String>,
    /// The host's id for it. A known id updates that bot [default: a new one]
    #[arg(long, value_parser = input::parse_non_empty)]
    id: Option<String>,
    /// Make it the Main, and so the team's root
    #[arg(long, group = "place")]
    main: bool,
    /// Make it the root of a tree of its own
    #[arg(long, group = "place")]
    root: bool,
    /// Keep it outside every tree
    #[arg(long, group = "place")]
    standalone: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
struct UpdateArgs {
    /// A name or an id
    bot: String,
    /// What it is for
    #[arg(long, short, group = "change")]
    role: Option<String>,
    /// A short tag for the role
    #[arg(long, group = "change")]
    label: Option<String>,
    /// Its own instructions
    #[arg(long, group = "change", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The model for its steps; empty for the host's choice
    #[arg(long, group = "change")]
    model: Option<String>,
    /// Whether remote bots may reach it
    #[arg(long, group = "change", value_name = "on|off", value_parser = super::settings::parse_switch)]
    granted: Option<bool>,
    /// Switch a connector on or off; may be repeated
    #[arg(long, group = "change", value_name = "NAME=on|off", value_parser = parse_connector)]
    connector: Vec<(String, bool)>,
}

fn parse_connector(argument: &str) -> Result<(String, bool), String> {
    let (name, value) = argument
        .split_once('=')
        .ok_or("write NAME=on or NAME=off")?;
    Ok((name.into(), super::settings::parse_switch(value)?))
}

pub async fn run_command(args: BotArgs, clients: &Clients) -> Result<ExitStatus> {
    let mut tree_client = clients.get_tree_client();
    match args.command {
        Command::List { archived } => {
            let response = name_resolution::list_visible_bots(clients, archived).await?;
            clients.print_response(&response, |response| {
                view::render_list(response, archived, clients)
            })
        }
        Command::Show { bot } => show_bot(clients, &bot).await,
        Command::Find {
            query,
            parent,
            limit,
        } => find_bots(clients, query.join(" "), parent, limit).await,
        Command::Register(args) => register_bot(args, clients).await,
        Command::Create {
            name,
            role,
            parent,
            id,
        } => {
            let request = CreateChildRequest {
                name,
                role,
                parent: parent.unwrap_or_default(),
                id: id.unwrap_or_default(),
            };
            create::create_bot(clients, request).await
        }
        Command::Import(args) => import::run_command(args, clients).await,
        Command::Team {
            team,
            members,
            parent,
        } => {
            let request = CreateTeamRequest {
                team,
                members,
                parent: parent.unwrap_or_default(),
            };
            let response = tree_client.create_team(request).await?.into_inner();
            clients.print_response(&response, view::render_team)?;
            let has_all_members = response.members.iter().all(|member| member.bot.is_some());
            return Ok(if has_all_members {
                ExitStatus::Success
            } else {
                ExitStatus::Failed
            });
        }
        Command::Update(args) => {
            input::check_unique_names(args.connector.iter().map(|(name, _)| name.as_str()))?;
            let request = UpdateBotRequest {
                bot: args.bot,
                role: args.role,
                label: args.label,
                prompt: args.prompt,
                model: args.model,
                granted: args.granted,
                connectors: args.connector.into_iter().collect(),
                ..Default::default()
            };
            update_bot(clients, request, "Updated").await
        }
        Command::Rename { bot, name } => {
            let request = UpdateBotRequest {
                bot,
                name: Some(name),
                ..Default::default()
            };
            update_bot(clients, request, "Renamed to").await
        }
        Command::Move { bot, parent } => {
            let request = MoveBotRequest { bot, parent };
            let response = tree_client.move_bot(request).await?.into_inner();
            clients.print_response(&response, |response| {
                Page::from_line(view::format_placement("Moved", &response.bot))
                    .with_hint("`copse undo` moves it back.")
            })
        }
        Command::SetMain { bot } => {
            let response = tree_client
                .set_main(SetMainRequest { bot })
                .await?
                .into_inner();
            clients.print_response(&response, |response| {
                Page::from_line(view::format_placement("The Main is", &response.bot))
            })
        }
        Command::Remove { bot, yes } => {
            let Bot { id, name, .. } = name_resolution::resolve_bot(clients, &bot).await?;
            input::confirm_action(
                yes,
                &format!("delete {} for good", quote_shell_argument(&name)),
            )?;
            let response = tree_client.remove_bot(RemoveBotRequest { bot: id }).await?;
            clients.print_response(response.get_ref(), |_| {
                Page::from_line(format!("Removed {name}"))
            })
        }
        Command::Restore { bot, name } => restore_bot(clients, bot, name).await,
        Command::Prompt { bot } => {
            let response = tree_client
                .get_prompt(GetPromptRequest { bot })
                .await?
                .into_inner();
            let no_prompt_hint = "It is in no tree, so it is told nothing.";
            clients.print_response(&response, |response| {
                Page::default()
                    .with_block(&response.prompt)
                    .with_hint_if(response.prompt.is_empty(), no_prompt_hint)
            })
        }
    }
    .map(ExitStatus::from)
}

async fn show_bot(clients: &Clients, argument: &str) -> Result<()> {
    let response = clients
        .get_tree_client()
        .get_bot(GetBotRequest {
            bot: argument.into(),
        })
        .await?
        .into_inner();
    let bot = response.bot.clone().unwrap_or_default();
    let usage = if bot.archived || clients.is_json {
        GetUsageResponse::default()
    } else {
        let request = GetUsageRequest {
            bot: bot.id.clone(),
            ..Default::default()
        };
        pages!(clients.get_tree_client(), get_usage, request, children).await?
    };
    clients.print_response(&response, |_| view::render_details(&bot, &usage))
}

async fn find_bots(
    clients: &Clients,
    query: String,
    parent: Option<String>,
    limit: Limit,
) -> Result<()> {
    let request = FindBotsRequest {
        query: query.clone(),
        parent: parent.unwrap_or_default(),
        ..Default::default()
    };
    let response = pages!(
        clients.get_tree_client(),
        find_bots,
        request,
        bots,
        limit.to_usize()
    )
    .await?;
    // `FindBots` excludes the search root and all bots outside its subtree.
    let exact_match = clients
        .get_tree_client()
        .get_bot(GetBotRequest { bot: query })
        .await;
    let excluded_bot = exact_match
        .ok()
        .and_then(|response| response.into_inner().bot)
        .filter(|exact_match| response.bots.iter().all(|bot| bot.id != exact_match.id));
    clients.print_response(&response, |response| {
        view::render_search_results(response, excluded_bot)
    })
}

async fn register_bot(args: RegisterArgs, clients: &Clients) -> Result<()> {
    let request = RegisterBotRequest {
        id: args.id.unwrap_or_default(),
        name: Some(args.name),
        role: args.role,
        main: args.main,
        root: args.root,
        standalone: args.standalone,
        ..Default::default()
    };
    let response = clients
        .get_tree_client()
        .register_bot(request)
        .await?
        .into_inner();
    clients.print_response(&response, |response| {
        Page::from_line(view::format_placement("Registered", &response.bot))
    })
}

/// Resolves `request.bot` to an id first, because `UpdateBot` finds an archived bot only by id.
async fn update_bot(clients: &Clients, mut request: UpdateBotRequest, verb: &str) -> Result<()> {
    request.bot = name_resolution::resolve_bot(clients, &request.bot)
        .await?
        .id;
    let response = clients
        .get_tree_client()
        .update_bot(request)
        .await?
        .into_inner();
    clients.print_response(&response, |response| {
        Page::from_line(view::format_placement(verb, &response.bot))
    })
}

async fn restore_bot(clients: &Clients, bot: String, name: Option<String>) -> Result<()> {
    // A bot token may call `RestoreBot` but may not list archived bots, so a listing error is
    // ignored.
    let archived_listing = name_resolution::list_visible_bots(clients, true).await.ok();
    let request = RestoreBotRequest { bot, name };
    let restore_response = clients
        .get_tree_client()
        .restore_bot(request)
        .await?
        .into_inner();
    let id = restore_response.bot.as_ref().map(|bot| &bot.id);
    let verb = if archived_listing
        .is_none_or(|response| response.bots.iter().any(|bot| Some(&bot.id) == id))
    {
        "Restored"
    } else {
        "Nothing to restore: there is"
    };
    clients.print_response(&restore_response, |restore_response| {
        Page::from_line(view::format_placement(verb, &restore_response.bot))
    })
}
