//! Wraps a gRPC call's bodies, to count its request bytes and to time out a request that stalls.
//!
//! A message's full size is counted when its length prefix arrives, so a message over the budget is
//! never buffered. The bytes are released when the response next yields data, except for a client
//! stream's largest message.

use std::{
    pin::Pin,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use copse_core::{Error, Result};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tonic::{Status, body::Body};

use super::{
    framing::PrefixParser,
    permit::{BODY_PROGRESS_BYTES, BODY_TIMEOUT, Permit, UNCOUNTED_BYTES},
};

/// The state that a call's request and response bodies share.
pub(super) struct CallUsage {
    /// The call's permit. It is locked only while `held_bytes` exceeds [`UNCOUNTED_BYTES`].
    permit: Mutex<Permit>,
    held_bytes: AtomicUsize,
    is_client_stream: bool,
    /// The size of a client stream's largest message. The decoder keeps a buffer that large until
    /// the call ends, so no response releases it.
    retained_bytes: AtomicUsize,
    /// The error that aborted the request. It replaces the handler's status, because a gateway
    /// would report the aborted request as a broken connection.
    failure: OnceLock<Status>,
}

pin_project! {
    pub(super) struct RequestBody {
        body: Body,
        usage: Arc<CallUsage>,
        prefix_parser: PrefixParser,
        bytes_since_timer_reset: usize,
        // The body timeout's timer. It starts only when a read of the body is pending.
        #[pin]
        timer: Option<Sleep>,
    }
}

/// Wraps a response `body`: each data frame releases the request bytes that `usage` holds, and a
/// failure that `usage` recorded replaces the trailers.
pub(super) fn meter_response_body(body: Body, usage: Arc<CallUsage>) -> Body {
    Body::new(body.map_frame(move |frame| {
        if frame.is_data() {
            usage.release_complete_messages();
        } else if let Some(status) = usage.failure() {
            let mut trailers = HeaderMap::new();
            status
                .add_header(&mut trailers)
                .expect("the message and details are encoded");
            return Frame::trailers(trailers);
        }
        frame
    }))
}

/// The error for a request body that stalled for `timeout`.
pub fn build_body_timeout_error(timeout: Duration) -> Status {
    Error::timed_out(format!(
        "the request neither ended nor grew by {} MiB within {} seconds",
        BODY_PROGRESS_BYTES >> 20,
        timeout.as_secs()
    ))
}

impl CallUsage {
    pub fn new(permit: Permit, is_client_stream: bool) -> Self {
        Self {
            permit: Mutex::new(permit),
            held_bytes: AtomicUsize::new(0),
            is_client_stream,
            retained_bytes: AtomicUsize::new(0),
            failure: OnceLock::new(),
        }
    }

    pub fn add_bytes(&self, byte_count: usize) -> Result<()> {
        if self.held_bytes.fetch_add(byte_count, Relaxed) + byte_count > UNCOUNTED_BYTES {
            self.resize_permit()?;
        }
        Ok(())
    }

    pub fn get_held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    pub fn record_message_size(&self, byte_count: usize) {
        if self.is_client_stream {
            self.retained_bytes.fetch_max(byte_count, Relaxed);
        }
    }

    pub fn failure(&self) -> Option<&Status> {
        self.failure.get()
    }

    /// Returns the call's first failure, which is `status` unless one is already recorded.
    pub fn record_failure(&self, status: Status) -> Status {
        self.failure.get_or_init(|| status).clone()
    }

    fn release_complete_messages(&self) {
        let retained_bytes = self.retained_bytes.load(Relaxed);
        if self.held_bytes.swap(retained_bytes, Relaxed) > UNCOUNTED_BYTES {
            // Resizing fails only after a concurrent `add_bytes`, which reports the error itself.
            let _ = self.resize_permit();
        }
    }

    fn resize_permit(&self) -> Result<()> {
        let mut permit = self.permit.lock().unwrap_or_else(PoisonError::into_inner);
        permit.resize(self.held_bytes.load(Relaxed))
    }
}

impl RequestBody {
    pub fn new(body: Body, usage: Arc<CallUsage>) -> Self {
        Self {
            body,
            usage,
            prefix_parser: PrefixParser::default(),
            bytes_since_timer_reset: 0,
            timer: None,
        }
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut this = self.project();
        let usage = &**this.usage;
        let fail_request = |status| Poll::Ready(Some(Err(usage.record_failure(status))));
        if let Some(status) = usage.failure() {
            return fail_request(status.clone());
        }
        let Poll::Ready(frame) = Pin::new(this.body).poll_frame(cx) else {
            // A client stream may be idle between messages. Other request bodies are subject to the
            // timeout.
            if usage.is_client_stream && this.prefix_parser.is_between_messages() {
                return Poll::Pending;
            }
            if this.timer.is_none() {
                this.timer.set(Some(sleep(BODY_TIMEOUT)));
            }
            ready!(this.timer.as_pin_mut().expect("the timer is set").poll(cx));
            return fail_request(build_body_timeout_error(BODY_TIMEOUT));
        };
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            let announced_bytes = this.prefix_parser.parse_chunk(data);
            usage.record_message_size(this.prefix_parser.largest_size());
            if let Err(error) = usage.add_bytes(announced_bytes) {
                return fail_request(error.into());
            }
            *this.bytes_since_timer_reset += data.len();
            let has_next_message = announced_bytes > 0 || this.prefix_parser.is_between_messages();
            if (usage.is_client_stream && has_next_message)
                || *this.bytes_since_timer_reset >= BODY_PROGRESS_BYTES
            {
                *this.bytes_since_timer_reset = 0;
                this.timer.set(None);
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
