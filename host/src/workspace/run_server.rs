//! Reads the state of a workspace's run from its server, and records it next to the workspace.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use copse_client::ClientArgs;
use copse_core::Error;
use copse_proto::v1::{
    ErrorReason, GetRunRequest, ListRunsRequest, Run, RunOutcome, RunStatus,
    workflow_service_client::WorkflowServiceClient,
};
use copse_runtime::Routes;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::storage::{WorkspacePaths, read_json, write_json};

/// The timeout of each RPC. The next sweep retries a call that times out.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// The newest known run that uses a workspace, and the server that stores that run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub address: String,
    pub namespace: String,
    pub run_id: String,
    /// The run's end state, or `None` until the server has reported the run as finished.
    pub end: Option<RunEnd>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub ended_at: SystemTime,
    /// Whether the run can be retried, which would extend its retry chain.
    pub is_retryable: bool,
    /// The workflow id. Together with the task, it identifies a retry after this run has expired.
    pub workflow_id: String,
    pub task_id: String,
    pub task_title: String,
}

impl RunRecord {
    /// Returns the record of `paths`, or `None` if it is missing or unreadable.
    pub fn read(paths: &WorkspacePaths) -> Option<Self> {
        read_json(&paths.record_file).ok().flatten()
    }
}

impl RunEnd {
    pub fn has_same_task(&self, run: &Run) -> bool {
        let task = run.task.as_ref();
        run.workflow_id == self.workflow_id
            && task.is_some_and(|task| task.id == self.task_id && task.title == self.task_title)
    }
}

/// The server and namespace that store this host's runs.
pub struct RunServer {
    client: WorkflowServiceClient<Routes>,
    args: ClientArgs,
    /// False for in-process services. Their runs get no record, so their files never expire.
    is_persistent: bool,
}

impl RunServer {
    pub fn new(routes: Routes, args: ClientArgs, is_persistent: bool) -> Self {
        let client = WorkflowServiceClient::new(routes).max_decoding_message_size(usize::MAX);
        Self {
            client,
            args,
            is_persistent,
        }
    }

    pub(super) fn is_persistent(&self) -> bool {
        self.is_persistent
    }

    /// Records that the unfinished run `run_id` uses the workspace in `paths`.
    pub(super) fn record_run(&self, paths: &WorkspacePaths, run_id: &str) -> Result<()> {
        let record = self.create_record(run_id, None);
        if self.is_persistent && RunRecord::read(paths).as_ref() != Some(&record) {
            write_json(&paths.record_file, &record)?;
        }
        Ok(())
    }

    /// Returns the record of `paths`, or `None` if it is missing or belongs to another address or
    /// namespace.
    pub(super) fn read_matching_record(&self, paths: &WorkspacePaths) -> Option<RunRecord> {
        RunRecord::read(paths).filter(|record| {
            self.is_persistent
                && record.address == self.args.address()
                && record.namespace == self.args.namespace().as_str()
        })
    }

    /// Replaces `old_record` with the state of `run`, unless a step of a newer retry has replaced
    /// it first.
    pub(super) fn replace_record(
        &self,
        paths: &WorkspacePaths,
        old_record: &RunRecord,
        run: &Run,
    ) -> Result<()> {
        let ended_at = run
            .ended_at
            .and_then(|timestamp| SystemTime::try_from(timestamp).ok());
        let task = run.task.clone().unwrap_or_default();
        let end = ended_at.map(|ended_at| RunEnd {
            ended_at,
            is_retryable: !matches!(run.outcome(), RunOutcome::Completed | RunOutcome::NotNeeded),
            workflow_id: run.workflow_id.clone(),
            task_id: task.id,
            task_title: task.title,
        });
        let record = self.create_record(&run.id, end);
        if record != *old_record && RunRecord::read(paths).as_ref() == Some(old_record) {
            write_json(&paths.record_file, &record)?;
        }
        Ok(())
    }

    fn create_record(&self, run_id: &str, end: Option<RunEnd>) -> RunRecord {
        RunRecord {
            address: self.args.address(),
            namespace: self.args.namespace().as_str().into(),
            run_id: run_id.into(),
            end,
        }
    }

    /// Returns the last run in the retry chain of `run_id`, or `None` if `run_id` is not stored.
    pub(super) async fn find_newest_retry(&self, run_id: &str) -> Result<Option<Run>> {
        let Some(mut run) = self.find_run(run_id).await? else {
            return Ok(None);
        };
        while !run.retried_by.is_empty()
            && let Some(retry) = self.find_run(&run.retried_by).await?
        {
            run = retry;
        }
        Ok(Some(run))
    }

    async fn find_run(&self, id: &str) -> Result<Option<Run>> {
        let request = self.args.create_request(GetRunRequest {
            run: id.into(),
            with_workflow: false,
        });
        match timeout(CALL_TIMEOUT, self.client.clone().get_run(request)).await? {
            Ok(response) => Ok(response.into_inner().run),
            Err(status) if Error::get_reason(&status) == Some(ErrorReason::RunNotFound) => Ok(None),
            Err(status) => Err(status.into()),
        }
    }

    /// Lists the stored retries whose failed run has expired. Such a retry may be newer than the
    /// `RunRecord` that this machine has for its retry chain.
    pub(super) async fn list_orphaned_retries(&self) -> Result<Vec<Run>> {
        let mut finder = OrphanFinder::default();
        let mut request = ListRunsRequest {
            page_size: copse_core::pagination::MAX_PAGE_SIZE as _,
            ..Default::default()
        };
        loop {
            let mut client = self.client.clone();
            let call = client.list_runs(self.args.create_request(request.clone()));
            let page = timeout(CALL_TIMEOUT, call).await??.into_inner();
            page.runs.into_iter().for_each(|run| finder.add_run(run));
            if page.next_page_token.is_empty() {
                return Ok(finder.into_orphans());
            }
            request.page_token = page.next_page_token;
        }
    }
}

/// Finds the retries in a run listing whose failed run is absent from the listing.
#[derive(Default)]
struct OrphanFinder {
    failed_run_ids: HashSet<String>,
    retries: Vec<Run>,
}

impl OrphanFinder {
    fn add_run(&mut self, mut run: Run) {
        if run.status() == RunStatus::Failed {
            self.failed_run_ids.insert(run.id.clone());
        }
        if !run.retry_of.is_empty() {
            run.nodes = Vec::new();
            self.retries.push(run);
        }
    }

    fn into_orphans(mut self) -> Vec<Run> {
        self.retries
            .retain(|retry| !self.failed_run_ids.contains(&retry.retry_of));
        self.retries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_retry_of_an_unlisted_run_is_an_orphan() {
        let mut finder = OrphanFinder::default();
        for (id, retry_of, status) in [
            ("third", "second", RunStatus::Running),
            ("unrelated", "", RunStatus::Done),
            ("second", "expired", RunStatus::Failed),
        ] {
            finder.add_run(Run {
                id: id.into(),
                retry_of: retry_of.into(),
                status: status.into(),
                ..Default::default()
            });
        }
        let orphans = finder.into_orphans();
        let ids: Vec<_> = orphans.iter().map(|run| &run.id).collect();
        assert_eq!(ids, ["second"]);
    }
}
