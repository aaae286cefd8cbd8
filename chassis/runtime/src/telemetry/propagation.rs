//! The identifiers of the call that a task is handling, and the headers that carry them.

use std::fmt;

use copse_core::telemetry::SpanId;
use http::{HeaderMap, HeaderName};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static REQUEST_ID: HeaderName = HeaderName::from_static("copse-request-id");

tokio::task_local! {
    static CURRENT_CALL_IDS: CallIds;
}

#[derive(Clone, Copy, Default)]
pub(super) struct CallIds {
    /// The caller's span, and whether the caller sampled it.
    pub remote_parent: Option<(SpanId, bool)>,
    /// This process's span for the call, if it is exported.
    pub exported_span: Option<SpanId>,
    /// The request id, which is set only if debug logging is enabled.
    pub request_id: Option<RequestId>,
}

impl CallIds {
    /// Sets `CURRENT_CALL_IDS` to `self` while `future` is polled.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT_CALL_IDS.scope(self, future)
    }

    /// Returns the `traceparent` for outgoing calls: `exported_span` if it is set, and otherwise
    /// `remote_parent`.
    pub fn get_traceparent(&self) -> Option<(SpanId, bool)> {
        let exported_parent = self.exported_span.map(|id| (id, true));
        exported_parent.or(self.remote_parent)
    }
}

/// Identifies one request in the debug logs of every process that handles it.
#[derive(Clone, Copy)]
pub(super) struct RequestId(u64);

impl RequestId {
    /// Returns the id of the enclosing HTTP request, or else the id in `headers`, or else a random
    /// id.
    pub fn inherit_or_generate(headers: &HeaderMap) -> Self {
        let parse_header = || {
            let text = headers.get(&REQUEST_ID)?.to_str().ok()?;
            u64::from_str_radix(text, 16).ok().map(Self)
        };
        let enclosing_id = CURRENT_CALL_IDS
            .try_with(|ids| ids.request_id)
            .ok()
            .flatten();
        enclosing_id
            .or_else(parse_header)
            .unwrap_or_else(|| Self(fastrand::u64(..)))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Returns the span of the call that this task is handling, if that span is exported.
pub fn get_current_call_span() -> Option<SpanId> {
    CURRENT_CALL_IDS
        .try_with(|ids| ids.exported_span)
        .ok()
        .flatten()
}

/// Returns the caller's span and its sampled flag. A malformed `traceparent` is ignored.
pub(super) fn parse_traceparent(headers: &HeaderMap) -> Option<(SpanId, bool)> {
    SpanId::from_traceparent(headers.get(&TRACEPARENT)?.to_str().ok()?)
}

/// Adds the current call's identifiers to the `headers` of a call to another process.
pub(crate) fn inject_headers(headers: &mut HeaderMap) {
    let Ok(ids) = CURRENT_CALL_IDS.try_with(|ids| *ids) else {
        return;
    };
    let mut insert_header = |name, value: String| {
        headers.insert(name, value.try_into().expect("hexadecimal ids are ASCII"));
    };
    if let Some((parent, is_sampled)) = ids.get_traceparent() {
        insert_header(&TRACEPARENT, parent.format_traceparent(is_sampled));
    }
    if let Some(request_id) = ids.request_id {
        insert_header(&REQUEST_ID, request_id.to_string());
    }
}
