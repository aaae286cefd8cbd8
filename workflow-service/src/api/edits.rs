//! The RPCs that change a workflow. They resolve bots in the tree service first, and the engine
//! then checks the caller's permissions in the same commit as the change.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use copse_core::{Error, Result, limit};
use copse_proto::v1::{
    ApplyWorkflowsRequest, ApplyWorkflowsResponse, ErrorReason, SaveWorkflowRequest,
    SaveWorkflowResponse, WorkflowSave,
};
use copse_runtime::auth::{Claims, Role};
use copse_server::omission;
use copse_store::Call;
use copse_workflow_core::{
    engine::{ApplyCommand, Cx, Editor, Engine, MAX_APPLIED_WORKFLOWS, SaveCommand},
    graph,
    ids::WorkflowId,
};
use tonic::Request;

use super::{
    Store, TreeClient, control::RELEASE_TIMEOUT, get_acting_bot, purge::wait_for_purges,
    tree::LookupOptions,
};

const MIGRATION_TIMEOUT: Duration = Duration::from_mins(1);

pub struct EditHandler<'a> {
    pub store: &'a Store,
    tree: &'a TreeClient,
    pub call: Call,
    editor: Editor,
}

impl<'a> EditHandler<'a> {
    pub fn new<T: prost::Name>(
        store: &'a Store,
        tree: &'a TreeClient,
        request: &Request<T>,
    ) -> Result<Self> {
        let call = copse_server::parse_call(request)?;
        let role = Claims::from_request(request).map(|claims| &claims.role);
        let editor = match (get_acting_bot(&call), role) {
            (Some(bot), _) => Editor::Bot(bot),
            (None, None | Some(Role::Owner { .. })) => Editor::Owner,
            (None, Some(_)) => Editor::Host,
        };
        Ok(Self {
            store,
            tree,
            call,
            editor,
        })
    }

    /// Validates `save`, and resolves the bots that its command refers to.
    async fn prepare_save(&self, save: WorkflowSave, take_over: bool) -> Result<SaveCommand> {
        omission::reject_markers("workflow", &save)?;
        let workflow = save.workflow;
        let workflow = workflow.ok_or_else(|| Error::invalid_field("workflow", "is missing"))?;
        let engine = self.store.read(&self.call.namespace).await?;
        let workflow =
            graph::validate_with_ceiling(workflow, engine.get_settings().max_concurrent_ceiling)?;

        let base_bots = workflow
            .nodes
            .iter()
            .flat_map(|node| [node.bot_id.clone(), node.assignee.clone()]);
        let references = base_bots
            .filter(|reference| !reference.is_empty())
            .chain(engine.list_bots_to_authorize(&workflow.id, &self.editor))
            .collect();
        drop(engine);
        let options = LookupOptions {
            with_prompts: true,
            suggestion_scope: Some(get_acting_bot(&self.call).unwrap_or_default().to_string()),
            sender: String::new(),
        };
        Ok(SaveCommand {
            bots: self
                .tree
                .resolve_bots(&self.call.namespace, references, options)
                .await?,
            workflow,
            expected_version: save.expected_version,
            take_over,
            editor: self.editor.clone(),
        })
    }

    pub async fn save_workflow(self, request: SaveWorkflowRequest) -> Result<SaveWorkflowResponse> {
        let save = WorkflowSave {
            workflow: request.workflow,
            expected_version: request.expected_version,
        };
        let save_command = self.prepare_save(save, request.take_over).await?;
        let ids = vec![save_command.workflow.id.clone()];
        let write_future = self.write_versions(ids, move |engine, cx| {
            let workflow = engine.submit_workflow(cx, &save_command)?;
            let workflow = Some(engine.with_trigger_status(workflow));
            if request.validate_only {
                cx.discard_changes();
            }
            let revision = cx.get_revision();
            Ok(SaveWorkflowResponse {
                workflow,
                revision,
                omitted: Vec::new(),
            })
        });
        write_future.await
    }

