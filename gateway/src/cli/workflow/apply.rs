//! `copse workflow apply`: makes the server's workflows match files, or a directory of them.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;
use clap::Args;
use copse_client::{
    format::{format_count, format_variant},
    workflow_file::FileDiagnostics,
};
use copse_proto::v1::{ApplyWorkflowsRequest, ApplyWorkflowsResponse, KeptWorkflow, SavedWorkflow};
use copse_workflow_core::graph::{MAX_CEILING, list_earlier_authors};
use serde_json::json;
use tonic::Status;

use super::{
    calls::{self, WorkflowIndex},
    diff::{append_diff, format_diff},
    files::{FileSet, SkippedFile, is_directory_argument},
    plan::{ApplyPlan, Change, needs_save, submit_plans},
    report_diagnostics,
    source::derive_source,
};
use crate::cli::{
    connection::Clients,
    error::ExitStatus,
    input,
    output::{self, Page},
};

#[derive(Args)]
pub struct ApplyArgs {
    /// YAML or JSON files, directories of them, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,

    /// Print what would change, with a diff, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Like --dry-run, but exit with code 11 if anything would change
    #[arg(long)]
    check: bool,

    /// Delete the workflows that were applied from DIR and are no longer in it, with their history
    #[arg(long)]
    prune: bool,

    /// The name by which --prune finds the workflows of DIR [default: its Git origin and its path
    /// there, or else its absolute path]
    #[arg(long, value_name = "NAME", value_parser = input::parse_non_empty)]
    source: Option<String>,

    /// Do not ask before --prune deletes every workflow that DIR had
    #[arg(long, short, requires = "prune")]
    yes: bool,

    /// Save even what has not changed, and become its author. For the owner this lifts the connector
    /// ceiling of the bots that wrote it, and makes DIR its only source
    #[arg(long)]
    force: bool,
}

impl ApplyArgs {
    fn is_dry_run(&self) -> bool {
        self.dry_run || self.check
    }

    /// Returns the source of the files, which is empty unless they are exactly one directory.
    fn get_source(&self) -> Result<String> {
        match &self.paths[..] {
            [path] if is_directory_argument(path) => {
                self.source.clone().map_or_else(|| derive_source(path), Ok)
            }
            [path] if path != "-" && !path.exists() => Ok(String::new()),
            _ if self.prune || self.source.is_some() => {
                let message = "--prune and --source need exactly one directory, and no files";
                Err(Status::invalid_argument(message).into())
            }
            _ => Ok(String::new()),
        }
    }
}

pub async fn run_command(args: ApplyArgs, clients: &Clients) -> Result<ExitStatus> {
    let source = args.get_source()?;
    let mut file_set = FileSet::load(&args.paths, MAX_CEILING)?;
    if !clients.is_json {
        file_set.print_skipped_files();
    }
    let (plans, mut diagnostics) = build_plans(&mut file_set, args.force, clients).await?;
    let is_valid = diagnostics.is_empty();
    let mut request = ApplyWorkflowsRequest {
        source,
        prune: args.prune && !plans.is_empty(),
        validate_only: args.is_dry_run() || args.prune || !is_valid,
        take_over: args.force,
        ..ApplyWorkflowsRequest::default()
    };
    let mut result = submit_plans(clients, &plans, request.clone()).await?;
    if let Ok(preview) = &result
        && args.prune
        && is_valid
    {
        check_deletions(preview, &file_set.skipped_files, &args)?;
        if !args.is_dry_run() {
            request.validate_only = false;
            result = submit_plans(clients, &plans, request).await?;
        }
    }
    let response = match result {
        Ok(response) if is_valid => response,
        result => {
            diagnostics.extend(result.err().unwrap_or_default());
            return Ok(report_diagnostics(&diagnostics, clients.is_json));
        }
    };
    print_saves(&plans, &response, &args, clients.is_json)?;
    print_deletions(&response, args.is_dry_run(), clients.is_json)?;
    if args.check && !(response.changed.is_empty() && response.deleted.is_empty()) {
        return Ok(ExitStatus::Drift);
    }
    Ok(ExitStatus::Success)
}

/// Takes the files of `file_set`. Returns the plans of those that pass the client's checks, callees
/// first, and the diagnostics of the others.
async fn build_plans(
    file_set: &mut FileSet,
    take_over: bool,
    clients: &Clients,
) -> Result<(Vec<ApplyPlan>, Vec<FileDiagnostics>)> {
    let (mut plans, mut diagnostics) = (Vec::new(), Vec::new());
    let mut index = WorkflowIndex::default();
    for result in file_set.results.drain(..) {
        match result {
            Ok(file) => {
                let plan = ApplyPlan::from_file(file, clients).await?;
                match index.insert_file(&plan.file) {
                    Ok(()) => plans.push(plan),
                    Err(conflict) => diagnostics.push(conflict),
                }
            }
            Err(error) => diagnostics.push(error.downcast()?),
        }
    }
    // The server checks the calls of only the workflows that it saves.
    let unchanged_plans = plans.iter().filter(|plan| !needs_save(plan, take_over));
    diagnostics.extend(unchanged_plans.filter_map(|plan| index.check_calls(&plan.file).err()));
    let plans = calls::sort_callees_first(plans, |plan| &plan.file.workflow);
    Ok((plans, diagnostics))
}

