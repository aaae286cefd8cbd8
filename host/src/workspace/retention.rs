//! Decides when a workspace is committed and cleaned up: at its run's release, and in sweeps.
//!
//! `RUN_NOT_FOUND` alone does not show that a run has expired, because an empty or restored store
//! also returns it. A run counts as expired only if the same address and namespace reported its
//! end, the retention period has passed since that end, and the server now has neither the run nor
//! a retry of it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use copse_core::text::truncate_with_ellipsis;
use copse_proto::v1::{Run, RunStatus};
use copse_workflow_core::engine::RUN_RETENTION;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    Workspaces,
    cleanup::{CleanupLevel, KeptWork, clean_workspace, commit_final_changes},
    file_tree::has_entries,
    run_server::RunRecord,
    storage::WorkspacePaths,
};

const SWEEP_INTERVAL: Duration = Duration::from_hours(1);
/// The time for which a release waits for the steps of the run's descendants to exit.
const RELEASE_LOCK_TIMEOUT: Duration = Duration::from_secs(12);
const RELEASE_LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_COMMIT_SUBJECT_CHARS: usize = 72;

impl Workspaces {
    /// Releases the workspace of the finished run `run_id`, and logs where its work is. Does
    /// nothing for a child run that shares an ancestor's workspace.
    pub async fn release_run(&self, run_id: &str) {
        let Some(paths) = self.lock_open_workspaces().get(run_id).cloned() else {
            return;
        };
        let kept_work = self.release_workspace(&paths, run_id).await;
        log_kept_work(&kept_work);
        if !self.is_single_run {
            self.lock_open_workspaces().remove(run_id);
        }
    }

    /// Releases every workspace that this host has used. Returns the work of `run_id`, followed by
    /// the unmerged work of its delegated tasks.
    pub async fn release_single_run(&self, run_id: &str) -> Vec<KeptWork> {
        let mut workspaces: Vec<_> = self.lock_open_workspaces().drain().collect();
        workspaces.sort_by_cached_key(|(id, _)| (id != run_id, id.clone()));
        let mut kept_works = Vec::new();
        if workspaces.first().is_none_or(|(id, _)| id != run_id) {
            kept_works.push(KeptWork::default());
        }
        for (id, paths) in workspaces {
            kept_works.push(self.release_workspace(&paths, &id).await);
        }
        kept_works
    }

    /// Deletes the unchanged parts of every open workspace and logs the others, without an RPC.
    pub async fn release_all(&self) {
        let workspaces: Vec<_> = self.lock_open_workspaces().drain().collect();
        for (run, paths) in workspaces {
            let result = run_exclusively(&paths, Duration::ZERO, clean_unchanged_parts).await;
            let _span = tracing::info_span!("release", %run).entered();
            log_kept_work(&unwrap_kept_work(&paths, result));
        }
    }

    async fn release_workspace(&self, paths: &WorkspacePaths, run_id: &str) -> KeptWork {
        let result = run_exclusively(paths, RELEASE_LOCK_TIMEOUT, clean_unchanged_parts).await;
        let mut kept_work = unwrap_kept_work(paths, result);
        if paths.state_directory.exists()
            && let Err(error) = self.refresh_workspace(paths, run_id).await
        {
            tracing::warn!("cannot record the run's end: {error:#}");
        }
        if let Ok(Some(manifest)) = paths.read_manifest() {
            kept_work.is_uncommitted &= !manifest.is_tree_committed;
        }
        kept_work
    }

    /// Updates the record of `paths` to the newest retry of `run_id`, and commits the work if that
    /// run is done. Returns whether the server stores the run.
    async fn refresh_workspace(&self, paths: &WorkspacePaths, run_id: &str) -> Result<bool> {
        let record = self.server.read_matching_record(paths);
        let Some(run) = self.server.find_newest_retry(run_id).await? else {
            return Ok(false);
        };
        if run.status() == RunStatus::Done {
            let message = format_commit_message(&run);
            let commit = move |paths: &WorkspacePaths| commit_final_changes(paths, &message);
            if let Err(error) = run_exclusively(paths, RELEASE_LOCK_TIMEOUT, commit).await {
                let path = paths.tree_directory.display();
                tracing::warn!("the run's work remains uncommitted in {path}: {error:#}");
            }
        }
        if let Some(record) = record {
            self.server.replace_record(paths, &record, &run)?;
        }
        Ok(true)
    }

