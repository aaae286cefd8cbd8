//! Runs the slices of a job, and stores its response.

use std::time::Duration;

use prost::{Message, bytes::Bytes};

use crate::roster::state::{Job, JobId, RosterTransaction, build_job_response_key};

/// The retention period of a job's response. It exceeds the retention period of an idempotency key
/// that refers to the job.
const RESPONSE_RETENTION: Duration = Duration::from_hours(25);

/// The outcome of one slice.
#[derive(Debug)]
pub enum JobProgress<T> {
    Finished(T),
    Running(JobId),
}

impl<T> JobProgress<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> JobProgress<U> {
        match self {
            Self::Finished(outcome) => JobProgress::Finished(convert(outcome)),
            Self::Running(id) => JobProgress::Running(id),
        }
    }

    #[cfg(test)]
    pub(crate) fn into_finished(self) -> Option<T> {
        match self {
            Self::Finished(outcome) => Some(outcome),
            Self::Running(_) => None,
        }
    }
}

impl RosterTransaction<'_> {
    /// Runs one slice. The last slice stores the response for the call that started the job.
    pub(crate) fn continue_job(&mut self) {
        let Some(job) = self.job().cloned() else {
            return;
        };
        match job {
            Job::Tidy(job) => {
                let id = job.id.clone();
                let is_requested = job.is_requested();
                if let JobProgress::Finished(reorg) = self.run_tidy_slice(job)
                    && is_requested
                {
                    let response =
                        self.build_tidy_response(reorg.as_deref(), self.cx.get_revision());
                    self.store_response(&id, &response);
                }
            }
            Job::Undo(job) => {
                let id = job.id.clone();
                if let JobProgress::Finished(undo_result) = self.run_undo_slice(job) {
                    let response = self.build_undo_response(&undo_result, self.cx.get_revision());
                    self.store_response(&id, &response);
                }
            }
        }
    }

    fn store_response(&mut self, id: &JobId, response: &impl Message) {
        let body = Bytes::from(response.encode_to_vec());
        let expires_at = self.cx.now() + RESPONSE_RETENTION;
        let key = build_job_response_key(id);
        self.cx.save_archive_row(key, &body, Some(expires_at));
    }
}
