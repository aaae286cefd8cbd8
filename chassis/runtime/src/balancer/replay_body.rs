//! A request body that can be resent to another replica if the first replica rejects it.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tonic::{Status, body::Body};

/// The number of sent bytes above which the body is no longer buffered for replay.
const MAX_BUFFERED_BYTES: usize = 64 << 10;

pub(super) struct ReplayBody {
    buffer: Arc<Mutex<ReplayBuffer>>,
    /// The number of frames that this attempt has read.
    frame_index: usize,
}

#[derive(Default)]
struct ReplayBuffer {
    source: Body,
    chunks: Vec<Bytes>,
    sent_bytes: usize,
    is_started: bool,
    is_incomplete: bool,
}

impl ReplayBody {
    pub fn new(source: Body) -> Self {
        let buffer = Arc::new(Mutex::new(ReplayBuffer {
            source,
            ..ReplayBuffer::default()
        }));
        Self {
            buffer,
            frame_index: 0,
        }
    }

    /// Returns a body that replays the request from its first frame, or `None` if a sent frame was
    /// not buffered.
    pub fn start_attempt(&self) -> Option<Body> {
        let buffer = self.buffer.clone();
        self.lock_buffer().is_started = false;
        let is_incomplete = self.lock_buffer().is_incomplete;
        (!is_incomplete).then(|| {
            Body::new(Self {
                buffer,
                frame_index: 0,
            })
        })
    }

    /// Whether any part of the latest attempt may have been sent.
    pub fn is_started(&self) -> bool {
        self.lock_buffer().is_started
    }

    fn lock_buffer(&self) -> MutexGuard<'_, ReplayBuffer> {
        self.buffer
            .lock()
            .expect("the replay buffer's mutex is not poisoned")
    }
}

impl ReplayBuffer {
    fn poll_frame_at(
        &mut self,
        frame_index: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Option<FrameResult>> {
        self.is_started = true;
        if let Some(data) = self.chunks.get(frame_index) {
            return Poll::Ready(Some(Ok(Frame::data(data.clone()))));
        }
        let Some(frame) = ready!(http_body::Body::poll_frame(Pin::new(&mut self.source), cx))
        else {
            self.source = Body::empty();
            return Poll::Ready(None);
        };
        let data = frame.as_ref().ok().and_then(Frame::data_ref);
        self.sent_bytes = self.sent_bytes.saturating_add(data.map_or(0, Bytes::len));
        match data {
            Some(data) if !self.is_incomplete && self.sent_bytes <= MAX_BUFFERED_BYTES => {
                self.chunks.push(data.clone());
            }
            _ => (self.chunks, self.is_incomplete) = (Vec::new(), true),
        }
        Poll::Ready(Some(frame))
    }
}

type FrameResult = Result<Frame<Bytes>, Status>;

impl http_body::Body for ReplayBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let frame = ready!(self.lock_buffer().poll_frame_at(self.frame_index, cx));
        self.frame_index += 1;
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let buffer = self.lock_buffer();
        self.frame_index >= buffer.chunks.len() && buffer.source.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[tokio::test]
    async fn a_small_body_is_replayed_in_full_and_a_large_one_is_not_replayed() {
        for (size, attempt_count) in [(MAX_BUFFERED_BYTES, 3), (MAX_BUFFERED_BYTES + 1, 1)] {
            let bytes = Bytes::from(vec![7; size]);
            let replay_body = ReplayBody::new(Body::new(Full::new(bytes.clone())));
            for _ in 0..attempt_count {
                let attempt = replay_body.start_attempt().unwrap();
                assert!(!replay_body.is_started());
                let sent_body = attempt.collect().await.unwrap();
                assert!(replay_body.is_started());
                assert_eq!(sent_body.to_bytes(), bytes);
            }
            assert_eq!(replay_body.start_attempt().is_some(), attempt_count > 1);
        }
    }
}
