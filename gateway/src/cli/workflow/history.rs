//! `copse workflow history` and `rollback`: read a workflow's earlier versions, and restore one.

use anyhow::Result;
use clap::Args;
use copse_client::format::format_age;
use copse_proto::v1::{
    GetWorkflowVersionRequest, ListWorkflowVersionsRequest, SaveWorkflowRequest, Workflow,
};
use serde_json::json;
use tonic::Status;

use super::diff::{append_diff, format_diff, format_label};
use crate::cli::{
    connection::Clients,
    name_resolution::resolve_workflow,
    output::{self, Page},
};

#[derive(Args)]
pub struct HistoryArgs {
    /// Its id or name
    workflow: String,

    /// Print this version as a file
    #[arg(id = "version_number", value_name = "VERSION")]
    version: Option<u64>,

    /// Print what VERSION, or else the current version, changed
    #[arg(long)]
    diff: bool,

    /// With --diff: compare with this version [default: the previous one]
    #[arg(long, value_name = "VERSION", requires = "diff")]
    from: Option<u64>,
}

#[derive(Args)]
pub struct RollbackArgs {
    /// Its id or name
    workflow: String,

    /// The version to restore [default: the previous one]
    #[arg(id = "version_number", value_name = "VERSION")]
    version: Option<u64>,

    /// Fail unless this is the current version
    #[arg(long, value_name = "VERSION")]
    expected_version: Option<u64>,

    /// Print the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn show_history(args: HistoryArgs, clients: &Clients) -> Result<()> {
    let current_workflow = resolve_workflow(clients, &args.workflow).await?;
    let id = &current_workflow.id;
    if !args.diff && args.version.is_none() {
        return list_versions(clients, id).await;
    }
    let version = args.version.unwrap_or(current_workflow.version);
    let workflow = fetch_version(clients, id, version).await?;
    if !args.diff {
        return Ok(super::print_workflow(&workflow, clients.is_json)?);
    }
    let old_workflow = match (args.from, version) {
        (None, 1) => None,
        (from, _) => Some(fetch_version(clients, id, from.unwrap_or(version - 1)).await?),
    };
    let diff = format_diff(old_workflow.as_ref(), &workflow, &format_label(&workflow));
    if clients.is_json {
        let from = old_workflow.map(|workflow| workflow.version);
        return output::print_json(
            &json!({"id": id, "from": from, "version": version, "diff": diff}),
        );
    }
    append_diff(Page::default(), &diff)
        .with_hint_if_empty("The versions are equal.")
        .print()
}

async fn list_versions(clients: &Clients, id: &str) -> Result<()> {
    let request = ListWorkflowVersionsRequest {
        workflow: id.into(),
    };
    let response = clients
        .get_workflow_client()
        .list_workflow_versions(request)
        .await?;
    clients.print_response(response.get_ref(), |response| {
        let rows = response.versions.iter().map(|entry| {
            [
                entry.version.to_string(),
                entry.node_count.to_string(),
                format_age(entry.saved_at),
                entry.saved_by.clone(),
            ]
            .map(Into::into)
        });
        Page::default().with_table(["VERSION", "STEPS", "SAVED", "BY"], rows)
    })
}

pub async fn roll_back_workflow(args: RollbackArgs, clients: &Clients) -> Result<()> {
    let current_workflow = resolve_workflow(clients, &args.workflow).await?;
    let Workflow { id, name, .. } = &current_workflow;
    let restored_version = match (args.version, current_workflow.version) {
        (Some(version), _) => version,
        (None, 1) => {
            let message = format!("{id} is at version 1, so it has no previous version");
            return Err(Status::failed_precondition(message).into());
        }
        (None, version) => version - 1,
    };
    let workflow = fetch_version(clients, id, restored_version).await?;
    let diff = format_diff(Some(&current_workflow), &workflow, &format_label(&workflow));
    let request = SaveWorkflowRequest {
        workflow: Some(workflow),
        expected_version: args.expected_version.or(Some(current_workflow.version)),
        validate_only: args.dry_run,
        take_over: false,
    };
    let response = clients.get_workflow_client().save_workflow(request).await?;
    let version = response.into_inner().workflow.unwrap_or_default().version;
    let is_changed = version != current_workflow.version;
    if clients.is_json {
        return output::print_json(&json!({
            "id": id,
            "change": if is_changed { "updated" } else { "unchanged" },
            "version": version,
            "restoredVersion": restored_version,
            "diff": diff,
        }));
    }
    let tense_prefix = if args.dry_run { "would be " } else { "" };
    let page = Page::from_line(if is_changed {
        format!(
            "{name} {tense_prefix}rolled back to version {restored_version}, as version {version}"
        )
    } else {
        format!("{name} unchanged: version {version} equals version {restored_version}")
    });
    append_diff(page, if args.dry_run { &diff } else { "" }).print()
}

async fn fetch_version(clients: &Clients, id: &str, version: u64) -> Result<Workflow> {
    let request = GetWorkflowVersionRequest {
        workflow: id.into(),
        version,
    };
    let response = clients
        .get_workflow_client()
        .get_workflow_version(request)
        .await?;
    Ok(response.into_inner().workflow.unwrap_or_default())
}
