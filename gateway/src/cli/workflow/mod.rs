//! `copse workflow`: manages the workflows on a server and in files.

mod apply;
pub mod calls;
mod diff;
mod file_root;
mod files;
mod history;
mod plan;
mod show;
mod source;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum, value_parser};
use copse_client::{
    format::{format_count, format_next_run},
    pages,
    workflow_file::{self, FileDiagnostics, WorkflowFile, export, render, schema},
};
use copse_proto::v1::{
    DeleteWorkflowRequest, ListWorkflowsRequest, Workflow,
    workflow_service_client::WorkflowServiceClient,
};
use copse_workflow_core::graph::{DEFAULT_CEILING, MAX_CEILING};
use serde_json::json;

pub use self::plan::{ApplyPlan, Change, submit_plans};
use self::{
    calls::WorkflowIndex,
    files::{FileSet, is_directory_argument, load_file},
};
use super::{
    connection::{Clients, SharedArgs},
    error::{self, ExitStatus},
    examples, input, name_resolution,
    output::{self, Page},
    with_connection::WithConnection,
};

#[derive(Args)]
pub struct WorkflowArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the workflows
    #[command(after_help = examples!["copse workflow list"])]
    List,
    /// Show a workflow's triggers, its next scheduled run and its graph
    #[command(after_help = examples!["copse workflow show delivery"])]
    Show {
        /// Its id or name
        workflow: String,
    },
    /// Save workflow files on the server, or none if any has a problem
    #[command(after_help = examples![
        "copse workflow apply review.yaml",
        "copse workflow apply workflows --prune --dry-run",
    ])]
    Apply(apply::ApplyArgs),
    /// List a workflow's versions, or print one or its diff
    #[command(after_help = examples![
        "copse workflow history review",
        "copse workflow history review 3 --diff",
    ])]
    History(history::HistoryArgs),
    /// Save an earlier version of a workflow as its next version
    #[command(after_help = examples![
        "copse workflow rollback review",
        "copse workflow rollback review 3 --dry-run",
    ])]
    Rollback(history::RollbackArgs),
    /// Check workflow files, without a server
    #[command(after_help = examples!["copse workflow validate workflows"])]
    Validate {
        /// YAML or JSON files, directories of them, or - for standard input
        #[arg(required = true, value_name = "FILE|DIR")]
        files: Vec<PathBuf>,

        /// The highest max_concurrent that the namespace allows
        #[arg(long, value_name = "N", default_value_t = DEFAULT_CEILING)]
        #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_CEILING)))]
        ceiling: u32,
    },
    /// Print a workflow as a file: YAML, or JSON with --json
    #[command(after_help = examples!["copse workflow export delivery"])]
    Export {
        /// A workflow's id or name, or a file to convert
        #[arg(value_name = "FILE|NAME")]
        workflow: String,
    },
    /// Draw a workflow's graph
    #[command(after_help = examples![
        "copse workflow draw delivery",
        "copse workflow draw review.yaml --format mermaid",
    ])]
    Draw {
        /// A file, which needs no server, or a workflow's id or name
        #[arg(value_name = "FILE|NAME")]
        workflow: String,

        /// What to draw it for
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Delete a workflow and its history, and stop its runs
    #[command(after_help = examples!["copse workflow delete weekly --yes"])]
    Delete {
        /// Its id or name
        workflow: String,

        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Print the JSON Schema of workflow files, for editors
    #[command(after_help = examples!["copse workflow schema"])]
    Schema,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Mermaid,
}

pub async fn run_command(
    WithConnection {
        args,
        shared: shared_args,
    }: WithConnection<WorkflowArgs>,
) -> ExitStatus {
    report_result(
        run_subcommand(args.command, &shared_args).await,
        &shared_args,
    )
}

/// Like [`error::report_result`], but prints each diagnostic of a workflow file on its own line.
pub fn report_result(result: Result<ExitStatus>, shared_args: &SharedArgs) -> ExitStatus {
    let result =
        result.or_else(|error| Ok(report_diagnostics(&[error.downcast()?], shared_args.json)));
    error::report_result(result, Some(&shared_args.client), shared_args.json)
}

fn report_diagnostics(files: &[FileDiagnostics], is_json: bool) -> ExitStatus {
    for diagnostics in files {
        if is_json {
            output::print_stderr(output::format_json(&json!(diagnostics), false))
        } else {
            diagnostics.format_lines().for_each(output::print_stderr)
        }
    }
    ExitStatus::UsageError
}

async fn run_subcommand(command: Command, shared_args: &SharedArgs) -> Result<ExitStatus> {
    let connect_clients = || Clients::connect(shared_args);
    match command {
        Command::List => list_workflows(&connect_clients().await?).await?,
        Command::Show { workflow } => {
            show::show_workflow(&connect_clients().await?, &workflow).await?
        }
        Command::Apply(args) => return apply::run_command(args, &connect_clients().await?).await,
        Command::Validate {
            files,
            ceiling: concurrency_limit,
        } => return validate_files(&files, concurrency_limit, shared_args),
        Command::Export { workflow } => {
            let workflow = load_or_fetch_workflow(&workflow, shared_args).await?;
            print_workflow(&workflow, shared_args.json)?;
        }
        Command::History(args) => history::show_history(args, &connect_clients().await?).await?,
        Command::Rollback(args) => {
            history::roll_back_workflow(args, &connect_clients().await?).await?
        }
        Command::Draw { workflow, format } => {
            let workflow = load_or_fetch_workflow(&workflow, shared_args).await?;
            let diagram = match format {
                Format::Text => render::render_text(&workflow),
                Format::Mermaid => render::render_mermaid(&workflow),
            };
            if shared_args.json {
                output::print_json(&json!({"drawing": diagram}))?
            } else {
                Page::default().with_block(&diagram).print()?
            }
        }
        Command::Delete {
            workflow,
            yes: is_confirmed,
        } => delete_workflow(&connect_clients().await?, &workflow, is_confirmed).await?,
        Command::Schema => print_file(&schema::build_document())?,
    }
    Ok(ExitStatus::Success)
}

/// Prints `workflow` as a YAML or JSON file.
fn print_workflow(workflow: &Workflow, is_json: bool) -> io::Result<()> {
    print_file(&if is_json {
        export::to_json(workflow)
    } else {
        export::to_yaml(workflow)
    })
}

fn print_file(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

async fn load_or_fetch_workflow(argument: &str, shared_args: &SharedArgs) -> Result<Workflow> {
    if workflow_file::is_file_argument(argument) {
        Ok(load_file(Path::new(argument), MAX_CEILING)?.workflow)
    } else {
        name_resolution::resolve_workflow(&Clients::connect(shared_args).await?, argument).await
    }
}

async fn list_workflows(clients: &Clients) -> Result<()> {
    let request = ListWorkflowsRequest::default();
    let response = pages!(
        clients.get_workflow_client(),
        list_workflows,
        request,
        workflows
    )
    .await?;
    clients.print_response(&response, |response| {
        let rows = response.workflows.iter().map(|workflow| {
            let (version, step_count_text) = (
                workflow.version.to_string(),
                workflow.nodes.len().to_string(),
            );
            [
                &workflow.id,
                &workflow.name,
                &version,
                &step_count_text,
                &format_next_run(workflow).unwrap_or_default(),
                &workflow.description,
            ]
            .map(Into::into)
        });
        Page::default()
            .with_table(
                ["ID", "NAME", "VERSION", "STEPS", "NEXT RUN", "DESCRIPTION"],
                rows,
            )
            .with_hint_if(
                response.workflows.is_empty(),
                "`copse workflow apply FILE` saves one.",
            )
    })
}

fn validate_files(
    paths: &[PathBuf],
    concurrency_limit: u32,
    shared_args: &SharedArgs,
) -> Result<ExitStatus> {
    let mut exit_status = ExitStatus::Success;
    let file_set = FileSet::load(paths, concurrency_limit)?;
    if !shared_args.json {
        file_set.print_skipped_files();
    }
    // Separate files may be variants of one workflow, but a directory is applied as a whole.
    let has_directory = paths.iter().any(|path| is_directory_argument(path));
    let (mut index, mut results) = (WorkflowIndex::default(), Vec::new());
    for result in file_set.results {
        results.push(result.and_then(|file| match index.insert_file(&file) {
            Err(conflict) if has_directory => Err(anyhow::Error::new(conflict)),
            _ => Ok(file),
        }));
    }
    for result in results {
        match result.and_then(|file| Ok(index.check_calls(&file).map(|()| file)?)) {
            Ok(file) if shared_args.json => {
                output::print_json(&json!({"file": file.name, "problems": []}))?
            }
            Ok(WorkflowFile { name, workflow, .. }) => {
                let step_count_text = format_count(workflow.nodes.len(), "step");
                Page::from_line(format!("{name}: valid, {step_count_text}")).print()?;
            }
            Err(error) => exit_status = report_result(Err(error), shared_args),
        }
    }
    Ok(exit_status)
}

async fn delete_workflow(clients: &Clients, argument: &str, is_confirmed: bool) -> Result<()> {
    let Workflow { id, name, .. } = name_resolution::resolve_workflow(clients, argument).await?;
    input::confirm_action(
        is_confirmed,
        &format!("delete {name} with all its versions and runs"),
    )?;
    let request = DeleteWorkflowRequest { workflow: id };
    // A long history takes longer than `--timeout` to remove.
    let mut client =
        WorkflowServiceClient::new(clients.api.clone()).max_decoding_message_size(usize::MAX);
    let response = client.delete_workflow(request).await?;
    clients.print_response(response.get_ref(), |response| {
        Page::from_line(format!("Deleted {name}.")).with_hint_if(
            response
                .ended
                .as_ref()
                .is_some_and(|ended| ended.release_pending),
            "Its runs stay readable until the tree service has released their bots.",
        )
    })
}
