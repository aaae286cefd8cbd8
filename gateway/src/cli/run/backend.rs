//! The server that executes a run: remote (`--address`) or embedded in this process.

use anyhow::{Error, Result, anyhow};
use copse_client::{ClientArgs, workflow_file::WorkflowFile};
use copse_core::{Violation, text::quote_text};
use copse_proto::v1::{
    ApplyWorkflowsRequest, DeleteWorkflowRequest, UpdateWorkflowSettingsRequest, Workflow,
};
use copse_runtime::Routes;
use copse_workflow_core::graph::{MAX_CEILING, template_definitions};
use tonic::{Code, Status};

use crate::{
    cli::{
        connection::{Clients, SharedArgs},
        error::Hint,
        name_resolution,
        workflow::{
            ApplyPlan, Change,
            calls::{has_id_or_name, is_called_by},
            submit_plans,
        },
    },
    serve::EmbeddedServer,
};

pub struct Backend {
    pub clients: Clients,
    embedded_server: Option<EmbeddedServer>,
}

impl Backend {
    pub async fn open(shared_args: &SharedArgs) -> Result<Self> {
        if shared_args.client.has_address() {
            let (clients, embedded_server) = (Clients::connect(shared_args).await?, None);
            return Ok(Self {
                clients,
                embedded_server,
            });
        }
        let server = EmbeddedServer::start().await?;
        let api = shared_args
            .client
            .clone()
            .with_caller(None)
            .create_api_with_routes(server.get_owner_routes());
        Ok(Self {
            clients: Clients::from_api(api, shared_args),
            embedded_server: Some(server),
        })
    }

    /// Returns the routes of the embedded server, or `None` for a remote one.
    pub fn get_embedded_routes(&self) -> Option<Routes> {
        self.embedded_server
            .as_ref()
            .map(EmbeddedServer::get_owner_routes)
    }

    /// Returns the connection arguments for the host, which passes their address to its steps.
    pub fn get_host_client_args(&self) -> ClientArgs {
        let client_args = self.clients.client_args.clone();
        match &self.embedded_server {
            Some(server) => client_args.with_address(server.get_step_address().to_string()),
            None => client_args,
        }
    }

    pub async fn find_workflow(&self, query: &str) -> Result<Workflow> {
        match name_resolution::resolve_workflow(&self.clients, query).await {
            Err(error) if self.embedded_server.is_some() && is_not_found(&error) => {
                let status =
                    Status::not_found(format!("no workflow is named {}", quote_text(query)));
                let ids: Vec<_> = template_definitions()
                    .into_iter()
                    .map(|template| template.id)
                    .collect();
                Err(Error::new(status).context(Hint(format!(
                    "Give a .yaml or .json file, or one of the built-in workflows: {}.\n\
                     For a workflow on a server, add --address {}.",
                    ids.join(", "),
                    self.clients.client_args.address(),
                ))))
            }
            result => result,
        }
    }

    /// Saves the workflows in `files`, all or none, and returns the last.
    pub async fn install_workflows(&self, files: Vec<WorkflowFile>) -> Result<Workflow> {
        if self.embedded_server.is_some() {
            files.iter().try_for_each(check_no_base_bots)?;
            self.prepare_embedded_server(&files).await?;
        }
        let (mut plans, mut last_name) = (Vec::new(), String::new());
        for mut file in files {
            // On the embedded server, a schedule would start further runs.
            file.workflow
                .schedule
                .take_if(|_| self.embedded_server.is_some());
            // Its only user has no token, so nobody could match a list of approvers.
            if self.embedded_server.is_some() {
                let nodes = file.workflow.nodes.iter_mut();
                for approval in nodes.filter_map(|node| node.approval.as_mut()) {
                    approval.approvers.clear();
                }
            }
            last_name.clone_from(&file.workflow.name);
            plans.push(self.plan_installation(file).await?);
        }
        let request = ApplyWorkflowsRequest::default();
        if let Err(mut diagnostics) = submit_plans(&self.clients, &plans, request).await? {
            return Err(diagnostics.remove(0).into());
        }
        name_resolution::resolve_workflow(&self.clients, &last_name).await
    }

    /// Lifts the ceiling on `max_concurrent`, and deletes the built-in workflows that `files` do not
    /// call, so that their names cannot conflict.
    async fn prepare_embedded_server(&self, files: &[WorkflowFile]) -> Result<()> {
        let mut client = self.clients.get_workflow_client();
        let request = UpdateWorkflowSettingsRequest {
            max_concurrent_ceiling: Some(MAX_CEILING),
            ..Default::default()
        };
        client.update_workflow_settings(request).await?;
        let workflows = files.iter().map(|file| &file.workflow);
        for template in template_definitions() {
            let is_called = workflows
                .clone()
                .any(|caller| is_called_by(&template, caller));
            let is_redefined = workflows
                .clone()
                .any(|workflow| has_id_or_name(workflow, &template.id));
            if !is_called || is_redefined {
                let request = DeleteWorkflowRequest {
                    workflow: template.id,
                };
                client.delete_workflow(request).await?;
            }
        }
        Ok(())
    }

    /// Plans the save of `file`. Fails if that would modify an existing workflow, because other
    /// users' runs would migrate to the new version.
    async fn plan_installation(&self, file: WorkflowFile) -> Result<ApplyPlan> {
        let plan = ApplyPlan::from_file(file, &self.clients).await?;
        if plan.get_change() == Change::Updated {
            let (file_name, id) = (&plan.file.name, &plan.file.workflow.id);
            let hint =
                "Replace it with `copse workflow apply`, or give the file another id and name.";
            let error = anyhow!(
                "{file_name} differs from the workflow {id} in {}",
                self.clients.client_args
            );
            return Err(error.context(Hint(hint.into())));
        }
        if plan.get_change() == Change::Created && plan.file.workflow.schedule.is_some() {
            let error = anyhow!(
                "{} has a schedule, which would keep starting runs on the server",
                plan.file.name
            );
            let hint = "Save it with `copse workflow apply` first, or run it without --address.";
            return Err(error.context(Hint(hint.into())));
        }
        Ok(plan)
    }

    pub async fn close(self) {
        if let Some(embedded_server) = self.embedded_server {
            embedded_server.close().await;
        }
    }
}

/// Rejects `file` if a node sets `bot_id`, because the embedded server has no registered bots.
fn check_no_base_bots(file: &WorkflowFile) -> Result<()> {
    let mut nodes = file.workflow.nodes.iter();
    let Some(index) = nodes.position(|node| !node.bot_id.is_empty()) else {
        return Ok(());
    };
    let message = format!(
        "the bot {} can only be looked up on a server; add --address, or remove bot_id",
        quote_text(&file.workflow.nodes[index].bot_id)
    );
    let violation = Violation::new(format!("nodes[{index}].bot_id"), message);
    Err(file.build_diagnostics(vec![violation]).into())
}

fn is_not_found(error: &Error) -> bool {
    error
        .downcast_ref::<Status>()
        .is_some_and(|status| status.code() == Code::NotFound)
}