/// Guards against the deletions in `preview` that suggest a damaged file or a wrong directory.
fn check_deletions(
    preview: &ApplyWorkflowsResponse,
    skipped_files: &[SkippedFile],
    args: &ApplyArgs,
) -> Result<()> {
    let deleted_ids: HashSet<_> = preview.deleted.iter().map(String::as_str).collect();
    for SkippedFile { path, names } in skipped_files {
        let stem = path.file_stem().and_then(|stem| stem.to_str());
        let mut candidates = names.iter().map(String::as_str).chain(stem);
        if let Some(id) = candidates.find(|name| deleted_ids.contains(name)) {
            let message = format!(
                "--prune would delete the workflow {id}, but {} has its name and is not a workflow \
                 file; correct that file, or run `copse workflow delete {}`",
                path.display(),
                output::quote_shell_argument(id),
            );
            return Err(Status::invalid_argument(message).into());
        }
    }
    if preview.retained_count > 0 || deleted_ids.is_empty() || args.is_dry_run() {
        return Ok(());
    }
    let action = format!(
        "delete {} and their history, although {} has none of its earlier workflows",
        format_count(deleted_ids.len(), "workflow"),
        args.paths[0].display()
    );
    input::confirm_action(args.yes, &action)
}

fn print_saves(
    plans: &[ApplyPlan],
    response: &ApplyWorkflowsResponse,
    args: &ApplyArgs,
    is_json: bool,
) -> Result<()> {
    let mut saved_workflows = response.saved.iter();
    for plan in plans {
        let (file_name, workflow) = (&plan.file.name, &plan.file.workflow);
        let stored_workflow = plan.stored_workflow.as_ref();
        let stored_version = stored_workflow.map_or(0, |workflow| workflow.version);
        let saved_workflow = needs_save(plan, args.force).then(|| saved_workflows.next());
        let SavedWorkflow {
            id,
            version,
            earlier_authors,
        } = saved_workflow
            .flatten()
            .cloned()
            .unwrap_or_else(|| SavedWorkflow {
                id: workflow.id.clone(),
                version: stored_version,
                earlier_authors: stored_workflow
                    .map(list_earlier_authors)
                    .unwrap_or_default(),
            });
        let change = match stored_workflow {
            None => Change::Created,
            Some(_) if version == stored_version => Change::Unchanged,
            Some(_) => Change::Updated,
        };
        let diff = (args.is_dry_run() && change != Change::Unchanged)
            .then(|| format_diff(stored_workflow, workflow, file_name));
        let change = format_variant(change);
        if is_json {
            let mut report =
                json!({"file": file_name, "id": id, "change": change, "version": version});
            if let Some(diff) = diff {
                report["diff"] = diff.into();
            }
            output::print_json(&report)?;
            continue;
        }
        let (name, tense_prefix) = (&workflow.name, get_tense_prefix(args.is_dry_run()));
        let page = Page::from_line(format!(
            "{file_name}: {name} {tense_prefix}{change}, version {version}"
        ));
        let ceiling_hint = format!(
            "{file_name}: the connector ceiling of {} still applies; --force lifts it",
            earlier_authors.join(", ")
        );
        append_diff(page, &diff.unwrap_or_default())
            .with_hint_if(!earlier_authors.is_empty(), ceiling_hint)
            .print()?;
    }
    Ok(())
}

fn print_deletions(
    response: &ApplyWorkflowsResponse,
    is_dry_run: bool,
    is_json: bool,
) -> Result<()> {
    let tense_prefix = get_tense_prefix(is_dry_run);
    let deletions = response.deleted.iter().map(|id| {
        let line =
            format!("{id} {tense_prefix}deleted permanently, with its versions and run history");
        (line, json!({"id": id, "change": "deleted"}))
    });
    let exceptions = response.kept.iter().map(|KeptWorkflow { id, reason }| {
        let line = format!("{id} {tense_prefix}kept: {reason}");
        (line, json!({"id": id, "change": "kept", "reason": reason}))
    });
    for (line, report) in deletions.chain(exceptions) {
        if is_json {
            output::print_json(&report)?;
        } else {
            Page::from_line(line).print()?;
        }
    }
    Ok(())
}

fn get_tense_prefix(is_dry_run: bool) -> &'static str {
    if is_dry_run { "would be " } else { "" }
}