    /// Cleans up the recorded workspaces now, and then every `SWEEP_INTERVAL`.
    pub async fn run_sweeps(self: Arc<Self>) {
        while self.server.is_persistent() {
            match self.sweep_workspaces().await {
                Ok(()) => tracing::debug!("swept the run directories"),
                Err(error) => tracing::warn!("cannot check for expired run directories: {error:#}"),
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep_workspaces(&self) -> Result<()> {
        let mut orphans = None;
        for paths in self.directory.list_recorded_workspaces()? {
            let Some(record) = self.server.read_matching_record(&paths) else {
                continue;
            };
            let Some((level, record)) = self
                .find_cleanup_level(&paths, record, &mut orphans)
                .await?
            else {
                continue;
            };
            let clean = move |paths: &WorkspacePaths| {
                // A step of a newer retry may have replaced the record during the calls above.
                match RunRecord::read(paths) {
                    Some(current_record) if current_record != record => Ok(()),
                    _ => clean_workspace(paths, level).map(drop),
                }
            };
            match run_exclusively(&paths, Duration::ZERO, clean).await {
                Ok(Some(()))
                    if level == CleanupLevel::Expired && !paths.state_directory.exists() =>
                {
                    let path = paths.run_directory.display();
                    tracing::info!("deleted {path}, as its run has expired");
                }
                Ok(_) => {}
                Err(error) => tracing::warn!("cannot clean up run {}: {error:#}", paths.id),
            }
        }
        Ok(())
    }

    /// Returns what the run in `record` no longer needs, and the record on which that is based.
    /// Returns `None` if the run is not known to have ended. `orphans` caches the orphaned retries.
    async fn find_cleanup_level(
        &self,
        paths: &WorkspacePaths,
        record: RunRecord,
        orphans: &mut Option<Vec<Run>>,
    ) -> Result<Option<(CleanupLevel, RunRecord)>> {
        let end = record.end.as_ref();
        let is_expired =
            end.is_some_and(|end| end.ended_at.elapsed().is_ok_and(|age| age > RUN_RETENTION));
        let is_final = end.is_some_and(|end| !end.is_retryable);
        if is_final && !is_expired {
            return Ok(Some((CleanupLevel::Merged, record)));
        }
        if self.refresh_workspace(paths, &record.run_id).await? {
            let record = self.server.read_matching_record(paths);
            let ended_record = record.filter(|record| record.end.is_some());
            return Ok(ended_record.map(|record| (CleanupLevel::Unchanged, record)));
        }
        let Some(end) = end.filter(|_| is_expired) else {
            return Ok(None);
        };
        if end.is_retryable {
            let orphans = match orphans {
                Some(orphans) => orphans,
                None => orphans.insert(self.server.list_orphaned_retries().await?),
            };
            if orphans.iter().any(|retry| end.has_same_task(retry)) {
                return Ok(None);
            }
        }
        Ok(Some((CleanupLevel::Expired, record)))
    }
}

fn clean_unchanged_parts(paths: &WorkspacePaths) -> Result<KeptWork> {
    clean_workspace(paths, CleanupLevel::Unchanged)
}

/// Runs `operation` on a blocking thread, under the exclusive lock. Returns `None` if a step holds
/// the lock for longer than `lock_timeout`.
async fn run_exclusively<T: Send + 'static>(
    paths: &WorkspacePaths,
    lock_timeout: Duration,
    operation: impl FnOnce(&WorkspacePaths) -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let deadline = Instant::now() + lock_timeout;
    let lock = loop {
        match paths.try_acquire_exclusive_lock()? {
            Some(lock) => break lock,
            None if Instant::now() >= deadline => return Ok(None),
            None => sleep(RELEASE_LOCK_RETRY_INTERVAL).await,
        }
    };
    let paths = paths.clone();
    let task = spawn_blocking(move || {
        let _lock = lock;
        operation(&paths)
    });
    task.await?.map(Some)
}

/// Returns the kept work in `result`, or every existing directory if the cleanup did not complete.
fn unwrap_kept_work(paths: &WorkspacePaths, result: Result<Option<KeptWork>>) -> KeptWork {
    let result =
        result.inspect_err(|error| tracing::warn!("cannot clean up the workspace: {error:#}"));
    result.ok().flatten().unwrap_or_else(|| KeptWork {
        run_directory: Some(paths.run_directory.clone()).filter(|path| has_entries(path)),
        tree_directory: Some(paths.tree_directory.clone()).filter(|path| path.exists()),
        ..KeptWork::default()
    })
}

fn log_kept_work(kept_work: &KeptWork) {
    for sentence in kept_work.describe_parts("the run") {
        tracing::info!("{sentence}");
    }
}

fn format_commit_message(run: &Run) -> String {
    let texts = run.task.iter().flat_map(|task| [&task.title, &task.brief]);
    let mut lines = texts.flat_map(|text| text.lines()).map(str::trim);
    let subject = lines
        .find(|line| !line.is_empty())
        .unwrap_or("Work of a run");
    let subject =
        truncate_with_ellipsis(subject, MAX_COMMIT_SUBJECT_CHARS).replace(char::is_control, " ");
    format!("{subject}\n\nCopse-Run: {}\n", run.id)
}
