//! `copse bot import`: creates or updates a bot for each Markdown agent definition in a directory.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use copse_client::{agent_file::parse_agent_file, team_file::split_bot_path};
use copse_core::{Error, case_fold::fold_case};
use copse_proto::v1::{ApplyTeamRequest, TeamBot};
use tonic::Status;

use crate::cli::{connection::Clients, input, output::Page, team::view::render_diff};

/// Subdirectories whose Markdown files have front matter but are not agent definitions.
const SKIPPED_DIRECTORIES: [&str; 4] = [".git", "node_modules", "commands", "skills"];
const MAX_FILES: usize = 100_000;
/// The tree service's limit on a name.
const MAX_NAME_CHARS: usize = 60;

#[derive(Args)]
pub struct ImportArgs {
    /// A directory, which is searched recursively, or one file
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Show the changes without applying them
    #[arg(long)]
    dry_run: bool,
}

/// The bots read so far, and what to tell the user about their files.
#[derive(Default)]
struct Import {
    bots: Vec<TeamBot>,
    /// The file of each of `bots`.
    paths: Vec<PathBuf>,
    index_by_name: HashMap<String, usize>,
    ignored_keys: BTreeSet<String>,
    notices: Vec<String>,
}

pub async fn run_command(args: ImportArgs, clients: &Clients) -> Result<()> {
    let mut import = Import::default();
    for path in list_markdown_files(&args.directory)? {
        import.add_file(path)?;
    }
    if import.bots.is_empty() {
        let cause = "no Markdown file has front matter with a name or a description";
        return Err(build_file_error(&args.directory, cause).into());
    }
    let request = ApplyTeamRequest {
        bots: import.bots,
        place_by_role: true,
        dry_run: args.dry_run,
    };
    let result = clients.get_tree_client().apply_team(request).await;
    let response = result.map_err(|status| locate_error(status, &import.paths))?;
    if !import.ignored_keys.is_empty() {
        let keys = import
            .ignored_keys
            .into_iter()
            .collect::<Vec<_>>()
            .join(", ");
        import
            .notices
            .push(format!("These fields do not apply to a bot: {keys}."));
    }
    clients.print_response(response.get_ref(), |response| {
        render_diff(response, args.dry_run)
    })?;
    import
        .notices
        .iter()
        .fold(Page::default(), Page::with_hint)
        .print()
}

impl Import {
    fn add_file(&mut self, path: PathBuf) -> Result<(), Status> {
        let file_stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let default_name = file_stem.trim_end_matches(".agent");
        let definition = parse_agent_file(&input::read_text(&path)?, default_name)
            .map_err(|cause| build_file_error(&path, cause))?;
        let Some(definition) = definition else {
            let notice = format!(
                "Skipped {}: no name or description in front matter.",
                path.display()
            );
            self.notices.push(notice);
            return Ok(());
        };
        self.ignored_keys.extend(definition.ignored_keys);
        let (mut bot, mut number) = (definition.bot, 1);
        let full_name = bot.name.clone();
        bot.name = format_name(&full_name, number);
        while let Some(&index) = self.index_by_name.get(&fold_case(&bot.name)) {
            if self.bots[index] == bot {
                return Ok(());
            }
            number += 1;
            bot.name = format_name(&full_name, number);
        }
        if bot.name != full_name {
            let cause = if number > 1 {
                "another file has its name"
            } else {
                "its name is too long"
            };
            self.notices.push(format!(
                "{} is named {:?}, since {cause}.",
                path.display(),
                bot.name
            ));
        }
        self.index_by_name
            .insert(fold_case(&bot.name), self.bots.len());
        self.bots.push(bot);
        self.paths.push(path);
        Ok(())
    }
}

/// Returns `name` within [`MAX_NAME_CHARS`], followed by `number` unless that is 1.
fn format_name(name: &str, number: usize) -> String {
    let suffix = if number > 1 {
        format!(" {number}")
    } else {
        String::new()
    };
    let prefix: String = name.chars().take(MAX_NAME_CHARS - suffix.len()).collect();
    format!("{}{suffix}", prefix.trim_end())
}

/// Returns the Markdown files in or under `root`, sorted by path. Follows symbolic links.
fn list_markdown_files(root: &Path) -> Result<Vec<PathBuf>, Status> {
    let metadata = fs::metadata(root).map_err(|cause| build_file_error(root, cause))?;
    if !metadata.is_dir() {
        return Ok(vec![root.into()]);
    }
    let (mut files, mut pending_directories) = (Vec::new(), vec![root.to_owned()]);
    let mut visited_directories = HashSet::new();
    while let Some(directory) = pending_directories.pop() {
        let to_status = |cause| build_file_error(&directory, cause);
        if !visited_directories.insert(directory.canonicalize().map_err(to_status)?) {
            continue;
        }
        for entry in fs::read_dir(&directory).map_err(to_status)? {
            let path = entry.map_err(to_status)?.path();
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            if path.is_dir() {
                pending_directories
                    .extend((!SKIPPED_DIRECTORIES.contains(&&*name)).then_some(path));
            } else if name.ends_with(".md") && !name.starts_with('.') && name != "skill.md" {
                files.push(path);
            }
        }
        if files.len() > MAX_FILES {
            return Err(build_file_error(
                root,
                format!("has over {MAX_FILES} Markdown files"),
            ));
        }
    }
    files.sort();
    Ok(files)
}

/// Replaces the request's field path in `status` with the bot's file in `paths`.
fn locate_error(status: Status, paths: &[PathBuf]) -> Status {
    let located_status = Error::get_violations(&status)
        .first()
        .and_then(|violation| {
            let (index, field) = split_bot_path(&violation.field)?;
            let cause = format!(
                "{}: {}",
                field.trim_start_matches('.'),
                violation.description
            );
            Some(build_file_error(paths.get(index)?, cause))
        });
    located_status.unwrap_or(status)
}

fn build_file_error(path: &Path, cause: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{}: {cause}", path.display()))
}
