//! Support for RPCs whose command may start a job. The job's last commit then stores the response.

use std::time::Duration;

use copse_core::{Error, Result};
use copse_store::Call;
use copse_tree_core::roster::{JobId, JobProgress, Roster, build_job_response_key};
use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut, Bytes},
    encoding::{self, DecodeContext, WireType},
};

use super::Api;

/// The timeout for waiting on a job. It applies separately to an earlier job and to the job that
/// the call starts.
pub const JOB_WAIT_TIMEOUT: Duration = Duration::from_hours(1);

/// The protobuf field number of `JobStart::job_id`. No response uses it.
const JOB_ID_TAG: u32 = 10_000;

/// The result of a call's first commit, which is stored under its idempotency key. It is encoded as
/// the response with one more field, so a stored plain response also decodes as a `JobStart`.
#[derive(Debug, Default)]
pub struct JobStart<R> {
    response: R,
    /// The id of the running job. Empty if the first commit finished the work, in which case
    /// `response` is complete.
    job_id: String,
}

impl<R: Default> From<JobProgress<R>> for JobStart<R> {
    fn from(progress: JobProgress<R>) -> Self {
        let (response, job_id) = match progress {
            JobProgress::Finished(response) => (response, String::new()),
            JobProgress::Running(id) => (R::default(), id.to_string()),
        };
        Self { response, job_id }
    }
}

impl<R: Message> Message for JobStart<R> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.response.encode_raw(buffer);
        encoding::string::encode(JOB_ID_TAG, &self.job_id, buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag == JOB_ID_TAG {
            encoding::string::merge(wire_type, &mut self.job_id, buffer, context)
        } else {
            self.response.merge_field(tag, wire_type, buffer, context)
        }
    }

    fn encoded_len(&self) -> usize {
        self.response.encoded_len() + encoding::string::encoded_len(JOB_ID_TAG, &self.job_id)
    }

    fn clear(&mut self) {
        self.response.clear();
        self.job_id.clear();
    }
}

impl Api {
    /// Waits until the job in `job_start` has finished on any replica, and returns the call's
    /// response.
    pub(super) async fn wait_for_job<R: Message + Default>(
        &self,
        call: &Call,
        job_start: JobStart<R>,
    ) -> Result<R> {
        if job_start.job_id.is_empty() {
            return Ok(job_start.response);
        }
        let id = JobId::new(&job_start.job_id);
        let key = build_job_response_key(&id);
        let is_finished = move |roster: &Roster| roster.get_job_id() != Some(&id);
        let namespace = &call.namespace;
        let wait_future = self
            .store
            .wait_until(namespace, JOB_WAIT_TIMEOUT, is_finished);
        wait_future.await?;
        match self.store.get_archived::<Bytes>(namespace, &key).await? {
            Some(body) => R::decode(body).map_err(Error::internal),
            None if self.shutdown.is_draining() => Err(Error::shutting_down()),
            None => Err(copse_core::limit::create_overloaded_error(
                "the job is still running",
            )),
        }
    }
}
