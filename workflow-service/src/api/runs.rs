//! Reads runs, which are in memory until they finish and in the archive afterwards. Memory is
//! always read first, so a run that finishes between the two reads is still found.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    iter,
    time::Duration,
};

use copse_core::{Error, Namespace, Result, pagination, state::Key, text};
use copse_proto::v1::{
    Attempt, ListAttemptsRequest, ListAttemptsResponse, ListRunsRequest, ListRunsResponse, Run,
    RunStatus, Workflow,
};
use copse_store::ScanOrder;
use copse_workflow_core::{
    engine::{
        Engine, Splice, Token, restore_text,
        state::{
            archive::{self, StoredMessage},
            view,
        },
    },
    graph::Graph,
    ids::{RunId, WorkflowId},
};
use prost::Message;

use super::Store;

pub struct RunReader<'a> {
    pub store: &'a Store,
    pub namespace: Namespace,
}

impl RunReader<'_> {
    /// Returns the run once it has finished, or its current state after `timeout`.
    pub async fn get_run(&self, id: &RunId, mut timeout: Duration) -> Result<Run> {
        text::validate_id("run", id.as_str())?;
        loop {
            let run_id = id.clone();
            let is_ready =
                move |engine: &Engine| timeout.is_zero() || !engine.is_unfinished(&run_id);
            let engine = self
                .store
                .wait_until(&self.namespace, timeout, is_ready)
                .await?;
            let Some(mut run) = engine.build_run_view(id) else {
                let key = archive::get_run_key(id);
                let run = match engine.get_cached_archive_row(&key) {
                    Some(StoredMessage(run)) => Some(run),
                    None => self.get_archived(&key).await?,
                };
                let mut run = run.ok_or_else(|| archive::create_run_not_found_error(id))?;
                self.fill_outcome(&mut run).await?;
                return Ok(run);
            };
            if !engine.has_archived_brief(id) {
                return Ok(run);
            }
            if let Some(brief) = self
                .store
                .get_archived(&self.namespace, &archive::get_brief_key(id))
                .await?
            {
                run.task.get_or_insert_default().brief = brief;
                return Ok(run);
            }
            // Either the run was just dequeued, which moves its brief to memory, or the brief's
            // archive row is missing.
            if self
                .store
                .read(&self.namespace)
                .await?
                .has_archived_brief(id)
            {
                return Err(Error::internal(format!("queued run {id} has no brief")));
            }
            timeout = Duration::ZERO;
        }
    }

    /// Returns the workflow version that `run` uses, or used when it ended. That of an item has
    /// only the item's node.
    pub async fn get_run_workflow(&self, run: &Run) -> Result<Option<Workflow>> {
        if !run.assignee_id.is_empty() {
            return Ok(Some(
                Graph::for_delegation(&run.assignee_id, &run.assignee_name).definition,
            ));
        }
        let workflow = self.get_saved_workflow(run).await?;
        if run.item_index.is_none() {
            return Ok(workflow);
        }
        Ok(workflow.map(Graph::compile).and_then(|graph| {
            Some(graph.derive_item_workflow(graph.get_node(&run.parent_node_id)?))
        }))
    }

    async fn get_saved_workflow(&self, run: &Run) -> Result<Option<Workflow>> {
        let engine = self.store.read(&self.namespace).await?;
        let id = WorkflowId::new(&run.workflow_id);
        if let Ok(current_graph) = engine.get_workflow(id.as_str())
            && (&current_graph.id, current_graph.version()) == (&id, run.workflow_version)
        {
            return Ok(Some(current_graph.definition.clone()));
        }
        self.get_archived(&archive::get_workflow_version_key(
            &id,
            run.workflow_version,
        ))
        .await
    }

    pub async fn list_runs(&self, request: &ListRunsRequest) -> Result<ListRunsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let requested_status = RunStatus::try_from(request.status);
        let requested_status =
            requested_status.map_err(|_| Error::invalid_field("status", "is not a RunStatus"))?;
        let includes_status =
            |status| requested_status == RunStatus::Unspecified || requested_status == status;
        let before_id = parse_page_token(&request.page_token, |token| {
            text::validate_id("page_token", token).ok().map(RunId::new)
        })?;
        let engine = self.store.read(&self.namespace).await?;
        let workflow_filter = engine.resolve_workflow_filter(&request.workflow)?;
        let (before_id, limit) = (before_id.as_ref(), page_size + 1);
        let newest_runs = if request.parent_run.is_empty() {
            self.collect_newest_runs(&engine, workflow_filter, requested_status, before_id, limit)
                .await?
        } else {
            let parent = RunId::new(text::validate_id("parent_run", &request.parent_run)?);
            self.collect_newest_children(&engine, &parent, requested_status, before_id, limit)
                .await?
        };
        let runs = newest_runs
            .into_iter()
            .rev()
            .filter_map(|(id, finished_run)| {
                let run =
                    finished_run.or_else(|| engine.build_run_view(&id).map(view::summarize_run))?;
                Some((id.to_string(), run))
            });
        let (mut runs, next_page_token) = pagination::take_page(runs, page_size);
        runs.retain(|run| {
            includes_status(run.status())
                && workflow_filter.is_none_or(|id| id.as_str() == run.workflow_id)
        });
        for run in &mut runs {
            self.fill_outcome(run).await?;
        }
        Ok(ListRunsResponse {
            runs,
            next_page_token,
        })
    }

    /// Returns at least the `limit` newest children of `parent`, with `None` for an unfinished one.
    async fn collect_newest_children(
        &self,
        engine: &Engine,
        parent: &RunId,
        requested_status: RunStatus,
        before_id: Option<&RunId>,
        limit: usize,
    ) -> Result<BTreeMap<RunId, Option<Run>>> {
        let prefix = archive::get_children_prefix(parent);
        let after_key = before_id.map(|id| prefix.clone().with_part(id));
        let order = ScanOrder::Descending;
        let rows =
            self.store
                .scan_archive(&self.namespace, &prefix, after_key.as_ref(), order, limit);
        let rows: Vec<(Key, StoredMessage<Run>)> = match requested_status {
            RunStatus::Queued | RunStatus::Running => Vec::new(),
            _ => rows.await?,
        };
        if rows.is_empty() && !engine.is_unfinished(parent) {
            self.get_run(parent, Duration::ZERO).await?;
        }
        let unfinished_ids = engine
            .list_unfinished_children(parent, before_id)
            .take(limit);
        let mut children: BTreeMap<_, _> = unfinished_ids.map(|id| (id.clone(), None)).collect();
        children.extend(
            rows.into_iter()
                .map(|(_, StoredMessage(run))| (RunId::new(&run.id), Some(run))),
        );
        Ok(children)
    }

    /// Merges the newest runs of every source, with `None` for an unfinished one. An archived record
    /// replaces the run's in-memory entry.
    async fn collect_newest_runs(
        &self,
        engine: &Engine,
        workflow_filter: Option<&WorkflowId>,
        requested_status: RunStatus,
        before_id: Option<&RunId>,
        limit: usize,
    ) -> Result<BTreeMap<RunId, Option<Run>>> {
        let includes_status =
            |status| requested_status == RunStatus::Unspecified || requested_status == status;
        let mut newest_runs = BTreeMap::<RunId, Option<Run>>::new();
        for status in [RunStatus::Queued, RunStatus::Running] {
            if includes_status(status) {
                let ids = engine.list_newest_runs(workflow_filter, status, before_id, limit);
                newest_runs.extend(ids.into_iter().map(|id| (id.clone(), None)));
            }
        }
        let mut finished_runs = Vec::new();
        for status in [RunStatus::Done, RunStatus::Failed] {
            match workflow_filter {
                _ if !includes_status(status) => {}
                None => finished_runs.extend(
                    self.list_ended_runs(engine, status, before_id, limit)
                        .await?,
                ),
                Some(workflow) => {
                    finished_runs = self
                        .list_workflow_history(engine, workflow, before_id, limit)
                        .await?;
                    break;
                }
            }
        }
        newest_runs.extend(
            finished_runs
                .into_iter()
                .map(|run| (RunId::new(&run.id), Some(run))),
        );
        Ok(newest_runs)
    }

    /// Returns at least the `limit` newest runs that ended with `status`, in the workflows that
    /// exist.
    async fn list_ended_runs(
        &self,
        engine: &Engine,
        status: RunStatus,
        before_id: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let (prefix, mut runs) = (archive::get_ended_runs_prefix(status), Vec::new());
        let mut after_key = before_id.map(|id| prefix.clone().with_part(id));
        for scan_limit in iter::once(limit).chain(iter::repeat(pagination::MAX_PAGE_SIZE)) {
            let order = ScanOrder::Descending;
            let rows = self.store.scan_archive(
                &self.namespace,
                &prefix,
                after_key.as_ref(),
                order,
                scan_limit,
            );
            let mut rows: Vec<(Key, WorkflowId)> = rows.await?;
            let get_history_key = |(key, workflow): &(Key, WorkflowId)| {
                let run_id = RunId::new(key.iter_parts().next_back()?);
                let exists = workflow.is_delegation()
                    || engine
                        .get_workflow(workflow.as_str())
                        .is_ok_and(|graph| graph.id == *workflow);
                exists.then(|| engine.get_history_key(workflow, &run_id))
            };
            let history_keys: Vec<_> = rows.iter().filter_map(get_history_key).collect();
            let history_keys: Vec<_> = history_keys.iter().collect();
            let archived_rows = self
                .store
                .get_archived_many(&self.namespace, &history_keys)
                .await?;
            runs.extend(archived_rows.into_iter().map(|(_, StoredMessage(run))| run));
            if rows.len() < scan_limit || runs.len() >= limit {
                break;
            }
            after_key = rows.pop().map(|(key, _)| key);
        }
        Ok(runs)
    }

    async fn list_workflow_history(
        &self,
        engine: &Engine,
        workflow: &WorkflowId,
        before_id: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let prefix = engine.get_history_prefix(workflow);
        let after_key = before_id.map(|id| engine.get_history_key(workflow, id));
        let rows = self.store.scan_archive(
            &self.namespace,
            &prefix,
            after_key.as_ref(),
            ScanOrder::Descending,
            limit,
        );
        Ok(rows
            .await?
            .into_iter()
            .map(|(_, StoredMessage(run))| run)
            .collect())
    }

    pub async fn list_attempts(
        &self,
        request: &ListAttemptsRequest,
    ) -> Result<ListAttemptsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let id = RunId::new(&request.run);
        let after_key = parse_page_token(&request.page_token, Token::parse)?;
        let after_key = after_key.as_ref().map(archive::get_attempt_key);
        self.get_run(&id, Duration::ZERO).await?;

        let prefix = archive::get_attempts_prefix(&id);
        let rows = self.store.scan_archive(
            &self.namespace,
            &prefix,
            after_key.as_ref(),
            ScanOrder::Ascending,
            page_size + 1,
        );
        let rows: Vec<(Key, StoredMessage<Attempt>)> = rows.await?;
        let mut attempts: Vec<_> = rows
            .into_iter()
            .filter_map(|(key, StoredMessage(mut attempt))| {
                let token = archive::parse_attempt_key(&key)?;
                (attempt.delivery, attempt.usage) = (token.delivery, attempt.get_usage());
                Some((token, attempt))
            })
            .collect();
        self.restore_texts(&id, &mut attempts).await?;
        self.restore_prompts(&id, &mut attempts).await?;
        let attempts = attempts
            .into_iter()
            .map(|(token, attempt)| (token.to_string(), attempt));
        let (attempts, next_page_token) = pagination::take_page(attempts, page_size);
        Ok(ListAttemptsResponse {
            attempts,
            next_page_token,
            omitted: Vec::new(),
        })
    }

    /// Inserts the shared substrings into the texts of `attempts`, until their total size reaches
    /// `TARGET_PAGE_BYTES`.
    async fn restore_texts(&self, run_id: &RunId, attempts: &mut [(Token, Attempt)]) -> Result<()> {
        let keys: Vec<_> = attempts
            .iter()
            .map(|(token, _)| archive::get_splices_key(token))
            .collect();
        if keys.is_empty() {
            return Ok(());
        }
        let key_refs: Vec<_> = keys.iter().collect();
        let rows = self
            .store
            .get_archived_many(&self.namespace, &key_refs)
            .await?;
        let splices_by_key: BTreeMap<Key, Vec<Splice>> = rows.into_iter().collect();
        let (mut passages, mut page_bytes) = (BTreeMap::<u32, String>::new(), 0);
        for ((_, attempt), key) in attempts.iter_mut().zip(&keys) {
            if page_bytes >= pagination::TARGET_PAGE_BYTES {
                break;
            }
            if let Some(splices) = splices_by_key.get(key) {
                for splice in splices {
                    if let Entry::Vacant(entry) = passages.entry(splice.text_index) {
                        let key = archive::get_shared_text_key(run_id, splice.text_index);
                        let passage = self.store.get_archived(&self.namespace, &key).await?;
                        // The rows of a run expire together, so a missing row means that the run
                        // has expired.
                        entry.insert(
                            passage.ok_or_else(|| archive::create_run_not_found_error(run_id))?,
                        );
                    }
                }
                attempt.text = restore_text(&attempt.text, splices, |index| &passages[&index]);
            }
            page_bytes += attempt.encoded_len();
        }
        Ok(())
    }

    pub async fn get_archived<M: Message + Default>(&self, key: &Key) -> Result<Option<M>> {
        let record = self.store.get_archived(&self.namespace, key).await?;
        Ok(record.map(|StoredMessage(message)| message))
    }
}

pub fn parse_page_token<T>(
    token: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let build_error =
        || Error::invalid_field("page_token", "must be a next_page_token of this list");
    (!token.is_empty())
        .then(|| parse(token).ok_or_else(build_error))
        .transpose()
}
