//! Updates a workflow's settings without changing its graph.

use copse_core::{Error, Result, Violation};
use copse_proto::v1::{self, ErrorReason};

use crate::{
    engine::{Cx, Engine},
    graph,
};

impl Engine {
    pub fn update_workflow(
        &mut self,
        cx: &mut Cx,
        request: &v1::UpdateWorkflowRequest,
    ) -> Result<v1::Workflow> {
        let mut workflow = self.get_workflow(&request.workflow)?.definition.clone();
        for field in &request.clear {
            // JSON clients send the field names in camel case.
            match field.as_str() {
                "name" => workflow.name.clear(),
                "description" => workflow.description.clear(),
                "max_concurrent" | "maxConcurrent" => workflow.max_concurrent = None,
                "step_timeout_minutes" | "stepTimeoutMinutes" => {
                    workflow.step_timeout_minutes = None;
                }
                "same_host" | "sameHost" => workflow.same_host = false,
                _ => {
                    let clearable_fields =
                        "name, description, max_concurrent, step_timeout_minutes or same_host";
                    return Err(Error::cannot_clear(field, clearable_fields));
                }
            }
        }
        if request
            .name
            .as_ref()
            .is_some_and(|name| name.trim().is_empty())
        {
            return Err(Error::invalid_field(
                "name",
                "must not be empty; clear it to use the id",
            ));
        }
        let workflow = v1::Workflow {
            name: request.name.clone().unwrap_or(workflow.name),
            description: request.description.clone().unwrap_or(workflow.description),
            max_concurrent: request.max_concurrent.or(workflow.max_concurrent),
            step_timeout_minutes: request
                .step_timeout_minutes
                .or(workflow.step_timeout_minutes),
            same_host: request.same_host.unwrap_or(workflow.same_host),
            ..workflow
        };
        let workflow =
            graph::validate_settings(workflow, self.get_settings().max_concurrent_ceiling);
        self.save_workflow(
            cx,
            &workflow.map_err(strip_workflow_prefix)?,
            request.expected_version,
        )
    }
}

/// Removes `workflow.` from each violation's field, because an update request has these fields at
/// the top level.
fn strip_workflow_prefix(error: Error) -> Error {
    let strip_prefix =
        |Violation {
             field,
             description: problem,
         }| { Violation::new(field.trim_start_matches("workflow."), problem) };
    let violations = error.violations.into_iter().map(strip_prefix).collect();
    Error::from_violations(ErrorReason::InvalidRequest, violations)
}
