//! The withdrawals and releases that are queued for a host's next poll.

use std::time::Duration;

use copse_proto::v1;
use prost::Message;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Notice, NoticePayload, NoticeSubject},
    },
    ids::HostId,
};

const NOTICE_LIFETIME: Duration = Duration::from_hours(24);
const MAX_NEW_NOTICES_PER_POLL: usize = 128;
/// The maximum number of already delivered notices in one poll response. Bounds the cost of a host
/// that never confirms its releases.
const MAX_REPEATED_NOTICES_PER_POLL: usize = 32;
/// The total notice size at which no more notices are appended to a poll response, so that the
/// response size limit never omits one.
const MAX_NOTICE_BYTES_PER_POLL: usize = 1 << 20;

impl Engine {
    pub(crate) fn enqueue_notice(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        subject: NoticeSubject,
        payload: NoticePayload,
    ) {
        let notice = Notice {
            expires_at: cx.now() + NOTICE_LIFETIME,
            is_delivered: false,
            payload,
        };
        self.put_notice(cx, host, subject, Some(notice));
    }

    /// Appends the notices of `host` to `response`. A withdrawal is delivered once, because a
    /// `Report` with the step's token also returns it. A release is repeated until it is confirmed.
    pub(crate) fn append_notices(
        &mut self,
        cx: &mut Cx,
        host: &HostId,
        response: &mut v1::PollResponse,
    ) {
        let oldest_notices = self
            .notices()
            .entries(host)
            .take(MAX_REPEATED_NOTICES_PER_POLL);
        let mut total_bytes = 0;
        for (_, notice) in oldest_notices.filter(|(_, notice)| notice.is_delivered) {
            if total_bytes < MAX_NOTICE_BYTES_PER_POLL / 2 {
                total_bytes += notice.payload.append_to(response);
            }
        }
        for _ in 0..MAX_NEW_NOTICES_PER_POLL {
            let Some(subject) = self
                .indexes()
                .undelivered_notices
                .first(host)
                .filter(|_| total_bytes < MAX_NOTICE_BYTES_PER_POLL)
                .cloned()
            else {
                return;
            };
            let notice = self
                .notices()
                .get(host, &subject)
                .expect("an indexed notice has a row");
            total_bytes += notice.payload.append_to(response);
            let retained_notice =
                matches!(notice.payload, NoticePayload::Release(_)).then(|| Notice {
                    is_delivered: true,
                    ..Notice::clone(notice)
                });
            self.put_notice(cx, host, subject, retained_notice);
        }
    }

    pub(super) fn confirm_release(&mut self, cx: &mut Cx, host: &HostId, run_id: &str) {
        let subject = NoticeSubject::Run(run_id.into());
        if self.notices().get(host, &subject).is_some() {
            self.put_notice(cx, host, subject, None);
        }
    }
}

impl NoticePayload {
    /// Returns the encoded size of the added notice.
    fn append_to(&self, response: &mut v1::PollResponse) -> usize {
        match self {
            Self::Withdrawal(withdrawal) => response
                .withdrawn
                .push_mut(withdrawal.clone())
                .encoded_len(),
            Self::Release(release) => response.releases.push_mut(release.clone()).encoded_len(),
        }
    }
}
