//! Compares workflow files with the stored workflows, and saves the differences in one call.

use std::collections::BTreeMap;

use anyhow::Result;
use copse_client::workflow_file::{FileDiagnostics, WorkflowFile};
use copse_core::{Error, VIOLATION_OFFSET, Violation};
use copse_proto::v1::{
    ApplyWorkflowsRequest, ApplyWorkflowsResponse, GetWorkflowRequest, Workflow, WorkflowSave,
};
use copse_runtime::MAX_MESSAGE_BYTES;
use copse_workflow_core::{engine::MAX_APPLIED_WORKFLOWS, graph::strip_defaults};
use prost::Message;
use tonic::{Code, Request, Status};

use crate::cli::connection::Clients;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Created,
    Updated,
    Unchanged,
}

/// A workflow file, and the stored workflow with the same id, or with the same name if the file has
/// no id.
pub struct ApplyPlan {
    pub file: WorkflowFile,
    pub stored_workflow: Option<Workflow>,
}

impl ApplyPlan {
    pub async fn from_file(mut file: WorkflowFile, clients: &Clients) -> Result<Self> {
        let Workflow { id, name, .. } = &mut file.workflow;
        let workflow = if id.is_empty() { &*name } else { &*id }.clone();
        let result = clients
            .get_workflow_client()
            .get_workflow(GetWorkflowRequest { workflow })
            .await;
        let stored_workflow = match result {
            Err(status) if status.code() == Code::NotFound => None,
            result => result?.into_inner().workflow,
        };
        // The server matches by id or by name, and the file's id may be another workflow's name.
        let stored_workflow =
            stored_workflow.filter(|stored_workflow| id.is_empty() || stored_workflow.id == *id);
        if let Some(stored_workflow) = &stored_workflow {
            id.clone_from(&stored_workflow.id);
        }
        Ok(Self {
            file,
            stored_workflow,
        })
    }

    /// Returns the change that applying the file makes. Compares only the content, because a file
    /// has no version or authors.
    pub fn get_change(&self) -> Change {
        let normalize_workflow = |workflow: &Workflow| strip_defaults(workflow.clone());
        match &self.stored_workflow {
            None => Change::Created,
            Some(stored_workflow)
                if normalize_workflow(stored_workflow)
                    == normalize_workflow(&self.file.workflow) =>
            {
                Change::Unchanged
            }
            Some(_) => Change::Updated,
        }
    }
}

/// Sends `request`, with the workflows of `plans` added. Returns the response, whose `saved` has
/// one entry for each plan that [needs a save](needs_save), or else the files' diagnostics.
pub async fn submit_plans(
    clients: &Clients,
    plans: &[ApplyPlan],
    mut request: ApplyWorkflowsRequest,
) -> Result<Result<ApplyWorkflowsResponse, Vec<FileDiagnostics>>> {
    let mut saved_files = Vec::new();
    for plan in plans {
        if needs_save(plan, request.take_over) {
            let stored_workflow = plan.stored_workflow.as_ref();
            request.saves.push(WorkflowSave {
                workflow: Some(plan.file.workflow.clone()),
                expected_version: Some(stored_workflow.map_or(0, |workflow| workflow.version)),
            });
            saved_files.push(&plan.file);
        } else {
            request.unchanged.push(plan.file.workflow.id.clone());
        }
    }
    if request.saves.is_empty() && request.source.is_empty() {
        return Ok(Ok(ApplyWorkflowsResponse::default()));
    }
    let (save_count, byte_count) = (request.saves.len(), request.encoded_len());
    if save_count > MAX_APPLIED_WORKFLOWS || byte_count > MAX_MESSAGE_BYTES {
        let message = format!(
            "{save_count} changed workflows have {byte_count} bytes, and one apply saves at most \
             {MAX_APPLIED_WORKFLOWS} workflows and {MAX_MESSAGE_BYTES} bytes; apply some of the \
             files first"
        );
        return Err(Status::invalid_argument(message).into());
    }
    let result = clients
        .get_workflow_client()
        .apply_workflows(request.clone())
        .await;
    let status = match result {
        Ok(response) => return Ok(Ok(response.into_inner())),
        Err(status) => status,
    };
    let mut violations_by_index = BTreeMap::<usize, Vec<Violation>>::new();
    for violation in fetch_violations(clients, request, &status).await {
        if let Some((index, field)) = parse_save_field(&violation.field)
            && index < saved_files.len()
        {
            let violation = Violation::new(field, violation.description);
            violations_by_index
                .entry(index)
                .or_default()
                .push(violation);
        }
    }
    if violations_by_index.is_empty() {
        return Err(status.into());
    }
    let diagnostics = violations_by_index
        .into_iter()
        .map(|(index, violations)| saved_files[index].build_diagnostics(violations));
    Ok(Err(diagnostics.collect()))
}

pub fn needs_save(plan: &ApplyPlan, take_over: bool) -> bool {
    take_over || plan.get_change() != Change::Unchanged
}

/// Splits `saves[2].workflow.name` into `2` and `workflow.name`.
fn parse_save_field(field: &str) -> Option<(usize, &str)> {
    let (index, field) = field.strip_prefix("saves[")?.split_once("].")?;
    Some((index.parse().ok()?, field))
}

/// Returns every violation of the `request` that failed with `status`. gRPC headers hold only one
/// page of them, so it validates the request again for each further page.
async fn fetch_violations(
    clients: &Clients,
    mut request: ApplyWorkflowsRequest,
    status: &Status,
) -> Vec<Violation> {
    request.validate_only = true;
    let mut violations = Error::get_violations(status);
    let total_count = Error::get_violation_count(status).unwrap_or(0);
    while violations.len() < total_count {
        let mut page_request = Request::new(request.clone());
        let metadata = page_request.metadata_mut();
        metadata.insert(VIOLATION_OFFSET, violations.len().into());
        let page = match clients
            .get_workflow_client()
            .apply_workflows(page_request)
            .await
        {
            Err(status) => Error::get_violations(&status),
            Ok(_) => Vec::new(),
        };
        if page.is_empty() {
            let missing_count = total_count - violations.len();
            let message = format!("{missing_count} more problems could not be fetched");
            let field = violations.last().map(|last| last.field.clone());
            violations.push(Violation::new(field.unwrap_or_default(), message));
            break;
        }
        violations.extend(page);
    }
    violations
}