    pub async fn apply_workflows(
        self,
        request: ApplyWorkflowsRequest,
    ) -> Result<ApplyWorkflowsResponse> {
        limit::check_batch_size("saves", request.saves.len(), MAX_APPLIED_WORKFLOWS)?;
        let mut saves = Vec::new();
        for save in request.saves {
            match self.prepare_save(save, request.take_over).await {
                Err(error) if error.violations.is_empty() => return Err(error),
                result => saves.push(result),
            }
            // Validation is synchronous, so other tasks run between the saves.
            tokio::task::yield_now().await;
        }
        let ids = saves
            .iter()
            .flatten()
            .map(|save| save.workflow.id.clone())
            .collect();
        let command = ApplyCommand {
            saves,
            unchanged_ids: request.unchanged.iter().map(WorkflowId::new).collect(),
            source: request.source,
            prune: request.prune,
            take_over: request.take_over,
            editor: self.editor.clone(),
        };
        let write_future = self.write_versions(ids, move |engine, cx| {
            let mut response = engine.apply_workflows(cx, &command)?;
            if request.validate_only {
                cx.discard_changes();
            }
            response.revision = cx.get_revision();
            Ok(response)
        });
        let response = write_future.await?;
        if !response.deleted.is_empty() {
            wait_for_purges(self.store, &self.call.namespace, RELEASE_TIMEOUT).await?;
        }
        Ok(response)
    }

    /// Commits `command`, which saves a version of each of `workflows`, after their earlier
    /// migrations have finished. Returns once its own migrations have finished too. Without a
    /// migration, it makes no read.
    pub async fn write_versions<R: prost::Message + Default + 'static>(
        &self,
        workflows: Vec<String>,
        command: impl Fn(&mut Engine, &mut Cx) -> Result<R> + Send + Sync + 'static,
    ) -> Result<R> {
        let command = Arc::new(command);
        let workflows = Arc::new(workflows);
        let has_migration = move |engine: &Engine| {
            workflows
                .iter()
                .any(|workflow| engine.is_migrating(workflow))
        };
        // Whether a migration was in progress after `command`. `None` if `command` did not run,
        // as when the idempotency key has a stored response.
        let is_migrating = Arc::new(Mutex::new(None));
        let take_is_migrating = || is_migrating.lock().unwrap().take();
        let write_command = || {
            let (command, is_migrating) = (command.clone(), is_migrating.clone());
            let has_migration = has_migration.clone();
            self.store
                .write(&self.call, move |engine: &mut Engine, cx: &mut Cx| {
                    let result = command(engine, cx);
                    *is_migrating.lock().unwrap() = Some(has_migration(engine));
                    result
                })
        };
        let wait_for_migration = || {
            let has_migration = has_migration.clone();
            let is_finished = move |engine: &Engine| !has_migration(engine);
            self.store
                .wait_until(&self.call.namespace, MIGRATION_TIMEOUT, is_finished)
        };

        let response = match write_command().await {
            Err(error)
                if error.reason == ErrorReason::Overloaded && take_is_migrating() == Some(true) =>
            {
                wait_for_migration().await?;
                write_command().await?
            }
            result => result?,
        };
        if take_is_migrating() != Some(false) {
            // The save is committed, and its migration continues whether or not this wait fails.
            let _ = wait_for_migration().await;
        }
        Ok(response)
    }

    /// Returns the check that a command must pass before it changes the workflow with this id or name.
    pub async fn prepare_authorization(
        &self,
        workflow: &str,
    ) -> Result<impl Fn(&Engine) -> Result<()> + Clone + Send + Sync + use<>> {
        let (namespace, editor) = (&self.call.namespace, self.editor.clone());
        let bot_ids = self
            .store
            .read(namespace)
            .await?
            .list_bots_to_authorize(workflow, &editor);
        let bots = self.tree.resolve_bots(
            namespace,
            bot_ids.into_iter().collect(),
            LookupOptions::default(),
        );
        let (bots, workflow) = (bots.await?, workflow.to_owned());
        Ok(move |engine: &Engine| engine.authorize_change(&workflow, &editor, &bots))
    }
}
