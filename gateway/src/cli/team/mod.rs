//! `copse team`: applies and exports team files.

pub mod view;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Args, Subcommand};
use copse_client::{
    BotForest,
    format::format_count,
    pages,
    team_file::{TeamFile, export},
};
use copse_proto::v1::{
    ApplyTeamRequest, ApplyTeamResponse, BotPlace, EnsureRootRequest, ListBotsRequest,
};
use tonic::Status;

use super::{
    connection::Clients, error::ExitStatus, examples, input, output,
    with_connection::WithConnection, workflow,
};

#[derive(Args)]
pub struct TeamArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create, update and move bots to match a team file, or change nothing if it has an error
    #[command(after_help = examples!["copse team apply team.yaml", "copse team apply team.yaml --dry-run"])]
    Apply {
        /// A YAML or JSON file, or - for standard input
        file: PathBuf,
        /// Show the changes without applying them
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the team's tree as a file: YAML, or JSON with --json
    #[command(after_help = examples!["copse team export"])]
    Export,
}

pub async fn run_command(WithConnection { args, shared }: WithConnection<TeamArgs>) -> ExitStatus {
    let command_future = async {
        let clients = Clients::connect(&shared).await?;
        match args.command {
            Command::Apply { file, dry_run } => {
                let response = apply_file(&clients, &load_file(&file)?, dry_run).await?;
                clients.print_response(&response, |response| view::render_diff(response, dry_run))
            }
            Command::Export => export_team(&clients).await,
        }
    };
    workflow::report_result(command_future.await.map(ExitStatus::from), &shared)
}

/// Reads the team file at `path`, or standard input for `-`.
pub fn load_file(path: &Path) -> Result<TeamFile> {
    let name = if path == "-" {
        "<stdin>".into()
    } else {
        path.display().to_string()
    };
    Ok(TeamFile::parse(name, &input::read_text(path)?)?)
}

/// Applies `file`. [`workflow::report_result`] prints its errors with their lines.
pub async fn apply_file(
    clients: &Clients,
    file: &TeamFile,
    is_dry_run: bool,
) -> Result<ApplyTeamResponse> {
    let request = ApplyTeamRequest {
        bots: file.bots.clone(),
        place_by_role: false,
        dry_run: is_dry_run,
    };
    let result = clients.get_tree_client().apply_team(request).await;
    Ok(result
        .map_err(|status| file.convert_apply_error(status))?
        .into_inner())
}

async fn export_team(clients: &Clients) -> Result<()> {
    let request = ListBotsRequest::default();
    let bots = pages!(clients.get_tree_client(), list_bots, request, bots)
        .await?
        .bots;
    if bots.iter().all(|bot| bot.place() != BotPlace::Root) {
        let message = format!("there is no tree to export in {}", clients.client_args);
        return Err(Status::not_found(message).into());
    }
    // A root exists, so this call only identifies the team's root among several.
    let response = clients
        .get_tree_client()
        .ensure_root(EnsureRootRequest {})
        .await?;
    let root = response.into_inner().bot.unwrap_or_default();
    let forest = BotForest::new(&bots, Some(&root));
    let text = if clients.is_json {
        export::to_json(&forest, &root)
    } else {
        export::to_yaml(&forest, &root)
    };
    io::stdout().write_all(text.as_bytes())?;
    let omitted_count = bots.iter().filter(|bot| bot.root_id != root.id).count();
    if omitted_count > 0 {
        let count_text = format_count(omitted_count, "bot");
        output::print_stderr(format!("Omitted {count_text} outside the team's tree."));
    }
    Ok(())
}
